import numpy as np
import pytest

from tensortool.errors import OptionError
from tensortool.formats.registry import format_of_suffix, index_map_format, output_format


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["a.PNG"], "png"),
        (["a.b.jpeg"], "jpeg"),
        (["-"], "npy"),
        (["folder.png/a"], "npy"),
        (["-", "JPG"], "jpeg"),
        (["a.png", ".tif"], "tiff"),
        (["scan.001", None, "tiff"], "tiff"),
    ],
)
def test_output_format(arguments, name):
    assert output_format(*arguments).name == name


@pytest.mark.parametrize("arguments", [["a.txt"], ["a.png", "jxl"]])
def test_an_unknown_format_lists_the_known(arguments):
    with pytest.raises(OptionError, match="npy, npz, png"):
        output_format(*arguments)


def test_only_a_store_s_suffix_may_be_followed_by_a_slash():
    assert format_of_suffix("a.zarr/").name == "zarr"
    assert format_of_suffix("a.png/") is None


def test_a_name_without_a_dot_has_no_suffix():
    assert format_of_suffix("png") is None


@pytest.mark.parametrize("suffix", ["png", "jpg", "jp2", "pfm"])
def test_index_maps_are_refused_where_they_would_change(suffix):
    with pytest.raises(OptionError, match="would alter"):
        index_map_format(f"indices.{suffix}")


def test_two_raw_bytes_are_named_as_bfloat16(cli):
    np.save("in.npy", np.zeros((2, 3), "V2"))
    result = cli("upsample in.npy --size 4 -o out.npy")
    assert (result.status, "probably bfloat16" in result.stderr) == (1, True)
