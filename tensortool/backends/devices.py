"""What a back end offers, and which one runs."""

from typing import Any, Protocol

from tensortool.backends import cpu
from tensortool.errors import DeviceError, OptionError
from tensortool.plan.passes import DType, Plan
from tensortool.plan.unpool import UnpoolPlan

DEVICES = ("auto", "cpu", "cuda")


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


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def gpu_dtype(array: Any) -> DType:
    raise DeviceError("GPU arrays need the CUDA back end")


def backend_for(array: Any, device: str) -> Backend:
    """Return the back end for `device`, where "auto" means where the array lives."""
    if device not in DEVICES:
        raise OptionError(f"there is no device {device!r}", hint="use auto, cpu or cuda")
    if device == "cuda":
        raise DeviceError("the CUDA back end is not available")
    return cpu
