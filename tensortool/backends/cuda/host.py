"""Running a plan on host arrays, in bands that fit the GPU's memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortool.backends.cuda import resident
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.plan.bands import band_shape, boxes, footprint
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.windows import merge_indices, split_windows

Arrays = tuple[NDArray[Any], ...]

# Larger transfers are no faster, and a strided input's band is first copied on the host.
MOST_BAND_BYTES = 256 << 20
# A band's input and results are a small part of what is free: between passes, uint8 values may
# be held twice as float64.
FREE_PER_BAND_BYTE = 20


def band_bytes() -> int:
    return min(runtime.free_bytes() // FREE_PER_BAND_BYTE, MOST_BAND_BYTES)


def run(queue: Queue, plan: Plan, source: NDArray[Any], out: Arrays | None) -> Arrays:
    results = out or _empty_results(plan)
    if 0 not in plan.out_shape:
        if any(np.may_share_memory(source, result) for result in results):
            source = source.copy()
        _fill(queue, plan, source, results, band_bytes())
    return results


def _fill(queue: Queue, plan: Plan, source: NDArray[Any], out: Arrays, budget: int) -> None:
    """Do the plan in two where even one output reads too much, and otherwise band by band."""
    needed = footprint(plan, (1,) * len(plan.in_shape))
    if needed > budget and plan.arithmetic is Arithmetic.MAX and plan.passes:
        longest = max(plan.passes[-1].sampler.reach * budget // (2 * needed), 1)
        _pool_in_pieces(queue, *split_windows(plan, longest), source, out, budget)
    elif needed > budget and len(plan.passes) > 1:
        head, tail = plan.split_passes(1)
        between = _empty_results(head)
        _fill_bands(queue, head, source, between, budget)
        _fill(queue, tail, between[0], out, budget)
    else:
        _fill_bands(queue, plan, source, out, budget)


def _pool_in_pieces(
    queue: Queue, first: Plan, second: Plan, source: NDArray[Any], out: Arrays, budget: int
) -> None:
    pieces = _empty_results(first)
    _fill_bands(queue, first, source, pieces, budget)
    _fill_bands(queue, second, pieces[0], out, budget)
    if first.index_origin is not None:
        out[1][...] = merge_indices(second, pieces[1], out[1])


def _fill_bands(queue: Queue, plan: Plan, source: NDArray[Any], out: Arrays, budget: int) -> None:
    for outputs in boxes(plan.out_shape, band_shape(plan, budget)):
        inputs, band = plan.crop(outputs)
        views = resident.run(queue, band, queue.upload(source[inputs]))
        for view, result in zip(views, out, strict=True):
            queue.download(view, result[outputs])


def _empty_results(plan: Plan) -> Arrays:
    return tuple(np.empty(plan.out_shape, dtype) for dtype in plan.out_dtypes)
