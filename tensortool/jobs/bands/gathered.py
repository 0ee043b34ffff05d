"""The usual way: each band of outputs gathers the box of inputs that it reads."""

import math

from tensortool.formats.options import check_memory
from tensortool.formats.source import Array
from tensortool.jobs.bands.readers import HeldReader, PipeReader, Reader
from tensortool.jobs.bands.stage import (
    Context,
    Put,
    Stage,
    first_needed_after,
    outer_pass,
    slice_size,
    window_size,
)
from tensortool.jobs.bands.workers import Scratch, Workers
from tensortool.plan import boxes
from tensortool.plan.bands import band_shape, footprint
from tensortool.plan.passes import Box, Plan, Shape

# Neighbouring bands both read where their filters overlap. With this many rows to a band, that
# is less than the band's own share.
_ROWS_PER_TAP_OVERLAP = 8


def gathered(
    plan: Plan, reader: Reader, context: Context, is_first: bool = True, is_last: bool = True
) -> Stage:
    """Run a plan in one stage, or in several if that shrinks the slices that must be held."""
    count = _passes_before_holding(plan)
    too_wide = window_size(plan) * plan.in_dtype.itemsize > context.settings.wide_band_bytes // 2
    if not (count and too_wide) or plan.index_origin is not None or isinstance(reader, HeldReader):
        return Gathered(plan, reader, context, is_first, is_last)
    head, tail = plan.split_passes(count)
    shrunk = _as_pipe(gathered(head, reader, context, is_first, False), head, context)
    return gathered(tail, shrunk, context, False, is_last)


def _passes_before_holding(plan: Plan) -> int:
    """Count the leading passes that shrink the slices of the outer pass."""
    outer = outer_pass(plan)
    for count, step in enumerate(plan.passes):
        if step is outer or step.sampler.out_length >= step.sampler.in_length:
            return count
    return 0


def _as_pipe(stage: Stage, plan: Plan, context: Context) -> Reader:
    def read_into(start: int, out: Array) -> None:
        def put(results: tuple[Array, ...]) -> None:
            nonlocal out
            filled, out = out[: results[0].size], out[results[0].size :]
            filled[...] = results[0].reshape(-1)

        for box in boxes.of_range(start, start + out.size, plan.out_shape):
            stage.emit(box, put)

    return PipeReader(read_into, plan.out_shape, plan.out_dtype, context.settings)


class Gathered:
    def __init__(
        self, plan: Plan, reader: Reader, context: Context, is_first: bool, is_last: bool
    ) -> None:
        self._plan, self._reader, self._context = plan, reader, context
        self._is_first, self._is_last = is_first, is_last
        self._block = _block(plan, reader, context)
        band_bytes = footprint(plan, self._block)
        reader.reserve(window_size(plan), "the input of one row of outputs")
        if not isinstance(reader, HeldReader):
            check_memory("the window of one output", band_bytes, context.settings.max_memory)
        self._workers = Workers(context.settings, band_bytes)

    def emit(self, outputs: Box, put: Put) -> None:
        def write(band: Box, results: tuple[Array, ...]) -> None:
            put(results)
            if self._is_first:
                self._context.advance(boxes.size(band) / math.prod(self._plan.out_shape))

        bands = boxes.cover(outputs, self._block)
        self._workers.run(bands, self._read, self._compute, write, self._reader.forward_only)

    def _read(self, band: Box, scratch: Scratch) -> tuple[Plan, Array]:
        inputs, plan = self._plan.crop(band)
        if self._reader.forward_only:
            self._reader.keep_from(first_needed_after(self._plan, band))
        return plan, self._reader.read(inputs, scratch)

    def _compute(self, data: tuple[Plan, Array], scratch: Scratch) -> tuple[Array, ...]:
        plan, values = data
        conversion = self._context.conversion
        if self._is_first:
            values = conversion.before(values, plan.in_dtype)
        indices: list[Array] = []
        if plan.passes:
            out = scratch.results(plan.out_shape, plan.out_dtypes)
            threads = self._workers.threads_each
            values, *indices = self._context.backend.apply(plan, values, threads, out)
        return (conversion.after(values) if self._is_last else values), *indices


def _block(plan: Plan, reader: Reader, context: Context) -> Shape:
    settings, outer = context.settings, outer_pass(plan)
    budget = settings.wide_band_bytes if reader.scattered else settings.band_bytes
    if outer is None:
        block = band_shape(plan, budget)
    else:
        sampler, slice_bytes = outer.sampler, slice_size(plan.in_shape, outer.axis)
        slice_bytes *= plan.in_dtype.itemsize
        one_row = (1,) * (outer.axis + 1) + plan.out_shape[outer.axis + 1 :]
        step = sampler.in_length / sampler.out_length
        if sampler.reach > 4 and footprint(plan, one_row) <= settings.wide_band_bytes:
            rows = _ROWS_PER_TAP_OVERLAP if sampler.reach > step + 2 else 1
            wanted = footprint(plan, one_row) + int((rows - 1) * step * slice_bytes)
            budget = min(max(budget, wanted), settings.wide_band_bytes)
        block = band_shape(plan, budget)
        skipped_bytes = (step - sampler.reach) * slice_bytes
        if skipped_bytes > settings.band_bytes // 16 and not reader.scattered:
            block = tuple(map(min, block, one_row))
    if context.conversion.alpha_axis is not None:
        return (*block[:-1], plan.out_shape[-1])
    return block
