"""Decoding a TIFF's strips and tiles, where tifffile alone would be wrong, slow or too trusting."""

import contextlib
import functools
import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import cast

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PREDICTOR, TIFF, TiffPage

from tensortool.core.boxes import Shape
from tensortool.core.resources import ignore
from tensortool.core.spec import Array
from tensortool.formats import jpeg
from tensortool.formats.format import ReadOptions
from tensortool.formats.picture import decoding_errors

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)

_T4_OPTIONS = 292
_END_OF_LINE, _HORIZONTAL_MODE, _SAME_AS_ABOVE = "000000000001", "001", "1"
# Pairs of runs. Their first bits differ, so they complete a cut code in different ways.
_RUNS = ("00110101010", "00011111", "111111", "100010", "0111010", "010000111", "0000110111")
_MOST_END_BYTES = 32  # of the end-of-line codes that close a strip

_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG_XR = (COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI)
# A bare JPEG 2000 stream of three whole 8-bit planes. OpenJPEG converts only subsampled YCbCr.
_FULL_CHROMA = re.compile(rb"(?s)\xff\x4f\xff\x51.{36}\0\x03(\x07\x01\x01){3}")
_MOST_PADDING_BYTES = 64 << 20


def decode_segment(page: TiffPage, number: int, data: memoryview, lenient: bool = False) -> Array:
    """Return the depth, rows, columns and samples of a strip or a tile."""
    with page.parent.filehandle.lock:  # tifffile may read tags as it makes the decoder
        decoder = cast("Callable[..., tuple[Array, Shape, Shape]]", page.decode)
    if page.compression in _FAX:
        bits = _decode_fax(page, _in_order(page, data), *_sides(page, number), lenient)
        return bits[None, ..., None]
    is_plain_jpeg = page.compression in _JPEG and page.jpegheader is None
    if is_plain_jpeg and page.shaped[-1] != 2 and not lenient:
        _check_jpeg(bytes(data), page.jpegtables)
    if is_plain_jpeg and page.shaped[0] > 1:  # tifffile would take a plane for three colours
        return imagecodecs.jpeg_decode(bytes(data), tables=page.jpegtables)[None, :, :, None]
    if page.predictor == PREDICTOR.FLOATINGPOINT and _is_plain_bytes(page):
        with contextlib.suppress(ValueError, RuntimeError):  # tifffile then judges the odd segment
            return _decode_floats(page, number, data)
    run = functools.partial(decoder, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    try:
        segment, _, _ = run(data, number)
    except RuntimeError:
        if page.is_tiled or not _is_plain_bytes(page):
            raise
        segment, _, _ = run(_without_padding(page, number, data), number)
    # This codec makes up what is missing. Then, and only then, what follows changes the pixels.
    if not lenient and page.compression in _JPEG_XR:
        one, other = (run(bytes(data) + filler * 64, number)[0] for filler in (b"\x24", b"\xb6"))
        if not np.array_equal(one, other, equal_nan=True):
            raise ValueError(f"strip or tile {number} is too short")
    is_shallow = page.compression in TIFF.IMAGE_COMPRESSIONS and page.bitspersample in range(8)
    if is_shallow and int(segment.max()) >> page.bitspersample:
        raise ValueError(f"its samples have more bits than the {page.bitspersample} declared")
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC and _FULL_CHROMA.match(data):
        from PIL import Image

        colors = Image.frombytes("YCbCr", segment.shape[2:0:-1], segment.tobytes())
        return np.asarray(colors.convert("RGB"))[None]
    if page.compression == COMPRESSION.LERC and segment.dtype.kind == "f":
        return _with_lerc_nodata(segment, data)
    # Newer versions of tifffile pad a short strip with zeros, and only log that.
    if _is_plain_bytes(page) and not page.is_tiled and not segment[-1, -1, -1].any():
        row_bytes = -(-math.prod(segment.shape[2:]) * page.bitspersample // 8)
        if len(_inflated(page, data, segment.nbytes)) < row_bytes * segment.shape[1]:
            raise ValueError(f"strip {number} is too short")
    return segment


def _decode_floats(page: TiffPage, number: int, data: memoryview) -> Array:
    """Undo the floating-point predictor, four times as fast as imagecodecs does in one call.

    A row holds the highest byte of each sample, then the next, and so on, as differences.
    """
    (rows, width), samples, dtype = _sides(page, number), page.shaped[-1], np.dtype(page.dtype)
    size = rows * width * samples * dtype.itemsize
    differences = np.frombuffer(_inflated(page, data, size), np.uint8)
    planes = imagecodecs.delta_decode(
        differences.reshape(rows, width * dtype.itemsize, samples), axis=1
    )
    segment = np.empty((rows, width * samples, dtype.itemsize), np.uint8)
    for byte, plane in enumerate(planes.reshape(rows, dtype.itemsize, -1).swapaxes(0, 1)):
        segment[..., ~byte] = plane
    return segment.view(dtype.newbyteorder("<")).reshape(1, rows, width, samples)


def _check_jpeg(data: bytes, tables: bytes | None) -> None:
    """Refuse a segment that has lost pixels. A draft is the cheapest decoding that tells."""
    if tables:
        data = tables.removesuffix(jpeg.END) + data.removeprefix(jpeg.START)
    picture = jpeg.header(data, ReadOptions(), ignore)
    (picture.draft(picture.spec, 8) if picture.draft else picture).decode()


def salvage(page: TiffPage, number: int, shape: Shape, data: memoryview) -> Array | None:
    """Return the start of a damaged segment, followed by zeros, if any of it can be had."""
    if page.compression in (*_FAX, *_JPEG, *_JPEG_XR):
        with contextlib.suppress(ValueError, RuntimeError):
            return decode_segment(page, number, data, lenient=True)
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
    return _in_order(page, TIFF.COMPRESSORS[page.compression](bytes(inflated[: rows * row_bytes])))


def _in_order(page: TiffPage, data: bytes | memoryview) -> bytes:
    """Reverse the bits of each byte, if the page stores the lowest first."""
    is_reversed = page.fillorder == FILLORDER.LSB2MSB
    return bytes(imagecodecs.bitorder_decode(bytes(data)) if is_reversed else data)


def _is_plain_bytes(page: TiffPage) -> bool:
    """Tell whether the page's codec knows nothing of pictures, as LZW and deflate do not."""
    is_image = page.compression in (*TIFF.IMAGE_COMPRESSIONS, *_FAX, COMPRESSION.LERC)
    return not is_image and isinstance(page.bitspersample, int)


def _inflated(page: TiffPage, data: memoryview, size: int) -> bytes:
    inflated: bytes = TIFF.DECOMPRESSORS[page.compression](_in_order(page, data), out=size)
    return inflated


def _with_lerc_nodata(segment: Array, data: memoryview) -> Array:
    """Put NaN back into a segment. LERC keeps it in a mask, which tifffile passes over."""
    _, valid = imagecodecs.lerc_decode(bytes(data), masks=True)
    if valid is None:
        return segment
    # There is one mask for all samples, or one for each.
    valid = np.moveaxis(valid.reshape(-1, *valid.shape[-2:]), 0, -1)
    return np.where(valid[: segment.shape[1], : segment.shape[2]], segment, np.nan)


def _decode_fax(page: TiffPage, data: bytes, rows: int, width: int, lenient: bool) -> Array:
    """Return rows and columns of bits, and refuse data that ends before they do.

    libtiff does not report that. But then, and only then, what follows the data changes the pixels.
    tifffile's own decoder loses its place at a run of length 0, and pads short data with white.
    """
    bits = _bits(data[-_MOST_END_BYTES:])
    is_closed_row = rows == 1 and _END_OF_LINE * 2 in bits.lstrip("0")[1:]
    if is_closed_row and page.compression == COMPRESSION.CCITTFAX4:  # such files have many strips
        return _fax_by_libtiff(page, data, rows, width)
    continued = _continued(page, data, bits, rows)
    one, *others = (_fax_by_libtiff(page, each, rows, width) for each in continued)
    if not lenient and any((one != other).any() for other in others):
        raise ValueError("a strip of fax data is too short")
    return one


def _bits(data: bytes) -> str:
    return f"{int.from_bytes(data):0{8 * len(data)}b}"


def _continued(page: TiffPage, data: bytes, bits: str, rows: int) -> Iterator[bytes]:
    """Yield a strip that ends in `bits` with its closing codes replaced by various further runs."""
    row_start, is_group_3 = "", page.compression == COMPRESSION.CCITTFAX3
    if page.compression == COMPRESSION.CCITTFAX4:
        bits, row_start = re.sub(f"({_END_OF_LINE}){{2}}0*$", "", bits), _HORIZONTAL_MODE
    elif is_group_3 and (data[:1] == b"\0" or _END_OF_LINE in _bits(data)):  # some have none
        tag = "1" * (page.tags.valueof(_T4_OPTIONS, 0) & 1)  # says that a row stands alone
        # A row's last code may end in zeros, and more zeros may pad it, so those stay.
        bits = re.sub(f"(?<=0{{11}})(1{tag}0{{11,}})*1{tag}0*$", "", bits)
        row_start = _END_OF_LINE + tag
    for runs in _RUNS:
        # libtiff starts the strip again if it runs out of lines.
        further = bits + runs + (row_start + runs) * rows + _SAME_AS_ABOVE * _MOST_END_BYTES
        further += "0" * (-len(further) % 8)
        # libtiff would take all before a first end of line for filler.
        if row_start or not (is_group_3 and _END_OF_LINE in further):
            yield data[:-_MOST_END_BYTES] + int(further, 2).to_bytes(len(further) // 8)


def _fax_by_libtiff(page: TiffPage, data: bytes, rows: int, width: int) -> Array:
    """Give libtiff a file of this one strip."""
    tags = {256: width, 257: rows, 258: 1, 259: page.compression, 262: 0, 273: 8, 278: rows}
    tags[279] = len(data)
    if page.compression == COMPRESSION.CCITTFAX3:
        tags[_T4_OPTIONS] = page.tags.valueof(_T4_OPTIONS, 0)
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    file = header + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    return imagecodecs.tiff_decode(file).reshape(rows, width)


def needs_libtiff(page: TiffPage) -> bool:
    """Tell whether a page is YCbCr that tifffile leaves so: any but interleaved JPEG."""
    is_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[0] == 1
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
    return is_ycbcr and not is_jpeg and page.bitspersample == 8


def decode_with_libtiff(pages: list[TiffPage], shape: Shape) -> Array:
    """Return the pages in RGB, as they are stored: not turned upright."""
    file = pages[0].parent
    with decoding_errors("tiff"):
        with file.filehandle.lock:
            file.filehandle.seek(0)
            data = bytearray(file.filehandle.read())
        # libtiff would apply only some orientations.
        for tag in filter(None, (page.tags.get("Orientation") for page in pages)):
            upright = (1).to_bytes(tag.valuebytecount, "little" if file.byteorder == "<" else "big")
            data[tag.valueoffset : tag.valueoffset + len(upright)] = upright
        frames = [imagecodecs.tiff_decode(data, page.index, asrgb=True)[..., :3] for page in pages]
        return np.stack(frames).reshape(shape)
