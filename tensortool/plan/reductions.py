"""Maxima and means of windows that are too large to hold, built up from pieces of the input.

Each piece is combined with the result so far by the kernels themselves, so rounding, ties and NaN
come out exactly as if the window had never been cut.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, box_shape
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType
from tensortool.plan.taps import ListedWindows, Sampler, Taps, Windows

_ONE_THREAD = Resources(threads=1)


def reduce_in_memory(
    reduction: Reduction, source: Array, out: Arrays, backend: Backend, piece_size: int
) -> None:
    """Fill `out` from an array that is at hand, in pieces of at most `piece_size` elements."""
    box, block = boxes.whole(out[0].shape), boxes.block_of(source.shape, piece_size)
    pieces = [piece for inputs in reduction.inputs(box) for piece in boxes.cover(inputs, block)]
    running = reduction.start(box, out)
    for piece in pieces:
        prepared = reduction.prepare(box, piece, (source[piece],), backend, 1)
        reduction.add(box, piece, prepared, running, backend)
    reduction.finish(running, out, backend)


class Reducible(Protocol):
    """What a reduction asks of the `Plan` that it does piece by piece."""

    @property
    def samplers(self) -> dict[int, Sampler]: ...

    @property
    def work_dtype(self) -> DType: ...

    def crop(self, box: Box) -> tuple[Box, Step]: ...

    def within(self, inputs: Box, samplers: dict[int, Sampler]) -> Step: ...

    def along(self, axis: int, sampler: Sampler, partial: ArraySpec, out_dtype: DType) -> Step: ...


class _Overlap(NamedTuple):
    """The windows of one axis that overlap a piece."""

    outputs: slice
    # What each has in the piece, counted from the piece's start.
    parts: ListedWindows
    # The whole length of each.
    lengths: tuple[int, ...]
    # How many of them start before the piece.
    begun: int


@functools.lru_cache(maxsize=1024)
def _find_overlap(sampler: Sampler, first: int, end: int, start: int, stop: int) -> _Overlap:
    """Find the windows from `first` to `end` that hold any sample from `start` to `stop`."""
    windows, length = sampler.taps(first, end), stop - start
    starts, stops = windows.first - start, windows.last + 1 - start
    low, high = int(stops.searchsorted(0, "right")), int(starts.searchsorted(length))
    bounds = (tuple(ends[low:high].clip(0, length).tolist()) for ends in (starts, stops))
    return _Overlap(
        outputs=slice(first + low, first + high),
        parts=ListedWindows(length, high - low, *bounds),
        lengths=tuple(windows.count[low:high].tolist()),
        begun=int(starts[low:high].searchsorted(0)),
    )


class _OverWindows(Reduction):
    def __init__(self, plan: Reducible) -> None:
        self._plan, self._samplers = plan, plan.samplers
        self.axes = tuple(sorted(self._samplers))

    def inputs(self, box: Box) -> list[Box]:
        return [self._plan.crop(box)[0]]

    def _overlap(self, box: Box, piece: Box, axis: int) -> _Overlap:
        outputs, samples = box[axis], piece[axis]
        return _find_overlap(
            self._samplers[axis], outputs.start, outputs.stop, samples.start, samples.stop
        )

    def _place(self, box: Box, piece: Box) -> Box:
        """Return where the outputs that a piece affects lie in the running results."""
        sides = list(piece)
        for axis in self.axes:
            sides[axis] = self._overlap(box, piece, axis).outputs
        return boxes.relative(tuple(sides), box)

    def _combine(
        self, axis: int, sampler: Sampler, partial: Arrays, dtype: DType, backend: Backend
    ) -> Arrays:
        step = self._plan.along(axis, sampler, ArraySpec(partial[0].shape, partial[0].dtype), dtype)
        return step.run(partial, backend, _ONE_THREAD)


class RunningMaxima(_OverWindows):
    """Pools each piece, and then pools that with the maxima so far, as a window of two."""

    def start(self, box: Box, out: Arrays) -> Arrays:
        return out

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        pool = self._plan.within(piece, {a: self._overlap(box, piece, a).parts for a in self.axes})
        return pool.run(arrays, backend, Resources(threads=threads))

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        place = self._place(box, piece)
        begun = {axis: self._overlap(box, piece, axis).begun for axis in self.axes}
        fresh = tuple(slice(begun.get(axis, 0), None) for axis in range(len(piece)))
        so_far = [result[place] for result in running]
        # A window that starts in this piece has no maximum yet.
        for result, part in zip(so_far, prepared, strict=True):
            result[fresh] = part[fresh]
        if any(begun.values()):
            pairs = tuple(np.array(pair) for pair in zip(so_far, prepared, strict=True))
            winners = self._combine(0, Windows(2, 1), pairs, pairs[0].dtype, backend)
            for result, winner in zip(so_far, winners, strict=True):
                result[...] = winner[0]


class RunningSums(_OverWindows):
    """A kernel adds its taps in order, so the sum so far goes first, as a sample of weight 1."""

    def start(self, box: Box, out: Arrays) -> Arrays:
        # Adding anything to 0.0 would lose the sign of a sum of negative zeros.
        return (np.full(box_shape(box), -0.0, self._plan.work_dtype),)

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        """Give each window's samples in the work type, after a place for its sum so far."""
        (axis,), (values,), work = self.axes, arrays, self._plan.work_dtype
        parts, room = self._overlap(box, piece, axis).parts, values[self._along(0, 1)]
        return tuple(
            np.concatenate((room, values[self._along(*bounds)]), axis, dtype=work, casting="unsafe")
            for bounds in zip(parts.starts, parts.stops, strict=True)
        )

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        (axis,), sums = self.axes, running[0][self._place(box, piece)]
        lengths = self._overlap(box, piece, axis).lengths
        for number, (terms, length) in enumerate(zip(prepared, lengths, strict=True)):
            window = self._along(number, number + 1)
            terms[self._along(0, 1)] = sums[window]
            continued = _Continued(terms.shape[axis], 1, 1 / length)
            (sums[window],) = self._combine(axis, continued, (terms,), sums.dtype, backend)

    def finish(self, running: Arrays, out: Arrays, backend: Backend) -> None:
        # Only the kernel rounds exactly as the kernel does.
        sums = running[0][np.newaxis]
        (means,) = self._combine(0, _Continued(1, 1, 0.0), (sums,), out[0].dtype, backend)
        out[0][...] = means[0]

    def _along(self, start: int, stop: int) -> Box:
        return (*(slice(None),) * self.axes[0], slice(start, stop))


@dataclass(frozen=True)
class _Continued(Sampler):
    """One output: the first sample, plus `weight` times each of the others."""

    weight: float

    @property
    def reach(self) -> int:
        return self.in_length

    def taps(self, start: int, stop: int) -> Taps:
        weights = np.full((1, self.in_length), self.weight, np.float64)
        weights[0, 0] = 1
        return Taps(np.array([0]), np.array([self.in_length]), weights)
