"""Commands on TIFF files that are several times as large as `--max-memory`."""

import collections

import numpy as np
import pytest
import tifffile

import tensortool as tt
from tensortool.formats.tiff import sources
from tests.formats.files import assert_same, load, noise

LIMIT = "--max-memory 512K"
SHRINK = "upsample in.tif --scale-factor 0.8 --mode bilinear"
GREY, RGB, STACK = (1000, 900), (500, 600, 3), (24, 200, 190)
TILES = {"tile": (32, 48), "compression": "zlib"}


def assert_bands_change_nothing(cli, command, banded="out.tif", options=""):
    assert cli(f"{command} -o whole.tif").status == 0
    result = cli(f"{command} -o {banded} {LIMIT} {options}")
    assert result.status == 0, result.stderr
    assert_same(load(banded)[0], load("whole.tif")[0])


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (GREY, {}),
        (GREY, {"rowsperstrip": 3, "compression": "lzw", "predictor": True}),
        (GREY, {"tile": (64, 64), "bigtiff": True, "byteorder": ">"}),
        (GREY, {"photometric": "miniswhite", **TILES}),
        (RGB, TILES),
        ((3, 500, 600), {"photometric": "rgb"}),
        ((3, 500, 600), {"photometric": "rgb", **TILES}),
        (STACK, {"compression": "zlib"}),
        ((4, 6, 200, 190), {"imagej": True, "truncate": True}),
    ],
    ids=str,
)
def test_every_kind_of_storage(shape, settings, cli):
    tifffile.imwrite("in.tif", noise(shape, "uint16"), **settings)
    assert_bands_change_nothing(cli, SHRINK)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_picture_with_a_palette(orientation, cli):
    tags, colors = [(274, "H", 1, orientation)], noise((3, 256), "uint16")
    tifffile.imwrite("in.tif", noise(GREY), colormap=colors, extratags=tags, **TILES)
    assert_bands_change_nothing(cli, SHRINK)


def test_lab_is_offset_and_signed_again(cli):
    tifffile.imwrite("in.tif", noise(RGB), photometric="cielab", **TILES)
    assert_bands_change_nothing(cli, SHRINK)


@pytest.mark.parametrize("shape", [GREY, STACK])
def test_compressed_output_is_the_same_on_any_number_of_threads(shape, cli, tmp_path):
    tifffile.imwrite("in.tif", noise(shape, "uint16"), **TILES)
    for threads in (1, 3):
        options = f"--compression 1 --threads {threads}"
        assert_bands_change_nothing(cli, f"{SHRINK} --overwrite", f"{threads}.tif", options)
    assert (tmp_path / "1.tif").read_bytes() == (tmp_path / "3.tif").read_bytes()


def test_an_index_map_is_written_and_read_in_bands(cli):
    tifffile.imwrite("in.tif", noise(GREY, "uint16"), **TILES)
    pool = "adaptive-maxpool in.tif --output-size 500,450"
    assert cli(f"{pool} -o peaks.tif --indices where.tif {LIMIT}").status == 0
    assert_same(noise(GREY, "uint16").take(load("where.tif")[0]), load("peaks.tif")[0])
    assert_bands_change_nothing(
        cli, "max-unpool peaks.tif --indices where.tif --output-size 1000,900"
    )


@pytest.fixture
def segment_reads(monkeypatch):
    """Count how often each segment of each page is fetched to be decoded."""
    counts, stored = collections.Counter(), sources._Segments._segment

    def counted(self, number):
        counts[self._page.index, number] += 1
        return stored(self, number)

    monkeypatch.setattr(sources._Segments, "_segment", counted)
    return counts


@pytest.mark.parametrize("settings", [TILES, {"rowsperstrip": 8, "compression": "zlib"}], ids=str)
def test_each_segment_is_decoded_about_once(settings, cli, segment_reads):
    tifffile.imwrite("in.tif", noise(GREY, "uint16"), **settings)
    assert cli(f"{SHRINK} -o out.tif --max-memory 1M").status == 0
    assert np.mean(list(segment_reads.values())) < 1.3


def test_a_frame_is_read_without_the_other_pages(cli, segment_reads):
    tifffile.imwrite("in.tif", noise(STACK), **TILES)
    assert cli(f"{SHRINK} --frame 7 -o out.tif").status == 0
    assert {page for page, _ in segment_reads} == {7}


def test_a_damaged_tile_is_named_as_the_cause_and_nothing_is_left(cli, tmp_path):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, noise(GREY, "uint16"), **TILES)
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    result = cli(f"{SHRINK} -o out.tif --compression 1 {LIMIT}")
    assert result.status == 1
    assert "in.tif: the TIFF file is damaged" in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_to_a_pipe_the_file_is_held_whole(cli):
    tifffile.imwrite("in.tif", noise(GREY, "uint16"), **TILES)
    assert "--max-memory" in cli(f"{SHRINK} --format tiff -o - {LIMIT}").stderr


def test_python_blends_lab_as_the_command_does(cli):
    tifffile.imwrite("in.tif", noise((8, 8, 3)), photometric="cielab")
    assert cli("upsample in.tif --size 5,5 --mode bilinear -o out.npy").status == 0
    with pytest.warns(UserWarning, match="offset"):
        result = tt.interpolate(tt.load("in.tif"), (5, 5), mode="bilinear")
    np.testing.assert_array_equal(result, np.load("out.npy"))
