"""TIFF's sources and sinks by themselves: any box is read, and chunks are written in any order."""

import random

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from tensortool.core import boxes
from tensortool.core.pipeline import Access
from tensortool.core.resources import ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, FormatError
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import format_named
from tensortool.formats.tiff import sinks
from tensortool.system.output import Output
from tests.formats.files import assert_same, load, noise, piped

TIFF = format_named("tiff")
SMALL_MEMORY = 64 << 10
ignoring_georeference = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def random_boxes(shape, count=20):
    draw = random.Random(0)
    for _ in range(count):
        yield tuple(slice(*sorted(draw.sample(range(length + 1), 2))) for length in shape)


def write_shuffled(path, array, names=None, *, seed=0, exact=False, **options):
    """Write an array in blocks of about 4000 elements, in a random order."""
    spec = ArraySpec(array.shape, array.dtype, names and tuple(names))
    options = WriteOptions(is_index_map=exact, **{"max_memory": SMALL_MEMORY} | options)
    with Output(path) as output:
        sink = TIFF.load().create(output, spec, options, ignore)
        block = boxes.largest_block(array.shape, lambda block: np.prod(block) < 4000, sink.chunks)
        parts = list(boxes.cover(boxes.whole(array.shape), block))
        random.Random(seed).shuffle(parts)
        for box in parts:
            sink.write(box, array[box])
        sink.finish()
        output.commit()
    return len(parts)


@pytest.mark.parametrize(
    ("settings", "access"),
    [
        ({}, Access.RANDOM),
        ({"rowsperstrip": 7, "byteorder": ">", "bigtiff": True}, Access.RANDOM),
        ({"rowsperstrip": 7, "compression": "zlib", "predictor": True}, Access.CHUNKED),
        ({"tile": (16, 32), "byteorder": ">"}, Access.CHUNKED),
        ({"tile": (16, 16), "compression": "lzw"}, Access.CHUNKED),
        ({"tile": (2, 16, 16), "volumetric": True}, Access.CHUNKED),
    ],
    ids=str,
)
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_any_box_is_read_as_it_is_stored(settings, access, planar, path):
    stack = noise((2, 5, 37, 41, 3), "uint16")
    channel_axis = -1 if planar == "contig" else 1 if "volumetric" in settings else 2
    stored = np.moveaxis(stack, -1, channel_axis)
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=planar, **settings)
    with open_input(path, ReadOptions(), ignore) as inputs:
        source = next(inputs).source
        assert source.access is access
        for box in random_boxes(stored.shape):
            assert_same(source.read(box), stored[box])
    assert_same(load(path)[0].reshape(stack.shape), stack)
    with piped(path.read_bytes()) as pipe:
        assert_same(load(pipe)[0].reshape(stack.shape), stack)


def test_uncompressed_pages_that_lie_apart_are_read_at_random(path):
    stack = noise((3, 37, 41), "float32")
    for page in stack:
        tifffile.imwrite(path, page, append=True, metadata=None)
    with open_input(path, ReadOptions(), ignore) as inputs:
        source = next(inputs).source
        assert source.access is Access.RANDOM
        for box in random_boxes(stack.shape):
            assert_same(source.read(box), stack[box])


def test_a_tile_that_is_left_out_is_zero(path):
    tiles = iter([noise((16, 16)), None])
    tifffile.imwrite(path, tiles, shape=(16, 32), dtype="uint8", tile=(16, 16))
    assert_same(load(path)[0], np.pad(noise((16, 16)), [(0, 0), (0, 16)]))


def test_only_a_read_of_a_damaged_tile_fails(path):
    pixels = noise((32, 32))
    tifffile.imwrite(path, pixels, tile=(16, 16), compression="zlib")
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    with open_input(path, ReadOptions(), ignore) as inputs:
        source = next(inputs).source
        assert_same(source.read(np.s_[0:16, 0:32]), pixels[:16])
        with pytest.raises(FormatError, match="TIFF file is damaged"):
            source.read(np.s_[20:21, 20:21])


@ignoring_georeference
@pytest.mark.parametrize("compression", [None, 1])
@pytest.mark.parametrize(
    ("shape", "names", "dtype", "is_tiled"),
    [
        ((150, 170), "HW", "uint16", True),
        ((150, 170, 3), "HWC", "uint8", True),
        ((4, 150, 170), "CHW", "uint8", True),
        ((2, 3, 70, 90), "TDHW", "float32", True),
        ((60, 20, 30), "NHW", "uint8", False),
        ((9000, 5), "HW", "uint8", False),
        ((5, 9000), "HW", "uint8", False),
        ((30, 900, 1), "NHW", "uint8", False),
    ],
)
def test_other_readers_agree_whatever_the_order(shape, names, dtype, is_tiled, compression, path):
    array = noise(shape, dtype)
    expected = np.moveaxis(array, 0, -1) if names == "CHW" else array
    assert write_shuffled(path, array, names, compression=compression) > 1
    assert_same(load(path)[0], expected)
    with tifffile.TiffFile(path) as file:
        assert (file.pages[0].is_tiled, file.is_bigtiff) == (is_tiled, False)
        assert_same(file.asarray(), expected)
    first_page = expected[(0,) * len(names.strip("HWC"))]
    with open(path, "rb") as file, Image.open(file) as image:  # by name, it would stay mapped
        assert_same(np.asarray(image), first_page)
    with rasterio.open(path) as dataset:
        assert_same(np.moveaxis(dataset.read(), 0, -1), np.atleast_3d(first_page))
    written = path.read_bytes()
    write_shuffled(path, array, names, compression=compression, seed=1)
    assert path.read_bytes() == written
    assert list(path.parent.iterdir()) == [path]


@ignoring_georeference
@pytest.mark.parametrize("compression", [None, 1])
@pytest.mark.parametrize("shape", [(150, 170), (9000, 5)])
def test_a_file_that_offsets_cannot_span_is_bigtiff(shape, compression, path, monkeypatch):
    monkeypatch.setattr(sinks, "_MOST_CLASSIC_BYTES", 20_000)
    write_shuffled(path, noise(shape), compression=compression)
    with tifffile.TiffFile(path) as file, rasterio.open(path) as dataset:
        assert file.is_bigtiff
        assert_same(dataset.read(1), noise(shape))


@pytest.mark.parametrize("compression", [None, 1])
@pytest.mark.parametrize(
    ("shape", "names"),
    [
        ((9000,), None),
        ((1, 3, 70, 90), None),
        ((70, 90, 1, 1), None),
        ((2, 70, 90, 1), "NHWC"),
        ((70, 90, 3), (None, None, "C")),
    ],
)
def test_large_index_maps_keep_their_shape(shape, names, compression, path):
    write_shuffled(path, noise(shape, "int64"), names, exact=True, compression=compression)
    indices, spec = load(path)
    assert_same(indices, noise(shape, "int64"))
    assert spec.names == (names and tuple(names))


@pytest.mark.parametrize("shape", [(10**7, 10**7), (10**9, 400, 400)])
def test_the_disk_is_checked_before_any_work(shape, path):
    spec = ArraySpec(shape, np.dtype(np.uint8))
    with Output(path) as output, pytest.raises(FileError, match="the disk has"):
        TIFF.load().create(output, spec, WriteOptions(), ignore)
