"""Colours that tifffile does not turn into RGB: YCbCr, old-style JPEG, indices with alpha."""

from dataclasses import dataclass

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images import palette
from tensortool.ops.pointwise import Recolor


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
        return np.concatenate([palette.expand(values[..., 0], self.palette), values[..., 1:]], -1)
