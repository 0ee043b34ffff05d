"""Public files against decoders other than the ones that tensortool uses for them."""

import io
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, ImageSequence

from tensortool.errors import FormatError
from tests.formats.files import assert_same, load, save

CORPUS = Path(os.environ.get("TENSORTOOL_CORPUS") or "no corpus")
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="TENSORTOOL_CORPUS is not set")

REFUSED = {
    "multipage.tiff": "--frame",
    "multipage-mmap.tiff": "--frame",
    "disk-matlab-output.npz": "--key",
    "py2-objarr.npy": "pickled",
    "py3-objarr.npy": "pickled",
    "py3-objarr.npz": "pickled",
}
FILES = sorted(path for path in CORPUS.rglob("*.*") if path.suffix not in (".txt", ".md"))
INVALID = [path for path in FILES if path.parent.name == "invalid" or path.name in REFUSED]
VALID = [path for path in FILES if path not in INVALID]
IMAGES = [path for path in VALID if path.suffix not in (".npy", ".npz")]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def from_bgr(pixels):
    return pixels[..., [2, 1, 0, 3][: pixels.shape[-1]]] if pixels.ndim == 3 else pixels


def by_opencv(path):
    return from_bgr(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))


def by_pillow(path):
    with Image.open(path) as image:
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
            frames = [np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(image)]
            return np.stack(frames[int(image.info.get("default_image", False)) :])
        upright = ImageOps.exif_transpose(image)
    plain = "RGBA" if upright.has_transparency_data else "RGB"
    pixels = np.asarray(upright.convert({"1": "L", "P": plain}.get(upright.mode, upright.mode)))
    return pixels.astype(pixels.dtype.newbyteorder("="))


def png_by_opencv(path):
    """OpenCV shows grey with alpha as RGBA, and leaves out a transparent grey."""
    pixels, (depth, color_type) = by_opencv(path), path.read_bytes()[24:26]
    if color_type == 4:
        return pixels[..., [0, 3]]
    if color_type == 0 and b"tRNS" in path.read_bytes():
        top = np.iinfo(pixels.dtype).max
        key = int.from_bytes(path.read_bytes().partition(b"tRNS")[2][:2]) * top // (2**depth - 1)
        return np.dstack([pixels, np.where(pixels == key, 0, top).astype(pixels.dtype)])
    return pixels


def animation_by_opencv(path):
    _, animation = cv2.imreadanimation(str(path))
    return np.stack([from_bgr(frame) for frame in animation.frames])


def twin_by_opencv(name):
    """OpenCV garbles planar files, but the corpus has their pixels interleaved too."""
    return lambda path: by_opencv(path.with_name(name))


def planes_from_bytes(path):
    """No other decoder opens this file, but its two pages are stored uncompressed."""
    with tifffile.TiffFile(path) as file:
        offsets = [page.dataoffsets[0] for page in file.pages]
    pages = [np.fromfile(path, "<f8", 300, offset=offset) for offset in offsets]
    return np.moveaxis(np.reshape(pages, (2, 3, 10, 10)), 1, -1)


def cleared_to_transparent(path):
    """Pillow paints the background colour where browsers clear, so another one shows where."""
    data, colors = bytearray(path.read_bytes()), by_pillow(path)
    data[11] ^= 1  # its index
    shown = (colors == by_pillow(io.BytesIO(data))).all(-1, keepdims=True)
    return np.concatenate([colors, np.full_like(colors[..., :1], 255)], -1) * shown


DECODERS = {
    "dispose_bgnd.gif": cleared_to_transparent,
    "exif2c08.png": by_pillow,
    "delay.png": by_pillow,
    "mode_16bit.png": animation_by_opencv,
    "16_bit_binary.pgm": by_opencv,
    "16bit.cropped.jp2": by_opencv,
    "8bit.s.tif": by_opencv,
    "16bit.s.tif": by_opencv,
    "hopper.bmp": by_opencv,
    "hopper.webp": by_opencv,
    "transparent.webp": by_opencv,
    "tiff_16bit_RGB.tiff": by_opencv,
    "tiff_16bit_RGBa.tiff": by_opencv,
    "tiff_strip_planar_16bit_RGB.tiff": twin_by_opencv("tiff_16bit_RGB.tiff"),
    "tiff_tiled_planar_16bit_RGBa.tiff": twin_by_opencv("tiff_16bit_RGBa.tiff"),
    "multipage_rgb.tif": planes_from_bytes,
}


@each(IMAGES)
def test_images_equal_another_decoder_s(path):
    decoder = DECODERS.get(path.name, png_by_opencv if path.suffix == ".png" else by_pillow)
    assert_same(load(path, palette="expand", copies_values=True)[0], decoder(path))


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@each([path for path in VALID if path not in IMAGES])
def test_arrays_equal_numpy_s(path):
    expected = np.load(path)
    assert_same(load(path)[0], expected[expected.files[0]] if path.suffix == ".npz" else expected)


@each(INVALID)
def test_refusals(path):
    with pytest.raises(FormatError, match=REFUSED.get(path.name)):
        load(path)


@each([path for path in IMAGES if path.suffix in (".png", ".tif", ".tiff", ".gif", ".bmp")])
def test_lossless_files_survive_being_written_back(path, tmp_path):
    pixels, spec = load(path, copies_values=True)
    save(tmp_path / path.name, pixels, spec)
    again, carried = load(tmp_path / path.name, copies_values=True)
    if path.suffix == ".gif" and pixels.shape[-1] == 4:  # what is transparent has no colour
        pixels = pixels * (pixels[..., 3:] > 0)
    assert_same(again, pixels)
    for field in ("names", "color", "icc_profile", "durations", "plays"):
        assert getattr(carried, field) == getattr(spec, field)
    assert (carried.palette or b"").startswith(spec.palette or b"")


@each(sorted(CORPUS.glob("davis-masks/*/*.png")))
def test_masks_keep_their_labels_and_palette(path, tmp_path):
    save(tmp_path / "mask.png", *load(path, copies_values=True))
    with Image.open(path) as original, Image.open(tmp_path / "mask.png") as written:
        assert written.mode == "P"
        assert written.getpalette() == original.getpalette()
        assert_same(np.asarray(written), np.asarray(original))
