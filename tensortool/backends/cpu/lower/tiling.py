"""Cutting a plan into tiles that go through all their passes while they are in the L2 cache."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.lower.passes import LoweredPlan
from tensortool.backends.cpu.lower.permutes import window_registers
from tensortool.backends.cpu.records import LANES, PERMUTED_ROWS
from tensortool.core.boxes import Shape
from tensortool.plan.taps import Integers

# What a tile may hold between two passes, and what it may read or write in all.
SCRATCH_BYTES = 320 << 10
TILE_BYTES = 1 << 20
ROW_TILE_BYTES = 4 << 20
# A job for one thread is not worth cutting up if it holds no more than this between passes.
LONE_SCRATCH_BYTES = 512 << 10
# Work is shared evenly once each thread gets this many tiles.
TILES_PER_WORKER = 4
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
    # That of `ranges`.
    address: int
    positions: int

    @classmethod
    def of(cls, ranges: Integers) -> "Cuts":
        extents = (ranges[:, 1] - ranges[:, 0]).tolist()
        return cls(ranges, min(extents), max(extents), address_of(ranges), len(ranges))


@functools.lru_cache(maxsize=4096)
def _uncut(length: int) -> Cuts:
    ranges = np.array([[0, length]])
    return Cuts(ranges, length, length, address_of(ranges), 1)


def cut_tiles(plan: LoweredPlan, element_size: int, workers: int) -> list[list[Cuts]]:
    """Return the cuts of every dimension before each pass, and after the last."""
    sizes = list(map(math.prod, plan.shapes))
    largest, between = max(sizes) * element_size, sum(sizes[1:-1]) * element_size
    if workers == 1 and largest <= ROW_TILE_BYTES and between <= LONE_SCRATCH_BYTES:
        return [list(map(_uncut, shape)) for shape in plan.shapes]
    share_bytes = TILE_BYTES if workers == 1 else largest // (TILES_PER_WORKER * workers) + 1
    extents = _tile_shape(plan, element_size, share_bytes)
    all_cuts = [list(map(_cut_outputs, plan.shapes[-1], extents))]
    for each in reversed(plan.passes):
        cuts = list(all_cuts[0])
        ranges = cuts[each.dimension].ranges
        if len(ranges) == 1:
            cuts[each.dimension] = _uncut(each.table.in_length)
        else:
            cuts[each.dimension] = Cuts.of(each.table.spans(ranges))
        all_cuts.insert(0, cuts)
    return all_cuts


def _cut_outputs(length: int, extent: int) -> Cuts:
    # A short last tile joins its neighbour, so that its runs are long enough for vectors too.
    count = max((length + extent - 1 - extent // 4) // extent, 1)
    if count == 1:
        return _uncut(length)
    ranges = np.arange(count)[:, None] * extent + (0, extent)
    ranges[-1, 1] = length
    return Cuts.of(ranges)


def _tile_shape(plan: LoweredPlan, element_size: int, share_bytes: int) -> list[int]:
    """Shorten the dimensions from the outermost inwards until a tile fits."""
    tile = list(plan.shapes[-1])
    transposed = _first_transposed_pass(plan)
    for dimension, length in enumerate(tile):
        shapes = _shapes(plan, tile)
        sizes = [math.prod(box) * element_size for box in shapes]
        # Cutting rows shorter costs speed, so it is not done just to share work more evenly.
        is_row = dimension >= max(each.dimension for each in plan.passes)
        most_bytes = ROW_TILE_BYTES if is_row else min(TILE_BYTES, share_bytes)
        excess = max(max(sizes) / most_bytes, max(sizes[1:-1], default=0) / SCRATCH_BYTES)
        if excess <= 1:
            break
        run_bytes = max(math.prod(box[dimension:]) for box in shapes) * element_size
        affordable = MOST_SCRATCH_BYTES / max(sum(sizes[1:-1]), 1)
        shortest = max(min(LEAST_RUN_BYTES, run_bytes * affordable), LANES * element_size)
        share = max(1 / excess, shortest / run_bytes)
        extent = max(int(length * share), _least_extent(plan, dimension))
        if transposed is not None and dimension < plan.passes[transposed].dimension:
            extent = _in_whole_strips(plan, tile, dimension, extent, transposed, element_size)
        tile[dimension] = min(extent, length)
    return tile


def _shapes(plan: LoweredPlan, tile: list[int]) -> list[Shape]:
    """Estimate a tile's shape before each pass, and after the last."""
    box, shapes = list(tile), [tuple(tile)]
    for _, dimension, table, *_ in reversed(plan.passes):
        advance = (box[dimension] - 1) * table.in_length / table.out_length
        box[dimension] = min(math.ceil(advance) + table.most_taps, table.in_length)
        shapes.insert(0, tuple(box))
    return shapes


def _least_extent(plan: LoweredPlan, dimension: int) -> int:
    """Keep small the work that earlier passes repeat where windows overlap."""
    for table in (each.table for each in plan.passes[1:] if each.dimension == dimension):
        shared_outputs = table.most_taps * table.out_length / table.in_length - 1
        return max(math.ceil(OVERLAP_RATIO * shared_outputs), 1)
    return 1


def _first_transposed_pass(plan: LoweredPlan) -> int | None:
    for number, each in enumerate(plan.passes):
        if math.prod(plan.shapes[number][each.dimension + 1 :]) < LANES:
            return number
    return None


def _in_whole_strips(
    plan: LoweredPlan, tile: list[int], dimension: int, extent: int, transposed: int, size: int
) -> int:
    """Adjust an extent so that a pass along rows gets as many of them as it works on at once."""
    along = plan.passes[transposed]
    run = math.prod(plan.shapes[transposed][along.dimension + 1 :])
    strip = PERMUTED_ROWS if window_registers(along, run, size) else LANES
    box = _shapes(plan, [*tile[:dimension], extent, *tile[dimension + 1 :]])[transposed]
    rows_each = math.prod(box[dimension + 1 : plan.passes[transposed].dimension])
    if rows_each * box[dimension] >= 16 * strip or (rows_each >= strip and box[dimension] == 1):
        return extent
    strips = max(round(rows_each * box[dimension] / strip), 1)
    rows = strips * strip // rows_each
    for table in (s.table for s in plan.passes[transposed:] if s.dimension == dimension):
        rows = (rows - table.most_taps) * table.out_length // table.in_length + 1
    return max(rows, 1)
