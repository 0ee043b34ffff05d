"""Long signals whose table repeats: a band is laid out as rows that share one short table.

Building a table costs many times more than applying it to one signal, and rows are what the
kernels work on side by side.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tensortool.plan.periods import Period, period

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.spec import Array
from tensortool.jobs.bands.gathered import Gathered
from tensortool.jobs.bands.readers import Reader
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.stage import Context, is_batch_of_small, slice_size
from tensortool.jobs.bands.workers import Scratch
from tensortool.plan.passes import Plan

_ROWS_PER_BAND = 256
# As many as a vector has lanes.
_FEWEST_ROWS = 16


def row_for(plan: Plan, settings: Settings) -> Period | None:
    """Return the outputs of a row and the inputs between rows, if the plan gains by rows."""
    if len(plan.passes) != 1 or is_batch_of_small(plan, plan.passes[0].axis, settings):
        return None
    axis, sampler, _ = plan.passes[0]
    repeat = period(sampler)
    if repeat is None or sampler.out_length * sampler.row_bytes <= settings.band_bytes // 2:
        return None
    fitting = settings.band_bytes // _bytes_of(repeat, plan)
    # A row is also longer than what an end of the axis can disturb.
    count = max(fitting // _ROWS_PER_BAND, math.ceil(2 * sampler.reach / repeat.inputs))
    if fitting < _FEWEST_ROWS * count or 8 * sampler.row_bytes < slice_size(plan.in_shape, axis):
        return None
    return Period(count * repeat.outputs, count * repeat.inputs)


def _bytes_of(stretch: Period, plan: Plan) -> int:
    """Count its results, and its input twice: as read, and in rows."""
    result_bytes = stretch.outputs * sum(dtype.itemsize for dtype in plan.out_dtypes)
    channels = slice_size(plan.in_shape, plan.passes[0].axis)
    return (2 * stretch.inputs * plan.in_dtype.itemsize + result_bytes) * channels


class Repeating(Gathered):
    def __init__(self, plan: Plan, reader: Reader, context: Context, row: Period) -> None:
        self._row, self._axis = row, plan.passes[0].axis
        super().__init__(plan, reader, context)

    def _cut(self) -> tuple[Shape, int]:
        band_bytes, shape = self._context.settings.band_bytes, self._plan.out_shape
        length = band_bytes // _bytes_of(self._row, self._plan) * self._row.outputs
        return (*(1,) * self._axis, length, *shape[self._axis + 1 :]), band_bytes

    def _apply(self, band: Box, values: Array, out: tuple[Array, ...], scratch: Scratch) -> None:
        axis, row = self._axis, self._row
        inputs, _ = self._plan.crop(band)
        start, stop = band[axis].start, band[axis].stop
        first = min(max(start, row.outputs), stop)
        rows = max(min(stop, self._plan.out_shape[axis] - row.outputs) - first, 0) // row.outputs
        last = first + rows * row.outputs
        for side in (slice(start, first), slice(first, last), slice(last, stop)):
            if side.start == side.stop:
                continue
            part = (*band[:axis], side, *band[axis + 1 :])
            source = values[boxes.relative(self._plan.crop(part)[0], inputs)]
            targets = tuple(each[boxes.relative(part, band)] for each in out)
            if (side.start, side.stop) == (first, last):
                self._apply_in_rows(part, rows, source, targets, scratch)
            else:
                super()._apply(part, source, targets, scratch)

    def _apply_in_rows(
        self, part: Box, count: int, values: Array, out: tuple[Array, ...], scratch: Scratch
    ) -> None:
        axis, row = self._axis, self._row
        first_row = slice(part[axis].start, part[axis].start + row.outputs)
        _, plan = self._plan.crop((*part[:axis], first_row, *part[axis + 1 :]))
        step, row_shape = plan.passes[0], plan.in_shape[axis:]
        plan = plan._replace(in_shape=(count, *row_shape), passes=(step._replace(axis=1),))
        overlapping = sliding_window_view(values[(0,) * axis], row_shape[0], 0)[:: row.inputs]
        rows = scratch.array("rows", plan.in_shape, plan.in_dtype)
        rows[...] = np.moveaxis(overlapping, -1, 1)
        out = tuple(each.reshape(plan.out_shape, copy=False) for each in out)
        self._context.backend.apply(plan, rows, self._workers.threads_each, out)
        for indices in out[1:]:
            by_row = indices.reshape(count, -1)
            by_row += np.arange(count)[:, None] * (row.inputs * step.index_stride)
