"""Running an unpool."""

import array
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
    count = len(plan.axes)
    together = range(plan.axes[-1] + 1 - count, plan.axes[-1] + 1)
    moved = target
    if together.start != plan.axes[0]:
        # The kernel takes planes whose axes are neighbours.
        values, indices, moved = (
            np.moveaxis(each, plan.axes, together) for each in (values, indices, target)
        )
    values, indices = (
        np.ascontiguousarray(values, dtype),
        np.ascontiguousarray(indices, INDEX_DTYPE),
    )
    packed = np.ascontiguousarray(moved)

    held = math.prod(packed.shape[together.start : together.stop])
    whole = Scatter(
        values=address_of(values),
        indices=address_of(indices),
        target=address_of(packed),
        planes=math.prod(values.shape[: together.start]),
        samples=math.prod(values.shape[together.start : together.stop]),
        channels=math.prod(values.shape[together.stop :]),
        plane_size=plan.plane_size,
        first_held=plan.first_index,
        held=held,
        start=plan.first_index,
        stop=plan.first_index + held,
    )
    kernel = cache.function(1, "maximum.unpool", dtype.itemsize)

    def run(part: Scatter, _alive: object = (values, indices, packed)) -> None:
        record = array.array("q", part)
        if kernel(record.buffer_info()[0]):
            outside = (indices < 0) | (indices >= plan.plane_size)
            raise plan.bad_index(int(indices.flat[outside.argmax()]))

    workers = workers_for(values.nbytes + indices.nbytes + packed.nbytes, threads)
    for_each(run, _parts(whole, dtype.itemsize, workers), workers)
    if packed is not moved:
        moved[...] = packed
    return target


def _parts(whole: Scatter, element_size: int, workers: int) -> Iterator[Scatter]:
    """Share out planes or, of too few, ranges of indices; no element then has two writers."""
    if whole.planes < workers:
        for start, stop in _shares(whole.held, workers):
            yield whole._replace(start=whole.start + start, stop=whole.start + stop)
        return
    per_plane = whole.samples * whole.channels
    for start, stop in _shares(whole.planes, 1 if workers == 1 else 4 * workers):
        yield whole._replace(
            values=whole.values + start * per_plane * element_size,
            indices=whole.indices + start * per_plane * INDEX_DTYPE.itemsize,
            target=whole.target + start * whole.held * whole.channels * element_size,
            planes=stop - start,
        )


def _shares(length: int, count: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(length * share // count for share in range(count + 1))
