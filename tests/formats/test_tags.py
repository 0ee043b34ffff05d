"""What gives pixels their meaning is kept, and whatever is lost is said."""

import os
import struct
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tensortool.core.spec import ColorTags
from tensortool.formats.metadata import Exif
from tests.formats.files import gradient, load, named, pillow_bytes, save

DATE, PHOTO = "2020:01:02 03:04:05", 0x8769
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description xmlns:rdf="r" xmlns:tiff="t"
 xmlns:exif="e" xmlns:dc="d" tiff:Orientation="6" dc:rights="Someone">
<exif:PixelXDimension>32</exif:PixelXDimension></rdf:Description></x:xmpmeta>"""
COPY = "upsample --scale-factor 1"


def dated():
    exif = Image.Exif()
    exif.update({0x112: 6, 0x8298: "Someone", PHOTO: {0x9003: DATE, 0xA002: 32, 0xA003: 24}})
    return exif.tobytes()


def photograph(path, format="jpeg", **settings):
    Path(path).write_bytes(pillow_bytes(gradient(), format, **settings))


def dpi_of(path):
    with Image.open(path) as image:
        return pytest.approx(image.info["dpi"], abs=0.02)


@pytest.mark.parametrize("source", ["jpeg", "png", "bmp"])
@pytest.mark.parametrize("target", ["jpeg", "png", "bmp", "jp2", "tiff"])
def test_resolution_follows_a_resize(source, target, cli):
    photograph("in", source, dpi=(204, 98))
    assert cli(f"upsample in --scale-factor 2,0.5 --mode nearest -o out.{target}").stderr == ""
    assert dpi_of(f"out.{target}") == (102, 196)
    assert cli(f"{COPY} out.{target} -o again.png").status == 0
    assert dpi_of("again.png") == (102, 196)


def test_resolution_turns_with_the_picture_and_survives_a_palette(cli):
    photograph("turned", dpi=(204, 98), exif=dated())
    Image.fromarray(gradient()).quantize().save("indexed", "png", dpi=(98, 204))
    for name in ("turned", "indexed"):
        assert cli(f"{COPY} {name} --palette expand -o out.png").status == 0
        assert dpi_of("out.png") == (98, 204)


def test_a_format_without_resolution_says_so(cli):
    photograph("in", dpi=(300, 300))
    assert "cannot hold the input's resolution" in cli(f"{COPY} in -o out.webp").stderr


@pytest.mark.parametrize("target", ["gif", "npy", "npz", "nii", "zarr"])
def test_all_that_an_output_lacks_is_one_note(target, cli):
    grey = Image.fromarray(gradient()[..., 0])
    grey.save("in", "jpeg", dpi=(300, 300), exif=dated(), icc_profile=b"a profile")
    (said,) = cli(f"{COPY} in -o out.{target}").stderr.splitlines()
    assert ("ICC profile" in said, "EXIF" in said) == (True, True)
    assert ("resolution" in said) == (target != "nii")


@pytest.mark.parametrize("bits", [8, 10])
def test_hdr_avif_keeps_its_cicp(bits, cli):
    pixels = gradient().astype("u1" if bits == 8 else "u2")
    Path("in").write_bytes(
        imagecodecs.avif_encode(pixels, speed=10, bitspersample=bits, primaries=9, transfer=16)
    )
    for suffix, tag in (("avif", b"nclx\0\x09\0\x10"), ("png", b"cICP\x09\x10\0\1")):
        assert cli(f"{COPY} in -o out.{suffix}").status == 0
        assert tag in Path(f"out.{suffix}").read_bytes()
        assert load(f"out.{suffix}")[1].color_tags == ColorTags(cicp=(9, 16))
    for suffix in ("jp2", "npy"):
        assert "cannot hold the input's CICP" in cli(f"{COPY} in -o out.{suffix}").stderr


def test_png_keeps_gamma_and_chromaticities(cli):
    corners, chunks = (
        (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
        PngImagePlugin.PngInfo(),
    )
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    chunks.add(b"cHRM", struct.pack(">8I", *corners))
    photograph("in", "png", pnginfo=chunks)
    assert "note" not in cli(f"{COPY} in -o out.png").stderr
    with Image.open("out.png") as image:
        assert image.info == {"gamma": 1.0, "chromaticity": tuple(n / 100_000 for n in corners)}
    assert "gamma and chromaticities" in cli(f"{COPY} in -o out.jpg").stderr


def test_dropping_the_tags_of_srgb_loses_nothing(tmp_path):
    spec = named("HWC", color_tags=ColorTags((1, 13), 0.45455))
    assert save(tmp_path / "a.jpg", gradient(), spec) == ""


@pytest.mark.parametrize("source", ["jpeg", "webp", "avif"])
@pytest.mark.parametrize("target", ["jpeg", "png", "webp", "avif"])
def test_metadata_is_kept_only_on_request_and_without_what_is_stale(source, target, cli):
    photograph("in", source, exif=dated(), xmp=XMP)
    command, output = f"{COPY} in -o out.{target}", Path(f"out.{target}")
    assert "without --keep-metadata: EXIF and XMP" in cli(command).stderr
    assert b"Someone" not in output.read_bytes()
    assert "note" not in cli(f"{command} --keep-metadata").stderr
    with Image.open(output) as image:
        exif, xmp = image.getexif(), image.info["xmp"]
        assert image.size == (24, 32)
        assert (set(exif), exif[0x8298]) == ({0x8298, PHOTO}, "Someone")
        assert exif.get_ifd(PHOTO) == {0x9003: DATE}
    (description,) = ElementTree.fromstring(xmp)
    assert (description.attrib, list(description)) == ({"{d}rights": "Someone"}, [])


def test_metadata_in_jpeg_2000_and_where_it_cannot_go(cli):
    photograph("in", exif=dated(), xmp=XMP)
    assert cli(f"{COPY} in --keep-metadata -o out.jp2").status == 0
    assert (
        load("out.jp2", keep_metadata=True)[1].metadata
        == load("in", keep_metadata=True)[1].metadata
    )
    for suffix in ("bmp", "npy"):
        result = cli(f"{COPY} in --keep-metadata -o out.{suffix}")
        assert "cannot hold the input's EXIF and XMP" in result.stderr


def test_tiff_keeps_the_date_and_copyright_on_request(cli):
    photograph("in", exif=dated(), xmp=XMP)
    assert "only the date" in cli(f"{COPY} in --keep-metadata -o a.tif").stderr
    assert "note" not in cli(f"{COPY} a.tif --overwrite -o a.tif").stderr
    with Image.open("a.tif") as image:
        assert (image.tag_v2[306], image.tag_v2[33432]) == (DATE, "Someone")
        assert b'dc:rights="Someone"' in image.info["xmp"]
    assert "without --keep-metadata: XMP and text" in cli(f"{COPY} a.tif -o b.tif").stderr
    assert b"Someone" not in Path("b.tif").read_bytes()


def test_text_stays_text(cli):
    chunks, text = PngImagePlugin.PngInfo(), {"Title": "Zoë", "Author": "李", "Comment": "plain"}
    for keyword, words in text.items():
        chunks.add_text(keyword, words, zip=keyword != "Comment")
    photograph("in", "png", pnginfo=chunks)
    for suffix in ("png", "jpg", "gif"):
        assert cli(f"{COPY} in --keep-metadata -o out.{suffix}").status == 0
        assert suffix == "png" or "Author: 李".encode() in Path(f"out.{suffix}").read_bytes()
    with Image.open("out.png") as image:
        assert image.text == text


def test_the_thumbnail_s_bytes_go_too():
    def directory(entries, following):
        table = b"".join(struct.pack(">HHII", tag, 4, 1, value) for tag, value in entries)
        return struct.pack(">H", len(entries)) + table + struct.pack(">I", following)

    block = b"MM\0*\0\0\0\x08" + directory([(0x9999, 7)], 26)
    block += directory([(0x201, 56), (0x202, 9)], 0) + b"thumbnail"
    for rest in (b"", b"after"):
        fresh = Exif(block + rest).without_stale()
        assert fresh.startswith(block[:8] + directory([(0x9999, 7)], 0))
        assert b"thumbnail" not in fresh
        assert fresh.endswith(rest)


def test_an_input_that_is_replaced_keeps_its_metadata_and_is_synced(cli, monkeypatch):
    photograph("a.jpg", exif=dated())
    synced = []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(Path("a.jpg").read_bytes()))
    original = Path("a.jpg").read_bytes()
    for output in ("b.jpg", "b.jpg", "a.jpg"):
        assert cli(f"upsample a.jpg --scale-factor 2 --overwrite -o {output}").status == 0
    assert synced == [original]
    assert DATE.encode() in Path("a.jpg").read_bytes()
    assert DATE.encode() not in Path("b.jpg").read_bytes()


@pytest.mark.parametrize(
    ("format", "settings", "part"),
    [
        ("mpo", {"xmp": b'<a hdrgm:Version="1.0"/>'}, "an HDR gain map"),
        ("mpo", {}, "further pictures"),
        ("jpeg", {"xmp": b'<a GCamera:MotionPhoto="1"/>'}, "the video of a motion photo"),
    ],
)
def test_attachments_are_never_dropped_in_silence(format, settings, part, cli):
    later = [Image.fromarray(np.zeros((4, 4), np.uint8))] if format == "mpo" else []
    photograph("in", format, append_images=later, **settings)
    assert part in cli(f"{COPY} in --keep-metadata -o out.jpg").stderr
    assert not load("out.jpg", keep_metadata=True)[1].left_out
