"""Maxima and means of windows that are too large to hold, built up from pieces of the input.

Each piece is combined with the result so far by the kernels themselves, so rounding, ties and NaN
come out exactly as if the window had never been cut.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, box_shape
from tensortool.core.pipeline import Backend, Reduction
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, Arrays
from tensortool.plan.taps import Sampler, Taps
from tensortool.plan.windows import ListedWindows, Windows


class _AlongOneAxis(Reduction):
    def __init__(self, plan: Any) -> None:
        self._plan = plan
        self._axis, self._windows, self._index_stride = plan.passes[0]
        self.axes = (self._axis,)

    def inputs(self, box: Box) -> list[Box]:
        return [self._plan.crop(box)[0]]

    def _windows_met(self, box: Box, piece: Box) -> tuple[int, Array, Array]:
        """Return the first output whose window meets the piece, and the bounds of all that do.

        The bounds count from the start of the piece, and may lie outside it.
        """
        outputs, side = box[self._axis], piece[self._axis]
        windows = self._windows.taps(outputs.start, outputs.stop)
        starts, stops = windows.first - side.start, windows.last + 1 - side.start
        met = slice(stops.searchsorted(0, "right"), starts.searchsorted(side.stop - side.start))
        return outputs.start + int(met.start), starts[met], stops[met]

    def _place(self, box: Box, piece: Box, start: int, stop: int) -> Box:
        """Return where these outputs of a piece lie in the running results."""
        outputs = (*piece[: self._axis], slice(start, stop), *piece[self._axis + 1 :])
        return boxes.relative(outputs, box)

    def _along(self, start: int | None, stop: int | None) -> Box:
        return (*(slice(None),) * self._axis, slice(start, stop))


class RunningMaxima(_AlongOneAxis):
    def start(self, box: Box, out: Arrays) -> Arrays:
        return out

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        """Pool what each window has in the piece."""
        _, starts, stops = self._windows_met(box, piece)
        shape, origin = box_shape(piece), self._plan.index_origin
        length = shape[self._axis]
        bounds = (tuple(ends.clip(0, length).tolist()) for ends in (starts, stops))
        windows = ListedWindows(length, len(starts), *bounds)
        plan = self._plan.along(self._axis, windows, shape, self._index_stride)
        if origin is not None:
            plan = plan._replace(index_origin=origin + piece[self._axis].start * self._index_stride)
        maxima: Arrays = plan.run(arrays, backend, Resources(threads=threads))
        return maxima

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        first, starts, _ = self._windows_met(box, piece)
        begun = int(starts.searchsorted(0))
        for result, part in zip(running, prepared, strict=True):
            fresh = self._place(box, piece, first + begun, first + len(starts))
            result[fresh] = part[self._along(begun, None)]
        if not begun:
            return
        place = self._place(box, piece, first, first + begun)
        pairs = tuple(
            np.stack([result[place], part[self._along(None, begun)]])
            for result, part in zip(running, prepared, strict=True)
        )
        plan = self._plan.along(0, Windows(2, 1), pairs[0].shape)
        plan = plan._replace(index_origin=plan.index_origin and 0)
        for result, winners in zip(
            running, plan.run(pairs, backend, Resources(threads=1)), strict=True
        ):
            result[place] = winners[0]


class RunningSums(_AlongOneAxis):
    """A kernel adds its taps in order, so the sum so far goes first, as a sample of weight 1."""

    def start(self, box: Box, out: Arrays) -> Arrays:
        # Adding anything to 0.0 would lose the sign of a sum of negative zeros.
        return (np.full(box_shape(box), -0.0, self._plan.work_dtype),)

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        """Give each window's samples in the work type, after a place for its sum so far."""
        _, starts, stops = self._windows_met(box, piece)
        return tuple(self._terms(arrays[0], starts.clip(0), stops))

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        first, starts, stops = self._windows_met(box, piece)
        for output, (terms, count) in enumerate(zip(prepared, stops - starts, strict=True), first):
            sums = running[0][self._place(box, piece, output, output + 1)]
            terms[self._along(0, 1)] = sums
            self._sum(_Continued(terms.shape[self._axis], 1, 1 / int(count)), terms, sums, backend)

    def finish(self, running: Arrays, out: Arrays, backend: Backend) -> None:
        # Only the kernel rounds exactly as the kernel does.
        sums, means = running[0][np.newaxis], out[0][np.newaxis]
        plan = self._plan.along(0, _Continued(1, 1, 0.0), sums.shape)
        backend.apply(plan._replace(in_dtype=sums.dtype), sums, 1, (means,))

    def _terms(self, values: Array, starts: Array, stops: Array) -> Iterator[Array]:
        for start, stop in zip(starts, stops, strict=True):
            parts = values[self._along(0, 1)], values[self._along(start, stop)]
            yield np.concatenate(parts, self._axis, dtype=self._plan.work_dtype, casting="unsafe")

    def _sum(self, sampler: Sampler, terms: Array, out: Array, backend: Backend) -> None:
        plan = self._plan.along(self._axis, sampler, terms.shape)
        backend.apply(plan._replace(in_dtype=terms.dtype, out_dtype=out.dtype), terms, 1, (out,))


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
