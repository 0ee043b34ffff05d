"""If every pixel is there a file is read. If not it is refused, unless reading is lenient."""

import io
import re

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tensortool.errors import FormatError, TooLargeError
from tensortool.formats import png
from tests.formats.files import assert_same, gradient, load, noise, pillow_bytes

PIXELS = noise((64, 64, 3))
JPEGS = {
    "baseline": pillow_bytes(PIXELS, "jpeg"),
    "progressive": pillow_bytes(PIXELS, "jpeg", progressive=True),
    "restarts": pillow_bytes(PIXELS, "jpeg", restart_marker_rows=1),
    "grey": pillow_bytes(PIXELS[..., 0], "jpeg"),
}
SCAN, END = b"\xff\xda", b"\xff\xd9"


def before(marker, extra):
    return lambda data: data.replace(marker, extra + marker, 1)


def samsung_scan(data):
    """Some phones write zeros where a sequential scan names its coefficients."""
    return data.replace(b"\0\x3f\0", bytes(3), 1) if data.count(SCAN) == 1 else data


HARMLESS = {
    "no end": (lambda data: data[:-2], "lacks its end marker"),
    "half an end": (lambda data: data[:-1], "lacks its end marker"),
    "junk at the end": (lambda data: data[:-2] + bytes(range(200)) + END, "may be damaged"),
    "junk in the header": (before(b"\xff\xc4", b"\0\1\2"), "stray bytes"),
    "empty profile": (before(b"\xff\xdb", b"\xff\xe2\0\x10ICC_PROFILE\0\1\1"), None),
    "half a profile": (before(b"\xff\xdb", b"\xff\xe2\0\x11ICC_PROFILE\0\1\2x"), "ICC profile"),
    "short JFIF": (lambda data: data[:2] + b"\xff\xe0\0\x07JFIF\0" + data[20:], None),
    "future JFIF": (lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"), None),
    "zeros in the scan": (samsung_scan, None),
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("oddity", HARMLESS)
def test_a_whole_jpeg_is_read(kind, oddity, stored):
    (change, remark), notes = HARMLESS[oddity], []
    expected = np.asarray(Image.open(io.BytesIO(JPEGS[kind])))
    assert_same(load(stored(change(JPEGS[kind])), notes)[0], expected)
    assert [remark in note for note in notes] == ([True] if remark else [])


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("oddity", [name for name in HARMLESS if name != "junk at the end"])
def test_a_harmless_oddity_does_not_hide_a_loss(kind, oddity, stored):
    path, notes = stored(HARMLESS[oddity][0](JPEGS[kind][:-300] + END)), []
    with pytest.raises(FormatError, match="--lenient"):
        load(path)
    assert load(path, notes, lenient=True)[0].shape[:2] == (64, 64)
    assert "is damaged, and only a part" in notes[-1]


def test_stray_bytes_at_a_restart_do_not_hide_a_loss(stored):
    data = before(b"\xff\xd0", b"\1" * 7)(JPEGS["restarts"])
    assert_same(load(stored(data))[0], np.asarray(Image.open(io.BytesIO(JPEGS["restarts"]))))
    without_an_interval = data[: data.index(b"\xff\xd1")] + data[data.index(b"\xff\xd2") :]
    for damaged in (data[:-300] + END, without_an_interval):
        with pytest.raises(FormatError):
            load(stored(damaged))


def test_a_progressive_jpeg_cut_between_scans_is_refused(stored):
    for scan in list(re.finditer(SCAN, JPEGS["progressive"]))[1:]:
        with pytest.raises(FormatError, match="truncated"):
            load(stored(JPEGS["progressive"][: scan.start()]))


def test_a_jpeg_of_12_bits_is_read_and_judged(stored):
    pixels = gradient(64, 64).astype(np.uint16) << 4
    data = bytes(imagecodecs.jpeg8_encode(pixels, 100, bitspersample=12, subsampling="444"))
    found, spec = load(stored(data))
    assert spec.bits == 12
    assert np.abs(found - pixels.astype(int)).max() < 8
    with pytest.raises(FormatError, match="--lenient"):
        load(stored(data[:-300] + END))


def png_with(*extra):
    header, *rest = png.split(pillow_bytes(PIXELS, "png")).chunks
    return png.join([header, *extra, *rest])


@pytest.mark.parametrize(
    ("data", "remark"),
    [
        (png_with((b"tEXt", b"Title\0one")).replace(b"\0one", b"\0two"), "'tEXt' chunk"),
        (png_with((b"gAMA", b"\1"), (b"pHYs", b""), (b"zTXt", b"a\0\0junk"), (b"b@d!", b"")), None),
        (png_with()[:-12], "lacks its end marker"),
        (png_with()[:-5], "lacks its end marker"),
        (png_with()[:-14], "lacks its end marker"),
    ],
    ids=["checksum", "malformed chunks", "no end", "half an end", "half a checksum"],
)
def test_a_whole_png_is_read(data, remark, stored):
    notes = []
    assert_same(load(stored(data), notes)[0], PIXELS)
    assert [remark in note for note in notes] == ([True] if remark else [])


@pytest.mark.parametrize("format", ["png", "jpeg", "gif", "ppm", "bmp", "tiff"])
def test_lenient_reading_keeps_the_rows_before_a_cut(format, stored):
    data, notes = pillow_bytes(PIXELS, format), []
    whole, path = load(stored(data))[0], stored(data[: len(data) * 2 // 3])
    with pytest.raises(FormatError, match="--lenient"):
        load(path)
    first_rows = {"bmp": np.s_[-16:], "gif": np.s_[::8]}.get(
        format, np.s_[:16]
    )  # GIF is interlaced
    assert_same(load(path, notes, lenient=True)[0][first_rows], whole[first_rows])
    assert any("is damaged" in note for note in notes)


def test_lenient_on_the_command_line(cli, stored):
    path = stored(JPEGS["baseline"][:-300])
    assert cli("upsample --scale-factor 1 -o out.png", path).status == 1
    result = cli("upsample --scale-factor 1 -o out.png --lenient", path)
    assert (result.status, "damaged" in result.stderr) == (0, True)
    assert cv2.imread("out.png").shape == PIXELS.shape


@pytest.mark.parametrize("frame", [0, 1])
def test_a_gif_frame_s_claim_is_refused_before_room_is_made(frame, stored, monkeypatch):
    later = [Image.new("L", (2, 2), 9)]
    gif = bytearray(pillow_bytes(noise((2, 2)), "gif", append_images=later, disposal=2))
    start = [match.end() for match in re.finditer(b",\0\0\0\0", gif)][frame]
    gif[start : start + 4] = (30_000).to_bytes(2, "little") * 2
    sizes, new = [], Image.new
    monkeypatch.setattr(Image, "new", lambda *given: sizes.append(given[1]) or new(*given))
    with pytest.raises((TooLargeError, FormatError), match="--max-memory"):
        load(stored(gif), max_memory=64 << 20)
    assert set(sizes) <= {(2, 2)}


def test_lab_in_jpeg_2000_is_not_converted(stored):
    data = bytes(imagecodecs.jpeg2k_encode(PIXELS, codecformat="jp2", colorspace="SRGB"))
    pixels, spec = load(stored(data.replace(b"colr\1\0\0\0\0\0\x10", b"colr\1\0\0\0\0\0\x0e")))
    assert_same(pixels, PIXELS)
    assert spec.color == "CIELab"
