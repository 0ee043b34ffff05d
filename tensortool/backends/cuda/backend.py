"""The CUDA `Backend`. Host arrays give host arrays, and GPU arrays give arrays of their library."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tensortool.backends.cuda import resident, unpooling
from tensortool.backends.cuda.detection import is_on_gpu
from tensortool.backends.cuda.host import HostBackend
from tensortool.backends.cuda.queues import Queue, queue_of
from tensortool.backends.cuda.views import View
from tensortool.errors import DeviceError, TensorToolError
from tensortool.plan.passes import Plan, Vote
from tensortool.plan.unpool import UnpoolPlan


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
        return unpooling.on_gpu(queue, plan, View.of(values), queue.view(indices), target).owner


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
    """The driver, the compiler, the linker and each array library have exceptions of their own."""

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, TensorToolError | MemoryError):
            raise DeviceError(
                f"CUDA failed: {error}", hint="run `tensortool doctor`, or use the CPU"
            ) from error


device_errors = _DeviceErrors()
