"""Fetching boxes of an array that is in memory, in a file or on its way through a pipe."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.resources import check_memory
from tensortool.core.spec import Array, DType
from tensortool.formats.arrays.npy import NpySource
from tensortool.formats.source import Source
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.workers import Scratch

# Fills a contiguous array with the elements from a flat position on.
ReadInto = Callable[[int, Array], None]

# Reading through a gap of this share of a band is faster than another call.
_GAPS_PER_BAND = 512


class Reader(ABC):
    # Boxes must be read one at a time, and can only go back to what `keep_from` has kept.
    forward_only = False
    # A box costs a sweep over much more than itself, so boxes should be few.
    scattered = False

    @abstractmethod
    def read(self, box: Box, scratch: Scratch) -> Array:
        """Return a box of the array, which must not be written to."""

    def reserve(self, elements: int, reason: str) -> None:  # noqa: B027
        """Prepare to go back by that many elements, forgetting all that has been read."""

    def keep_from(self, position: int) -> None:  # noqa: B027
        """Say that, of what is read next, later reads need nothing before this flat position."""


def streams(source: Source, settings: Settings) -> bool:
    """Tell whether a source is read in pieces, rather than held whole."""
    if not isinstance(source, NpySource):
        return False
    return source.c_order or (source.seekable and source.nbytes > settings.flight_bytes)


def open_reader(source: Source, settings: Settings) -> Reader:
    if isinstance(source, NpySource):
        if streams(source, settings):
            if source.seekable:
                return FileReader(source, settings)
            return PipeReader(source.read_into, source.shape, source.dtype, settings)
        reason = "a Fortran-ordered array from a pipe cannot be read in bands, and holding it"
        check_memory(reason, source.nbytes, settings.max_memory)
    return HeldReader(source.read())


class HeldReader(Reader):
    def __init__(self, array: Array) -> None:
        self._array = array

    def read(self, box: Box, scratch: Scratch) -> Array:
        return self._array[box]


class _StoredReader(Reader):
    """Reads a box in as few calls as is worthwhile, and never backwards within it."""

    def __init__(self, shape: Shape, dtype: DType, settings: Settings) -> None:
        self._shape, self._dtype = shape, dtype
        self._longest_gap = settings.band_bytes // _GAPS_PER_BAND // dtype.itemsize
        self._sweep = settings.band_bytes // 8 // dtype.itemsize

    def read(self, box: Box, scratch: Scratch) -> Array:
        out = scratch.array(self, box_shape(box), self._dtype)
        if (widened := self._without_short_gaps(box)) == box:
            _gather(self._read_into, self._shape, box, out)
        else:
            self._sift(widened, box, out, scratch)
        return out

    @abstractmethod
    def _read_into(self, start: int, out: Array) -> None: ...

    def _without_short_gaps(self, box: Box) -> Box:
        """Widen only between the runs of a box: what lies around it may be another band's."""
        extents, whole = box_shape(box), boxes.whole(self._shape)
        for axis in range(len(box)):
            if math.prod(extents[:axis]) > 1 and boxes.size(whole[axis:]) <= self._longest_gap:
                return box[:axis] + whole[axis:]
        return box

    def _sift(self, widened: Box, box: Box, out: Array, scratch: Scratch) -> None:
        """Read a wider box bit by bit, and keep what lies in `box`."""
        for part in boxes.cover(widened, boxes.block_of(box_shape(widened), self._sweep)):
            swept = scratch.array("sweep", box_shape(part), out.dtype)
            _gather(self._read_into, self._shape, part, swept)
            wanted = boxes.overlap(part, box)
            out[boxes.relative(wanted, box)] = swept[boxes.relative(wanted, part)]


class FileReader(_StoredReader):
    """Copies instead of mapping, so that no page stays resident and no truncation is a crash."""

    def __init__(self, source: NpySource, settings: Settings) -> None:
        self.scattered = not source.c_order
        shape = source.shape[::-1] if self.scattered else source.shape
        super().__init__(shape, source.dtype, settings)
        self._source = source

    def read(self, box: Box, scratch: Scratch) -> Array:
        return super().read(box[::-1], scratch).T if self.scattered else super().read(box, scratch)

    def _read_into(self, start: int, out: Array) -> None:
        self._source.read_into(start, out)


class PipeReader(_StoredReader):
    """Reads forward, and keeps in a ring what later bands will read again."""

    forward_only = True

    def __init__(self, read_into: ReadInto, shape: Shape, dtype: DType, settings: Settings) -> None:
        super().__init__(shape, dtype, settings)
        self._read_forward = read_into
        self._max_memory = settings.max_memory
        self._ring = np.empty(0, dtype)
        self._position = 0
        self._kept_from = math.prod(shape)

    def reserve(self, elements: int, reason: str) -> None:
        what = f"a pipe cannot be read twice, and holding {reason}"
        check_memory(what, elements * self._ring.itemsize, self._max_memory)
        if elements > self._ring.size:
            self._ring = np.empty(elements, self._ring.dtype)

    def keep_from(self, position: int) -> None:
        self._kept_from = position

    def _read_into(self, start: int, out: Array) -> None:
        stop = start + out.size
        for position, kept in self._in_ring(start, min(stop, self._position)):
            out[position - start :][: kept.size] = kept
        if stop <= self._position:
            return
        first_to_keep = max(self._kept_from, self._position)
        for position, skipped in self._in_ring(first_to_keep, start):
            self._read_forward(position, skipped)
        first_new = max(start, self._position)
        self._read_forward(first_new, out[first_new - start :])
        self._position = stop
        for position, kept in self._in_ring(max(first_to_keep, start), stop):
            kept[...] = out[position - start :][: kept.size]

    def _in_ring(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """Give the one or two parts of the ring that hold a range, each with its position."""
        assert start >= stop or max(stop, self._position) - start <= self._ring.size
        while start < stop:
            part = self._ring[start % self._ring.size :][: stop - start]
            yield start, part
            start += part.size


def _gather(read_into: ReadInto, shape: Shape, box: Box, out: Array) -> None:
    """Read a box run by run, in order."""
    last_cut = max((axis for axis, n in enumerate(shape) if out.shape[axis] < n), default=0)
    steps = [math.prod(shape[axis + 1 :]) for axis in range(last_cut)]
    offsets = (range(0, n * step, step) for n, step in zip(out.shape, steps, strict=False))
    runs = out.reshape(math.prod(out.shape[:last_cut]), -1)
    first = boxes.flat_start(box, shape)
    for offset, run in zip(itertools.product(*offsets), runs, strict=True):
        read_into(first + sum(offset), run)
