"""What a back end offers, and which one runs."""

from typing import Any, NamedTuple, Protocol

from tensortool.backends import cpu
from tensortool.errors import DeviceError, OptionError
from tensortool.plan.passes import DType, Plan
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
        return Choice("cuda", f"it was asked for, and runs on {startup.start()}")
    if startup.is_simulated():
        return Choice("cpu", "the CUDA simulator runs only when asked for")
    try:
        startup.find_gpu()
    except DeviceError as error:
        return Choice("cpu", error.message)
    try:
        return Choice("cuda", f"the job is large enough to repay starting {startup.start()}")
    except DeviceError as error:
        return Choice("cpu", "CUDA cannot start", note=f"using the CPU: {error}")


def backend(device: str) -> Backend:
    """Return the back end of a device that `choose_device` gave."""
    if device == "cpu":
        return cpu
    raise DeviceError("the CUDA back end is not available")


def backend_for(array: Any, device: str) -> Backend:
    """Return the back end for `device`, where "auto" means where the array lives."""
    _check_name(device)
    return backend("cpu" if device == "auto" else device)


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def gpu_dtype(array: Any) -> DType:
    raise DeviceError("GPU arrays need the CUDA back end")


def _check_name(device: str) -> None:
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")
