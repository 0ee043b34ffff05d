"""`prepare` of one picture, from Python and as a command."""

import io
import json
import re
import tarfile
from pathlib import Path

import cv2
import dask.array
import numpy as np
import pytest
from PIL import Image, ImageOps

import tensortool as tt
from tensortool.errors import DTypeError
from tests.support.vision import MEAN, STD, evaluate, picture

NORMALIZE = "--mean .485,.456,.406 --std .229,.224,.225"
FILES = {
    "RGB": "jpg",
    "L": "png",
    "LA": "png",
    "RGBA": "png",
    "P": "png",
    "1": "png",
    "CMYK": "jpg",
}


@pytest.mark.parametrize("convention", ["pillow", "torch"])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_torchvisions_bits(cli, kind, convention):
    picture(kind).save(path := f"in.{FILES[kind]}")
    expected = evaluate(Image.open(path).convert("RGB"), 32, 27, convention)
    line = (
        f"prepare {path} --short-side 32 --crop 27 {NORMALIZE} --convention {convention} -o x.npy"
    )
    assert cli(line) == (0, b"", "")
    np.testing.assert_array_equal(np.load("x.npy"), expected, strict=True)
    for x in (path, Image.open(path), tt.load(path)):
        ours = tt.prepare(x, short_side=32, crop=27, mean=MEAN, std=STD, convention=convention)
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("convention", ["pillow", "torch"])
def test_a_crop_has_the_bits_of_that_part_of_the_whole(convention):
    for seed, (height, width) in enumerate(np.random.default_rng(1).integers(9, 120, (20, 2))):
        image = picture("RGB", height, width, seed)
        options = {"mean": MEAN, "std": STD, "mode": "bicubic"}
        ours = tt.prepare(image, short_side=36, crop=31, convention=convention, **options)
        assert np.array_equal(ours, evaluate(image, 36, 31, convention, **options))


@pytest.mark.parametrize("kind", [*FILES, "YCbCr"])
def test_colours_are_converted_as_in_pillow(kind):
    image, options = picture(kind), {"dtype": "uint8", "output_layout": "HWC"}
    rgb = np.asarray(image.convert("RGB"))
    assert np.array_equal(tt.prepare(image, color="bgr", **options), rgb[..., ::-1])
    assert np.array_equal(tt.prepare(image, color="gray", **options)[..., 0], image.convert("L"))


def test_premultiplied_colours_are_divided_by_their_alpha(tmp_path):
    import tifffile

    tifffile.imwrite(path := tmp_path / "in.tif", np.array(picture("RGBa")), extrasamples=[1])
    ours = tt.prepare(path, dtype="uint8", output_layout="HWC")
    assert np.array_equal(ours, Image.open(path).convert("RGB"))


@pytest.mark.parametrize(("margin", "even", "down"), [(1, 0, 0), (3, 2, 1), (5, 2, 2), (7, 4, 3)])
def test_half_of_an_odd_margin(margin, even, down):
    rows = np.arange(8 + margin, dtype=np.uint8)[:, None].repeat(8, 1)
    for rounding, first in {"even": even, "down": down}.items():
        assert tt.prepare(rows, crop=8, crop_rounding=rounding, labels=True)[0, 0] == first


def test_a_photographs_tags_get_no_note(cli):
    picture("RGB").save("in.jpg", dpi=(300, 300), comment="dusk")
    assert cli("prepare in.jpg -o x.npy") == (0, b"", "")
    notes = cli("flatten in.jpg -o x.npy").stderr
    assert "resolution" in notes
    assert "text" in notes


def test_a_letterbox_is_opencvs(cli):
    (image := picture("RGB")).save("in.png")
    cli("prepare in.png --long-side 40 --pad 40 --fill 114 --convention opencv -o x.npy")
    small = cv2.resize(np.asarray(image), (40, 29), interpolation=cv2.INTER_LINEAR)
    boxed = cv2.copyMakeBorder(small, 5, 6, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    # The opencv convention promises uint8 to within one level.
    levels = np.rint(np.load("x.npy").transpose(1, 2, 0) * 255)
    assert np.abs(levels - boxed).max() <= 1
    assert (np.delete(levels, range(5, 34), axis=0) == 114).all()


@pytest.mark.parametrize("mode", ["bilinear", "nearest-exact"])
def test_a_mask_gets_the_same_geometry_and_keeps_its_labels(cli, mode):
    (mask := picture("P")).save("mask.png")
    options = f"--short-side 32 --crop 27,30 --pad 31 --fill 255 --mode {mode}"
    assert cli(f"prepare mask.png --labels {options} -o x.npy").status == 0
    whole = tt.interpolate(
        mask, short_side=32, mode=mode, antialias=mode == "bilinear", labels=True
    )
    expected = np.pad(whole[2:29, 7:37], [(2, 2), (0, 1)], constant_values=255)
    np.testing.assert_array_equal(np.load("x.npy"), expected, strict=True)


def yolo_letterbox(image, height, width, stride=None):
    """Ultralytics' LetterBox. With a stride it is the automatic one, which pads the least."""
    ratio = min(height / image.shape[0], width / image.shape[1])
    rows, columns = (round(length * ratio) for length in image.shape[:2])
    spare = [height - rows, width - columns]
    borders = [(n // 2, n - n // 2) for n in (np.mod(spare, stride) if stride else spare)]
    return np.pad(cv2.resize(image, (columns, rows)), [*borders, (0, 0)], constant_values=114)


@pytest.mark.parametrize("stride", [None, 32])
@pytest.mark.parametrize("shape", [(45, 80), (131, 77), (50, 301), (5, 7)])
def test_rectangular_and_automatic_letterboxes_are_yolos(shape, stride):
    image = np.asarray(picture("RGB", *shape))
    options = {"pad_to_multiple": stride} if stride else {"pad": (96, 160)}
    options |= {"antialias": False, "convention": "opencv", "output_layout": "HWC"}
    ours = tt.prepare(image, fit=(96, 160), fill=114, dtype="uint8", **options)
    np.testing.assert_allclose(ours, yolo_letterbox(image, 96, 160, stride), atol=1)


@pytest.mark.parametrize(
    ("options", "shape", "offset"),
    [
        ("--pad 40,50", (40, 50), [10, 10]),
        ("--pad 40,50 --pad-at top-left", (40, 50), [0, 0]),
        ("--pad-to-multiple 16", (32, 32), [6, 1]),
        ("--pad-to-multiple 10", (20, 30), [0, 0]),
        ("--pad 40 --pad-to-multiple 16", (48, 48), [14, 9]),
    ],
)
def test_the_mean_as_a_border_is_zero_and_the_report_places_it(cli, options, shape, offset):
    picture("RGB", 40, 60).save("in.png")
    line = f"prepare in.png --long-side 30 {NORMALIZE} {options} --fill mean --report r.jsonl"
    assert cli(f"{line} -o x.npy").status == 0
    placed = json.loads(Path("r.jsonl").read_text())
    assert (placed["scale"], placed["offset"]) == ([0.5, 0.5], offset)
    expected, (top, left) = np.zeros((3, *shape), np.float32), offset
    inside = tt.prepare("in.png", long_side=30, mean=MEAN, std=STD)
    expected[:, top : top + 20, left : left + 30] = inside
    np.testing.assert_array_equal(np.load("x.npy"), expected, strict=True)


def test_each_type_is_scaled_by_its_own_white():
    for white in (np.uint8(255), np.uint16(65535), np.float32(1)):
        assert np.array_equal(tt.prepare(np.full((5, 6), white)), np.ones((3, 5, 6)))


def test_arrays_may_have_channels_first_or_last_and_frames():
    x = np.asarray(picture("RGB"))
    expected = tt.prepare(x, size=20)
    assert np.array_equal(tt.prepare(x.transpose(2, 0, 1), size=20), expected)
    assert np.array_equal(tt.prepare(np.stack([x, x]), size=20), [expected, expected])
    assert not np.shares_memory(tt.prepare(x, dtype="uint8", output_layout="HWC"), x)


@pytest.mark.parametrize("shape", [(70, 90), (70, 90, 4), (3, 70, 90)])
@pytest.mark.parametrize(
    "options",
    [
        "--color gray --fill 9",
        f"--color bgr --fill 1,2,3 {NORMALIZE}",
        f"--pad-at top-left --pad-to-multiple 8 --fill mean {NORMALIZE}",
    ],
)
def test_bands_give_the_same_bits(cli, band_bytes, shape, options):
    np.save("in.npy", np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    line = f"prepare in.npy --short-side 40 --crop 30,37 --pad 61,44 {options}"
    whole = cli(line)
    band_bytes(2000)
    assert (whole.status, whole) == (0, cli(line))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_bytes_and_open_files_give_what_the_path_gives(tmp_path, suffix):
    picture("RGB").save(path := tmp_path / f"in.{suffix}")
    data, expected = path.read_bytes(), tt.prepare(path, size=9)
    (written := io.BytesIO()).write(data)
    with path.open("rb") as file:
        for x in (data, bytearray(data), memoryview(data), file, written):
            assert np.array_equal(tt.prepare(x, size=9), expected)
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for name in "abc":
            shard.add(path, name)
    with tarfile.open(tmp_path / "shard.tar", "r|") as shard:
        assert np.array_equal(tt.prepare(map(shard.extractfile, shard), size=9), [expected] * 3)
    with pytest.raises(ValueError, match="picture 1: "):
        tt.prepare([data, data[:40]])
    with path.open() as text, pytest.raises(TypeError, match='"rb"'):
        tt.prepare(text)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "name", ["RGB.jpg", "CMYK.jpg", "P.png", "I;16.png", "RGB.webp", "RGB.tif"]
)
def test_a_pillow_image_is_turned_as_its_file_is(tmp_path, name, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    picture(name.split(".")[0], 9, 14).save(path := tmp_path / name, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    assert np.array_equal(
        tt.prepare(Image.open(path), dtype="uint16"), tt.prepare(path, dtype="uint16")
    )
    assert np.array_equal(
        tt.prepare(Image.open(path), dtype="uint16", output_layout="HWC"), upright
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("P.png", {"transparency": 3}),
        ("P.gif", {"transparency": 3}),
        ("RGB.png", {"transparency": (1, 2, 3)}),
        ("I;16.pgm", {}),
        ("I;16.tif", {}),
        ("CMYK.tif", {}),
    ],
)
def test_a_pillow_image_gives_what_its_path_gives(tmp_path, name, settings):
    picture(name.split(".")[0]).save(path := tmp_path / name, **settings)
    assert np.array_equal(tt.prepare(Image.open(path), size=20), tt.prepare(path, size=20))


def test_a_list_gives_a_batch(tmp_path):
    images = [picture("RGB"), picture("L", 50, 30), picture("P")]
    images[0].save(tmp_path / "first.png")
    batch = tt.prepare([tmp_path / "first.png", *images[1:]], short_side=20, crop=20)
    assert np.array_equal(batch, [tt.prepare(each, short_side=20, crop=20) for each in images])
    with pytest.raises(ValueError, match=r"picture 1: its result has shape .* `crop`, `pad`"):
        tt.prepare(images, short_side=20)


@pytest.mark.parametrize(
    ("options", "status", "advice"),
    [
        ("--short-side 20 --crop 24", 1, "which is 20,27 .*--short-side 24 or more"),
        ("--pad 50", 1, "is 45,62 .*--long-side 50 or less"),
        ("--std 1,0,1", 2, "deviation of 0.*--std 1"),
        ("--mean 1,2", 2, "has 2 values, but the result has 3 channels.*one for each"),
        ("--color gray --mean 1,2,3", 2, "has one channel.*give one value"),
        ("--mean nan", 2, "finite"),
        ("--mean .5 --dtype uint8", 2, "--dtype float32"),
        ("--pad 70 --fill .5", 1, "whole number from 0 to 255"),
        ("--fill 3", 2, "--pad"),
        ("--pad-at top-left", 2, "--pad or --pad-to-multiple"),
        ("--pad 70 --fill mean", 2, "needs --mean"),
        ("--labels --mean 1", 2, "labels have no"),
        ("--labels", 1, "one channel of labels, not 3.*--slice C=0"),
        ("--size 3,8,8", 2, "two axes"),
        ("--size 8 --short-side 8", 2, "either a size"),
    ],
)
def test_errors_say_what_to_give(cli, options, status, advice):
    picture("RGB").save("in.png")
    result = cli(f"prepare in.png {options}")
    assert (result.status, result.stdout) == (status, b"")
    assert re.search(advice, result.stderr, re.DOTALL)


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [("mean", 123.7, "the mean is above 1"), ("dtype", "int8", "clipped to int8")],
)
def test_options_that_do_not_suit_the_picture_get_a_note(cli, name, value, advice):
    picture("RGB").save("in.png")
    assert advice in cli(f"prepare in.png --{name} {value} -o x.npy").stderr
    with pytest.warns(UserWarning, match=advice):
        tt.prepare(picture("RGB"), **{name: value})


@pytest.mark.parametrize(
    "kind", [np.asanyarray, dask.array.from_array, lambda x: tt.Named(x, "HWC")]
)
def test_masked_values_are_refused(kind):
    pixels = np.asarray(picture("RGB"))
    with pytest.raises(DTypeError, match="picture 1 has masked values"):
        tt.prepare([pixels, kind(np.ma.masked_less(pixels, 99))])
    unmasked = tt.prepare(kind(np.ma.MaskedArray(pixels, False)))
    np.testing.assert_array_equal(unmasked, tt.prepare(pixels), strict=True)


def test_an_iterator_makes_a_batch():
    pictures = [picture("RGB"), picture("L")]
    np.testing.assert_array_equal(tt.prepare(iter(pictures)), tt.prepare(pictures), strict=True)


def test_other_functions_warn_where_they_would_misread_a_pillow_image():
    with pytest.warns(UserWarning, match="palette's indices"):
        tt.interpolate(picture("P"), (8, 8), mode="bilinear")
    with pytest.warns(UserWarning, match="palette's indices"):
        tt.adaptive_max_pool(picture("P"), (8, 8))
    with pytest.warns(UserWarning, match="looks channels-last"):
        tt.adaptive_max_pool(picture("RGB"), (8, 8))
