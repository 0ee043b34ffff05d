"""A plan, lowered to the records that the tile kernel runs."""

import array
import operator
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, repeat

import numpy as np

from tensortool.backends.cpu import buffers, team
from tensortool.backends.cpu.buffers import address_of, aligned
from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.lower.choice import choose_all
from tensortool.backends.cpu.lower.passes import lower
from tensortool.backends.cpu.lower.tile_pass import Buffer, KernelChoice, TilePass
from tensortool.backends.cpu.lower.tiling import Cuts, cut_tiles
from tensortool.backends.cpu.records import Header, Instruction, Side, flatten
from tensortool.core.boxes import Shape
from tensortool.core.spec import INDEX_DTYPE, DType
from tensortool.plan.passes import Plan

# The offsets of a tile's values and of its indices in scratch memory.
Place = tuple[int, int]
CALLERS_ARRAY = (-1, -1)
# Roughly what a program takes besides its tables.
_RECORD_BYTES = 8192
_MOST, _NBYTES, _POSITIONS, _RANGES_ADDRESS = map(
    operator.attrgetter, ("most", "nbytes", "positions", "address")
)


class Program:
    """Runs one plan on any arrays with the given strides, from any number of threads at once.

    It is cut up for this many `workers`. Unless `is_tuned`, it has no tables that only save time.
    """

    def __init__(
        self, plan: Plan, source_strides: Shape, target_strides: Shape, workers: int, is_tuned: bool
    ) -> None:
        lowered = lower(plan, source_strides, target_strides)
        first, *inner, last = levels = cut_tiles(lowered, lowered.work.itemsize, workers)
        index = () if plan.index_origin is None else (INDEX_DTYPE, INDEX_DTYPE.itemsize)
        tiles = [
            Buffer(first, lowered.source_strides, plan.in_dtype),
            *map(_inner_tile, repeat(plan), repeat(lowered.work), inner),
            Buffer(last, lowered.target_strides, plan.out_dtype, *index),
        ]
        passes = map(TilePass.of, lowered.passes, tiles, tiles[1:], repeat(lowered.work))
        chosen = choose_all(list(passes), is_tuned)
        # Innermost first, as the dimensions are listed.
        self._positions = list(map(_POSITIONS, last[::-1]))
        *self._periods, self.tile_count = accumulate(self._positions, operator.mul, initial=1)
        self.is_tuned, self.runs, self.workers = is_tuned, 0, min(workers, self.tile_count)
        self.nbytes, self.scratch_bytes = _RECORD_BYTES, 0
        # The records hold bare addresses; this list keeps what they point at alive.
        self._alive: list[object] = [lowered.passes, levels]

        read, instructions = CALLERS_ARRAY, []
        for tile_pass, choice in chosen:
            tile = tile_pass.target
            if tile is tiles[-1]:
                written, origin = CALLERS_ARRAY, plan.index_origin or 0
            else:
                written, origin = self._reserve(tile, tile.cuts[0].most * tile.strides[0]), 0
            instructions += flatten(self._instruction(tile_pass, choice, read, written, origin))
            read = written
        header = Header(self._store(instructions), len(chosen), self.tile_count)
        self._header, self._runner = self._store(header), loader.address("tiles.runner")

    def run(self, source: np.ndarray, targets: tuple[np.ndarray, ...]) -> None:
        self.runs += 1
        scratch, _alive = buffers.scratch(self.scratch_bytes, self.workers)
        indices = address_of(targets[1]) if len(targets) > 1 else 0
        arrays = address_of(source), address_of(targets[0]), indices
        team.run((self._runner, self._header, *arrays, scratch, self.scratch_bytes), self.workers)

    def _instruction(
        self,
        tile_pass: TilePass,
        choice: KernelChoice,
        read: Place,
        written: Place,
        index_origin: int,
    ) -> Instruction:
        lowered, before, after, _, roles = tile_pass[:5]
        kernel, strip_outputs, strip_elements, own = choice
        source = self._side(tile_pass, before, read, strip_elements[0], "transpose.to_columns")
        target = self._side(tile_pass, after, written, strip_elements[1], "transpose.to_rows")
        table = lowered.table.record
        self.nbytes += lowered.table.nbytes
        if own:
            table = own.record
            self._alive.append(own)
            self.nbytes += sum(map(_NBYTES, own.arrays))
        if lowered.index_stride or index_origin:
            table = table._replace(index_stride=lowered.index_stride, index_origin=index_origin)
        # Each is one field of every `Dimension`.
        columns = (
            self._periods,
            self._positions,
            map(_RANGES_ADDRESS, before.cuts[::-1]),
            before.strides[::-1],
            map(_RANGES_ADDRESS, after.cuts[::-1]),
            after.strides[::-1],
            roles[::-1],
        )
        dimensions = self._store([*chain(*zip(*columns, strict=True))])
        return Instruction(kernel, table, source, target, dimensions, len(roles), strip_outputs)

    def _side(
        self, tile_pass: TilePass, tile: Buffer, place: Place, strip_size: int, transpose: str
    ) -> Side:
        _, strides, dtype, _, index_size = tile
        row, sample = strides[tile_pass.row_dimension], strides[tile_pass.lowered.dimension]
        if not strip_size:
            return Side(*place, dtype.itemsize, index_size, row, sample)
        for_values = loader.address(transpose, dtype.itemsize)
        for_indices = index_size and loader.address(transpose, index_size)
        strips = self._reserve(tile, strip_size)
        return Side(
            *place, dtype.itemsize, index_size, row, sample, for_values, for_indices, *strips
        )

    def _reserve(self, tile: Buffer, elements: int) -> Place:
        values = self.scratch_bytes
        self.scratch_bytes = indices = aligned(values + elements * tile.dtype.itemsize)
        if tile.index_size:
            self.scratch_bytes = aligned(indices + elements * tile.index_size)
        return values, indices

    def _store(self, fields: Iterable[int]) -> int:
        record = array.array("q", fields)
        self._alive.append(record)
        return record.buffer_info()[0]


def packed_strides(shape: Sequence[int]) -> Shape:
    return tuple(accumulate(shape[:0:-1], operator.mul, initial=1))[::-1]


def _inner_tile(plan: Plan, work: DType, cuts: list[Cuts]) -> Buffer:
    """Between passes an index takes 32 bits if it can, which doubles the lanes in a register."""
    strides = packed_strides(list(map(_MOST, cuts)))
    if plan.index_origin is None:
        return Buffer(cuts, strides, work)
    bound = sum(each.sampler.in_length * each.index_stride for each in plan.passes)
    index = np.dtype(np.int32) if bound < 2**31 else INDEX_DTYPE
    return Buffer(cuts, strides, work, index, index.itemsize)
