"""Running an unpool."""

import array
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.records import Scatter
from tensortool.backends.cpu.runtime import address_of, allocate
from tensortool.core.spec import INDEX_DTYPE
from tensortool.plan.unpool import UnpoolPlan
from tensortool.system.threads import for_each, workers_for


def unpool(
    plan: UnpoolPlan,
    values: np.ndarray,
    indices: np.ndarray,
    threads: int | None,
    onto: np.ndarray | None = None,
) -> np.ndarray:
    """Scatter `values` over new zeros, or over what `onto` holds."""
    dtype = values.dtype.newbyteorder("=")
    target = allocate(plan.out_shape, dtype, zeroed=True) if onto is None else onto
    if values.size == 0:
        return target
    together, lengths = _layout(plan)
    moved = target
    if together.start != plan.axes[0]:
        # The kernel takes planes whose axes are neighbours.
        values, indices, moved = (
            np.moveaxis(each, plan.axes, together) for each in (values, indices, target)
        )
    values = np.ascontiguousarray(values, dtype)
    indices, packed = np.ascontiguousarray(indices, INDEX_DTYPE), np.ascontiguousarray(moved)
    whole = address_of(values), address_of(indices), address_of(packed), *lengths
    kernel = cache.function(1, "maximum.unpool", dtype.itemsize)

    def run(part: tuple[int, ...], _alive: object = (values, indices, packed)) -> None:
        record = array.array("q", part)
        if kernel(record.buffer_info()[0]):
            outside = (indices < 0) | (indices >= plan.plane_size)
            raise plan.bad_index(int(indices.flat[outside.argmax()]))

    workers = workers_for(values.nbytes + indices.nbytes + packed.nbytes, threads)
    if workers == 1:
        run(whole)
    else:
        for_each(run, _parts(Scatter(*whole), dtype.itemsize, workers), workers)
    if packed is not moved:
        moved[...] = packed
    return target


@functools.lru_cache
def _layout(plan: UnpoolPlan) -> tuple[range, tuple[int, ...]]:
    """Return where a plane's axes are moved to, and the fields of a `Scatter` from `planes` on."""
    last, first = plan.axes[-1], plan.first_index
    planes = math.prod(n for axis, n in enumerate(plan.in_shape[:last]) if axis not in plan.axes)
    samples = math.prod(plan.in_shape[axis] for axis in plan.axes)
    channels = math.prod(plan.in_shape[last + 1 :])
    held = math.prod(plan.out_shape[axis] for axis in plan.axes)
    lengths = planes, samples, channels, plan.plane_size, first, held, first, first + held
    return range(last + 1 - len(plan.axes), last + 1), lengths


def _parts(whole: Scatter, element_size: int, workers: int) -> Iterator[Scatter]:
    """Share out planes or, of too few, ranges of indices; no element then has two writers."""
    if whole.planes < workers:
        for start, stop in _shares(whole.held, workers):
            yield whole._replace(start=whole.start + start, stop=whole.start + stop)
        return
    per_plane = whole.samples * whole.channels
    for start, stop in _shares(whole.planes, 4 * workers):
        yield whole._replace(
            values=whole.values + start * per_plane * element_size,
            indices=whole.indices + start * per_plane * INDEX_DTYPE.itemsize,
            target=whole.target + start * whole.held * whole.channels * element_size,
            planes=stop - start,
        )


def _shares(length: int, count: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(length * share // count for share in range(count + 1))
