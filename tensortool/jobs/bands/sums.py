"""Averaging along one axis by running sums.

A kernel adds its taps in order. Given the sum so far as a first sample of weight 1, it goes on
exactly as if the window had never been cut.
"""

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.spec import Array
from tensortool.jobs.bands.accumulated import Accumulated
from tensortool.jobs.bands.workers import Scratch
from tensortool.plan.passes import Pass
from tensortool.plan.taps import Sampler, Taps


class RunningSums(Accumulated):
    def _bytes_per_input(self) -> float:
        # The sample as read, the same in the work type, and its weight or its sum.
        return self._plan.in_dtype.itemsize + 2 * self._plan.work_dtype.itemsize

    def _section_shape(self, size: int) -> Shape:
        axis = self._outer.axis
        return (1,) * (axis + 1) + super()._section_shape(size)[axis + 1 :]

    def _accumulate(self, section: Box) -> tuple[Array, ...]:
        plan, axis = self._plan, self._outer.axis
        weights = self._outer.sampler.taps(section[axis].start, section[axis].stop).weight
        assert weights is not None
        sums = self._running.array("sums", box_shape(section), plan.work_dtype)
        # Adding anything to 0.0 would lose the sign of a sum of negative zeros.
        sums.fill(-0.0)
        carry, samples = ((slice(None),) * axis + (side,) for side in (slice(1), slice(1, None)))

        def widen(_: Box, values: Array, scratch: Scratch) -> Array:
            shape = (*values.shape[:axis], values.shape[axis] + 1, *values.shape[axis + 1 :])
            terms = scratch.array("terms", shape, plan.work_dtype)
            terms[samples] = values
            return terms

        def update(band: Box, terms: Array) -> None:
            running = sums[carry + boxes.relative(band, section)[axis + 1 :]]
            terms[carry] = running
            self._add(terms, weights.item(), running)

        self._sweep(section, widen, update)
        means = self._running.array("means", sums.shape, plan.out_dtype)
        # Only the kernel rounds exactly as the kernel does.
        self._add(sums, 0, means)
        return (means,)

    def _add(self, terms: Array, weight: float, out: Array) -> None:
        axis = self._outer.axis
        plan = self._plan._replace(
            in_shape=terms.shape,
            passes=(Pass(axis, _Carried(terms.shape[axis], 1, weight)),),
            in_dtype=terms.dtype,
            out_dtype=out.dtype,
        )
        self._context.backend.apply(plan, terms, self._workers.threads_each, (out,))


class _Carried(Sampler):
    """One output: the first sample, plus `weight` times each of the others."""

    weight: float

    @property
    def reach(self) -> int:
        return self.in_length

    def taps(self, start: int, stop: int) -> Taps:
        weights = np.full((1, self.in_length), self.weight, np.float64)
        weights[0, 0] = 1
        return Taps(np.array([0]), np.array([self.in_length]), weights)
