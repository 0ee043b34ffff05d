"""Read boxes of a TIFF file's pages, from any thread, decoding only what lies under them."""

import io
import itertools
import math
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from tifffile import TiffPage

from tensortool.core.boxes import Box, box_shape
from tensortool.core.pipeline import Access, Source
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.arrays.raw import RawSource
from tensortool.formats.images.codecs.tiff import segments
from tensortool.formats.images.picture import decoding_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.source import LostPixelsError
from tensortool.ops.nodata import nodata_of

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

    return _Stack(spec, [open_page(page) for page in pages])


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
        self._absent = nodata_of(spec) or 0

    def read(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty(box_shape(box), self.spec.dtype)
        spans = map(_spans, box, self.chunks, self.spec.shape)
        with decoding_errors("tiff"):
            for span in itertools.product(*spans):
                places, counts, in_segment, in_box = zip(*span, strict=True)
                segment = self._segment(_flat_index(places, counts))
                out[in_box] = self._absent if segment is None else segment[in_segment[1:]]
        return out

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
            return segments.decode(self._page, number, data)
        except (ValueError, RuntimeError) as error:
            if self._tolerate is None:
                raise LostPixelsError(error) from error
            self._tolerate("a TIFF file is damaged, and only a part of its pixels may be right")
            return segments.salvage(self._page, number, self.chunks[1:], data[:count])


def _spans(side: slice, chunk: int, length: int) -> list[tuple[int, int, slice, slice]]:
    """Cut one side of a box at the edges of the segments.

    Each part has its segment's place on this axis, how many places there are, and where the part
    lies in the segment and in the box.
    """
    count, spans = -(-length // chunk), []
    for edge in range(side.start - side.start % chunk, side.stop, chunk):
        start, stop = max(edge, side.start), min(edge + chunk, side.stop)
        in_segment = slice(start - edge, stop - edge)
        in_box = slice(start - side.start, stop - side.start)
        spans.append((edge // chunk, count, in_segment, in_box))
    return spans


def _flat_index(index: Sequence[int], shape: Sequence[int]) -> int:
    position = 0
    for place, length in zip(index, shape, strict=True):
        position = position * length + place
    return position


class _Stack(Source):
    """Pages as one array, whose first axes count the pages and whose others are those of a page.

    Axes of length 1 need not match: a page always has five axes, and a grey picture has two.
    """

    def __init__(self, spec: ArraySpec, pages: Sequence[Source]) -> None:
        self.spec, self._pages = spec, pages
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
        for place, room in zip(itertools.product(*places), rooms, strict=True):
            # Both kinds of page always fill the room that they are given.
            self._pages[_flat_index(place, self._stack_shape)].read(in_page, room)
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
