"""Choosing the device for a job or an array, and all that other packages need of a GPU."""

import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, get_args

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.cpu.runtime import allocate
from tensortool.backends.cuda.detection import as_gpu_array, gpu_dtype, is_on_gpu, is_simulated
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Backend
from tensortool.core.resources import Device, DeviceChoice, Progress
from tensortool.core.spec import Array, Arrays, DType
from tensortool.errors import OptionError
from tensortool.plan.passes import Plan, Vote
from tensortool.system import native

__all__ = ["as_gpu_array", "gpu_dtype", "is_on_gpu", "is_simulated"]

DEVICES: tuple[Device, ...] = get_args(Device)

# Starting CUDA and compiling its kernels take seconds. So a GPU is tried only for a job that has
# this long still to spend in the CPU's kernels, at the pace of at least `PACE_SECONDS`.
LEAST_SECONDS_LEFT = 10.0
PACE_SECONDS = 1.0


class GpuSteps(Protocol):
    """The steps that are not plans, for arrays on a GPU. On the host, NumPy does this work."""

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        """Return a new array of the same library as `like`."""

    def filled(self, like: Any, shape: Shape, axis: int, fill: tuple[float, ...]) -> Any:
        """Return a new array that holds one value, or one for each channel along `axis`."""

    def paste(self, tile: Any, array: Any, index: tuple[slice | int, ...]) -> None:
        """Copy `tile` into `array[index]`."""

    def weigh(self, values: Any, nodata: float) -> tuple[Any, ...]:
        """Return the values with 0 for no-data, and weights that are 0 there and 1 elsewhere."""

    def divide(
        self,
        sums: Sequence[Any],
        dtype: DType,
        nodata: float,
        aside: tuple[float, float],
        least: float,
    ) -> tuple[Any, ...]:
        """Divide filtered values by their filtered weights, giving no-data where there are none."""

    def move(self, values: Any, old: float, new: float, last: float, step: int) -> Any:
        """Turn `old` into `new`, and add `step` to the bits of the other values up to `last`."""

    def argmax(
        self, scores: Any, axis: int, labels: DType, nodata: float | None
    ) -> tuple[Any, ...]:
        """Return the index of the largest score along `axis`."""

    def standardize(self, values: Any, axis: int, numbers: Array) -> Any:
        """Scale each channel by its row of `numbers`: full intensity, mean and deviation."""

    def from_host(self, steps: Callable[[Arrays], Arrays], arrays: Arrays) -> Arrays:
        """Copy host arrays to the GPU, run `steps` there, and copy their results back."""

    def on_views(self, steps: Callable[[Arrays], Arrays], array: Any) -> Any:
        """Run `steps` on a view of `array` that slices and transposes as NumPy's arrays do."""


class AutoBackend:
    """The `Backend` of a command's `--device auto`: the CPU, until the job proves to be long.

    From then on a `Race` gives each call to the faster device. Pickled, it stands for the same
    job's back end in the other process, and brings that the job's pace.
    """

    # An unpool only moves values, which the copy to a GPU would have to do too.
    unpool = staticmethod(cpu.unpool)

    def __init__(self, job: bytes, tell: Callable[[DeviceChoice], None] | None = None) -> None:
        self._job = job
        # In a worker, `run_task` takes these to the parent.
        self.choices: list[DeviceChoice] = []
        self.tell = tell or self.choices.append
        self._made, self._seconds_left = time.perf_counter(), 0.0
        # The seconds that each thread has spent in kernels.
        self._busy: dict[int, float] = {}
        self._race: Backend | None = None
        self._starting = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self._job,), {"_seconds_left": self._seconds_left}

    def apply(
        self, plan: Plan, source: Array, threads: int | None, out: Arrays | None = None
    ) -> Arrays:
        chosen, started = self._choose(), time.perf_counter()
        results = chosen.apply(plan, source, threads, out)
        self._count_time(started)
        return results

    def vote(self, plan: Vote, source: Array, labels: Array, threads: int | None) -> None:
        chosen, started = self._choose(), time.perf_counter()
        chosen.vote(plan, source, labels, threads)
        self._count_time(started)

    def expect(self, seconds_left: float) -> None:
        """Take note of how long the job will last at its pace."""
        self._seconds_left = seconds_left

    def _count_time(self, started: float) -> None:
        thread = threading.get_ident()
        self._busy[thread] = self._busy.get(thread, 0) + time.perf_counter() - started

    def _choose(self) -> Backend:
        if self._race is None and self._is_long() and self._starting.acquire(blocking=False):
            from tensortool.backends.cuda.race import start_race

            # The lock stays taken, so this happens once, and other threads go on meanwhile.
            self._race = start_race(self.tell) or cpu
        return self._race or cpu

    def _is_long(self) -> bool:
        """Tell whether the kernels' share of the time that is left could repay a GPU's start."""
        if self._seconds_left < LEAST_SECONDS_LEFT or not (busy := list(self._busy.values())):
            return False
        share = sum(busy) / len(busy) / (time.perf_counter() - self._made)
        return share * self._seconds_left >= LEAST_SECONDS_LEFT


@functools.lru_cache(maxsize=16)
def _in_worker(job: bytes) -> AutoBackend:
    return AutoBackend(job)


def for_job(device: Device, tell: Callable[[DeviceChoice], None]) -> Device | Backend:
    """Return the `device` of a command's resources. A GPU that was asked for must work."""
    if device == "auto":
        tell(DeviceChoice("cpu", "every job starts there"))
        return AutoBackend(os.urandom(16), tell)
    reason = (
        f"it was asked for, and runs on {try_gpu()}" if device == "cuda" else "it was asked for"
    )
    tell(DeviceChoice(device, reason))
    return device


def paced(device: Device | Backend, progress: Progress) -> Progress:
    """Return a `progress` that also tells an `AutoBackend` how long the work will last."""
    if not isinstance(device, AutoBackend):
        return progress
    since, done_then = 0.0, 0

    def advance(done: int, total: int) -> None:
        nonlocal since, done_then
        now = time.perf_counter()
        # The first part is left out, since it may have waited for imports and for the compiler.
        if not done_then:
            since, done_then = now, done
        elif done > done_then and now - since >= PACE_SECONDS:
            device.expect((now - since) * (total - done) / (done - done_then))
        progress(done, total)

    return advance


def run_task(
    device: Device | Backend, function: Callable[[Any], Any], item: Any
) -> tuple[Any, list[DeviceChoice]]:
    """Call `function` in a worker, and return its result with all choices made there so far."""
    if device == "cuda":
        try_gpu()
    return function(item), list(device.choices) if isinstance(device, AutoBackend) else []


def backend(device: Device) -> Backend:
    """Return the back end of "cpu" or "cuda"."""
    if device == "cpu":
        return cpu
    from tensortool.backends.cuda import startup

    startup.start()
    from tensortool.backends.cuda import backend as cuda

    return cuda


def backend_for(array: Any, device: Device | Backend) -> Backend:
    """Return the back end for `device`, where "auto" means where the array lives."""
    if isinstance(device, AutoBackend):
        return device
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")
    if type(array) is np.ndarray or not is_on_gpu(array):
        return backend("cuda") if device == "cuda" else cpu
    if device == "cpu":
        raise OptionError(
            "the array is on a GPU, but the device is cpu",
            hint="leave the device out, or copy the array to the host first",
        )
    return _started_cuda()


@functools.cache
def _started_cuda() -> Backend:
    """Return the CUDA back end, checking only once in each process that it has started."""
    native.at_fork(after_in_child=_started_cuda.cache_clear)
    return backend("cuda")


def gpu_steps() -> GpuSteps:
    """Return the GPU's versions of the steps. CUDA must have started, as `backend_for` ensures."""
    from tensortool.backends.cuda import steps

    return steps


def try_gpu() -> str:
    """Start CUDA, check the result of one kernel, and return the GPU's name."""
    from tensortool.backends.cuda import startup

    return startup.try_out()


def dtype_of(array: Any) -> DType:
    """Return the NumPy type of an array on the host or on a GPU."""
    return array.dtype if isinstance(array.dtype, np.dtype) else gpu_dtype(array)


def empty(like: Any, shape: Shape, dtype: DType) -> Any:
    """Return a new array that lives where `like` does."""
    if not is_on_gpu(like):
        return allocate(shape, dtype)
    return gpu_steps().empty(like, shape, dtype)


def paste(tile: Any, array: Any, index: tuple[slice | int, ...]) -> None:
    """Copy `tile` into a part of `array`, which lives in the same place."""
    if is_on_gpu(array):
        gpu_steps().paste(tile, array, index)
    else:
        array[index] = tile
