"""Choosing the device for a job or an array, and finding its back end."""

import functools
from typing import Any, NamedTuple, get_args

import numpy as np

from tensortool.backends import cpu, devices
from tensortool.backends.cuda.detection import as_gpu_array, gpu_dtype, is_on_gpu, is_simulated
from tensortool.backends.estimate import Work
from tensortool.core.pipeline import Backend, Pipeline
from tensortool.core.resources import Device, Resources, describe_size
from tensortool.core.spec import DType
from tensortool.errors import DeviceError, OptionError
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
]

DEVICES: tuple[Device, ...] = get_args(Device)


class Choice(NamedTuple):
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
        from tensortool.backends.cuda import startup

        return Choice("cuda", f"it was asked for, and runs on {startup.try_out()}")
    if pipeline is None:
        return Choice("cpu", "small files do not repay starting a GPU")
    work, cores = Work.of(pipeline, count), min(thread_count(resources.threads), usable_cores())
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
    if not is_on_gpu(array):
        return backend("cuda") if device == "cuda" else cpu
    if device == "cpu":
        raise OptionError(
            "the array is on a GPU, but the device is cpu",
            hint="leave the device out, or copy the array to the host first",
        )
    return _started_cuda()


@functools.cache
def _started_cuda() -> Backend:
    """Spare a call on a GPU array the checks of `backend`. CUDA does not survive a fork."""
    native.at_fork(after_in_child=_started_cuda.cache_clear)
    return backend("cuda")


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
    return array.dtype if isinstance(array.dtype, np.dtype) else devices.gpu_dtype(array)
