"""Pooling with windows too large for a band: each band of inputs updates the running maxima.

Bands come in C order, so a later one wins only with a larger value or a NaN, as within a window.
"""

import math

import numpy as np

from tensortool.formats.options import check_memory
from tensortool.formats.source import Array
from tensortool.jobs.bands.readers import HeldReader, Reader
from tensortool.jobs.bands.stage import (
    Context,
    Put,
    first_needed_after,
    outer_pass,
    slice_size,
    window_size,
)
from tensortool.jobs.bands.workers import Scratch, Workers
from tensortool.plan import boxes
from tensortool.plan.partial_pool import partial_pool
from tensortool.plan.passes import Arithmetic, Box, Plan, box_shape

_BOOL = np.dtype(bool)


def suits_folding(plan: Plan, reader: Reader, context: Context) -> bool:
    outer = outer_pass(plan)
    if plan.arithmetic is not Arithmetic.MAX or outer is None or isinstance(reader, HeldReader):
        return False
    is_wide = window_size(plan) * plan.in_dtype.itemsize > context.settings.band_bytes // 2
    # Small windows are gathered from a few slices, which is faster than updating so many maxima.
    is_small = outer.sampler.reach <= 4 and math.prod(plan.in_shape) <= 64 * math.prod(
        plan.out_shape
    )
    return is_wide and not is_small and context.conversion.alpha_axis is None


class Folded:
    def __init__(self, plan: Plan, reader: Reader, context: Context) -> None:
        self._plan, self._reader, self._context = plan, reader, context
        settings = context.settings
        result_bytes = sum(dtype.itemsize for dtype in plan.out_dtypes)
        self._section = boxes.block_of(plan.out_shape, settings.wide_band_bytes // result_bytes)
        if reader.forward_only:
            self._take_whole_slices(result_bytes)
        band_bytes = settings.wide_band_bytes if reader.scattered else settings.band_bytes
        growth = math.prod(
            max(step.sampler.out_length / step.sampler.in_length, 1) for step in plan.passes
        )
        self._band_size = int(band_bytes / (plan.in_dtype.itemsize + (growth - 1) * result_bytes))
        self._workers = Workers(settings, band_bytes)
        self._scratch = Scratch()

    def emit(self, outputs: Box, put: Put) -> None:
        for section in boxes.cover(outputs, self._section):
            values, *indices = self._fold(section)
            put((self._context.conversion.after(values), *indices))

    def _take_whole_slices(self, result_bytes: int) -> None:
        plan, outer = self._plan, outer_pass(self._plan)
        assert outer is not None
        self._section = self._section[: outer.axis + 1] + plan.out_shape[outer.axis + 1 :]
        what = "a pipe cannot be read twice, and holding one slice of the result"
        check_memory(
            what, math.prod(self._section) * result_bytes, self._context.settings.max_memory
        )
        windows = outer.sampler
        if (
            self._section[outer.axis] < windows.out_length
            and windows.in_length % windows.out_length
        ):
            shared = slice_size(plan.in_shape, outer.axis)
            self._reader.reserve(shared, "the slice that two windows share")

    def _fold(self, section: Box) -> tuple[Array, ...]:
        inputs, _ = self._plan.crop(section)
        maxima = self._scratch.results(box_shape(section), self._plan.out_dtypes)
        unset = self._scratch.array("unset", box_shape(section), _BOOL)
        unset.fill(True)
        share = boxes.size(section) / math.prod(self._plan.out_shape) / boxes.size(inputs)

        def read(band: Box, scratch: Scratch) -> tuple[Box, Plan, Array]:
            return *partial_pool(self._plan, band, section), self._reader.read(band, scratch)

        def merge(band: Box, partial: tuple[Box, tuple[Array, ...]]) -> None:
            place, results = boxes.relative(partial[0], section), partial[1]
            wins = (results[0] > maxima[0][place]) | np.isnan(results[0]) | unset[place]
            for running, result in zip(maxima, results, strict=True):
                np.copyto(running[place], result, where=wins)
            unset[place] = False
            self._context.advance(boxes.size(band) * share)

        self._reader.keep_from(first_needed_after(self._plan, section))
        bands = boxes.cover(inputs, boxes.block_of(box_shape(inputs), self._band_size))
        self._workers.run(bands, read, self._pool, merge, self._reader.forward_only)
        return maxima

    def _pool(
        self, data: tuple[Box, Plan, Array], scratch: Scratch
    ) -> tuple[Box, tuple[Array, ...]]:
        outputs, plan, values = data
        values = self._context.conversion.before(values, plan.in_dtype)
        out = scratch.results(plan.out_shape, plan.out_dtypes)
        return outputs, self._context.backend.apply(plan, values, self._workers.threads_each, out)
