"""Find a TIFF file's pages, and refuse those that would be misread."""

import math
import operator
from collections.abc import Callable

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from tensortool.core.spec import CMYK, LAB, OFFSET_LAB, PREMULTIPLIED, Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.images import palette
from tensortool.formats.images.codecs.tiff.colors import needs_libtiff
from tensortool.formats.images.picture import UINT8, partial_bits, picture_spec
from tensortool.formats.source import LostPixelsError

_COLORS: dict[int, str | None] = {
    PHOTOMETRIC.MINISWHITE: None,
    PHOTOMETRIC.MINISBLACK: None,
    PHOTOMETRIC.RGB: None,
    PHOTOMETRIC.PALETTE: None,
    PHOTOMETRIC.MASK: None,
    PHOTOMETRIC.SEPARATED: CMYK,
    PHOTOMETRIC.CIELAB: LAB,
    PHOTOMETRIC.ICCLAB: OFFSET_LAB,
}


def full_pages(file: TiffFile) -> list[TiffPage]:
    """Return the pages that are not thumbnails or masks, all of them within the file."""
    pages = [page.aspage() for page in file.pages]
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    if not pages or any(handle.read(file.tiff.offsetsize)):
        raise ValueError(f"it is truncated after {len(pages)} pages")
    if pages[0].is_reduced and pages[0].subifds:
        raise ValueError("it is a camera's raw file, whose only page is a thumbnail")
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages


def check_alike(pages: list[TiffPage]) -> None:
    """Refuse pages that cannot be the frames of one array."""
    if len(pages) == 1:
        return
    shared: dict[str, Callable[[TiffPage], object]] = {
        "size": lambda page: page.shape,
        "type": lambda page: f"{page.dtype} of {page.bitspersample} bits",
        "colour model": lambda page: getattr(page.photometric, "name", page.photometric),
        "orientation": orientation,
        "palette": _palette,
    }
    for name, value_of in shared.items():
        expected = value_of(pages[0])
        for number, page in enumerate(pages):
            if (value := value_of(page)) != expected:
                detail = "" if name == "palette" else f": {expected} and {value}"
                raise FormatError(
                    f"pages 0 and {number} differ in {name}{detail}", hint="pick one with --frame"
                )


def check_readable(pages: list[TiffPage], lenient: bool = False) -> None:
    """Refuse pages that are cut short, or whose samples or colours cannot be decoded."""
    first = pages[0]
    file_size = first.parent.filehandle.size
    for page in pages:
        offsets, sizes = page.dataoffsets, page.databytecounts
        end = max(map(operator.add, offsets, sizes), default=file_size + 1)
        if len(offsets) < math.prod(page.chunked):
            raise ValueError("it is truncated")
        if end > file_size and not lenient:
            raise LostPixelsError("it is truncated")
    if first.dtype is None:
        raise ValueError(f"it has samples of {first.bitspersample} bits")
    is_jpeg = first.compression == COMPRESSION.JPEG and first.shaped[0] == 1
    if first.photometric not in _COLORS and not (
        first.photometric == PHOTOMETRIC.YCBCR and (is_jpeg or needs_libtiff(first))
    ):
        raise ValueError(f"its colours are {getattr(first.photometric, 'name', 'unknown')}")
    has_only_alpha = first.samplesperpixel == 2 and first.bitspersample == 8
    if (
        first.photometric == PHOTOMETRIC.PALETTE
        and first.samplesperpixel > 1
        and not has_only_alpha
    ):
        raise ValueError("it has both a palette and further channels")
    if min(first.shaped) < 1:
        raise ValueError("it has no pixels")


def describe(page: TiffPage, count: int) -> ArraySpec:
    """Return the spec of `count` pages like this one."""
    planes, depth, height, width, samples = page.shaped
    dtype = UINT8 if page.bitspersample == 1 else np.dtype(page.dtype)
    color = _COLORS.get(page.photometric)
    if color is None and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        color = PREMULTIPLIED
    has_one_depth = isinstance(page.bitspersample, int)
    bits = partial_bits(page.bitspersample) if dtype.kind == "u" and has_one_depth else None
    return picture_spec(count * depth, height, width, planes * samples, dtype)._replace(
        color=color, palette=_palette(page), bits=bits, icc_profile=page.iccprofile
    )


def orientation(page: TiffPage) -> int:
    value = page.tags.valueof("Orientation", 1)
    return int.from_bytes(value[:1]) if isinstance(value, bytes) else int(value)


def _palette(page: TiffPage) -> bytes | None:
    return color_table(page) if page.photometric == PHOTOMETRIC.PALETTE else None


def color_table(page: TiffPage) -> bytes | None:
    if page.colormap is None:
        return None
    colors: Array = page.colormap.T
    if colors.max() > 255:  # it should be 16-bit, but some programs write 8
        colors = colors >> 8
    return palette.pack(colors.astype(np.uint8).tobytes())
