"""A plan, lowered to the records that the tile kernel runs."""

import array
import math
import operator
from itertools import repeat

import numpy as np

from tensortool.backends.cpu import buffers, team
from tensortool.backends.cpu.buffers import address_of, aligned
from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.lower.passes import lower, packed_strides
from tensortool.backends.cpu.lower.precedents import choose_anew, choose_as_before
from tensortool.backends.cpu.lower.tile_pass import Buffer, KernelChoice, TilePass
from tensortool.backends.cpu.lower.tiling import Cuts, cut_tiles
from tensortool.backends.cpu.records import Transposer
from tensortool.core.boxes import Shape
from tensortool.core.spec import INDEX_DTYPE, DType
from tensortool.plan.passes import Plan

# The offsets of a tile's values and of its indices in scratch memory.
Place = tuple[int, int]
CALLERS_ARRAY = (-1, -1)
# Roughly what a program takes besides its tables.
_RECORD_BYTES = 4096
_NOT_TRANSPOSED = 2 * Transposer(0, 0, 0, 0)
_MOST, _POSITIONS, _RANGES_ADDRESS = map(operator.attrgetter, ("most", "positions", "address"))


class Program:
    """Runs one plan on any arrays with the given strides, from any number of threads at once.

    It is cut up for this many `workers`. Unless `is_tuned`, it has no tables that only repay
    their making over several runs.
    """

    def __init__(
        self, plan: Plan, source_strides: Shape, target_strides: Shape, workers: int, is_tuned: bool
    ) -> None:
        lowered = lower(plan, source_strides, target_strides)
        first, *inner, last = all_cuts = cut_tiles(lowered, lowered.work.itemsize, workers)
        index = () if plan.index_origin is None else (INDEX_DTYPE, INDEX_DTYPE.itemsize)
        tiles = [
            Buffer(first, lowered.source_strides, plan.in_dtype),
            *map(_inner_tile, repeat(plan), repeat(lowered.work), inner),
            Buffer(last, lowered.target_strides, plan.out_dtype, *index),
        ]
        positions = list(map(_POSITIONS, last))
        self.tile_count = math.prod(positions)
        if is_tuned or self.tile_count > 1:
            chosen = choose_anew(lowered, tiles, is_tuned)
        else:
            chosen = choose_as_before(lowered, tiles)
        self.runs, self.workers = 0, min(workers, self.tile_count)
        self.nbytes, self.scratch_bytes = _RECORD_BYTES, 0
        # The records hold bare addresses; this list keeps what they point at alive.
        self._alive: list[object] = [lowered.passes, all_cuts]

        # In the order that `records.Header` gives.
        fields = [len(last), len(chosen), self.tile_count, *positions]
        fields += _side(tiles[0], CALLERS_ARRAY)
        for tile_pass, choice in chosen:
            tile = tile_pass.target
            if tile is tiles[-1]:
                written, origin = CALLERS_ARRAY, plan.index_origin or 0
            else:
                written, origin = self._reserve(tile, tile.cuts[0].most * tile.strides[0]), 0
            fields += self._instruction(tile_pass, choice, origin)
            fields += _side(tile, written)
        self._records = array.array("q", fields)
        self._start = loader.address("tiles.runner"), self._records.buffer_info()[0]

    def run(self, source: np.ndarray, targets: tuple[np.ndarray, ...]) -> None:
        self.runs += 1
        scratch, _alive = buffers.scratch(self.scratch_bytes, self.workers)
        indices = address_of(targets[1]) if len(targets) > 1 else 0
        arrays = address_of(source), address_of(targets[0]), indices
        team.run((*self._start, *arrays, scratch, self.scratch_bytes), self.workers)

    def _instruction(self, tile_pass: TilePass, choice: KernelChoice, origin: int) -> list[int]:
        """Return the fields of an `Instruction`, and the roles that follow it."""
        lowered, (kernel, strip_outputs, strip_elements, own, _) = tile_pass.lowered, choice
        table = lowered.table.record
        self.nbytes += lowered.table.nbytes
        if own:
            table = own.record
            self._alive.append(own.arrays)
            self.nbytes += own.nbytes
        if lowered.index_stride or origin:
            table = table._replace(index_stride=lowered.index_stride, index_origin=origin)
        transposers = _NOT_TRANSPOSED
        if strip_outputs:
            transposers = (
                *self._transposer("transpose.to_columns", tile_pass.source, strip_elements[0]),
                *self._transposer("transpose.to_rows", tile_pass.target, strip_elements[1]),
            )
        return [kernel, *table, strip_outputs, *transposers, *tile_pass.roles]

    def _transposer(self, factory: str, tile: Buffer, elements: int) -> Transposer:
        for_values = loader.address(factory, tile.dtype.itemsize)
        for_indices = tile.index_size and loader.address(factory, tile.index_size)
        return Transposer(for_values, for_indices, *self._reserve(tile, elements))

    def _reserve(self, tile: Buffer, elements: int) -> Place:
        values = self.scratch_bytes
        self.scratch_bytes = indices = aligned(values + elements * tile.dtype.itemsize)
        if tile.index_size:
            self.scratch_bytes = aligned(indices + elements * tile.index_size)
        return values, indices


def _side(tile: Buffer, place: Place) -> list[int]:
    """Return the fields of a `Side`, and the ranges and strides that follow it."""
    cuts, strides, dtype, _, index_size = tile
    return [*place, dtype.itemsize, index_size, *map(_RANGES_ADDRESS, cuts), *strides]


def _inner_tile(plan: Plan, work: DType, cuts: list[Cuts]) -> Buffer:
    """Between passes an index takes 32 bits if it can, which doubles the lanes in a register."""
    strides = packed_strides(list(map(_MOST, cuts)))
    if plan.index_origin is None:
        return Buffer(cuts, strides, work)
    bound = sum(each.sampler.in_length * each.index_stride for each in plan.passes)
    index = np.dtype(np.int32) if bound < 2**31 else INDEX_DTYPE
    return Buffer(cuts, strides, work, index, index.itemsize)
