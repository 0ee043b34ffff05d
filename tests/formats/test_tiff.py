import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from tensortool.core.boxes import whole
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.format import WriteOptions
from tensortool.formats.registry import format_named
from tensortool.system.output import Output
from tests.formats.files import assert_same, load, named, noise, save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
@pytest.mark.parametrize(
    "settings",
    [{"byteorder": ">"}, {"tile": (16, 16), "compression": "lzw"}, {"bigtiff": True}],
    ids=str,
)
@pytest.mark.parametrize("planar", [False, True])
def test_storage_does_not_change_the_array(dtype, settings, planar, path):
    stack = noise((2, 20, 35, 3), dtype)
    stored, config = (np.moveaxis(stack, -1, 1), "separate") if planar else (stack, "contig")
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=config, **settings)
    pixels, spec = load(path)
    assert_same(pixels, stack)
    assert spec.names == tuple("NHWC")
    assert_same(load(path, frame=1)[0], stack[1])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [(np.array([[True, False]]), [[0, 255]]), (np.array([[0, 5]], "u2"), [[65535, 65530]])],
)
def test_zero_is_always_black(stored, expected, path):
    tifffile.imwrite(path, stored, photometric="miniswhite")
    assert load(path)[0].tolist() == expected


def test_pages_of_unequal_size_need_a_frame(path):
    tifffile.imwrite(path, noise((5, 6)))
    tifffile.imwrite(path, noise((7, 8)), append=True)
    with pytest.raises(FormatError, match=r"\(5, 6\).*\(7, 8\).*--frame"):
        load(path)
    assert_same(load(path, frame=1)[0], noise((7, 8)))


def test_pages_with_different_palettes_are_not_one_array(path):
    for seed in (0, 1):
        tifffile.imwrite(path, noise((5, 6)), colormap=noise((3, 256), "u2", seed), append=True)
    with pytest.raises(FormatError, match=r"differ in palette.*--frame"):
        load(path)


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_a_palette_of_8_or_16_bits(scale, path):
    indices, colors = noise((5, 6)), noise((3, 256))
    tifffile.imwrite(path, indices, colormap=colors.astype(np.uint16) * scale)
    assert_same(load(path)[0], colors.T[indices])


def test_a_width_that_is_not_one_number(path):
    tifffile.imwrite(path, noise((1, 6)), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite((6, 6))
    with pytest.raises(FormatError, match="damaged"):
        load(path)


def test_a_thumbnail_is_not_a_page(path):
    tifffile.imwrite(path, noise((50, 60)))
    tifffile.imwrite(path, noise((5, 6)), append=True, subfiletype=1)
    assert_same(load(path)[0], noise((50, 60)))


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_hyperstacks(truncate, path):
    stack = noise((2, 3, 5, 6), "uint16")
    tifffile.imwrite(path, stack, imagej=True, truncate=truncate)
    assert_same(load(path)[0], stack)
    assert_same(load(path, frame=4)[0], stack[1, 1])


@pytest.mark.parametrize(
    "settings", [{}, {"compression": "zlib"}, {"imagej": True, "truncate": True}], ids=str
)
def test_a_truncated_stack_never_loses_pages_silently(settings, path):
    tifffile.imwrite(path, noise((5, 20, 20)), **settings)
    data = path.read_bytes()
    for kept in range(9, len(data) - 20, 29):
        path.write_bytes(data[:kept])
        with pytest.raises(FormatError):
            load(path)


def test_colours_that_would_be_misread_are_refused(path):
    tifffile.imwrite(path, noise((8, 8, 3), "uint16"), photometric="ycbcr", subsampling=(1, 1))
    with pytest.raises(FormatError, match="YCBCR"):
        load(path)


@pytest.mark.parametrize(("mode", "shown"), [("YCbCr", "RGB"), ("PA", "RGBA")])
def test_colours_that_tifffile_leaves_as_stored(mode, shown, path):
    image = Image.frombytes(mode, (8, 6), noise((6, 8, 3)).tobytes())
    if mode == "PA":
        image.putpalette(noise((256, 3)).tobytes())
    image.save(path, "tiff", compression="tiff_lzw")
    with Image.open(path) as stored:
        assert_same(load(path)[0], np.asarray(stored.convert(shown)))


def test_an_orientation_as_a_byte_and_a_thumbnail_with_no_flag(path):
    pixels, notes = noise((8, 12)), []
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, metadata=None, extratags=[(274, "B", 1, 8)])
        file.write(pixels[::4, ::4], metadata=None)
    assert_same(load(path, notes)[0], np.rot90(pixels))
    assert "thumbnails" in notes[0]


def test_resolution_follows_a_resize_and_text_is_kept_on_request(cli):
    Image.new("1", (8, 6)).save("a.tif", dpi=(204, 98), compression="group4", artist="Ann")
    assert "--keep-metadata" in cli("upsample a.tif --scale-factor 2 -o b.tif").stderr
    assert not cli("upsample a.tif --scale-factor 2 --keep-metadata -o c.tif").stderr
    with Image.open("c.tif") as result:
        assert (result.info["dpi"], result.tag_v2[315]) == ((408, 196), "Ann")
        assert result.info["compression"] == "tiff_adobe_deflate"


def test_a_short_strip_is_refused_unless_that_is_lenient(path):
    pixels, notes = noise((8, 8)), []
    half = iter([zlib.compress(pixels[:4].tobytes())])
    tifffile.imwrite(path, half, shape=(8, 8), dtype="u1", compression="zlib")
    with pytest.raises(FormatError, match="strip"):
        load(path)
    pixels[4:] = 0
    assert_same(load(path, notes, lenient=True)[0], pixels)
    assert "damaged" in notes[0]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 5, 4), "DHW"), ((16, 5, 6), None), ((2, 6, 5, 7), None), ((16, 20, 2), "NHW")],
)
def test_volumes_keep_their_shape(shape, axes, path):
    save(path, noise(shape, "int16"), axes and named(axes))
    assert_same(load(path)[0], noise(shape, "int16"))
    assert_same(tifffile.imread(path), noise(shape, "int16"))
    assert load(path)[1].names[-2:] == ("H", "W")


@pytest.mark.parametrize("shape", [(5, 7, 1), (5, 1, 1), (2, 3, 7, 1)])
def test_frames_one_pixel_wide_stay_frames(shape, path):
    save(path, noise(shape), named("TDHW"[-len(shape) :]))
    assert_same(load(path)[0], noise(shape))


@pytest.mark.parametrize(
    ("shape", "described", "axes"),
    [
        ((20, 30, 2), {}, "HWC"),
        ((20, 30, 7), {"axes": "YXC"}, "HWC"),
        ((20, 30, 2), {"axes": "ZYX"}, "ZHW"),
        ((20, 30, 7), {}, "NHW"),
    ],
)
def test_channels_that_tifffile_saved_as_columns(shape, described, axes, path):
    notes = []
    tifffile.imwrite(path, noise(shape, "float32"), metadata=described)
    pixels, spec = load(path, notes)
    assert_same(pixels, noise(shape, "float32"))
    assert (spec.names, bool(notes)) == (tuple(axes), axes == "HWC")


@pytest.mark.parametrize("suffix", ["tif", "npy", "npz"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((5,), None), ((1, 3, 7, 7), None), ((2, 8, 1, 1), None), ((4, 5, 3), tuple("HWC"))],
)
def test_index_maps_are_written_exactly(suffix, shape, axes, tmp_path):
    indices = noise(shape, "int64")
    with Output(tmp_path / f"a.{suffix}") as output:
        spec = ArraySpec(shape, indices.dtype, axes)
        sink = (
            format_named(suffix)
            .load()
            .create(output, spec, WriteOptions(is_index_map=True), pytest.fail)
        )
        sink.write(whole(shape), indices)
        sink.finish()
        output.commit()
    assert_same(load(tmp_path / f"a.{suffix}")[0], indices)
