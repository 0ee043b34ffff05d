"""Cutting a lowered plan into tiles, and describing each pass over a tile."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.lowering import LoweredPass, LoweredPlan, OwnTable
from tensortool.backends.cpu.records import (
    AXIS,
    LANES,
    LOOP,
    PERMUTED_ROWS,
    ROWS,
    RUN,
    Rearrangement,
)
from tensortool.backends.cpu.runtime import address_of
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic
from tensortool.plan.taps import Integers

# Permuting beats transposing up to this many taps for each lane that a group fills.
MOST_TAPS_A_LANE = 1


def window_registers(lowered: LoweredPass, run: int, lane_size: int) -> int:
    """Return how many registers a window of `kernels.permuted` takes, or 0 if it does not suit."""
    table, level = lowered.table, target.current()
    if lowered.arithmetic is not Arithmetic.FLOAT or not level.shuffles_bytes:
        return 0
    lanes, step = level.register_bytes // lane_size, table.in_length / table.out_length

    def filled(window: int) -> int:
        further_samples = window // run - table.most_taps
        return 0 if further_samples < 0 else min(run * (1 + int(further_samples / step)), lanes)

    if table.most_taps > MOST_TAPS_A_LANE * filled(2 * lanes):
        return 0
    return 1 if step <= 1 and filled(lanes) == lanes else 2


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


def cut_tiles(plan: LoweredPlan, workers: int, is_tuned: bool) -> list[list[Cuts]]:
    """Return the cuts of every dimension before each pass, and after the last."""
    sizes, element_size = list(map(math.prod, plan.shapes)), plan.work.itemsize
    largest, between = max(sizes) * element_size, sum(sizes[1:-1]) * element_size
    # Cutting costs more than one run gains from it, unless that holds a great deal.
    most_between = LONE_SCRATCH_BYTES if is_tuned else MOST_SCRATCH_BYTES
    if workers == 1 and largest <= ROW_TILE_BYTES and between <= most_between:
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


class KernelChoice(NamedTuple):
    """The kernel for a pass, and the table or strips that it needs.

    It may be reused for other lengths, as `kinds` says, unless its table has no `rearrangement`.
    """

    kernel: int
    # For a transposed pass: outputs at a time, and the elements of its two buffers.
    strip_outputs: int = 0
    strip_elements: tuple[int, int] = (0, 0)
    table: OwnTable | None = None
    rearrangement: Rearrangement | None = None


class Buffer(NamedTuple):
    """A tile as it is before or after a pass."""

    cuts: list[Cuts]
    strides: Shape
    dtype: DType
    index_dtype: DType | None = None
    index_size: int = 0

    @property
    def element_size(self) -> int:
        return self.dtype.itemsize + self.index_size


class TilePass(NamedTuple):
    """All that the choice of a pass's kernel depends on."""

    lowered: LoweredPass
    source: Buffer
    target: Buffer
    work: DType
    roles: list[int]
    # The innermost of those that make up the rows.
    row_dimension: int
    # The most rows, and the shortest run, of any tile.
    rows: int
    run: int
    # Whether all tiles have that run, with no gap between the runs of a row.
    is_packed: bool
    # A pass down the rows that is made on the way, from `source`.
    down: LoweredPass | None = None

    @classmethod
    def of(cls, lowered: LoweredPass, source: Buffer, target: Buffer, work: DType) -> "TilePass":
        """Make the run, and then the rows, of as many dimensions as lie evenly in both buffers."""
        axis, cuts, read, written = lowered.dimension, target.cuts, source.strides, target.strides
        roles = [LOOP] * len(cuts)
        roles[axis] = AXIS

        inner, run, longest = len(cuts) - 1, 1, 1
        while inner > axis and read[inner] == written[inner] == run == longest:
            roles[inner], cut = RUN, cuts[inner]
            inner, run, longest = inner - 1, run * cut.least, longest * cut.most
        is_packed = (
            run == longest
            and (read[axis] == run or source.cuts[axis].most == 1)
            and (written[axis] == run or cuts[axis].most == 1)
        )

        # Rows are best taken from outside the axis, and otherwise from between it and the run.
        for row in (*range(axis - 1, -1, -1), *range(inner, axis, -1)):
            if cuts[row].most > 1:
                break
        else:
            return cls(lowered, source, target, work, roles, 0, 1, run, is_packed)
        outer, fewest, rows = row, 1, 1
        while (
            outer not in (-1, axis)
            and fewest == rows
            and (read[outer], written[outer]) == (read[row] * rows, written[row] * rows)
        ):
            roles[outer], cut = ROWS, cuts[outer]
            outer, fewest, rows = outer - 1, fewest * cut.least, rows * cut.most
        return cls(lowered, source, target, work, roles, row, rows, run, is_packed)

    def with_down(self, down: LoweredPass, source: Buffer, target: Buffer) -> "TilePass":
        """Return this pass along rows as one that also makes a pass down them."""
        both = TilePass.of(self.lowered, source, target, self.work)
        roles = [LOOP if role == ROWS else role for role in both.roles]
        roles[down.dimension], rows = ROWS, target.cuts[down.dimension].most
        return both._replace(roles=roles, row_dimension=down.dimension, rows=rows, down=down)
