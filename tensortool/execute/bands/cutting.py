"""Choosing the bands of an array and their order, and joining bands into a sink's blocks."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Sink
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.execute.bands.readers import Reader, copy_overlap

# A band is doubled while that saves this share of the bytes moved for each output.
_WORTHWHILE_SAVING = 0.12
# Skipping a gap of this share of a band is faster than reading through it.
_GAPS_PER_BAND = 16
# At most this many bands are gathered to make a sink's runs longer.
_BANDS_PER_BLOCK = 16


class BandGrid(NamedTuple):
    """An array is cut into regions, and each region into bands, both in C order.

    Usually there is one region. There are more where C order would come back to each chunk of a
    source or a sink after more than memory holds: they then follow the grid of those chunks.
    """

    region: Shape
    band: Shape
    # Along these axes the regions come in Z order instead.
    nested_axes: tuple[int, ...] = ()

    def bands(self, box: Box, shape: Shape) -> Iterator[tuple[Box, list[Box]]]:
        """Give each band of a box, with all that comes after it there."""
        regions = boxes.chunks_under(box, self.region, shape)
        for region in _nested(box, self.region, self.nested_axes) if self.nested_axes else regions:
            region = boxes.overlap(region, box)
            later = boxes.following(region, box)
            for band in boxes.cover(region, self.band):
                yield band, boxes.following(band, region) + later


def _nested(box: Box, block: Shape, axes: tuple[int, ...]) -> Iterator[Box]:
    """Cut a box into blocks: in Z order along these axes, within C order along the others."""
    halvings = [
        ((n - 1) // extent).bit_length() for n, extent in zip(box_shape(box), block, strict=True)
    ]
    if not any(halvings):
        yield box
        return
    outer = (axis for axis, count in enumerate(halvings) if count and axis not in axes)
    axis = next(outer, halvings.index(max(halvings)))
    cut = box[axis].start + (block[axis] << (halvings[axis] - 1))
    for side in (slice(box[axis].start, cut), slice(cut, box[axis].stop)):
        yield from _nested(boxes.with_entry(box, axis, side), block, axes)


def choose_grid(
    reader: Reader,
    chunks: Sequence[Shape],
    in_order: bool,
    resources: Resources,
    nested_axes: tuple[int, ...] = (),
    is_one_sweep: bool = False,
) -> BandGrid:
    """Choose the bands of a reader's arrays, for sinks with these chunks that may need C order.

    In one sweep each band is asked for once, and not in the boxes that a later segment needs.
    """
    shape, unit = reader.shape, shared_unit(reader, chunks)

    def fits(block: Shape) -> bool:
        cost = reader.cost(block)
        if reader.in_order or not cost.kept:
            return cost.held <= resources.band_bytes
        return cost.kept + reader.nbytes(block) * bool(chunks) <= resources.flight_bytes

    if reader.in_order:
        nested_axes = ()
    if nested_axes and (block := _block_of_input_chunks(reader, unit, nested_axes, resources)):
        reader.reserve(block)
        return BandGrid(block, block, nested_axes)
    is_free = is_one_sweep and not (in_order or nested_axes)
    if is_free and (block := _unshared_block(reader, unit, resources)):
        reader.reserve((1,) * len(shape))
        return BandGrid(block, block)
    slab = boxes.slab(unit, shape)
    is_whole = in_order or slab == unit or fits(slab)
    region = shape if is_whole else boxes.largest_block(shape, fits, unit)
    band = _band(reader, region, resources)
    if reader.in_order:
        reader.reserve((1,) * len(shape))
    else:
        two_bands = boxes.block_of(region, 2 * math.prod(band))
        reader.reserve(tuple(map(max, two_bands, slab if is_whole else region)))
    return BandGrid(region, band, nested_axes)


def _block_of_input_chunks(
    reader: Reader, unit: Shape, nested_axes: tuple[int, ...], resources: Resources
) -> Shape | None:
    """Return the band that decodes each chunk of a pyramid's input once, if there is room for that.

    Where the output's chunks have other edges, a layer of them waits to be completed.
    """
    shape = reader.shape
    lengths = zip(unit, reader.unit(), shape, strict=True)
    block = tuple(extent if extent == n else extent - extent % own for extent, own, n in lengths)
    # The layer spans the other axes too, if it lies across one that is swept more slowly.
    is_cut = any(block[axis] != unit[axis] for axis in range(len(shape)) if axis not in nested_axes)
    swept = tuple(n if is_cut or a in nested_axes else unit[a] for a, n in enumerate(shape))
    waiting = sum(
        reader.nbytes(boxes.with_entry(swept, axis, unit[axis]))
        for axis in range(len(shape))
        if block[axis] != unit[axis]
    )
    fits = reader.nbytes(unit) <= resources.wide_band_bytes and 2 * waiting <= resources.max_memory
    return block if fits else None


def _unshared_block(reader: Reader, unit: Shape, resources: Resources) -> Shape | None:
    """Return a band that shares no chunk with its neighbours, as in a shrink by a whole factor.

    Its chunks are used as soon as they are decoded, and need not be kept.
    """
    least, shape = reader.cost(unit).held, reader.shape
    if not math.prod(shape) or unit == shape or 2 * least > resources.wide_band_bytes:
        return None
    most = least + resources.band_bytes // 2
    block = boxes.largest_block(shape, lambda each: reader.cost(each).held <= most, unit)
    # Steps treat each axis by itself, so the bands on a diagonal stand for all.
    sides = list(map(cut_axis, shape, block))
    steps = range(max(map(len, sides)))
    diagonal = (tuple(each[min(step, len(each) - 1)] for each in sides) for step in steps)
    return block if all(map(reader.needs_whole_chunks, diagonal)) else None


def cut_axis(length: int, extent: int) -> list[slice]:
    """Return the sides of the blocks that cover one axis."""
    return [slice(start, min(start + extent, length)) for start in range(0, length, extent)]


def block_to_write(
    grid: BandGrid, sink: Sink, spec: ArraySpec, resources: Resources
) -> Shape | None:
    """Return the block in which bands must be gathered for a sink, or None if it takes them."""
    if sink.chunks is not None:
        return boxes.rounded_up(grid.band, sink.chunks)
    # Slices of a gzipped NIfTI volume, say, are a few values of every row in C order.
    cut = [axis for axis, length in enumerate(spec.shape) if grid.region[axis] < length]
    if not cut or math.prod(grid.region[cut[-1] :]) * spec.dtype.itemsize >= sink.short_run_bytes:
        return None
    room = min(_BANDS_PER_BLOCK * resources.band_bytes, resources.max_memory // 4)
    most = room // spec.dtype.itemsize
    block = boxes.largest_block(spec.shape, lambda block: math.prod(block) <= most, grid.region)
    return None if block == grid.region else block


def shared_unit(reader: Reader, chunks: Sequence[Shape]) -> Shape:
    """Return a block that wastes no reading, and that cuts no chunk of a sink."""
    unit = reader.unit()
    if not reader.in_order:
        for chunk in chunks:
            unit = boxes.rounded_up(unit, chunk)
    return tuple(map(min, unit, reader.shape))


def _band(reader: Reader, region: Shape, resources: Resources) -> Shape:
    """Choose the shape of a band: within its budget, and wider only if that saves reading."""

    def within(budget: int) -> Shape:
        return boxes.largest_block(region, lambda block: reader.cost(block).held <= budget)

    def moved_per_output(block: Shape) -> float:
        return reader.cost(block).moved / math.prod(block)

    one_output = reader.cost((1,) * len(region)).held
    budget = max(resources.band_bytes, min(2 * one_output, resources.max_memory))
    band = within(budget)
    # Neighbouring bands both read the rows where their filters overlap, and both build tables.
    while budget < resources.wide_band_bytes:
        budget = min(2 * budget, resources.wide_band_bytes)
        wider = within(budget)
        if moved_per_output(wider) < (1 - _WORTHWHILE_SAVING) * moved_per_output(band):
            band = wider
    # A steep shrink may leave whole rows unread between those that its outputs need.
    outer = next((axis for axis, extent in enumerate(band) if extent > 1), len(band))
    row = (*band[:outer], 1, *band[outer + 1 :])[: len(band)]
    gap = (moved_per_output(band) - moved_per_output(row)) * math.prod(row)
    return row if gap > resources.band_bytes / _GAPS_PER_BAND else band


class BlockAssembler:
    """Takes any bands, and passes them on to a sink in whole blocks of one shape.

    Several threads may write at once, if the sink allows that.
    """

    def __init__(
        self, sink: Sink, spec: ArraySpec, box: Box, block: Shape, max_memory: int
    ) -> None:
        """`box` is what will be written in all."""
        self._sink, self._spec, self._box, self._max_memory = sink, spec, box, max_memory
        self._block = block
        self._begun: dict[Shape, Array] = {}
        self._missing: dict[Shape, int] = {}
        self._lock = threading.Lock()

    def write(self, band: Box, values: Array) -> None:
        for block in boxes.chunks_under(band, self._block, self._spec.shape):
            block = boxes.overlap(block, self._box)
            shared, key = boxes.overlap(block, band), boxes.corner(block)
            if shared == block:
                self._sink.write(block, values[boxes.relative(block, band)])
                continue
            with self._lock:
                if key not in self._begun:
                    self._begin(key, block)
                begun = self._begun[key]
            copy_overlap((values,), band, (begun,), block)
            with self._lock:
                self._missing[key] -= boxes.size(shared)
                if self._missing[key]:
                    continue
                del self._missing[key], self._begun[key]
            self._sink.write(block, begun)

    def _begin(self, key: Shape, block: Box) -> None:
        count = boxes.size(block) + sum(each.size for each in self._begun.values())
        what = "holding the output's chunks until they are complete"
        check_memory(what, count * self._spec.dtype.itemsize, self._max_memory)
        self._begun[key] = np.empty(box_shape(block), self._spec.dtype)
        self._missing[key] = boxes.size(block)
