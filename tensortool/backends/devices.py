"""Choosing the device for a job or an array, and finding its back end."""

from typing import Any, NamedTuple, get_args

from tensortool.backends import cpu
from tensortool.backends.cuda.detection import gpu_dtype, is_on_gpu, is_simulated
from tensortool.core.pipeline import Backend
from tensortool.core.resources import Device
from tensortool.errors import DeviceError, OptionError

__all__ = [
    "DEVICES",
    "LEAST_GPU_BYTES",
    "Choice",
    "backend",
    "backend_for",
    "choose_device",
    "gpu_dtype",
    "is_on_gpu",
]

DEVICES: tuple[Device, ...] = get_args(Device)

# The job size from which `auto` takes a GPU. An estimate: docs/gpu.md gives the reasoning.
LEAST_GPU_BYTES = 8 << 30


class Choice(NamedTuple):
    # Never "auto".
    device: Device
    # Why, as a clause for verbose output.
    reason: str
    # What the user should hear even without asking.
    note: str | None = None


def choose_device(requested: Device, work_bytes: int) -> Choice:
    """Pick the device for a job that reads and writes `work_bytes` of host data in all."""
    _check_name(requested)
    if requested == "cpu":
        return Choice("cpu", "it was asked for")
    if requested == "auto" and work_bytes < LEAST_GPU_BYTES:
        return Choice("cpu", f"a job under {LEAST_GPU_BYTES >> 30} GiB does not repay a GPU")
    from tensortool.backends.cuda import startup

    if requested == "cuda":
        return Choice("cuda", f"it was asked for, and runs on {startup.try_out()}")
    if is_simulated():
        return Choice("cpu", "the CUDA simulator runs only when asked for")
    try:
        startup.find_gpu()
    except DeviceError as error:
        return Choice("cpu", error.message)
    try:
        return Choice("cuda", f"the job is large enough to repay starting {startup.try_out()}")
    except DeviceError as error:
        return Choice("cpu", "CUDA cannot start", note=f"using the CPU: {error}")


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
    return backend("cuda")


def _check_name(device: Device) -> None:
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")
