"""`tt.load` and `tt.save`."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tests.formats.files import assert_same, noise

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize("suffix", ["npy", "npz", "png", "tif", "zarr"])
def test_what_is_saved_is_loaded(suffix, tmp_path):
    x = noise((20, 30, 3))
    tt.save(tmp_path / f"x.{suffix}", tt.Named(x, "HWC"))
    loaded = tt.load(tmp_path / f"x.{suffix}")
    assert_same(loaded.array, x)
    assert loaded.array.flags.writeable
    assert loaded.names == ((None,) * 3 if suffix.startswith("np") else tuple("HWC"))


def test_a_script_writes_the_bytes_of_the_command(cli):
    assert cli("upsample --size 50,70 -o theirs.png", SAMPLES / "mask.png").status == 0
    tt.save("ours.png", tt.interpolate(tt.load(SAMPLES / "mask.png"), (50, 70)))
    assert Image.open("ours.png").mode == "P"
    assert Path("ours.png").read_bytes() == Path("theirs.png").read_bytes()


def test_a_part_of_an_array_over_the_limit(tmp_path):
    x = noise((50, 200, 300))
    np.save(tmp_path / "x.npy", x)
    options = {"layout": "THW", "max_memory": 1 << 20}
    part = tt.load(tmp_path / "x.npy", slice={"T": -1, 2: slice(None, None, -2)}, **options)
    assert_same(part.array, x[-1, :, ::-2])
    assert part.names == ("H", "W")
    with pytest.raises(MemoryError, match="over the limit"):
        tt.load(tmp_path / "x.npy", **options)


def test_the_writing_options(tmp_path):
    x = tt.Named(np.array([[0, 5, 10]], ">f4"), "HW")
    tt.save(tmp_path / "x", x, format="npy", normalize=(0, 10), output_layout="WH")
    assert_same(np.load(tmp_path / "x"), np.uint8([[0], [128], [255]]))


def test_a_loss_is_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="cannot hold a palette"):
        tt.save(tmp_path / "x.npy", tt.load(SAMPLES / "mask.png"))


@pytest.mark.parametrize(
    "options", [{}, {"quality": 0}, {"normalize": (1, 1)}, {"dtype": "text"}, {"format": "doc"}]
)
def test_a_refusal_leaves_the_old_file(options, tmp_path):
    (tmp_path / "x.png").write_text("earlier")
    with pytest.raises(tt.TensorToolError):
        tt.save(tmp_path / "x.png", np.zeros((4, 4)), **options)
    assert (os.listdir(tmp_path), (tmp_path / "x.png").read_text()) == (["x.png"], "earlier")


def test_an_error_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"missing\.npy"):
        tt.load(tmp_path / "missing.npy")


def test_blending_the_indices_of_a_palette_is_a_warning():
    with pytest.warns(UserWarning, match="palette='expand'"):
        tt.interpolate(tt.load(SAMPLES / "mask.png"), 20, mode="bilinear")


@pytest.mark.parametrize("options", [{"slice": "0=1"}, {"max_memory": "1G"}])
def test_the_spellings_of_the_command_are_explained(options):
    with pytest.raises(TypeError, match=f"`{next(iter(options))}`"):
        tt.load(SAMPLES / "mask.png", **options)
