"""Reading any box of a TIFF file's pages, from any thread, with a mask's holes marked."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from tifffile import TiffPage

from tensortool.core.boxes import Box, Shape, box_shape, chunk_parts
from tensortool.core.pipeline import Access, Source, view
from tensortool.core.resources import Note
from tensortool.core.spec import ITS_MASK, Array, ArraySpec, nodata_of
from tensortool.errors import FormatError, LostPixelsError
from tensortool.formats.format import ReadOptions
from tensortool.formats.picture import decoding_errors
from tensortool.formats.raw import RawSource
from tensortool.formats.tiff.segments import decode_segment, salvage
from tensortool.steps.nodata import has_room, with_mask
from tensortool.system.streams import Stream

_ONLY = slice(0, 1)  # the side of a box on an axis of length 1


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
                segment = self._segment(self._number(place))
                out[in_box] = self._absent if segment is None else segment[in_segment[1:]]
        return out

    def ranges(self, box: Box) -> Iterator[tuple[int, int]]:
        """Give the position and the length in the file of each segment under a box."""
        for part in chunk_parts(box, self.chunks):
            number = self._number(part.position)
            yield self._page.dataoffsets[number], self._page.databytecounts[number]

    def _number(self, place: Shape) -> int:
        return int(np.ravel_multi_index(place, self._counts))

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


class _Stack(Source):
    """Pages as one array, whose first axes count the pages and whose others are those of a page.

    Axes of length 1 need not match: a page always has five axes, and a grey picture has two.
    """

    def __init__(self, stream: Stream, spec: ArraySpec, pages: Sequence[Source]) -> None:
        self.spec, self._stream = spec, stream
        typical = next((page for page in pages if page.access is Access.CHUNKED), pages[0])
        axes = [axis for axis, length in enumerate(spec.shape) if length != 1]
        # For each axis of a page, that of the array, or None where the length is 1.
        self._page_axes = [axes.pop() if n != 1 else None for n in typical.spec.shape[::-1]][::-1]
        self._stack_axes, stack_shape = axes, [spec.shape[axis] for axis in axes]
        lengths = tuple([1 if axis is None else spec.shape[axis] for axis in self._page_axes])
        if lengths != typical.spec.shape or math.prod(stack_shape) != len(pages):
            raise ValueError(f"its pages do not make up the shape {spec.shape} that it declares")
        self._pages = np.array(pages, object).reshape(stack_shape)
        chunks = dict(zip(self._page_axes, typical.chunks, strict=True))
        self.access = typical.access
        self.chunks = tuple([chunks.get(axis, 1) for axis in range(len(spec.shape))])

    def read(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty(box_shape(box), self.spec.dtype)
        in_page = tuple([_ONLY if axis is None else box[axis] for axis in self._page_axes])
        rooms = out.reshape(-1, *box_shape(in_page), copy=False)
        pages = view(self._pages, tuple([box[axis] for axis in self._stack_axes])).ravel()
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
    if is_wanted and not options.copies_values:
        raise FormatError(
            "its mask cannot be applied to such a picture, so masked pixels would be blended in",
            hint="--nodata none takes them as data, and --mode nearest blends nothing",
        )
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
