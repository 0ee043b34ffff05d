"""Decoding boxes of a TIFF file's pages into the samples that they mean, from any thread."""

import contextlib
import functools
import io
import itertools
import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, cast

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PREDICTOR, TIFF, TiffPage

from tensortool.core.boxes import Box, Shape, box_shape, chunk_parts
from tensortool.core.pipeline import Access, Source, Step
from tensortool.core.resources import Note
from tensortool.core.spec import ITS_MASK, Array, ArraySpec, nodata_of
from tensortool.errors import LostPixelsError
from tensortool.formats import jpeg
from tensortool.formats.format import ReadOptions
from tensortool.formats.picture import decoding_errors, scale_to_uint8
from tensortool.formats.raw import RawSource
from tensortool.steps import color
from tensortool.steps.nodata import has_room, with_mask
from tensortool.steps.values import Pixelwise, Pointwise, Recolor
from tensortool.system.streams import Stream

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

_ONLY = slice(0, 1)  # the side of a box on an axis of length 1


def decode_fax(page: TiffPage, data: bytes, rows: int, width: int, lenient: bool) -> Array:
    """Return rows and columns of bits, and refuse data that ends before they do.

    libtiff does not report that. But then, and only then, what follows the data changes the pixels.
    tifffile's own decoder loses its place at a run of length 0, and pads short data with white.
    """
    bits = _bits(data[-_MOST_END_BYTES:])
    is_closed_row = rows == 1 and _END_OF_LINE * 2 in bits.lstrip("0")[1:]
    if is_closed_row and page.compression == COMPRESSION.CCITTFAX4:  # such files have many strips
        return _decode(page, data, rows, width)
    one, *others = (_decode(page, each, rows, width) for each in _continued(page, data, bits, rows))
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


def _decode(page: TiffPage, data: bytes, rows: int, width: int) -> Array:
    """Give libtiff a file of this one strip."""
    tags = {256: width, 257: rows, 258: 1, 259: page.compression, 262: 0, 273: 8, 278: rows}
    tags[279] = len(data)
    if page.compression == COMPRESSION.CCITTFAX3:
        tags[_T4_OPTIONS] = page.tags.valueof(_T4_OPTIONS, 0)
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    file = header + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    return imagecodecs.tiff_decode(file).reshape(rows, width)


def decode_segment(page: TiffPage, number: int, data: memoryview, lenient: bool = False) -> Array:
    with page.parent.filehandle.lock:  # tifffile may read tags as it makes the decoder
        decoder = cast("Callable[..., tuple[Array, Shape, Shape]]", page.decode)
    if page.compression in _FAX:
        return decode_fax(page, _in_order(page, data), *_sides(page, number), lenient)[
            None, ..., None
        ]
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
    picture = jpeg.header(data, ReadOptions(), lambda _: None)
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


def seekable(stream: Stream, max_memory: int) -> tuple[BinaryIO, Stream]:
    """Return the input as a file for tifffile, and as a stream that can be read at any position."""
    file = stream.rest_as_file(max_memory)
    return file, _HeldStream(file) if isinstance(file, io.BytesIO) else stream


def pages_source(
    stream: Stream, pages: Sequence[TiffPage], spec: ArraySpec, tolerate: Note | None = None
) -> Source:
    """Return the source of `spec`, which is the pages' samples in the order of the file.

    Damage is refused, unless there is a `tolerate` to tell of it.
    """
    first = pages[0]
    offsets = range(first.dataoffsets[0], stream.size or 0, first.nbytes or 1)
    if len(pages) <= len(offsets) and all(
        _is_raw(page) and page.dataoffsets[0] == offset
        for page, offset in zip(pages, offsets, strict=False)
    ):
        return raw_source(stream, first, spec)
    page_spec = ArraySpec(first.shaped, spec.dtype, nodata=spec.nodata)

    def open_page(page: TiffPage) -> Source:
        if _is_raw(page):
            return raw_source(stream, page, page_spec)
        return _Segments(stream, page, page_spec, tolerate)

    return _Stack(stream, spec, [open_page(page) for page in pages])


def raw_source(stream: Stream, page: TiffPage, spec: ArraySpec, skipped: int = 0) -> Source:
    """Return the source of uncompressed samples that begin `skipped` frames into a page's data."""
    offset = page.dataoffsets[0] + skipped * page.nbytes
    if offset + spec.nbytes > (stream.size or 0):
        raise ValueError("it is truncated")
    stored_dtype = spec.dtype.newbyteorder(page.parent.byteorder)
    return RawSource(stream, offset, spec, stored_dtype)


def _is_raw(page: TiffPage) -> bool:
    """Tell whether the page is stored as an array is in memory, and is all there."""
    end = page.dataoffsets[0] + page.nbytes
    return page.is_final and page.nbytes < end <= page.parent.filehandle.size


class _Segments(Source):
    """One page in strips or tiles, as planes, depth, height, width and samples."""

    access = Access.CHUNKED

    def __init__(
        self, stream: Stream, page: TiffPage, spec: ArraySpec, tolerate: Note | None
    ) -> None:
        _, _, _, width, samples = spec.shape
        if page.is_tiled:
            segment = (1, page.tiledepth, page.tilelength, page.tilewidth, samples)
        else:
            segment = (1, 1, page.rowsperstrip, width, samples)
        self.spec, self.chunks = spec, tuple(map(min, segment, spec.shape))
        self._stream, self._page, self._tolerate = stream, page, tolerate
        self._counts = [-(-length // n) for length, n in zip(spec.shape, self.chunks, strict=True)]
        self._absent = nodata_of(spec) or 0

    def read(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty(box_shape(box), self.spec.dtype)
        with decoding_errors("tiff"):
            for place, in_segment, in_box in chunk_parts(box, self.chunks):
                segment = self._segment(_flat_index(place, self._counts))
                out[in_box] = self._absent if segment is None else segment[in_segment[1:]]
        return out

    def ranges(self, box: Box) -> Iterator[tuple[int, int]]:
        """Give the position and the length in the file of each segment under a box."""
        for part in chunk_parts(box, self.chunks):
            number = _flat_index(part.position, self._counts)
            yield self._page.dataoffsets[number], self._page.databytecounts[number]

    def _segment(self, number: int) -> Array | None:
        """Return a segment's samples, or None if a sparse file leaves it out."""
        offset, size = self._page.dataoffsets[number], self._page.databytecounts[number]
        if offset <= 0 or size <= 0:
            return None
        data = np.empty(size, np.uint8).data
        count = self._stream.read_at(offset, data)
        try:
            if count < size:
                raise ValueError("it is truncated")
            return decode_segment(self._page, number, data)
        except (ValueError, RuntimeError) as error:
            if self._tolerate is None:
                raise LostPixelsError(error) from error
            self._tolerate("a TIFF file is damaged, and only a part of its pixels may be right")
            return salvage(self._page, number, self.chunks[1:], data[:count])


def _flat_index(index: Sequence[int], shape: Sequence[int]) -> int:
    position = 0
    for place, length in zip(index, shape, strict=True):
        position = position * length + place
    return position


class _Stack(Source):
    """Pages as one array, whose first axes count the pages and whose others are those of a page.

    Axes of length 1 need not match: a page always has five axes, and a grey picture has two.
    """

    def __init__(self, stream: Stream, spec: ArraySpec, pages: Sequence[Source]) -> None:
        self.spec, self._stream, self._pages = spec, stream, pages
        typical = next((page for page in pages if page.access is Access.CHUNKED), pages[0])
        axes = [axis for axis, length in enumerate(spec.shape) if length != 1]
        # For each axis of a page, that of the array, or None where the length is 1.
        self._page_axes = [axes.pop() if n != 1 else None for n in typical.spec.shape[::-1]][::-1]
        self._stack_axes, self._stack_shape = axes, [spec.shape[axis] for axis in axes]
        lengths = tuple([1 if axis is None else spec.shape[axis] for axis in self._page_axes])
        if lengths != typical.spec.shape or math.prod(self._stack_shape) != len(pages):
            raise ValueError(f"its pages do not make up the shape {spec.shape} that it declares")
        chunks = dict(zip(self._page_axes, typical.chunks, strict=True))
        self.access = typical.access
        self.chunks = tuple([chunks.get(axis, 1) for axis in range(len(spec.shape))])

    def read(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty(box_shape(box), self.spec.dtype)
        in_page = tuple([_ONLY if axis is None else box[axis] for axis in self._page_axes])
        places = [range(box[axis].start, box[axis].stop) for axis in self._stack_axes]
        rooms = out.reshape(-1, *box_shape(in_page), copy=False)
        numbers = (_flat_index(place, self._stack_shape) for place in itertools.product(*places))
        pages = [self._pages[number] for number in numbers]
        coded = (page for page in pages if isinstance(page, _Segments))
        self._stream.expect(each for page in coded for each in page.ranges(in_page))
        for page, room in zip(pages, rooms, strict=True):
            page.read(in_page, room)  # both kinds of page always fill the room
        return out


class _HeldStream(Stream):
    """A piped TIFF file, held in memory because it points backwards as well as forwards."""

    def __init__(self, file: io.BytesIO) -> None:
        self._data = memoryview(file.getvalue())
        super().__init__(file, len(self._data))

    def read_at(self, position: int, buffer: memoryview) -> int:
        part = self._data[position : position + len(buffer)]
        buffer[: len(part)] = part
        return len(part)


def mask_of(page: TiffPage) -> TiffPage | None:
    pages = (each.aspage() for each in page.parent.pages)
    masks = (each for each in pages if each.is_mask and each is not page)
    return next((mask for mask in masks if mask.shaped == (1, *page.shaped[1:4], 1)), None)


def masked(source: Source, mask: Source | None, options: ReadOptions, note: Note) -> Source:
    """Read the pixels under the zeros of a mask as no-data. None is a mask that cannot be used."""
    spec, is_wanted = source.spec, options.applies_mask and options.nodata is None
    if is_wanted and mask and spec.palette is None and has_room(spec.dtype):
        return _MaskedSource(source, mask)
    if is_wanted:
        note("its mask cannot be applied to such a picture, so masked pixels count as data")
    source.spec = spec.leaving_out(ITS_MASK)
    return source


class _MaskedSource(Source):
    access = Access.CHUNKED

    def __init__(self, values: Source, mask: Source) -> None:
        has_marker = nodata_of(values.spec) is not None
        self.spec = values.spec if has_marker else with_mask(values.spec)
        self._values, self._mask, self.chunks = values, mask, values.chunks

    def read(self, box: Box, out: Array | None = None) -> Array:
        sides = dict(zip(self.spec.names or (), box, strict=True))
        mask = self._mask.read((sides["H"], sides["W"]))
        values = self._values.read(box).astype(self.spec.dtype)
        plane = tuple(slice(None) if name in ("H", "W") else None for name in sides)
        np.copyto(values, self.spec.nodata or 0, where=mask[plane] == 0)
        return values


def needs_libtiff(page: TiffPage) -> bool:
    """Tell whether a page is YCbCr that tifffile leaves so: any but interleaved JPEG."""
    is_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[0] == 1
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
    return is_ycbcr and not is_jpeg and page.bitspersample == 8


def decode_with_libtiff(pages: list[TiffPage]) -> Array:
    """Return the pages in RGB, as they are stored: not turned upright."""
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
