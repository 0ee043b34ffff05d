"""What a back end offers, and which one runs."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tensortool.backends import cpu
from tensortool.core.spec import DType
from tensortool.errors import DeviceError, DTypeError, OptionError
from tensortool.plan.passes import Plan
from tensortool.plan.unpool import UnpoolPlan

DEVICES = ("auto", "cpu", "cuda")

# The job size from which `auto` takes a GPU. An estimate: docs/gpu.md gives the reasoning.
LEAST_GPU_BYTES = 8 << 30


class Backend(Protocol):
    """Host inputs may have any strides and byte order. `out` has the result's shape and type."""

    def apply(
        self, plan: Plan, source: Any, threads: int | None, out: tuple[Any, ...] | None = None
    ) -> tuple[Any, ...]:
        """Return one array for each of `plan.out_dtypes`, written into `out` if given."""

    def unpool(
        self, plan: UnpoolPlan, values: Any, indices: Any, threads: int | None, onto: Any = None
    ) -> Any:
        """Scatter `values` over new zeros, or over what the C-ordered array `onto` holds."""


class Choice(NamedTuple):
    # "cpu" or "cuda".
    device: str
    # Why, as a clause for verbose output.
    reason: str
    # What the user should hear even without asking.
    note: str | None = None


def choose_device(requested: str, work_bytes: int) -> Choice:
    """Pick the device for a job that reads and writes `work_bytes` of host data in all."""
    _check_name(requested)
    if requested == "cpu":
        return Choice("cpu", "it was asked for")
    if requested == "auto" and work_bytes < LEAST_GPU_BYTES:
        return Choice("cpu", f"a job under {LEAST_GPU_BYTES >> 30} GiB does not repay a GPU")
    from tensortool.backends.cuda import startup

    if requested == "cuda":
        return Choice("cuda", f"it was asked for, and runs on {startup.try_out()}")
    if startup.is_simulated():
        return Choice("cpu", "the CUDA simulator runs only when asked for")
    try:
        startup.find_gpu()
    except DeviceError as error:
        return Choice("cpu", error.message)
    try:
        return Choice("cuda", f"the job is large enough to repay starting {startup.try_out()}")
    except DeviceError as error:
        return Choice("cpu", "CUDA cannot start", note=f"using the CPU: {error}")


def backend(device: str) -> Backend:
    """Return the back end of a device that `choose_device` gave."""
    if device == "cpu":
        return cpu
    from tensortool.backends.cuda import startup

    startup.start()
    from tensortool.backends.cuda import backend as cuda

    return cuda


def backend_for(array: Any, device: str) -> Backend:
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


def is_on_gpu(array: Any) -> bool:
    # PyTorch's array interface raises for a tensor that requires gradients.
    return getattr(array, "is_cuda", False) is True or hasattr(array, "__cuda_array_interface__")


def gpu_dtype(array: Any) -> DType:
    """Return the element type of a GPU array whose library has types of its own."""
    try:
        dtype: DType = np.dtype(array.__cuda_array_interface__["typestr"])
    except (AttributeError, KeyError, RuntimeError) as error:
        raise DTypeError(f"the GPU array cannot be read: {error}") from error
    if dtype.kind == "V":
        raise DTypeError(f"{array.dtype} is not supported", hint="convert the array to float32")
    return dtype


def _check_name(device: str) -> None:
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")
