"""Files made by other programs: how they are read, and how bad ones are refused."""

import io
import random
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from tensortool.errors import FormatError, TensorToolError, TooLargeError
from tensortool.formats import png as png_chunks
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_input
from tests.formats.files import assert_same, gradient, load, noise, pillow_bytes, piped, save

FORMATS = ["png", "jpeg", "tiff", "webp", "avif", "bmp", "gif", "ppm", "jpeg2000"]


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def png(width, height, depth, color_type, rows=b"", **chunks):
    header = png_chunks.HEADER.pack(width, height, depth, color_type, 0, 0, 0)
    extra = [(kind.encode(), content) for kind, content in chunks.items()]
    return png_chunks.join([(b"IHDR", header), *extra, (b"IDAT", zlib.compress(rows))])


@pytest.mark.parametrize("format", FORMATS)
def test_content_decides_the_format_in_files_and_pipes(format, tmp_path, monkeypatch):
    data = pillow_bytes(gradient(), format)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    (tmp_path / "wrong.NPY").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    results = [load(tmp_path / "wrong.NPY"), load("-")]
    with piped(data) as pipe:
        results.append(load(pipe))
    for pixels, spec in results:
        assert_same(pixels, expected)
        assert spec.names == ("H", "W", "C")


@pytest.mark.parametrize("format", ["png", "jpeg", "tiff", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_exactly_once(format, orientation, stored, tmp_path):
    path = stored(pillow_bytes(gradient(), format, exif=turned(orientation)))
    as_stored = load(path, ignore_orientation=True)[0]
    assert np.abs(as_stored - gradient().astype(int)).mean() < 4
    tagged = Image.fromarray(as_stored)
    tagged.info["exif"] = turned(orientation)
    pixels, spec = load(path)
    assert_same(pixels, np.asarray(ImageOps.exif_transpose(tagged)))
    save(tmp_path / "b", pixels, spec, format=format)
    assert Image.open(tmp_path / "b").getexif().get(0x0112, 1) == 1


def test_orientation_in_rarer_places(stored):
    exif, pixels = turned(3), noise((1, 2))
    text = b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n 99\n" + exif.hex().encode())
    assert_same(
        load(stored(png(2, 1, 8, 0, b"\0" + pixels.tobytes(), zTXt=text)))[0], pixels[:, ::-1]
    )
    box = b"uuidJpgTiffExif->JP2" + exif
    jp2 = pillow_bytes(pixels, "jpeg2000") + (len(box) + 4).to_bytes(4) + box
    assert_same(load(stored(jp2))[0], pixels[:, ::-1])


@pytest.mark.parametrize("exif", [turned(0), turned(9), b"Exif\0\0junk", turned(6)[:16]])
def test_a_meaningless_orientation_is_upright(exif, stored):
    untagged = load(stored(pillow_bytes(gradient(), "jpeg")))[0]
    assert_same(load(stored(pillow_bytes(gradient(), "jpeg", exif=exif)))[0], untagged)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (png(4, 1, 2, 0, b"\0\x1b"), [[0, 85, 170, 255]]),
        (png(2, 1, 4, 0, b"\0\x1f", tRNS=b"\0\1"), [[[17, 0], [255, 255]]]),
        (png(1, 1, 16, 2, b"\0\1\2\3\4\5\6", tRNS=b"\1\2\3\4\5\6"), [[[258, 772, 1286, 0]]]),
        (
            png(2, 1, 8, 3, b"\0\0\7", PLTE=b"\1\2\3", tRNS=b"\x09"),
            [[[1, 2, 3, 9], [0, 0, 0, 255]]],
        ),
        (imagecodecs.jpeg2k_encode(np.array([[0, 1, 15]], "u1"), bitspersample=4), [[0, 17, 255]]),
    ],
    ids=lambda value: value[:2].hex() if isinstance(value, bytes) else "",
)
def test_known_values(data, expected, stored):
    assert load(stored(data))[0].tolist() == expected


def test_damaged_metadata_does_not_cost_a_png_its_pixels(stored):
    notes, exif = [], b"Raw profile type exif\0\nexif\n 1\nzz"
    data = png(2, 1, 8, 0, b"\0\1\2", iCCP=b"name\0\0junk", tEXt=exif)
    pixels, spec = load(stored(data), notes)
    assert (pixels.tolist(), spec.icc_profile) == ([[1, 2]], None)
    assert "ICC profile" in notes[0]


def test_a_bmp_with_a_short_grey_palette(stored):
    image, file = Image.fromarray(noise((5, 9)) % 2), io.BytesIO()
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(file, "bmp")
    assert_same(load(stored(file.getvalue()))[0], noise((5, 9)) % 2 * 255)


@pytest.mark.parametrize(
    ("options", "is_kept", "is_noted"),
    [
        ({"copies_values": True}, True, False),
        ({}, False, True),
        ({"palette": "keep"}, True, False),
        ({"palette": "expand", "copies_values": True}, False, False),
    ],
)
def test_when_a_palette_is_kept(options, is_kept, is_noted, stored):
    notes = []
    pixels, spec = load(stored(png(2, 1, 1, 3, b"\0\x80", PLTE=b"abcdef")), notes, **options)
    assert pixels.tolist() == ([[1, 0]] if is_kept else [[[*b"def"], [*b"abc"]]])
    assert (spec.palette is not None, bool(notes)) == (is_kept, is_noted)


def test_the_still_of_an_animated_png_is_not_a_frame(stored):
    still, *frames = noise((3, 8, 10, 3))
    later = [Image.fromarray(frame) for frame in frames]
    data = pillow_bytes(still, "png", append_images=later, default_image=True, duration=40)
    assert_same(load(stored(data))[0], np.stack(frames))


@pytest.mark.parametrize(
    ("disposal", "last"), [(0, [0, 127, 128, 255]), (1, [0, 0, 0, 0]), (2, [0, 255, 0, 255])]
)
def test_png_frames_are_blended_and_disposed_of(disposal, last, stored):
    def frame(number, width, left, disposal, pixels):
        control = png_chunks.FRAME.pack(number, width, 1, left, 0, 1, 10, disposal, 1)
        return [(b"fcTL", control), (b"fdAT", bytes(4) + zlib.compress(bytes([0, *pixels])))]

    header, still = png_chunks.split(png(2, 1, 8, 6, bytes(9))).chunks
    chunks = [header, (b"acTL", png_chunks.ANIMATION.pack(3, 0)), still]
    chunks += frame(0, 2, 0, 0, [0, 255, 0, 255] * 2)
    chunks += frame(2, 1, 1, disposal, [0, 0, 255, 128])
    chunks += frame(4, 1, 0, 0, [9, 9, 9, 255])
    pixels = load(stored(png_chunks.join(chunks)))[0]
    assert pixels[1:, 0, 1].tolist() == [[0, 127, 128, 255], last]


def test_a_deep_animated_avif(stored):
    frames = noise((3, 16, 24, 3), "uint16") >> 6
    path = stored(imagecodecs.avif_encode(frames, 100, bitspersample=10, speed=10))
    assert_same(load(path)[0], frames)
    assert_same(load(path, frame=1)[0], frames[1])


def test_an_mpo_is_its_first_picture(stored):
    path = stored(pillow_bytes(gradient(), "mpo", append_images=[Image.new("L", (8, 6), 77)]))
    assert load(path)[0].shape == (24, 32, 3)
    assert_same(load(path, frame=1)[0], np.full((6, 8), 77, np.uint8))


@pytest.mark.parametrize("format", FORMATS)
def test_a_frame_that_is_not_there(format, stored):
    with pytest.raises(FormatError, match="no frame 1"):
        load(stored(pillow_bytes(gradient(), format)), frame=1)


@pytest.mark.parametrize("format", FORMATS)
def test_the_limit_is_on_the_declared_size(format, stored):
    path = stored(pillow_bytes(np.zeros((100, 100), np.uint8), format))
    with pytest.raises(TooLargeError, match="--max-memory"):
        load(path, max_memory=9_999)


def test_an_enormous_picture_is_described_but_not_decoded(stored):
    gif = bytearray(pillow_bytes(noise((2, 2)), "gif", append_images=[Image.new("L", (2, 2))]))
    gif[6:10] = b"\xff" * 4
    with pytest.raises(TooLargeError, match="--max-memory"):
        load(stored(gif))
    with open_input(stored(png(10**5, 10**5, 8, 2)), ReadOptions(), print) as inputs:
        assert next(inputs).spec.shape == (10**5, 10**5, 3)


def test_pillow_s_pixel_limit_is_not_in_the_way(stored):
    gif = bytearray(pillow_bytes(noise((2, 2)), "gif"))
    descriptor = gif.index(b",\0\0\0\0")
    gif[descriptor + 5 : descriptor + 9] = (20_000).to_bytes(2, "little") * 2
    with open_input(stored(gif), ReadOptions(copies_values=True), print) as inputs:
        assert next(inputs).spec.shape == (20_000, 20_000)


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_files_are_refused(format, stored):
    data = pillow_bytes(noise((40, 50, 3)), format)
    for kept in (20, len(data) // 2, len(data) - 30):
        with pytest.raises(FormatError):
            load(stored(data[:kept]))


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_files_give_only_clean_errors(format, stored, capfd):
    chance, good = random.Random(5), pillow_bytes(gradient(), format)
    for _ in range(60):
        data = bytearray(good)
        data[chance.randrange(min(len(data), 300))] = chance.randrange(256)
        try:
            load(stored(data), max_memory=1 << 22)
        except TensorToolError as error:
            assert error.message  # noqa: PT017
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_a_hole_is_refused_not_padded(progressive, stored):
    data = pillow_bytes(noise((64, 64, 3)), "jpeg", progressive=progressive)
    for damaged in (data[:-600] + data[-2:], data[:1500] + data[1900:]):
        with pytest.raises(FormatError, match="Corrupt JPEG"):
            load(stored(damaged))


def test_a_jpeg_that_is_only_untidy_is_read(stored):
    data = pillow_bytes(noise((64, 64, 3)), "jpeg")
    expected, tables = load(stored(data))[0], data.index(b"\xff\xdb")
    for untidy in (
        data + b"a maker's trailer",
        data[:-2] + bytes(40) + data[-2:],
        data[:tables] + b"\0\0" + data[tables:],
        data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    ):
        assert_same(load(stored(untidy))[0], expected)


@pytest.mark.parametrize("sampling", ["411", "420", "422", "440", "444"])
def test_jpeg_pixels_are_pillow_s(sampling, stored):
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    _, data = cv2.imencode(".jpg", noise((37, 45, 3)), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])
    path = stored(data.tobytes())
    assert_same(load(path)[0], np.asarray(Image.open(path)))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (png(2, 2, 8, 0, b"\0\1\2"), "image data"),
        (png(1, 1, 8, 0, b"\0\1", tRNS=b"\0\1").replace(b"tRNS\0\1", b"tRNS\0\2"), "checksum"),
        (png(1, 1, 8, 3, b"\0\0"), "palette"),
        (png(0, 1, 8, 0), "no pixels"),
        (png(1_000_001, 1, 8, 0), "at most 1000000 pixels a side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(data, cause, stored):
    with pytest.raises(FormatError, match=cause):
        load(stored(data))


def test_threads_do_not_disturb_each_other(tmp_path):
    def round_trip(number):
        path, pixels = (
            tmp_path / f"{number}.{FORMATS[:4][number % 4]}",
            noise((30, 40, 3), seed=number),
        )
        save(path, pixels)
        assert_same(load(path)[0], np.asarray(Image.open(path)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trip, range(40)))
