"""Decoding one strip or tile into depth, rows, columns and samples."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TIFF, TiffPage

from tensortool.core.boxes import Shape
from tensortool.core.spec import Array
from tensortool.formats.images.codecs.tiff import fax

_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_MOST_PADDING_BYTES = 64 << 20


def decode(page: TiffPage, number: int, data: memoryview, lenient: bool = False) -> Array:
    with page.parent.filehandle.lock:  # tifffile may read tags as it makes the decoder
        decoder = cast("Callable[..., tuple[Array, Shape, Shape]]", page.decode)
    if page.compression in fax.KINDS:
        return fax.decode(page, bytes(data), *_sides(page, number), lenient)[None, :, :, None]
    run = functools.partial(decoder, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    try:
        segment, _, _ = run(data, number)
    except RuntimeError:
        if page.is_tiled or not _is_plain_bytes(page):
            raise
        segment, _, _ = run(_without_padding(page, number, data), number)
    # These codecs make up what is missing. Then, and only then, what follows changes the pixels.
    if not lenient and _may_be_cut(page, data):
        one, other = (run(bytes(data) + filler * 64, number)[0] for filler in (b"\x24", b"\xb6"))
        if not np.array_equal(one, other, equal_nan=True):
            raise ValueError(f"strip or tile {number} is too short")
    is_shallow = page.compression in TIFF.IMAGE_COMPRESSIONS and page.bitspersample in range(8)
    if is_shallow and int(segment.max()) >> page.bitspersample:
        raise ValueError(f"its samples have more bits than the {page.bitspersample} declared")
    if page.compression == COMPRESSION.LERC and segment.dtype.kind == "f":
        return _with_lerc_holes(segment, data)
    # Newer versions of tifffile pad a short strip with zeros, and only log that.
    if _is_plain_bytes(page) and not page.is_tiled and not segment[-1, -1, -1].any():
        row_bytes = -(-math.prod(segment.shape[2:]) * page.bitspersample // 8)
        if len(_inflated(page, data, segment.nbytes)) < row_bytes * segment.shape[1]:
            raise ValueError(f"strip {number} is too short")
    return segment


def salvage(page: TiffPage, number: int, shape: Shape, data: memoryview) -> Array | None:
    """Return the start of a damaged segment, followed by zeros, if any of it can be had."""
    if page.compression in fax.KINDS or _may_be_cut(page, data):
        with contextlib.suppress(ValueError, RuntimeError):
            return decode(page, number, data, lenient=True)
    stored = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
    is_whole_bytes = _is_plain_bytes(page) and page.bitspersample == 8 * stored.itemsize
    if is_whole_bytes and page.predictor in (PREDICTOR.NONE, PREDICTOR.HORIZONTAL):
        size = math.prod(shape) * stored.itemsize
        with contextlib.suppress(ValueError, RuntimeError):
            start = bytes(_inflated(page, data, size))[:size]
            segment = np.frombuffer(start.ljust(size, b"\0"), stored).reshape(shape)
            is_differences = page.predictor == PREDICTOR.HORIZONTAL
            return segment.cumsum(-2, page.dtype) if is_differences else segment
    return None


def _sides(page: TiffPage, number: int) -> tuple[int, int]:
    """Return the rows and columns of a segment. Only a last strip is smaller than the others."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    tops = range(0, page.imagelength, page.rowsperstrip)
    return min(page.rowsperstrip, page.imagelength - tops[number % len(tops)]), page.imagewidth


def _without_padding(page: TiffPage, number: int, data: memoryview) -> bytes:
    """Compress a strip again without the rows past the picture's end, which tifffile refuses."""
    rows, width = _sides(page, number)
    row_bytes = -(-width * page.shaped[-1] * page.bitspersample // 8)
    padding = min(page.tags.valueof("RowsPerStrip", rows) * row_bytes, _MOST_PADDING_BYTES)
    inflated = _inflated(page, data, rows * row_bytes + padding)
    return bytes(TIFF.COMPRESSORS[page.compression](bytes(inflated[: rows * row_bytes])))


def _may_be_cut(page: TiffPage, data: memoryview) -> bool:
    if page.compression in _JPEG:
        return page.jpegheader is None and bytes(data[-2:]) != b"\xff\xd9"
    return page.compression in (COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI)


def _is_plain_bytes(page: TiffPage) -> bool:
    """Tell whether the page's codec knows nothing of pictures, as LZW and deflate do not."""
    is_image = page.compression in (*TIFF.IMAGE_COMPRESSIONS, *fax.KINDS, COMPRESSION.LERC)
    return not is_image and page.fillorder == 1 and isinstance(page.bitspersample, int)


def _inflated(page: TiffPage, data: memoryview, size: int) -> bytes | memoryview:
    if page.compression == COMPRESSION.NONE:
        return data
    inflated: bytes = TIFF.DECOMPRESSORS[page.compression](data, out=size)
    return inflated


def _with_lerc_holes(segment: Array, data: memoryview) -> Array:
    """Put NaN back into a segment. LERC keeps it in a mask, which tifffile passes over."""
    import imagecodecs

    _, valid = imagecodecs.lerc_decode(bytes(data), masks=True)
    if valid is None:
        return segment
    # There is one mask for all samples, or one for each.
    valid = np.moveaxis(valid.reshape(-1, *valid.shape[-2:]), 0, -1)
    return np.where(valid[: segment.shape[1], : segment.shape[2]], segment, np.nan)
