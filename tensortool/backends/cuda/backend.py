"""The CUDA `Backend`. Host arrays give host arrays, and GPU arrays give arrays of their library."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensortool.backends.cuda import resident
from tensortool.backends.cuda.detection import is_on_gpu
from tensortool.backends.cuda.queues import LANES, Lane, Queue, lanes_of, queue_of
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import View
from tensortool.core.boxes import Box, Shape, cover, whole, with_entry
from tensortool.core.spec import Array, Arrays
from tensortool.errors import DeviceError, TensorToolError
from tensortool.plan.passes import Plan, Vote, reduce_in_memory, run_chain
from tensortool.plan.unpool import UnpoolPlan
from tensortool.system.threads import for_each, thread_count


def apply(
    plan: Plan, source: Any, threads: int | None, out: tuple[Any, ...] | None = None
) -> tuple[Any, ...]:
    if not is_on_gpu(source):
        with device_errors:
            return HostBackend().apply(plan, source, threads, out)
    with device_errors, queue_of(source) as queue:
        view = queue.read(source)
        if not out:
            return tuple([result.owner for result in resident.run(queue, plan, view)])
        targets = [queue.target(array) for array in out]
        if len(targets) == 1 and not targets[0].overlaps(view):
            resident.run(queue, plan, view, targets[0])
        else:
            for result, target in zip(resident.run(queue, plan, view), targets, strict=True):
                resident.copy(queue, result, target)
        return out


def unpool(
    plan: UnpoolPlan, values: Any, indices: Any, threads: int | None, onto: Any = None
) -> Any:
    if not is_on_gpu(values):
        with device_errors:
            return HostBackend().unpool(plan, values, indices, threads, onto)
    with queue_for(values) as queue:
        target = None if onto is None else queue.target(onto)
        return resident.on_gpu(queue, plan, View.of(values), queue.view(indices), target).owner


def vote(plan: Vote, source: Any, labels: Any, threads: int | None) -> None:
    if not is_on_gpu(source):
        with device_errors:
            return HostBackend().vote(plan, source, labels, threads)
    with queue_for(source) as queue:
        resident.vote(queue, plan, View.of(source), View.of(labels))


@contextlib.contextmanager
def queue_for(array: Any) -> Iterator[Queue]:
    """Give the queue of a GPU array, with its device current."""
    with device_errors, queue_of(array) as queue:
        yield queue


class _DeviceErrors(contextlib.AbstractContextManager[None]):
    """Turns the exceptions of the driver, the compiler and array libraries into `DeviceError`."""

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, TensorToolError | MemoryError):
            raise DeviceError(
                f"CUDA failed: {error}", hint="run `tensortool doctor`, or use the CPU"
            ) from error


device_errors = _DeviceErrors()


# A value with its index or its weight.
MOST_ELEMENT_BYTES = 16
# Starting to copy a run of adjacent elements costs about as much as copying this many bytes.
_RUN_BYTES = 256


class HostBackend:
    """Runs one call on host arrays, in bands that go through the GPU's lanes side by side."""

    def __init__(self) -> None:
        self._lanes = lanes_of(runtime.current_device())

    def apply(
        self, plan: Plan, source: Array, threads: int | None, out: Arrays | None = None
    ) -> Arrays:
        results = out or tuple(np.empty(plan.out_shape, dtype) for dtype in plan.out_dtypes)
        if 0 not in plan.out_shape:
            if any(np.may_share_memory(source, result) for result in results):
                source = source.copy()
            self._fill(plan, source, results, threads)
        return results

    def unpool(
        self,
        plan: UnpoolPlan,
        values: Array,
        indices: Array,
        threads: int | None,
        onto: Array | None = None,
    ) -> Array:
        # Values with their indices, and results with the claims on them.
        elements = self._lanes.room_bytes // (2 * MOST_ELEMENT_BYTES)
        with self._lanes.take() as lane:
            return resident.on_host(lane, plan, values, indices, onto, elements)

    def vote(self, plan: Vote, source: Array, labels: Array, threads: int | None) -> None:
        def vote_band(lane: Lane, outputs: Box) -> None:
            inputs, band = plan.crop(outputs)
            view = lane.upload(labels[outputs])
            resident.vote(lane, band, lane.upload(source[inputs]), view)
            lane.download(view, labels[outputs])

        self._for_each_band(vote_band, plan.filter, threads)

    def _fits(self, plan: Plan) -> bool:
        """Tell whether a band has room for at least one output."""
        return plan.footprint((1,) * len(plan.in_shape)) <= self._lanes.band_bytes

    def _fill(self, plan: Plan, source: Array, out: Arrays, threads: int | None) -> None:
        """Work band by band, after cutting the plan if even one output reads too much."""
        if not self._fits(plan) and (reduction := plan.reduction()):
            elements = self._lanes.band_bytes // MOST_ELEMENT_BYTES
            return reduce_in_memory(reduction, source, out, self, elements)
        if len(parts := plan.split(self._fits)) > 1:
            return run_chain(parts, source, out, self, threads)

        def fill_band(lane: Lane, outputs: Box) -> None:
            inputs, band = plan.crop(outputs)
            views = resident.run(lane, band, lane.upload(source[inputs]))
            for view, result in zip(views, out, strict=True):
                lane.download(view, result[outputs])

        self._for_each_band(fill_band, plan, threads)

    def _for_each_band(
        self, work: Callable[[Lane, Box], None], plan: Plan, threads: int | None
    ) -> None:
        """Give each lane a thread, since one fills pinned memory slower than the bus empties it."""
        shape, block = plan.out_shape, _band_shape(plan, self._lanes.band_bytes)

        def on_a_lane(outputs: Box) -> None:
            with self._lanes.take() as lane:
                work(lane, outputs)

        workers = 1 if block == shape else min(LANES, thread_count(threads))
        for_each(on_a_lane, cover(whole(shape), block), workers)


@functools.lru_cache(maxsize=256)
def _band_shape(plan: Plan, most_bytes: int) -> Shape:
    """Halve the outputs until a band fits, each time along the axis that adds the least copying.

    Tables do not count: they have a store of their own, and bands share them.
    """
    shape = block = plan.out_shape

    def nbytes(block: Shape) -> int:
        return plan.footprint(block) - plan.table_bytes(block)

    def cost_per_output(block: Shape) -> float:
        last_cut = max(axis for axis, length in enumerate(shape) if block[axis] < length)
        runs = math.prod(block[:last_cut]) - 1
        return (nbytes(block) + _RUN_BYTES * runs) / math.prod(block)

    while nbytes(block) > most_bytes and math.prod(block) > 1:
        halves = [with_entry(block, a, -(-n // 2)) for a, n in enumerate(block) if n > 1]
        block = min(halves, key=cost_per_output)
    return block
