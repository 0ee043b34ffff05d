"""What surrounds a picture's pixels: crops, unknown parts, and whatever follows its end."""

import logging
import struct
import warnings

import numpy as np
import pytest
from PIL import Image, ImageFile

from tensortool.errors import FormatError
from tensortool.formats import png
from tests.formats.files import assert_same, gradient, load, named, noise, pillow_bytes, piped, save
from tests.formats.pictures import DATA, exr

WRITTEN = ["png", "jpg", "bmp", "webp", "gif", "avif", "jp2", "j2k", "exr", "tif"]
JPEG = pillow_bytes(gradient(), "jpeg")
MPO = pillow_bytes(gradient(), "mpo", append_images=[Image.fromarray(noise((8, 8, 3)))])


@pytest.fixture(params=[*WRITTEN, "heic"])
def data(request, tmp_path):
    if request.param == "heic":
        return (DATA / "turned.heic").read_bytes()
    path, dtype = tmp_path / f"a.{request.param}", "f4" if request.param == "exr" else "u1"
    save(path, gradient().astype(dtype), named("HWC"))
    return path.read_bytes()


def from_pipe(data):
    with piped(data) as path:
        return load(path)[0]


def with_segment(marker, content):
    return JPEG[:2] + bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content + JPEG[2:]


def with_chunk(kind):
    chunks = png.split(pillow_bytes(gradient(), "png")).chunks
    return png.join([*chunks, (kind, bytes(6))])


def left_out(path):
    return load(path, keep_metadata=True)[1].left_out


def test_a_pipe_of_several_pictures_is_refused(data):
    for following in (data, JPEG, bytes(5) + JPEG, b"a trailer" + data):
        with pytest.raises(FormatError, match="several pictures"):
            from_pipe(data + following)


def test_a_trailer_is_no_picture_but_is_listed(data, stored):
    for trailer, is_lost in ((b"", False), (bytes(40), False), (b"some words at the end", True)):
        assert_same(from_pipe(data + trailer), from_pipe(data))
        assert left_out(stored(data + trailer)) == ("the bytes after its end",) * is_lost


@pytest.mark.parametrize(
    "whole",
    [MPO, with_segment(0xE0, b"JFXX\0\x10" + JPEG), JPEG + bytes(8) + JPEG + b"SEFH....SEFT"],
    ids=["mpo", "thumbnail", "samsung"],
)
def test_pictures_inside_a_jpeg_are_not_several(whole):
    assert from_pipe(whole).shape == gradient().shape
    with pytest.raises(FormatError, match="several pictures"):
        from_pipe(whole + whole)


def test_only_what_is_no_preview_or_hint_is_listed(stored):
    size = len(MPO) - MPO.rindex(b"\xff\xd8\xff")
    camera = MPO.replace(struct.pack("<2I", 0, size), struct.pack("<2I", 0x010001, size))
    cases = [
        (camera, ()),
        (MPO, ("further pictures",)),
        (with_segment(0xE0, b"JFXX\0\x10" + JPEG), ()),
        (with_segment(0xEB, b"JP\0\1"), ("the segment 'APP11'",)),
        (with_chunk(b"bKGD"), ()),
        (with_chunk(b"sCAL"), ("the chunk 'sCAL'",)),
        (exr({"Y": noise((4, 4), "f4")}, tilt=2.0), ("the attribute 'tilt'",)),
        (pillow_bytes(noise((4, 4, 4)), "avif"), ()),
        (b"P5 # a remark\n1 1 255\n\0", ("its comments",)),
    ]
    for data, expected in cases:
        assert left_out(stored(data)) == expected


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_an_avif_is_cropped_and_then_turned(orientation, stored):
    exif = Image.Exif()
    exif[0x112] = orientation
    # A profile of this length makes a box that a crop can take the place of.
    data = pillow_bytes(gradient(), "avif", icc_profile=bytes(28), exif=exif)
    crop = b"clap" + struct.pack(">8i", 20, 1, 10, 1, -4, 1, 3, 1)
    cropped = bytearray(data.replace(b"colrprof" + bytes(28), crop))
    links = cropped.index(b"ipma") + 15
    cropped[cropped.index(4, links)] |= 0x80  # a crop must be marked as essential
    kept = load(stored(data), ignore_orientation=True)[0][10:20, 2:22]
    turned = {1: kept, 2: kept[:, ::-1], 6: np.rot90(kept, -1), 7: np.rot90(kept, -1)[::-1]}
    assert_same(load(stored(bytes(cropped)))[0], turned[orientation])


def test_zeros_before_a_restart_marker_are_padding_unless_they_replace_data(stored):
    data = pillow_bytes(noise((48, 64, 3)), "jpeg", restart_marker_rows=1)
    at = data.index(b"\xff\xd1", data.index(b"\xff\xda"))
    assert_same(load(stored(data[:at] + bytes(20) + data[at:]))[0], load(stored(data))[0])
    with pytest.raises(FormatError, match="JPEG"):
        load(stored(data[: at - 300] + bytes(300) + data[at:]))


def test_a_png_that_could_not_be_read_is_not_written(tmp_path):
    with pytest.raises(FormatError, match="at most 1000000"):
        save(tmp_path / "a.png", np.zeros((1, 1_000_001), np.uint8))


def test_pillow_s_settings_neither_change_nor_count(data, stored, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with warnings.catch_warnings(action="error"):
        load(stored(data))
    with pytest.raises(FormatError):
        load(stored(data[: len(data) * 9 // 10]))
    assert Image.MAX_IMAGE_PIXELS == 10
    assert not logging.getLogger("imagecodecs").handlers


def test_libpng_s_warnings_are_not_printed(stored, monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    header, *others = png.split(pillow_bytes(gradient(), "png")).chunks
    load(stored(png.join([header, (b"gAMA", b"odd"), *others])))
    assert capsys.readouterr().err == ""
