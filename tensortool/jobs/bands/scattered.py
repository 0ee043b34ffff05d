"""Unpooling. An index may point anywhere in its plane, so a large plane is surveyed first."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.spec import INDEX_DTYPE, Array, DType
from tensortool.jobs.bands.readers import Reader
from tensortool.jobs.bands.stage import Context, Put
from tensortool.jobs.bands.workers import Scratch, Workers
from tensortool.plan.unpool import UnpoolPlan

# How often the input may be read, on average, before bands are made wider to read it less.
_MOST_READINGS = 3


class _Survey(NamedTuple):
    """Contiguous pieces of the input, in order, with the range of the indices in each."""

    pieces: list[Box]
    lowest: Array
    highest: Array

    def pieces_for(self, plan: UnpoolPlan, band: Box) -> Array:
        part = tuple(band[axis] for axis in plan.axes)
        start, stop = boxes.flat_start(part, plan.plane), boxes.flat_stop(part, plan.plane)
        return np.flatnonzero((self.lowest < stop) & (self.highest >= start))


class Scattered:
    def __init__(
        self, plan: UnpoolPlan, dtype: DType, values: Reader, indices: Reader, context: Context
    ) -> None:
        self._plan, self._dtype, self._context = plan, dtype, context
        self._values, self._indices = values, indices
        self._in_order = values.forward_only or indices.forward_only
        settings, first = context.settings, plan.axes[0]
        is_scattered = values.scattered or indices.scattered
        self._band_bytes = settings.wide_band_bytes if is_scattered else settings.band_bytes
        self._workers = Workers(settings, self._band_bytes)
        # A slab is what one index on each axis before the plane's selects.
        self._pair_bytes = dtype.itemsize + INDEX_DTYPE.itemsize
        slab_size = math.prod(plan.in_shape[first:])
        slab_bytes = (
            slab_size * self._pair_bytes + math.prod(plan.out_shape[first:]) * dtype.itemsize
        )
        self._slabs_per_band = self._band_bytes // slab_bytes
        if not self._slabs_per_band:
            indices.reserve(slab_size, "the indices of one plane, which may point anywhere in it,")

    def emit(self, outputs: Box, put: Put) -> None:
        """Make a box of whole slabs."""
        first, shape = self._plan.axes[0], self._plan.out_shape
        block = boxes.block_of(shape[:first], self._slabs_per_band) + shape[first:]

        def write(band: Box, result: Array) -> None:
            put((result,))
            self._context.advance(boxes.size(band) / math.prod(shape))

        def scatter_slabs(band: Box, scratch: Scratch) -> Array:
            return self._scatter(band, [self._inputs(band)], scratch, self._workers)

        if self._slabs_per_band:
            bands = boxes.cover(outputs, block)
            self._workers.run(bands, scatter_slabs, self._convert, write, self._in_order)
        else:
            for slab in boxes.cover(outputs, block):
                self._emit_slab(slab, write)

    def _emit_slab(self, slab: Box, write: Callable[[Box, Array], None]) -> None:
        survey, workers = self._survey(self._inputs(slab)), self._workers
        bands = self._bands(slab, self._band_bytes)
        readings = sum(survey.pieces_for(self._plan, band).size for band in bands)
        if readings > _MOST_READINGS * max(len(survey.pieces), len(bands)):
            settings = self._context.settings
            workers = Workers(settings, settings.wide_band_bytes)
            bands = self._bands(slab, settings.wide_band_bytes)
        keep_from = self._plan_rereading(survey, bands)

        def scatter(number: int, scratch: Scratch) -> Array:
            self._values.keep_from(keep_from[number])
            pieces = [survey.pieces[n] for n in survey.pieces_for(self._plan, bands[number])]
            return self._scatter(bands[number], pieces, scratch, workers)

        def write_band(number: int, result: Array) -> None:
            write(bands[number], result)

        workers.run(range(len(bands)), scatter, self._convert, write_band, self._in_order)

    def _inputs(self, slabs: Box) -> Box:
        first = self._plan.axes[0]
        return slabs[:first] + boxes.whole(self._plan.in_shape[first:])

    def _bands(self, slab: Box, band_bytes: int) -> list[Box]:
        block = boxes.block_of(box_shape(slab), band_bytes // self._dtype.itemsize)
        return list(boxes.cover(slab, block))

    def _survey(self, inputs: Box) -> _Survey:
        pieces, ranges = [], []
        if boxes.size(inputs):
            size = self._band_bytes // 4 // self._pair_bytes
            pieces = list(boxes.cover(inputs, boxes.block_of(box_shape(inputs), size)))

        def find_range(_piece: Box, indices: Array, _scratch: Scratch) -> tuple[int, int]:
            ends = int(indices.min()), int(indices.max())
            for end in ends:
                if not 0 <= end < self._plan.plane_size:
                    raise self._plan.bad_index(end)
            return ends

        def record(_: Box, ends: tuple[int, int]) -> None:
            ranges.append(ends)

        self._indices.keep_from(boxes.flat_start(inputs, self._plan.in_shape))
        self._workers.run(pieces, self._indices.read, find_range, record, self._in_order)
        return _Survey(pieces, *np.array(ranges, INDEX_DTYPE).reshape(-1, 2).T)

    def _plan_rereading(self, survey: _Survey, bands: list[Box]) -> list[int]:
        """Return the first value that is needed after each band, and make room to go back to it."""
        shape, total = self._plan.in_shape, math.prod(self._plan.in_shape)
        starts, stops = np.full(len(bands) + 1, total), np.zeros(len(bands), INDEX_DTYPE)
        for number, band in enumerate(bands):
            if (needed := survey.pieces_for(self._plan, band)).size:
                starts[number] = boxes.flat_start(survey.pieces[needed[0]], shape)
                stops[number] = boxes.flat_stop(survey.pieces[needed[-1]], shape)
        keep_from = np.minimum.accumulate(starts[::-1])[::-1][1:]
        farthest = int((np.maximum.accumulate(stops) - keep_from).max(initial=0))
        self._values.reserve(farthest, "the values that the indices take out of order")
        positions: list[int] = keep_from.tolist()
        return positions

    def _scatter(self, band: Box, pieces: list[Box], scratch: Scratch, workers: Workers) -> Array:
        plan = self._plan
        out = scratch.array("result", box_shape(band), self._dtype)
        out.fill(0)
        first_index = boxes.flat_start(tuple(band[axis] for axis in plan.axes), plan.plane)
        for piece in pieces:
            # Axes that lie between or after the plane's may be cut in the piece or in the band.
            shared = boxes.overlap(piece, _on_axes(band, piece, plan.axes))
            if not boxes.size(shared):
                continue
            values, indices = (
                reader.read(piece, scratch)[boxes.relative(shared, piece)]
                for reader in (self._values, self._indices)
            )
            target = out[boxes.relative(_on_axes(shared, band, plan.axes), band)]
            onto = np.ascontiguousarray(target)
            part = plan._replace(
                in_shape=values.shape, out_shape=onto.shape, first_index=first_index
            )
            self._context.backend.unpool(part, values, indices, workers.threads_each, onto)
            if not target.flags.c_contiguous:
                target[...] = onto
        return out

    def _convert(self, _band: object, result: Array, _scratch: Scratch) -> Array:
        return self._context.finished(result)


def _on_axes(box: Box, other: Box, axes: Shape) -> Box:
    """Return `box` with the sides that `other` has on these axes."""
    return tuple(other[axis] if axis in axes else side for axis, side in enumerate(box))
