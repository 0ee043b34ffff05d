"""Cutting a job into tiles that go through all their passes while they are in the L2 cache."""

import math
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.layout import Layout
from tensortool.backends.cpu.records import LANES
from tensortool.core.boxes import Shape
from tensortool.plan.taps import Integers

# What a tile may hold between two passes, and what it may read or write in all.
SCRATCH_BYTES = 320 << 10
TILE_BYTES = 1 << 20
ROW_TILE_BYTES = 4 << 20
# Neighbouring tiles both compute the samples they share: at most one in this many.
OVERLAP_RATIO = 12
# Hardware prefetching needs runs about this long, which is worth up to this much scratch memory.
LEAST_RUN_BYTES = 2048
MOST_SCRATCH_BYTES = 2 << 20


class Cuts(NamedTuple):
    """The start and stop of each tile along one dimension of one buffer."""

    ranges: Integers
    least: int
    most: int

    @classmethod
    def of(cls, ranges: Integers) -> "Cuts":
        extents = (ranges[:, 1] - ranges[:, 0]).tolist()
        return cls(ranges, min(extents), max(extents))

    @classmethod
    def whole(cls, length: int) -> "Cuts":
        return cls(np.array([[0, length]]), length, length)


def cut_tiles(layout: Layout, element_size: int) -> list[list[Cuts]]:
    """Return the cuts of every dimension before each step, and after the last."""
    extents = _tile_shape(layout, element_size)
    levels = [list(map(_cut_outputs, layout.shapes[-1], extents))]
    for step in reversed(layout.steps):
        cuts = list(levels[0])
        ranges = cuts[step.dimension].ranges
        if len(ranges) == 1:
            cuts[step.dimension] = Cuts.whole(step.table.in_length)
        else:
            cuts[step.dimension] = Cuts.of(step.table.spans(ranges))
        levels.insert(0, cuts)
    return levels


def _cut_outputs(length: int, extent: int) -> Cuts:
    # A short last tile joins its neighbour, so that its runs are long enough for vectors too.
    count = max((length + extent - 1 - extent // 4) // extent, 1)
    if count == 1:
        return Cuts.whole(length)
    ranges = np.arange(count)[:, None] * extent + (0, extent)
    ranges[-1, 1] = length
    return Cuts.of(ranges)


def _tile_shape(layout: Layout, element_size: int) -> list[int]:
    """Shorten the dimensions from the outermost inwards until a tile fits."""
    tile = list(layout.shapes[-1])
    strip_step = _first_turned_step(layout)
    for dimension, length in enumerate(tile):
        boxes = _boxes(layout, tile)
        sizes = [math.prod(box) * element_size for box in boxes]
        # Cutting rows shorter costs speed, so it is not done just to share work more evenly.
        is_row = dimension >= max(step.dimension for step in layout.steps)
        most_bytes = ROW_TILE_BYTES if is_row else TILE_BYTES
        excess = max(max(sizes) / most_bytes, max(sizes[1:-1], default=0) / SCRATCH_BYTES)
        if excess <= 1:
            break
        run_bytes = max(math.prod(box[dimension:]) for box in boxes) * element_size
        affordable = MOST_SCRATCH_BYTES / max(sum(sizes[1:-1]), 1)
        shortest = max(min(LEAST_RUN_BYTES, run_bytes * affordable), LANES * element_size)
        share = max(1 / excess, shortest / run_bytes)
        extent = max(int(length * share), _least_extent(layout, dimension))
        if strip_step is not None and dimension < layout.steps[strip_step].dimension:
            extent = _in_whole_strips(layout, tile, dimension, extent, strip_step)
        tile[dimension] = min(extent, length)
    return tile


def _boxes(layout: Layout, tile: list[int]) -> list[Shape]:
    """Estimate a tile's shape before each step, and after the last."""
    box, boxes = list(tile), [tuple(tile)]
    for _, dimension, table, *_ in reversed(layout.steps):
        advance = (box[dimension] - 1) * table.in_length / table.out_length
        box[dimension] = min(math.ceil(advance) + table.most_taps, table.in_length)
        boxes.insert(0, tuple(box))
    return boxes


def _least_extent(layout: Layout, dimension: int) -> int:
    """Keep small the work that earlier passes repeat where windows overlap."""
    for table in (step.table for step in layout.steps[1:] if step.dimension == dimension):
        shared_outputs = table.most_taps * table.out_length / table.in_length - 1
        return max(math.ceil(OVERLAP_RATIO * shared_outputs), 1)
    return 1


def _first_turned_step(layout: Layout) -> int | None:
    for number, step in enumerate(layout.steps):
        if math.prod(layout.shapes[number][step.dimension + 1 :]) < LANES:
            return number
    return None


def _in_whole_strips(
    layout: Layout, tile: list[int], dimension: int, extent: int, turned: int
) -> int:
    """Adjust an extent so that a turned step gets its rows in full strips of `LANES`."""
    box = _boxes(layout, [*tile[:dimension], extent, *tile[dimension + 1 :]])[turned]
    rows_each = math.prod(box[dimension + 1 : layout.steps[turned].dimension])
    if rows_each * box[dimension] >= 16 * LANES or (rows_each >= LANES and box[dimension] == 1):
        return extent
    strips = max(round(rows_each * box[dimension] / LANES), 1)
    rows = strips * LANES // rows_each
    for table in (s.table for s in layout.steps[turned:] if s.dimension == dimension):
        rows = (rows - table.most_taps) * table.out_length // table.in_length + 1
    return max(rows, 1)
