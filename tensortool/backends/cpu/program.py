"""Running a plan: as one program of machine code where possible, and otherwise in parts."""

import array
import ctypes
import functools
import itertools
import math
import operator
from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tensortool.backends.cpu import kinds, runtime
from tensortool.backends.cpu.choice import choose_all
from tensortool.backends.cpu.compile import cache, target
from tensortool.backends.cpu.lowering import is_worth_keeping, lower, packed_strides, usable_strides
from tensortool.backends.cpu.records import LANES, Signal, Transposer
from tensortool.backends.cpu.runtime import BoundedCache, address_of, aligned, allocate
from tensortool.backends.cpu.scatter import unpool
from tensortool.backends.cpu.tiling import (
    MOST_SCRATCH_BYTES,
    TILES_PER_WORKER,
    Buffer,
    Cuts,
    KernelChoice,
    TilePass,
    cut_tiles,
)
from tensortool.backends.cpu.voting import vote
from tensortool.core.boxes import Box, Shape, cover, largest_block, whole
from tensortool.core.spec import INDEX_DTYPE, Arrays, DType
from tensortool.plan.formulas import OPTION_COUNT, Formulated
from tensortool.plan.passes import MOST_TABLE_BYTES, Arithmetic, Pass, Plan, run_chain
from tensortool.plan.resize import with_lengths
from tensortool.plan.taps import Means, uncropped
from tensortool.system.threads import for_each, workers_for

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
        first, *inner, last = cut_tiles(lowered, workers, is_tuned)
        index = () if plan.index_origin is None else (INDEX_DTYPE, INDEX_DTYPE.itemsize)
        tiles = [
            Buffer(first, lowered.source_strides, plan.in_dtype),
            *map(_inner_tile, repeat(plan), repeat(lowered.work), inner),
            Buffer(last, lowered.target_strides, plan.out_dtype, *index),
        ]
        positions = list(map(_POSITIONS, last))
        self.tile_count = math.prod(positions)
        passes = map(TilePass.of, lowered.passes, tiles, tiles[1:], repeat(lowered.work))
        # The records hold bare addresses; this keeps what they point at alive.
        self.chosen = choose_all(list(passes), is_tuned)
        self.runs, self.workers = 0, min(workers, self.tile_count)
        self.nbytes, self.scratch_bytes = _RECORD_BYTES, 0

        # In the order that `records.Header` gives.
        fields = [len(last), len(self.chosen), self.tile_count, *positions]
        fields += _side(tiles[0], CALLERS_ARRAY)
        for tile_pass, choice in self.chosen:
            tile = tile_pass.target
            if tile is tiles[-1]:
                written, origin = CALLERS_ARRAY, plan.index_origin or 0
            else:
                written, origin = self._reserve(tile, tile.cuts[0].most * tile.strides[0]), 0
            fields += self._instruction(tile_pass, choice, origin)
            fields += _side(tile, written)
        self.records = array.array("q", fields)
        self._start = cache.address("tiles.runner"), self.records.buffer_info()[0]

    def run(self, source: np.ndarray, targets: tuple[np.ndarray, ...]) -> None:
        self.runs += 1
        scratch, _alive = runtime.scratch(self.scratch_bytes, self.workers)
        indices = address_of(targets[1]) if len(targets) > 1 else 0
        arrays = address_of(source), address_of(targets[0]), indices
        runtime.run_job((*self._start, *arrays, scratch, self.scratch_bytes), self.workers)

    def _instruction(self, tile_pass: TilePass, choice: KernelChoice, origin: int) -> list[int]:
        """Return the fields of an `Instruction`, and the roles that follow it."""
        lowered, (kernel, strip_outputs, strip_elements, own, _) = tile_pass.lowered, choice
        table = lowered.table.record
        self.nbytes += lowered.table.nbytes
        if own:
            table = own.record
            self.nbytes += own.nbytes
        if lowered.index_stride or origin:
            table = table._replace(index_stride=lowered.index_stride, index_origin=origin)
        transposers = _NOT_TRANSPOSED
        if strip_outputs:
            transposers = (
                *self._transposer("tiles.to_columns", tile_pass.source, strip_elements[0]),
                *self._transposer("tiles.to_rows", tile_pass.target, strip_elements[1]),
            )
        return [kernel, *table, strip_outputs, *transposers, *tile_pass.roles]

    def _transposer(self, factory: str, tile: Buffer, elements: int) -> Transposer:
        for_values = cache.address(factory, tile.dtype.itemsize)
        for_indices = tile.index_size and cache.address(factory, tile.index_size)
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


# Arrays that the kernels cannot use as they lie are copied in bands of this size.
COPIED_BYTES = 4 << 20
# Up to this size, finding a plan's program takes as long as running it.
TINY_BYTES = 32 << 10
# A program is tuned once its runs read and write this much in all, which repays the effort.
TUNING_BYTES = 8 << 20
# Below this, cutting a plan up for threads takes longer than they save in its first runs.
LEAST_SHARED_BYTES = 2 << 20
# A tuned program is worth cutting up so finely that a helper gets only this much.
BYTES_PER_HELPER = 128 << 10
# Cutting a plan pays only if what lies between its parts is this many times less than its input.
LEAST_SHRINKAGE = 16
# An axis of long windows is pooled in at least this many pieces.
WINDOW_PIECES = 16


class _Lowered(NamedTuple):
    program: Program | kinds.Replay
    # After this many runs it is lowered again, to be tuned.
    most_runs: float
    # If its tiles are too few or too large: the threads that its parts would have.
    workers_for_parts: int


_programs: BoundedCache[_Lowered] = BoundedCache(capacity=32 << 20)
_STRIDES, _NBYTES = map(operator.attrgetter, ("strides", "nbytes"))


def apply(plan: Plan, source: np.ndarray, threads: int | None, out: Arrays | None = None) -> Arrays:
    """Run a plan on a host array, and return its results, which are `out` if that is given."""
    if out is None:
        out = tuple(map(allocate, repeat(plan.out_shape), plan.out_dtypes))
    elif any(np.may_share_memory(source, each) for each in out):
        source = source.copy()
    if out[0].size:
        _fill(plan, source, out, threads)
    return out


def bind(plan: Plan) -> Callable[[np.ndarray, int | None], Arrays]:
    """Return a plan's `apply`. For a tiny, contiguous array it looks nothing up."""
    if not (plan.passes and plan.out_bytes and plan.in_bytes + plan.out_bytes <= TINY_BYTES):
        return functools.partial(apply, plan)
    shape, dtypes = plan.out_shape, plan.out_dtypes
    program = Program(plan, packed_strides(plan.in_shape), packed_strides(shape), 1, False)

    def bound(source: np.ndarray, threads: int | None) -> Arrays:
        if not source.flags.c_contiguous:
            return apply(plan, source, threads)
        out = tuple(map(np.empty, repeat(shape), dtypes))
        program.run(source, out)
        return out

    return bound


class Relative:
    """The `bind` of a plan of whole formulas at other lengths.

    It makes no plan while a template of its kind serves, until its runs would repay tuning.
    """

    def __init__(self, replay: kinds.Replay, in_shape: Shape, out_shape: Shape) -> None:
        self._replay, self._shapes, self._spent_bytes = replay, (in_shape, out_shape), 0

    def __call__(self, source: np.ndarray, threads: int | None) -> Arrays:
        if self._spent_bytes < TUNING_BYTES:
            shape, dtype = self._shapes[1], self._replay.plan.out_dtype
            work_bytes = source.nbytes + math.prod(shape) * dtype.itemsize
            self._spent_bytes += work_bytes
            if _is_lone(work_bytes, threads):
                out = (np.empty(shape, dtype),)
                if self._replay.run(source, out):
                    return out
        return self._bound(source, threads)

    @functools.cached_property
    def _bound(self) -> Callable[[np.ndarray, int | None], Arrays]:
        return bind(with_lengths(self._replay.plan, *self._shapes))


class _Cpu:
    """This back end, for the parts of a plan to run on."""

    apply = staticmethod(apply)
    unpool = staticmethod(unpool)
    vote = staticmethod(vote)


def _fill(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    """Run the plan's cached program, making one first or dividing the work where none suits."""
    kept = _programs.slot(plan, threads, source.dtype, source.strides, *map(_STRIDES, targets))
    lowered = kept[0] if kept else None
    if lowered is None or lowered.program.runs >= lowered.most_runs:
        if not plan.passes:
            return _fill_unchanged(plan, source, targets, threads)
        work_bytes = source.nbytes + sum(map(_NBYTES, targets))
        is_tuned = bool(kept) or work_bytes >= TUNING_BYTES
        most_runs = math.inf if is_tuned else TUNING_BYTES / work_bytes
        is_plain = source.dtype.isnative and targets[0].flags.c_contiguous and not is_tuned
        replay = kinds.replay_of(plan) if is_plain and _is_lone(work_bytes, threads) else None
        if replay and replay.run(source, targets):
            return _programs.keep(kept, _Lowered(replay, most_runs, 0), replay.nbytes)

        source_strides = usable_strides(source) if source.dtype.isnative else None
        target_strides = usable_strides(targets[0])
        if fill_signals(plan, source, targets[0], threads):
            return None
        if (block := plan.block_for_tables(MOST_TABLE_BYTES)) != targets[0].shape:
            return _fill_blocks(plan, source, targets, threads, block)
        are_alike = len(targets) == 1 or usable_strides(targets[1]) == target_strides
        if source_strides is None or target_strides is None or not are_alike:
            return _fill_through_copies(plan, source, targets, threads)
        threads = 1 if replay else threads
        program, workers = _lower(plan, source_strides, target_strides, threads, is_tuned)
        if replay and program.tile_count == 1:
            replay.set_template(source, targets[0], program.records, program.chosen)
        lowered = _Lowered(program, most_runs, workers)
        if is_worth_keeping((each.sampler for each in plan.passes), program.nbytes):
            _programs.keep(kept, lowered, program.nbytes)

    workers = lowered.workers_for_parts
    if isinstance(lowered.program, kinds.Replay):
        # Another plan's template may have replaced the one that suited.
        if not lowered.program.run(source, targets):
            kept.clear()
            _fill(plan, source, targets, threads)
    elif not (workers and _fill_in_parts(plan, source, targets, workers)):
        lowered.program.run(source, targets)


def _is_lone(work_bytes: int, threads: int | None) -> bool:
    """Tell whether a plan's first runs are best made as one tile."""
    return work_bytes < (TUNING_BYTES if threads == 1 else LEAST_SHARED_BYTES)


def _lower(
    plan: Plan, source_strides: Shape, target_strides: Shape, threads: int | None, is_tuned: bool
) -> tuple[Program, int]:
    """Return the plan's program, and `workers_for_parts`."""
    work_bytes = plan.in_bytes + plan.out_bytes
    workers = workers_for(work_bytes, threads)
    sharing = workers_for(work_bytes, threads, BYTES_PER_HELPER) if is_tuned else workers
    program = Program(plan, source_strides, target_strides, sharing, is_tuned)
    is_coarse = workers > 1 and program.tile_count < TILES_PER_WORKER * workers
    is_bulky = program.scratch_bytes > 2 * MOST_SCRATCH_BYTES
    return program, workers if is_coarse or is_bulky else 0


def _fill_unchanged(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    if plan.in_dtype == plan.out_dtype:
        return np.copyto(targets[0], source)
    # Rounding and saturating is the work of a pass, so run one that changes nothing else.
    length = plan.in_shape[0]
    _fill(plan._replace(passes=(Pass(0, Means(length, length)),)), source, targets, threads)


def _fill_blocks(
    plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None, block: Shape
) -> None:
    parts = list(cover(whole(plan.out_shape), block))
    workers = workers_for(plan.in_bytes + plan.out_bytes, threads)
    outer = workers if len(parts) >= 2 * workers else 1

    def fill(outputs: Box) -> None:
        inputs, part = plan.crop(outputs)
        _fill(part, source[inputs], tuple(t[outputs] for t in targets), workers // outer)

    for_each(fill, parts, outer)


def _fill_through_copies(
    plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None
) -> None:
    order = sorted(range(source.ndim), key=lambda axis: -source.strides[axis])
    in_memory_order = source.transpose(order)
    if (
        2 * plan.out_bytes < plan.in_bytes
        and in_memory_order.flags.c_contiguous
        and source.dtype.isnative
    ):
        # Of a transposed view, such as an image with its channels moved first, copy the smaller.
        results = apply(plan.transposed(order), in_memory_order, threads)
        for out, result in zip(targets, results, strict=True):
            out.transpose(order)[...] = result
        return
    block = largest_block(plan.out_shape, lambda block: plan.footprint(block) <= COPIED_BYTES)
    if block != plan.out_shape:
        return _fill_blocks(plan, source, targets, threads, block)
    source = np.ascontiguousarray(source, plan.in_dtype)
    if all(out.flags.c_contiguous for out in targets):
        return _fill(plan, source, targets, threads)
    for out, result in zip(targets, apply(plan, source, threads), strict=True):
        out[...] = result


def _fill_in_parts(plan: Plan, source: np.ndarray, targets: Arrays, workers: int) -> bool:
    """Cut up a plan whose windows are too long for good tiles. Return whether that would pay."""
    parts = _parts(plan, workers)
    if parts:
        run_chain(parts, source, targets, _Cpu(), workers)
    return bool(parts)


@functools.lru_cache
def _parts(plan: Plan, workers: int) -> tuple[Plan, ...]:
    ways = [plan.split(fits=lambda part: len(part.passes) == 1)]
    outer = plan.passes[-1].sampler
    longest = -(-outer.in_length // max(WINDOW_PIECES, 2 * TILES_PER_WORKER * workers))
    # The pieces of a sum must be added one after another, so only a pool gains from them.
    if plan.arithmetic is Arithmetic.MAX and outer.reach > longest:
        ways.insert(0, plan.in_pieces(longest))
    most_between = plan.in_bytes // LEAST_SHRINKAGE
    return next((way for way in ways if len(way) > 1 and way[0].out_bytes <= most_between), ())


# Shorter tables are kept for the next call, and more rows repay theirs.
FEWEST_OUTPUTS = 1 << 15
MOST_ROWS = 16
# The kernel reads every sample, which beyond this step costs more than a table.
WIDEST_STEP = 32
# A thread takes about this many elements at a time.
PIECE = 1 << 17

# Not `cache.function`, which would compile for this processor while tracing for another.
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def fill_signals(plan: Plan, source: np.ndarray, result: np.ndarray, threads: int | None) -> bool:
    """Run the plan if it is one linear pass along a few long rows, and return whether it was.

    Such a pass needs no table, which would cost far more than the arithmetic.
    """
    axis, sampler, _ = plan.passes[0]
    if sampler.out_length < FEWEST_OUTPUTS:
        return False
    whole, in_start, out_start = uncropped(sampler)
    if type(whole) is not Formulated or whole.formula[:2] != ("linear", False):
        return False
    if not _suits(plan, source, result):
        return False
    types = plan.in_dtype.name, plan.work_dtype.name, plan.out_dtype.name
    lanes = target.current().register_bytes // plan.work_dtype.itemsize
    options: tuple[Any, ...] = whole.formula[:OPTION_COUNT]
    kernel = _Kernel(cache.address("blend.linear_signal", *types, lanes, *options))
    channels = math.prod(plan.in_shape[axis + 1 :])
    numbers = in_start, out_start, *whole.stepping
    rule, elements = array.array("d", numbers), sampler.out_length * channels
    count = max(elements // PIECE, 1)

    def fill(piece: tuple[tuple[int, ...], int]) -> None:
        row, number = piece
        arrays = address_of(source[row]), address_of(result[row])
        bounds = elements * number // count, elements * (number + 1) // count
        signal = Signal(*arrays, sampler.in_length, channels, *bounds, rule.buffer_info()[0])
        record = array.array("q", signal)
        kernel(record.buffer_info()[0])

    pieces = itertools.product(np.ndindex(plan.in_shape[:axis]), range(count))
    for_each(fill, pieces, workers_for(plan.in_bytes + plan.out_bytes, threads))
    return True


def _suits(plan: Plan, source: np.ndarray, result: np.ndarray) -> bool:
    axis, sampler, _ = plan.passes[0]
    rows = source[(0,) * axis], result[(0,) * axis]
    return (
        (plan.arithmetic, len(plan.passes)) == (Arithmetic.FLOAT, 1)
        and math.prod(plan.in_shape[:axis]) <= MOST_ROWS
        and math.prod(plan.in_shape[axis + 1 :]) < LANES
        and LANES <= sampler.in_length <= WIDEST_STEP * sampler.out_length
        # A place in a row has to fit 32 bits.
        and all(row.flags.c_contiguous and row.size < 2**30 for row in rows)
        and source.dtype.isnative
        and target.current().shuffles_bytes
    )
