"""`.npy` arrays, whole or in pieces, from files and from streams of concatenated arrays."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.arrays.npy_header import MAGIC, build_header, read_header
from tensortool.formats.io.output import Output, open_shared
from tensortool.formats.io.stream import Stream
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.source import Source

_COPY_SIZE = 1 << 22  # of the pieces in which a strided array is written


class NpySource(Source):
    """The array at a stream's position. It can be read in pieces, with no limit on its size."""

    def __init__(self, stream: Stream, max_memory: int) -> None:
        self._path = stream.path if stream.position == 0 else None
        header = read_header(stream)
        super().__init__(header.shape, header.dtype, header.metadata, self._read_all, max_memory)
        self.c_order = not header.fortran_order or sum(n > 1 for n in self.shape) < 2
        self.seekable = stream.size is not None
        self._swapped = header.dtype != self.dtype
        self._stored_dtype = header.dtype
        self._stream = stream
        self._offset = stream.position
        if stream.size is not None and not self._has_successor(stream.size):
            self.check_end(stream.size)

    @property
    def path(self) -> str | None:
        """Where another process finds this array, if it is the first in a named file."""
        return self._path and os.path.realpath(self._path)

    def read_into(self, start: int, out: Array) -> None:
        """Fill the contiguous `out` with the elements from `start` on, in their stored order.

        A file allows any order of calls, from several threads; a pipe only goes forward.
        """
        assert out.dtype == self.dtype
        assert 0 <= start <= math.prod(self.shape) - out.size
        position = self._offset + start * self.dtype.itemsize
        if self.seekable:
            count = self._stream.read_at(position, _bytes_of(out))
        else:
            assert position >= self._stream.position
            self._advance_to(position)
            count = self._stream.read_into(_bytes_of(out))
        if count < out.nbytes:
            raise self._truncated(position + count)
        if self._swapped:
            out[...] = out.view(self._stored_dtype)

    def skip_rest(self) -> None:
        self._advance_to(self._offset + self.nbytes)

    def check_end(self, end: int) -> None:
        """Refuse a header that does not account for exactly the bytes up to `end`."""
        if end < self._offset + self.nbytes:
            raise self._truncated(end)
        if end > self._offset + self.nbytes:
            raise self.overlong()

    def _has_successor(self, size: int) -> bool:
        end = self._offset + self.nbytes
        following = bytearray(len(MAGIC))
        if end < size:
            self._stream.read_at(end, memoryview(following))
        return following == MAGIC

    def _read_all(self) -> Array:
        stored = np.ndarray(self.shape if self.c_order else self.shape[::-1], self.dtype)
        self.read_into(0, stored)
        return stored if self.c_order else stored.T

    def _advance_to(self, position: int) -> None:
        self._stream.advance_to(position)
        if self._stream.position < position:
            raise self._truncated(self._stream.position)

    def _truncated(self, end: int) -> FormatError:
        return FormatError(
            f"it is truncated: shape {self.shape} of {self.dtype} takes {self.nbytes} bytes, "
            f"but only {end - self._offset} follow the header"
        )

    def overlong(self) -> FormatError:
        return FormatError(
            f"the header declares shape {self.shape} of {self.dtype}, "
            "but more data follows, and it is not another .npy array"
        )


def sources(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Source]:
    while True:
        source = NpySource(stream, options.max_memory)
        yield source
        source.skip_rest()
        following = stream.peek(len(MAGIC))
        if not following:
            return
        if not MAGIC.startswith(following):
            raise source.overlong()


class NpyRegion(NamedTuple):
    """Where the values of a staged file lie. It can be sent to other processes."""

    path: str
    offset: int

    @contextlib.contextmanager
    def open(self) -> Iterator[Callable[[int, Array], None]]:
        """Give a function that writes a band from a flat element on."""
        with open_shared(self.path) as write_at:
            yield lambda start, band: write_at(
                self.offset + start * band.itemsize, _bytes_of(np.ascontiguousarray(band))
            )


class NpyWriter:
    """Writes the header at once, then takes the values in C order, band by band."""

    def __init__(
        self,
        output: Output,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        metadata: Metadata,
        options: WriteOptions,
        note: Note,
    ) -> None:
        annotated = output.is_standard_pipe and not options.plain
        header = build_header(shape, dtype, metadata if annotated else None)
        note_dropped(metadata, ".npy", note, keeps_color=annotated)
        self._output = output
        self._offset = len(header)
        output.reserve(len(header) + math.prod(shape) * dtype.itemsize)
        output.write(header)

    def write(self, band: Array) -> None:
        if band.flags.c_contiguous:
            self._output.write(_bytes_of(band))
        elif band.ndim > 1 and band[0].nbytes > _COPY_SIZE:
            for part in band:
                self.write(part)
        else:
            for part in np.array_split(band, band.nbytes // _COPY_SIZE + 1):
                self.write(np.ascontiguousarray(part))

    def region(self) -> NpyRegion:
        """Leave the writing of the values to others, in any order. The output must be staged."""
        return NpyRegion(self._output.share(), self._offset)


def write(
    output: Output, array: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> None:
    NpyWriter(output, array.shape, array.dtype, metadata, options, note).write(array)


def note_dropped(metadata: Metadata, kind: str, note: Note, keeps_color: bool = False) -> None:
    """Say what a bare array loses that changes the meaning of its values."""
    if metadata.palette is not None:
        note(
            f"{kind} cannot hold a palette, so it is dropped and the indices are kept; "
            "--palette expand gives the colours"
        )
    if metadata.color is not None and not keeps_color:
        note(f"the channels are {metadata.color}, which {kind} does not record")


def _bytes_of(array: Array) -> memoryview:
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8).data if array.nbytes else memoryview(bytearray())
