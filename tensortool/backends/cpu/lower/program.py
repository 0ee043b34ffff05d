"""A plan, lowered to the records that the tile kernel runs."""

import array
import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np

from tensortool.backends.cpu import buffers, team
from tensortool.backends.cpu.buffers import address_of, aligned
from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.lower.choice import choose
from tensortool.backends.cpu.lower.passes import lower
from tensortool.backends.cpu.lower.tile_pass import Buffer, TilePass
from tensortool.backends.cpu.lower.tiling import Cuts, cut_tiles
from tensortool.backends.cpu.records import (
    Dimension,
    Header,
    Instruction,
    Side,
    flatten,
)
from tensortool.core.boxes import Shape
from tensortool.core.spec import INDEX_DTYPE, DType
from tensortool.plan.passes import Plan

# The offsets of a tile's values and of its indices in scratch memory.
Place = tuple[int, int]
CALLERS_ARRAY = (-1, -1)
# Roughly what a program takes besides its tables.
_RECORD_BYTES = 8192


class Program:
    """Runs one plan on any arrays with the given strides, from any number of threads at once.

    It is cut up for this many `workers`. Unless `is_tuned`, it has no tables that only save time.
    """

    def __init__(
        self, plan: Plan, source_strides: Shape, target_strides: Shape, workers: int, is_tuned: bool
    ) -> None:
        self.is_tuned, self.runs = is_tuned, 0
        lowered = lower(plan, source_strides, target_strides)
        levels = cut_tiles(lowered, plan.work_dtype.itemsize, workers)
        final_index = None if plan.index_origin is None else INDEX_DTYPE
        tiles = [
            Buffer(levels[0], lowered.source_strides, plan.in_dtype, None),
            *[_inner_tile(plan, cuts) for cuts in levels[1:-1]],
            Buffer(levels[-1], lowered.target_strides, plan.out_dtype, final_index),
        ]
        self.tile_count = math.prod(len(cut.ranges) for cut in levels[-1])
        self.workers = min(workers, self.tile_count)
        self.nbytes = _RECORD_BYTES + sum(each.table.nbytes for each in lowered.passes)
        self.scratch_bytes = 0
        # The records hold bare addresses; this list keeps what they point at alive.
        self._alive: list[object] = [lowered, levels]

        inner = [self._reserve(tile, tile.cuts[0].most * tile.strides[0]) for tile in tiles[1:-1]]
        places = [CALLERS_ARRAY, *inner, CALLERS_ARRAY]
        instructions = []
        for each, pair, at in zip(lowered.passes, pairwise(tiles), pairwise(places), strict=True):
            tile_pass = TilePass.of(each, *pair, plan.work_dtype)
            instructions.append(self._instruction(tile_pass, *at, plan.index_origin or 0))
        header = Header(
            self._store(*map(flatten, instructions)), len(instructions), self.tile_count
        )
        self._header = self._store(header)
        self._runner = loader.address("tiles.runner")

    def run(self, source: np.ndarray, targets: tuple[np.ndarray, ...]) -> None:
        self.runs += 1
        scratch, _alive = buffers.scratch(self.scratch_bytes, self.workers)
        indices = address_of(targets[1]) if len(targets) > 1 else 0
        arrays = address_of(source), address_of(targets[0]), indices
        team.run((self._runner, self._header, *arrays, scratch, self.scratch_bytes), self.workers)

    def _instruction(
        self, tile_pass: TilePass, read: Place, written: Place, index_origin: int
    ) -> Instruction:
        lowered, before, after, _, roles, *_ = tile_pass
        kernel, strip_outputs, strip_elements, own = choose(tile_pass, self.is_tuned)
        source = self._side(tile_pass, before, read, strip_elements[0], "transpose.to_columns")
        target = self._side(tile_pass, after, written, strip_elements[1], "transpose.to_rows")
        table = own.record if own else lowered.table.record
        if lowered.index_stride or index_origin:
            origin = index_origin if written is CALLERS_ARRAY else 0
            table = table._replace(index_stride=lowered.index_stride, index_origin=origin)
        if own:
            self._alive.append(own)
            self.nbytes += sum(each.nbytes for each in own.arrays)
        dimensions = self._store(*_dimensions(before, after, roles))
        return Instruction(kernel, table, source, target, dimensions, len(roles), strip_outputs)

    def _side(
        self, tile_pass: TilePass, tile: Buffer, place: Place, strip_size: int, transpose: str
    ) -> Side:
        sizes = tile.dtype.itemsize, tile.index_size
        fields = [
            *place,
            *sizes,
            tile.strides[tile_pass.row_dimension],
            tile.strides[tile_pass.lowered.dimension],
        ]
        if strip_size:
            fields += [size and loader.address(transpose, size) for size in sizes]
            fields += self._reserve(tile, strip_size)
        return Side(*fields)

    def _reserve(self, tile: Buffer, elements: int) -> Place:
        values = self.scratch_bytes
        indices = aligned(values + elements * tile.dtype.itemsize)
        self.scratch_bytes = aligned(indices + elements * tile.index_size)
        return values, indices

    def _store(self, *records: Iterable[int]) -> int:
        fields = array.array("q", [*chain(*records)])
        self._alive.append(fields)
        return fields.buffer_info()[0]


def _dimensions(source: Buffer, target: Buffer, roles: list[int]) -> list[Dimension]:
    """List them from the innermost outwards."""
    dimensions, period = [], 1
    for number in range(len(roles) - 1, -1, -1):
        read, written = source.cuts[number], target.cuts[number]
        sides = read.address, source.strides[number], written.address, target.strides[number]
        dimensions.append(Dimension(period, len(written.ranges), *sides, roles[number]))
        period *= len(written.ranges)
    return dimensions


def packed_strides(shape: Sequence[int]) -> Shape:
    strides = [1]
    for length in shape[:0:-1]:
        strides.append(strides[-1] * length)
    return tuple(strides[::-1])


def _inner_tile(plan: Plan, cuts: list[Cuts]) -> Buffer:
    strides = packed_strides([cut.most for cut in cuts])
    return Buffer(cuts, strides, plan.work_dtype, _inner_index(plan))


def _inner_index(plan: Plan) -> DType | None:
    """Between passes an index takes 32 bits if it can, which doubles the lanes in a register."""
    if plan.index_origin is None:
        return None
    bound = sum(each.sampler.in_length * each.index_stride for each in plan.passes)
    return np.dtype(np.int32) if bound < 2**31 else INDEX_DTYPE
