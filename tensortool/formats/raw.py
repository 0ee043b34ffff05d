"""Values as a file of arrays stores them: after a header, in C order of some order of axes."""

import contextlib
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import FormatError, library_errors
from tensortool.system.output import Output, WriteAt, open_shared
from tensortool.system.streams import Stream

# A read of less than this costs about the same.
_CHUNK_BYTES = 8 << 10
# Reading through a gap of up to this, or reading it and writing it back, beats another call.
_READ_GAP_BYTES = 32 << 10
_WRITE_GAP_BYTES = 8 << 10
# Of the pieces in which values are copied, to drop gaps or to undo strides.
_COPY_BYTES = 2 << 20

# Deflate spends at least two bits on a run of at most 258 bytes.
BEST_DEFLATE_RATIO = 1032
# Several times as fast as zlib's fastest level, and about as small.
_ISAL_LEVEL = 2
# If its first block is long, ISA-L hashes an address in place of some of the first bytes, and now
# and then the same data gives other bytes on another run. A short first block avoids that code.
_FIRST_BLOCK = 16


class RawSource(Source):
    """The values from byte `offset` of a file, or of a pipe, which only goes forward.

    It copies instead of mapping, so that no page stays resident and no truncation is a crash.
    """

    def __init__(self, stream: Stream, offset: int, spec: ArraySpec, stored_dtype: DType) -> None:
        self.spec = spec
        self.access = Access.FORWARD if stream.size is None else Access.RANDOM
        self.chunks = _block_of(spec.shape, spec.dtype, _CHUNK_BYTES)
        self._stream, self._offset, self._stored_dtype = stream, offset, stored_dtype

    def read(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = np.ndarray(box_shape(box), self.spec.dtype)
        if not out.nbytes:
            return out
        if out.shape == self.spec.shape:
            self._read_run(0, out)
        elif (widened := _without_short_gaps(box, self.spec, _READ_GAP_BYTES)) == box:
            self._read_runs(box, out)
        else:
            self._sift(widened, box, out)
        if self._stored_dtype != out.dtype:
            out[...] = out.view(self._stored_dtype)
        return out

    def _sift(self, widened: Box, box: Box, out: Array) -> None:
        """Read a wider box piece by piece, and keep what lies in `box`."""
        block = _block_of(box_shape(widened), out.dtype, _COPY_BYTES)
        room = np.empty(math.prod(block), out.dtype)
        for piece in boxes.cover(widened, block):
            values = room[: boxes.size(piece)].reshape(box_shape(piece))
            self._read_runs(piece, values)
            wanted = boxes.overlap(piece, box)
            out[boxes.relative(wanted, box)] = values[boxes.relative(wanted, piece)]

    def _read_runs(self, box: Box, out: Array) -> None:
        ahead = _runs(box, self.spec.shape, out)
        self._stream.expect((self._offset + at * out.itemsize, run.nbytes) for at, run in ahead)
        for start, run in _runs(box, self.spec.shape, out):
            self._read_run(start, run)

    def _read_run(self, start: int, out: Array) -> None:
        position = self._offset + start * out.itemsize
        if self.access is Access.RANDOM:
            count = self._stream.read_at(position, _bytes_of(out))
        else:
            assert position >= self._stream.position, "a pipe cannot go back"
            self._advance_to(position)
            count = self._stream.read_into(_bytes_of(out))
        if count < out.nbytes:
            raise self._truncated(position + count)

    def _advance_to(self, position: int) -> None:
        self._stream.advance_to(position)
        if self._stream.position < position:
            raise self._truncated(self._stream.position)

    def _truncated(self, end: int) -> FormatError:
        return FormatError(f"it is truncated: it ends at byte {end}, before its last value")


class DecompressedSource(RawSource):
    """The same for a stream that a library may be decompressing, and checks only at its end."""

    # How an error of that library is introduced.
    failure: str

    def read(self, box: Box, out: Array | None = None) -> Array:
        with library_errors(self.failure):
            return super().read(box, out)

    def verify(self) -> bytes:
        """If any values were read, go on to the end, where their checksum is tested.

        Return the start of whatever follows them, other than a padding of zeros.
        """
        if self.access is Access.FORWARD and self._stream.position <= self._offset:
            return b""
        following = b""
        with library_errors(self.failure):
            self._advance_to(self._offset + self.spec.nbytes)
            while rest := self._stream.read(_COPY_BYTES):
                if not following and rest.strip(b"\0"):
                    following = rest
        return following


class RawSink(Sink):
    """Writes a header and then the values: in any order to a temporary, else in C order.

    The disk's room is checked at once, but the header waits for the first values, so that a job
    that is refused sends nothing down a pipe.
    """

    # Each run is a system call, or else all that lies between the runs is written again.
    short_run_bytes = 1 << 10

    def __init__(self, output: Output, spec: ArraySpec, header: bytes) -> None:
        self.in_order = not output.has_temporary
        self._output, self._spec = output, spec
        self._unwritten_header, self._offset = header, len(header)
        output.reserve(len(header) + spec.nbytes)

    def write(self, box: Box, values: Array) -> None:
        self._write_header()
        if self.in_order:
            _write_box(self._append, self._offset, self._spec, box, values)
        elif (widened := _without_short_gaps(box, self._spec, _WRITE_GAP_BYTES)) == box:
            _write_box(self._output.write_at, self._offset, self._spec, box, values)
        else:
            self._patch(widened, box, values)

    def finish(self) -> None:
        self._write_header()

    def share(self) -> Callable[[], AbstractContextManager[Sink]] | None:
        if self.in_order:
            return None
        self._write_header()
        return functools.partial(_open_shared_sink, self._output.share(), self._offset, self._spec)

    def reshape(self, shape: Shape) -> None:
        """Take boxes of another shape of as many values, which has the same bytes."""
        self._spec = self._spec._replace(shape=shape)

    def _patch(self, widened: Box, box: Box, values: Array) -> None:
        """Read a wider box back piece by piece, fill in what lies in `box`, and write it again."""
        spec = self._spec
        for piece in boxes.cover(widened, _block_of(box_shape(widened), spec.dtype, _COPY_BYTES)):
            stored, wanted = np.zeros(box_shape(piece), spec.dtype), boxes.overlap(piece, box)
            for start, run in _runs(piece, spec.shape, stored):
                self._output.read_at(self._offset + start * run.itemsize, _bytes_of(run))
            stored[boxes.relative(wanted, piece)] = values[boxes.relative(wanted, box)]
            _write_box(self._output.write_at, self._offset, spec, piece, stored)

    def _write_header(self) -> None:
        if self._unwritten_header:
            self._output.write(self._unwritten_header)
            self._unwritten_header = b""

    def _append(self, position: int, data: memoryview) -> None:
        self._output.write(data)


class _SharedSink(Sink):
    """Writes boxes into another process's temporary."""

    def __init__(self, write_at: WriteAt, offset: int, spec: ArraySpec) -> None:
        self._write_at, self._offset, self._spec = write_at, offset, spec

    def write(self, box: Box, values: Array) -> None:
        _write_box(self._write_at, self._offset, self._spec, box, values)


@contextlib.contextmanager
def _open_shared_sink(path: str, offset: int, spec: ArraySpec) -> Iterator[Sink]:
    with open_shared(path) as write_at:
        yield _SharedSink(write_at, offset, spec)


def _write_box(write_at: WriteAt, offset: int, spec: ArraySpec, box: Box, values: Array) -> None:
    if not values.nbytes:
        return
    if values.flags.c_contiguous and values.dtype == spec.dtype:
        for start, run in _runs(box, spec.shape, values):
            write_at(offset + start * run.itemsize, _bytes_of(run))
        return
    for piece in boxes.cover(box, _block_of(values.shape, spec.dtype, _COPY_BYTES)):
        packed = np.array(values[boxes.relative(piece, box)], spec.dtype, order="C")
        _write_box(write_at, offset, spec, piece, packed)


def _without_short_gaps(box: Box, spec: ArraySpec, gap_bytes: int) -> Box:
    """Widen a box over the gaps between its runs, if they cannot be longer than `gap_bytes`."""
    extents, whole = box_shape(box), boxes.whole(spec.shape)
    longest_gap = gap_bytes // spec.dtype.itemsize
    for axis in range(len(box)):
        if math.prod(extents[:axis]) > 1 and boxes.size(whole[axis:]) <= longest_gap:
            return box[:axis] + whole[axis:]
    return box


def _runs(box: Box, shape: Shape, values: Array) -> Iterator[tuple[int, Array]]:
    """Cut a box's contiguous `values` into the runs that the array stores, with their starts."""
    if values.shape == shape:
        yield 0, values
        return
    last_cut = max(axis for axis, length in enumerate(shape) if values.shape[axis] < length)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(last_cut)]
    offsets = (range(0, n * step, step) for n, step in zip(values.shape, strides, strict=False))
    runs = values.reshape(math.prod(values.shape[:last_cut]), -1, copy=False)
    first, _ = boxes.flat_range(box, shape)
    for offset, run in zip(itertools.product(*offsets), runs, strict=True):
        yield first + sum(offset), run


def _block_of(shape: Shape, dtype: DType, size: int) -> Shape:
    """Return a contiguous block of about `size` bytes."""
    if math.prod(shape) * dtype.itemsize <= size:
        return shape
    return boxes.block_of(shape, size // dtype.itemsize)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1, copy=False).view(np.uint8).data


class TransposedSink(Sink):
    """Takes an array for a sink whose axis `i` is the array's axis `order[i]`."""

    def __init__(self, sink: Sink, spec: ArraySpec, order: tuple[int, ...]) -> None:
        self.sink, self.order = sink, order
        if sink.in_order:
            self.chunks = spec.shape
        elif sink.chunks is not None:
            self.chunks = tuple(sink.chunks[order.index(axis)] for axis in range(len(order)))

    def write(self, box: Box, values: Array) -> None:
        self.sink.write(tuple(box[axis] for axis in self.order), values.transpose(self.order))

    def finish(self) -> None:
        self.sink.finish()


def deflate(data: memoryview, level: int | None) -> bytes:
    """Return bare blocks that others may follow: zlib's at a given level, or else ISA-L's."""
    from isal import isal_zlib

    library, level = (isal_zlib, _ISAL_LEVEL) if level is None else (zlib, level)
    compressor = library.compressobj(level, wbits=-15)
    return b"".join(
        compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH)
        for part in (data[:_FIRST_BLOCK], data[_FIRST_BLOCK:])
    )
