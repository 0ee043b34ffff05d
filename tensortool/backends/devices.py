"""Choosing the device for a job or an array, and all that other packages need of a GPU."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.cpu.runtime import allocate
from tensortool.backends.cuda.detection import (
    LANES,
    as_gpu_array,
    gpu_dtype,
    is_on_gpu,
    is_simulated,
)
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Backend, Pipeline
from tensortool.core.resources import Device, Resources, describe_size
from tensortool.core.spec import Array, Arrays, DType
from tensortool.errors import DeviceError, OptionError
from tensortool.plan.passes import Plan
from tensortool.system import native
from tensortool.system.threads import thread_count, usable_cores

__all__ = [
    "DEVICES",
    "Choice",
    "as_gpu_array",
    "backend",
    "backend_for",
    "choose_device",
    "gpu_dtype",
    "is_on_gpu",
    "is_simulated",
]

DEVICES: tuple[Device, ...] = get_args(Device)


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


class Choice(NamedTuple):
    """The device that a job will run on, and why."""

    # Never "auto".
    device: Device
    # Why, as a clause for verbose output.
    reason: str
    # What the user should hear even without asking.
    note: str | None = None


def choose_device(resources: Resources, pipeline: Pipeline | None = None, count: int = 1) -> Choice:
    """Pick the device for a job of `count` pipelines like this one. None stands for small ones."""
    _check_name(requested := resources.device)
    if requested == "cpu":
        return Choice("cpu", "it was asked for")
    if requested == "cuda":
        return Choice("cuda", f"it was asked for, and runs on {try_gpu()}")
    if pipeline is None:
        return Choice("cpu", "small files do not repay starting a GPU")
    work, cores = Workload.of(pipeline, count), min(thread_count(resources.threads), usable_cores())
    on_cpu, on_gpu = work.cpu_seconds(cores), work.gpu_seconds(cores)
    estimate = (
        f"{describe_size(work.nbytes)} and {work.taps:,} taps would take about {on_cpu:.2f} s "
        f"on {cores} core{'s' * (cores > 1)} and {on_gpu:.2f} s on a GPU"
    )
    return _gpu_if_it_starts(estimate) if on_gpu < on_cpu else Choice("cpu", estimate)


def backend(device: Device) -> Backend:
    """Return the back end of a device that `choose_device` gave."""
    if device == "cpu":
        return cpu
    from tensortool.backends.cuda import startup

    startup.start()
    from tensortool.backends.cuda import backend as cuda

    return cuda


def backend_for(array: Any, device: Device) -> Backend:
    """Return the back end for `device`, where "auto" means where the array lives."""
    _check_name(device)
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
    """Start CUDA, run one kernel, and return the GPU's name."""
    from tensortool.backends.cuda import startup

    return startup.try_out()


def _gpu_if_it_starts(estimate: str) -> Choice:
    from tensortool.backends.cuda import startup

    if is_simulated():
        return Choice("cpu", "the CUDA simulator runs only when asked for")
    try:
        startup.find_gpu()
    except DeviceError as error:
        return Choice("cpu", error.message)
    try:
        return Choice("cuda", f"{estimate}, so it runs on {startup.try_out()}")
    except DeviceError as error:
        return Choice("cpu", "CUDA cannot start", note=f"using the CPU: {error}")


def _check_name(device: Device) -> None:
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")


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


class Speeds(NamedTuple):
    """The estimate's constants. `python -m tests.benchmarks.gpu` prints a machine's own."""

    # For each second, as measured on one core of a Sapphire Rapids server.
    core_bytes: float = 6e9
    core_taps: float = 16e9
    # The rest are guesses for a GPU on PCIe 4, since none has been timed.
    start_seconds: float = 2.0
    # What a call on a small host array takes.
    call_seconds: float = 1e-3
    # One thread's copying through pinned memory and over the bus, and the most of all threads.
    lane_bytes: float = 5e9
    bus_bytes: float = 20e9
    gpu_taps: float = 500e9


SPEEDS = Speeds()


class Workload(NamedTuple):
    """The size of a job on host data, from which its time on each device is estimated.

    What a job reads and writes, and the samples that its filters and windows take in.
    """

    nbytes: int = 0
    taps: int = 0
    arrays: int = 1

    @classmethod
    def of(cls, pipeline: Pipeline, arrays: int = 1) -> "Workload":
        """Measure a job of so many arrays, all of which are taken to be like this one."""
        taps = sum(map(count_taps, _plans_in(pipeline.steps)))
        return cls(arrays * pipeline.nbytes, arrays * taps, arrays)

    def cpu_seconds(self, cores: int) -> float:
        return max(self.nbytes / SPEEDS.core_bytes, self.taps / SPEEDS.core_taps) / cores

    def gpu_seconds(self, cores: int) -> float:
        transfer = self.nbytes / min(SPEEDS.lane_bytes * min(cores, LANES), SPEEDS.bus_bytes)
        fixed = SPEEDS.start_seconds + self.arrays * SPEEDS.call_seconds
        return fixed + max(transfer, self.taps / SPEEDS.gpu_taps)


def count_taps(plan: Plan) -> int:
    """Return how many samples a plan reads, counting each once for every output that uses it."""
    shape, taps = list(plan.in_shape), 0
    for axis, sampler, _ in plan.passes:
        shape[axis] = sampler.out_length
        if outputs := math.prod(shape):
            taps += outputs * sampler.reach
    return taps


def _plans_in(part: object) -> Iterator[Plan]:
    """Find the plans among steps, and in their fields. They are the work that a GPU takes over."""
    if isinstance(part, Plan):
        yield part
    elif isinstance(part, tuple):
        for each in part:
            yield from _plans_in(each)
    elif dataclasses.is_dataclass(part):
        yield from _plans_in(tuple(vars(part).values()))
