"""Pooling by running maxima."""

import math

import numpy as np
from tensortool.plan.partial_pool import partial_pool

from tensortool.core import boxes
from tensortool.core.boxes import Box, box_shape
from tensortool.core.spec import Array
from tensortool.jobs.bands.accumulated import Accumulated
from tensortool.jobs.bands.workers import Scratch

_Partial = tuple[Box, tuple[Array, ...]]


class RunningMaxima(Accumulated):
    def _bytes_per_input(self) -> float:
        samplers = (step.sampler for step in self._plan.passes)
        growth = math.prod(max(each.out_length / each.in_length, 1) for each in samplers)
        result_bytes = sum(dtype.itemsize for dtype in self._plan.out_dtypes)
        return self._plan.in_dtype.itemsize + (growth - 1) * result_bytes

    def _accumulate(self, section: Box) -> tuple[Array, ...]:
        maxima = self._running.results(box_shape(section), self._plan.out_dtypes)
        unset = self._running.array("unset", box_shape(section), np.dtype(bool))
        unset.fill(True)

        def pool(band: Box, values: Array, scratch: Scratch) -> _Partial:
            outputs, plan = partial_pool(self._plan, band, section)
            out = scratch.results(plan.out_shape, plan.out_dtypes)
            self._context.backend.apply(plan, values, self._workers.threads_each, out)
            return boxes.relative(outputs, section), out

        def update(_: Box, partial: _Partial) -> None:
            # As within a window, what comes later wins only with a larger value or a NaN.
            place, results = partial
            wins = (results[0] > maxima[0][place]) | np.isnan(results[0]) | unset[place]
            for running, result in zip(maxima, results, strict=True):
                np.copyto(running[place], result, where=wins)
            unset[place] = False

        self._sweep(section, pool, update)
        return maxima
