"""Running a plan: as one program where that is possible, and otherwise in parts."""

import functools
import math
import operator
from collections.abc import Callable
from itertools import repeat
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import allocate
from tensortool.backends.cpu.lower.passes import packed_strides
from tensortool.backends.cpu.lower.program import Program
from tensortool.backends.cpu.lower.tables import is_worth_keeping
from tensortool.backends.cpu.lower.tiling import MOST_SCRATCH_BYTES, TILES_PER_WORKER
from tensortool.backends.cpu.recent import Recent
from tensortool.backends.cpu.records import LANES
from tensortool.backends.cpu.scatter import unpool
from tensortool.backends.cpu.signals import fill_signals
from tensortool.backends.cpu.voting import vote
from tensortool.core.boxes import Box, Shape, cover, largest_block, whole
from tensortool.core.spec import Arrays
from tensortool.plan.passes import MOST_TABLE_BYTES, Arithmetic, Pass, Plan, run_chain
from tensortool.plan.taps import Means
from tensortool.system.threads import for_each, workers_for

# Arrays that the kernels cannot use as they lie are copied in bands of this size.
COPIED_BYTES = 4 << 20
# Up to this size, finding a plan's program takes as long as running it.
TINY_BYTES = 32 << 10
# A program is tuned once its runs read and write this much in all, which repays the effort.
TUNING_BYTES = 8 << 20
# A tuned program is worth cutting up so finely that a helper gets only this much.
BYTES_PER_HELPER = 128 << 10
# Cutting a plan pays only if what lies between its parts is this many times less than its input.
LEAST_SHRINKAGE = 16
# An axis of long windows is pooled in at least this many pieces.
WINDOW_PIECES = 16


class _Lowered(NamedTuple):
    program: Program
    # After this many runs it is lowered again, to be tuned.
    most_runs: float
    # If its tiles are too few or too large: the threads that its parts would have.
    workers_for_parts: int


_programs: Recent[_Lowered] = Recent(capacity=32 << 20)
_STRIDES = operator.attrgetter("strides")


def apply(plan: Plan, source: np.ndarray, threads: int | None, out: Arrays | None = None) -> Arrays:
    if out is None:
        out = tuple(map(allocate, repeat(plan.out_shape), plan.out_dtypes))
    elif any(np.may_share_memory(source, target) for target in out):
        source = source.copy()
    if out[0].size:
        _fill(plan, source, out, threads)
    return out


def bind(plan: Plan) -> Callable[[np.ndarray], Arrays] | None:
    """If the plan is tiny, return an `apply` for contiguous arrays that looks nothing up."""
    if not (plan.passes and plan.out_bytes and plan.in_bytes + plan.out_bytes <= TINY_BYTES):
        return None
    shape, dtypes = plan.out_shape, plan.out_dtypes
    program = Program(plan, packed_strides(plan.in_shape), packed_strides(shape), 1, False)

    def bound(source: np.ndarray) -> Arrays:
        out = tuple(map(np.empty, repeat(shape), dtypes))
        program.run(source, out)
        return out

    return bound


class _Cpu:
    """This back end, for the parts of a plan to run on."""

    apply = staticmethod(apply)
    unpool = staticmethod(unpool)
    vote = staticmethod(vote)


def _fill(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    kept = _programs.slot(plan, threads, source.dtype, source.strides, *map(_STRIDES, targets))
    lowered = kept[0] if kept else None
    if lowered is None or lowered.program.runs >= lowered.most_runs:
        if not plan.passes:
            return _fill_unchanged(plan, source, targets, threads)
        if fill_signals(plan, source, targets[0], threads):
            return None
        if (block := plan.block_for_tables(MOST_TABLE_BYTES)) != targets[0].shape:
            return _fill_blocks(plan, source, targets, threads, block)
        source_strides = _usable_strides(source) if source.dtype.isnative else None
        target_strides = _usable_strides(targets[0])
        are_alike = len(targets) == 1 or _usable_strides(targets[1]) == target_strides
        if source_strides is None or target_strides is None or not are_alike:
            return _fill_through_copies(plan, source, targets, threads)
        lowered = _lower(plan, source_strides, target_strides, threads, bool(kept))
        if is_worth_keeping((each.sampler for each in plan.passes), lowered.program.nbytes):
            _programs.keep(kept, lowered, lowered.program.nbytes)

    program, _, workers = lowered
    if not (workers and _fill_in_parts(plan, source, targets, workers)):
        program.run(source, targets)


def _lower(
    plan: Plan, source_strides: Shape, target_strides: Shape, threads: int | None, recurs: bool
) -> _Lowered:
    work_bytes = plan.in_bytes + plan.out_bytes
    is_tuned, workers = recurs or work_bytes >= TUNING_BYTES, workers_for(work_bytes, threads)
    sharing = workers_for(work_bytes, threads, BYTES_PER_HELPER) if is_tuned else workers
    program = Program(plan, source_strides, target_strides, sharing, is_tuned)
    is_coarse = workers > 1 and program.tile_count < TILES_PER_WORKER * workers
    is_bulky = program.scratch_bytes > 2 * MOST_SCRATCH_BYTES
    most_runs = math.inf if is_tuned else TUNING_BYTES / work_bytes
    return _Lowered(program, most_runs, workers if is_coarse or is_bulky else 0)


def _fill_unchanged(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    if plan.in_dtype == plan.out_dtype:
        return np.copyto(targets[0], source)
    # Rounding and saturating is the work of a pass, so run one that changes nothing else.
    length = plan.in_shape[0]
    _fill(plan._replace(passes=(Pass(0, Means(length, length)),)), source, targets, threads)


def _usable_strides(array: np.ndarray) -> Shape | None:
    """Return strides in elements, if the array is in C order, with gaps only after long runs."""
    if array.flags.c_contiguous:
        return packed_strides(array.shape)
    strides, extent = [], 1
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        elements, rest = divmod(stride, array.itemsize) if length > 1 else (extent, 0)
        if rest or elements < extent or (elements > extent and extent < LANES):
            return None
        strides.append(elements)
        extent = elements * length
    return tuple(strides[::-1])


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
        for target, result in zip(targets, results, strict=True):
            target.transpose(order)[...] = result
        return
    block = largest_block(plan.out_shape, lambda block: plan.footprint(block) <= COPIED_BYTES)
    if block != plan.out_shape:
        return _fill_blocks(plan, source, targets, threads, block)
    source = np.ascontiguousarray(source, plan.in_dtype)
    if all(target.flags.c_contiguous for target in targets):
        return _fill(plan, source, targets, threads)
    for target, result in zip(targets, apply(plan, source, threads), strict=True):
        target[...] = result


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
