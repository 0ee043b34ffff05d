"""Decoding one strip or tile into depth, rows, columns and samples."""

import contextlib
import math
from collections.abc import Callable
from typing import cast

import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TIFF, TiffPage

from tensortool.core.boxes import Shape
from tensortool.core.spec import Array


def decode(page: TiffPage, number: int, data: memoryview) -> Array:
    with page.parent.filehandle.lock:  # tifffile may read tags as it makes the decoder
        decoder = cast("Callable[..., tuple[Array, Shape, Shape]]", page.decode)
    segment, _, _ = decoder(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    if page.compression == COMPRESSION.LERC and segment.dtype.kind == "f":
        return _with_lerc_holes(segment, data)
    # Newer versions of tifffile pad a short strip with zeros, and only log that.
    if _is_plain_bytes(page) and not page.is_tiled and not segment[-1, -1, -1].any():
        row_bytes = -(-math.prod(segment.shape[2:]) * page.bitspersample // 8)
        if len(_inflated(page, data, segment.nbytes)) < row_bytes * segment.shape[1]:
            raise ValueError(f"strip {number} is too short")
    return segment


def salvage(page: TiffPage, shape: Shape, data: memoryview) -> Array | None:
    """Return the start of a damaged segment, followed by zeros, if any of it can be had."""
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


def _is_plain_bytes(page: TiffPage) -> bool:
    """Tell whether the page's codec knows nothing of pictures, as LZW and deflate do not."""
    is_image = page.compression in (*TIFF.IMAGE_COMPRESSIONS, 2, 3, 4, COMPRESSION.LERC)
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
