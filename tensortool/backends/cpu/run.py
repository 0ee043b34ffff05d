"""Running a plan: as one program where that is possible, and otherwise in parts."""

import numpy as np

from tensortool.backends.cpu.buffers import allocate
from tensortool.backends.cpu.program import Program
from tensortool.backends.cpu.recent import Recent
from tensortool.backends.cpu.records import LANES
from tensortool.backends.cpu.tables import is_worth_keeping
from tensortool.backends.cpu.tiling import MOST_SCRATCH_BYTES
from tensortool.core.boxes import Shape
from tensortool.core.threads import for_each, workers_for
from tensortool.plan.bands import band_shape, boxes
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.windows import Means, merge_indices, split_windows

Arrays = tuple[np.ndarray, ...]

# Tables larger than this are built piece by piece, on all threads.
MOST_TABLE_BYTES = 4 << 20
# Arrays that the kernels cannot use as they lie are copied in bands of this size.
COPIED_BYTES = 4 << 20
# A job is shared evenly once each thread gets this many tiles.
TILES_PER_WORKER = 4
# An axis whose windows are too long is cut into at least this many pieces.
WINDOW_PIECES = 16

_programs: Recent[Program] = Recent(capacity=32 << 20)


def apply(plan: Plan, source: np.ndarray, threads: int | None, out: Arrays | None = None) -> Arrays:
    if out is None:
        shape = plan.out_shape
        out = tuple([allocate(shape, dtype) for dtype in plan.out_dtypes])
    elif any(np.may_share_memory(source, target) for target in out):
        source = source.copy()
    if out[0].size:
        _fill(plan, source, out, threads)
    return out


def _fill(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    key = (plan, source.dtype, source.strides, *[target.strides for target in targets])
    program = _programs.get(key)
    if program is None:
        if not plan.passes:
            return _fill_unchanged(plan, source, targets, threads)
        if block := _block_with_small_tables(plan):
            return _fill_blocks(plan, source, targets, threads, block)
        source_strides = _usable_strides(source) if source.dtype.isnative else None
        target_strides, *others = {_usable_strides(target) for target in targets}
        if source_strides is None or target_strides is None or others:
            return _fill_through_copies(plan, source, targets, threads)
        program = Program(plan, source_strides, target_strides)
        if is_worth_keeping((step.sampler for step in plan.passes), program.nbytes):
            _programs.put(key, program, program.nbytes)

    workers = workers_for(program.work_bytes, threads)
    is_coarse = workers > 1 and program.tile_count < TILES_PER_WORKER * workers
    is_bulky = program.scratch_bytes > 2 * MOST_SCRATCH_BYTES
    if not ((is_coarse or is_bulky) and _fill_in_two_steps(plan, source, targets, workers)):
        program.run(source, targets, min(workers, program.tile_count))


def _fill_unchanged(plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None) -> None:
    if plan.in_dtype == plan.out_dtype:
        return np.copyto(targets[0], source)
    # Rounding and saturating is the work of a pass, so run one that changes nothing else.
    length = plan.in_shape[0]
    _fill(plan._replace(passes=(Pass(0, Means(length, length)),)), source, targets, threads)


def _usable_strides(array: np.ndarray) -> Shape | None:
    """Return strides in elements, if the array is in C order, with gaps only after long runs."""
    strides, extent = [], 1
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        elements, rest = divmod(stride, array.itemsize) if length > 1 else (extent, 0)
        if rest or elements < extent or (elements > extent and extent < LANES):
            return None
        strides.append(elements)
        extent = elements * length
    return tuple(strides[::-1])


def _block_with_small_tables(plan: Plan) -> Shape | None:
    """Return the shape of the pieces to run a plan in, if it has an axis that is too long."""
    block = list(plan.out_shape)
    for axis, sampler, _ in plan.passes:
        block[axis] = min(block[axis], max(MOST_TABLE_BYTES // sampler.row_bytes, 1))
    return None if tuple(block) == plan.out_shape else tuple(block)


def _fill_blocks(
    plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None, block: Shape
) -> None:
    parts = list(boxes(plan.out_shape, block))
    workers = workers_for(plan.in_bytes + plan.out_bytes, threads)
    outer = workers if len(parts) >= 2 * workers else 1

    def fill(outputs: tuple[slice, ...]) -> None:
        inputs, part = plan.crop(outputs)
        _fill(part, source[inputs], tuple(t[outputs] for t in targets), workers // outer)

    for_each(fill, parts, outer)


def _fill_through_copies(
    plan: Plan, source: np.ndarray, targets: Arrays, threads: int | None
) -> None:
    order = sorted(range(source.ndim), key=lambda axis: -source.strides[axis])
    as_it_lies = source.transpose(order)
    if (
        2 * plan.out_bytes < plan.in_bytes
        and as_it_lies.flags.c_contiguous
        and source.dtype.isnative
    ):
        # Of a transposed view, such as an image with its channels moved first, copy the smaller.
        results = apply(plan.transposed(order), as_it_lies, threads)
        for target, result in zip(targets, results, strict=True):
            target.transpose(order)[...] = result
        return
    block = band_shape(plan, COPIED_BYTES)
    if block != plan.out_shape:
        return _fill_blocks(plan, source, targets, threads, block)
    source = np.ascontiguousarray(source, plan.in_dtype)
    if all(target.flags.c_contiguous for target in targets):
        return _fill(plan, source, targets, threads)
    for target, result in zip(targets, apply(plan, source, threads), strict=True):
        target[...] = result


def _fill_in_two_steps(plan: Plan, source: np.ndarray, targets: Arrays, workers: int) -> bool:
    """Break up a job of long windows, if a first step can leave little for a second."""
    if plan.arithmetic is Arithmetic.MAX:
        outer = plan.passes[-1].sampler
        longest = -(-outer.in_length // max(WINDOW_PIECES, 2 * TILES_PER_WORKER * workers))
        if outer.reach <= longest:
            return False
        first, second = split_windows(plan, longest)
    elif len(plan.passes) > 1:
        first, second = plan.split_passes(1)
    else:
        return False
    if 16 * first.out_bytes > plan.in_bytes:
        return False
    values, *indices = apply(first, source, workers)
    _fill(second, values, targets, workers)
    if indices:
        targets[1][...] = merge_indices(second, indices[0], targets[1])
    return True
