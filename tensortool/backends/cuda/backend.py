"""The CUDA `Backend`. Host arrays give host arrays, and GPU arrays give arrays of their library."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from tensortool.backends.cuda import resident, unpooling
from tensortool.backends.cuda.detection import is_on_gpu
from tensortool.backends.cuda.host import HostBackend
from tensortool.backends.cuda.queues import Queue, queue_of
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import View
from tensortool.errors import DeviceError, OptionError, TensorToolError
from tensortool.plan.passes import Plan
from tensortool.plan.unpool import UnpoolPlan
from tensortool.plan.vote import Vote

# Calls on host arrays run one at a time, so that each sees the memory that is really free.
_host_lock = threading.Lock()


def apply(
    plan: Plan, source: Any, threads: int | None, out: tuple[Any, ...] | None = None
) -> tuple[Any, ...]:
    with queue_for(source) as queue:
        if not is_on_gpu(source):
            return HostBackend.of(queue).apply(plan, source, threads, out)
        if any(array.__cuda_array_interface__["data"][1] for array in out or ()):
            raise OptionError("`out` is read-only")
        view, targets = View.of(source), [queue.view(array) for array in out or ()]
        if len(targets) == 1 and not targets[0].overlaps(view):
            results = resident.run(queue, plan, view, targets[0])
        else:
            results = resident.run(queue, plan, view)
            for result, target in zip(results, targets, strict=False):
                resident.copy(queue, result, target)
        return out or tuple(result.owner for result in results)


def unpool(
    plan: UnpoolPlan, values: Any, indices: Any, threads: int | None, onto: Any = None
) -> Any:
    with queue_for(values) as queue:
        if not is_on_gpu(values):
            return HostBackend.of(queue).unpool(plan, values, indices, threads, onto)
        target = None if onto is None else queue.view(onto)
        return unpooling.on_gpu(queue, plan, View.of(values), queue.view(indices), target).owner


def vote(plan: Vote, source: Any, labels: Any, threads: int | None) -> None:
    with queue_for(source) as queue:
        if is_on_gpu(source):
            resident.vote(queue, plan, View.of(source), View.of(labels))
        else:
            HostBackend.of(queue).vote(plan, source, labels, threads)


@contextlib.contextmanager
def queue_for(array: Any) -> Iterator[Queue]:
    on_gpu = is_on_gpu(array)
    try:
        queue = queue_of(array) if on_gpu else Queue(runtime.current_device())
        with contextlib.nullcontext() if on_gpu else _host_lock, runtime.on_device(queue.device):
            yield queue
            queue.finish()
    except (TensorToolError, MemoryError):
        raise
    # The driver, the compiler, the linker and each array library have exceptions of their own.
    except Exception as error:
        raise DeviceError(
            f"CUDA failed: {error}", hint="run `tensortool doctor`, or use the CPU"
        ) from error
