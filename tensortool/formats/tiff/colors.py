"""Samples that tifffile leaves as they are stored: YCbCr, inverted grey and depths under 8 bits."""

from dataclasses import dataclass

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.picture import scale_to_uint8
from tensortool.steps import color
from tensortool.steps.values import Pixelwise, Pointwise, Recolor


def needs_libtiff(page: TiffPage) -> bool:
    """Tell whether a page is YCbCr that tifffile leaves so: any but interleaved JPEG."""
    is_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[0] == 1
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
    return is_ycbcr and not is_jpeg and page.bitspersample == 8


def decode_with_libtiff(pages: list[TiffPage]) -> Array:
    """Return the pages in RGB, as they are stored: not turned upright."""
    import imagecodecs

    handle = pages[0].parent.filehandle
    with handle.lock:
        handle.seek(0)
        data = bytearray(handle.read())
    for page in pages:
        if tag := page.tags.get("Orientation"):  # libtiff would apply only some of them
            size = tag.valuebytecount
            order = "little" if page.parent.byteorder == "<" else "big"
            data[tag.valueoffset : tag.valueoffset + size] = (1).to_bytes(size, order)  # type: ignore[arg-type]
    return np.stack(
        [imagecodecs.tiff_decode(data, page.index, asrgb=True)[..., :3] for page in pages]
    )


@dataclass(frozen=True)
class ExpandBesideAlpha(Recolor):
    """Replaces pixels of an index and alpha with red, green, blue and alpha."""

    palette: bytes

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(palette=None)

    def apply(self, values: Array, note: Note) -> Array:
        return np.concatenate([color.expand(values[..., 0], self.palette), values[..., 1:]], -1)


def intensity_steps(page: TiffPage, spec: ArraySpec) -> tuple[Step, ...]:
    """Return the steps for a picture of such pages. Signed and float samples are left alone."""
    is_intensity = spec.dtype.kind == "u" and page.photometric != PHOTOMETRIC.PALETTE
    if not is_intensity or not isinstance(page.bitspersample, int):
        return ()
    maximum = (1 << page.bitspersample) - 1
    steps: list[Step] = []
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if page.samplesperpixel == 1:
            steps.append(_Invert(maximum))
        else:
            steps.append(_InvertFirstChannel(len(spec.shape) - 1, page.samplesperpixel, maximum))
    if maximum < 255:
        steps.append(_Stretch(maximum))
    return tuple(steps)


@dataclass(frozen=True)
class _Invert(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return self.maximum - values


@dataclass(frozen=True)
class _InvertFirstChannel(Pixelwise):
    """Inverts grey, but not alpha or the other channels that follow it."""

    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        inverted = values.copy()
        np.subtract(self.maximum, values[..., 0], out=inverted[..., 0])
        return inverted


@dataclass(frozen=True)
class _Stretch(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return scale_to_uint8(values, self.maximum)
