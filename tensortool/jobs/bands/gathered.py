"""The usual way: each band of outputs gathers the box of inputs that it reads."""

import math

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.resources import check_memory
from tensortool.core.spec import Array
from tensortool.jobs.bands.readers import HeldReader, Reader
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.stage import (
    Context,
    Put,
    first_needed_after,
    is_batch_of_small,
    outer_pass,
    slice_size,
    window_size,
)
from tensortool.jobs.bands.workers import Scratch, Workers
from tensortool.plan.bands import band_shape, footprint
from tensortool.plan.passes import Pass, Plan

# Neighbouring bands both read the rows where their filters overlap. A band is widened until
# that is at most this share of what it reads.
_MOST_OVERLAP = 1 / 4


class Gathered:
    def __init__(self, plan: Plan, reader: Reader, context: Context) -> None:
        self._plan, self._reader, self._context = plan, reader, context
        self._block, band_bytes = self._cut()
        reader.reserve(window_size(plan), "the input of one row of outputs")
        if not isinstance(reader, HeldReader):
            check_memory("the window of one output", band_bytes, context.settings.max_memory)
        self._workers = Workers(context.settings, band_bytes)

    def emit(self, outputs: Box, put: Put) -> None:
        def write(band: Box, results: tuple[Array, ...]) -> None:
            put(results)
            self._context.advance(boxes.size(band) / math.prod(self._plan.out_shape))

        bands = boxes.cover(outputs, self._block)
        self._workers.run(bands, self._read, self._compute, write, self._reader.forward_only)

    def _cut(self) -> tuple[Shape, int]:
        """Return the shape of a band, and the bytes that it takes."""
        block = _block(self._plan, self._reader, self._context.settings)
        if self._context.conversion.alpha_axis is not None:
            block = (*block[:-1], self._plan.out_shape[-1])
        return block, footprint(self._plan, block)

    def _read(self, band: Box, scratch: Scratch) -> Array:
        if self._reader.forward_only:
            self._reader.keep_from(first_needed_after(self._plan, band))
        return self._reader.read(self._plan.crop(band)[0], scratch)

    def _compute(self, band: Box, values: Array, scratch: Scratch) -> tuple[Array, ...]:
        results: tuple[Array, ...] = (self._context.prepared(values, self._plan),)
        if self._plan.passes:
            values, results = results[0], scratch.results(box_shape(band), self._plan.out_dtypes)
            self._apply(band, values, results, scratch)
        return self._context.finished(results[0]), *results[1:]

    def _apply(self, band: Box, values: Array, out: tuple[Array, ...], scratch: Scratch) -> None:
        _, plan = self._plan.crop(band)
        self._context.backend.apply(plan, values, self._workers.threads_each, out)


def _block(plan: Plan, reader: Reader, settings: Settings) -> Shape:
    outer = outer_pass(plan)
    if reader.scattered:
        return band_shape(plan, settings.wide_band_bytes)
    if outer is None:
        return band_shape(plan, settings.band_bytes)
    one_row = (1,) * (outer.axis + 1) + plan.out_shape[outer.axis + 1 :]
    slice_bytes = slice_size(plan.in_shape, outer.axis) * plan.in_dtype.itemsize
    step = outer.sampler.in_length / outer.sampler.out_length
    # What one row of outputs shares with the next or, if negative, what lies unread between them.
    overlap_bytes = (outer.sampler.reach - step) * slice_bytes
    budget = _with_shared_tables(plan, outer, settings)
    if -overlap_bytes > settings.band_bytes / 16:
        return tuple(map(min, band_shape(plan, budget), one_row))
    if step > 1 and (row_bytes := footprint(plan, one_row)) <= settings.wide_band_bytes:
        wanted = max(budget, row_bytes, int(overlap_bytes / _MOST_OVERLAP))
        budget = min(wanted, settings.wide_band_bytes)
    return band_shape(plan, budget)


def _with_shared_tables(plan: Plan, outer: Pass, settings: Settings) -> int:
    """Return a budget in which the tables of whole axes leave room for many rows."""
    is_batch = is_batch_of_small(plan, outer.axis, settings)
    whole = (step.sampler for step in plan.passes if is_batch or step is not outer)
    table_bytes = sum(sampler.out_length * sampler.row_bytes for sampler in whole)
    # The back end keeps small tables. Large ones are built again for every band.
    if table_bytes > settings.band_bytes / 2:
        return settings.wide_band_bytes
    return min(settings.band_bytes + table_bytes, settings.wide_band_bytes)
