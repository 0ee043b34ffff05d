"""The kinds of array that the operators take, and what runs a plan on each."""

from types import ModuleType
from typing import Any

import numpy as np

from tensortool.backends import devices
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.arguments import check_at_least, optional_integer
from tensortool.plan.passes import Plan
from tensortool.plan.unpool import UnpoolPlan


def as_array(x: Any) -> Any:
    """Leave Dask and GPU arrays where they are, and make a NumPy array of anything else."""
    if type(x) is np.ndarray or devices.is_on_gpu(x):
        return x
    if _is_lazy(x):
        return _lazy().checked(x)
    try:
        return np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DTypeError(f"a {type(x).__name__} cannot be read as an array: {error}") from error


def dtype_of(array: Any) -> DType:
    return array.dtype if isinstance(array.dtype, np.dtype) else devices.gpu_dtype(array)


def apply(
    plan: Plan, array: Any, device: str, threads: int | None, out: Any = None
) -> tuple[Any, ...]:
    """Return the values that `plan` makes of `array`, and then the index map if it has one."""
    threads = _checked_threads(threads)
    if out is not None:
        _check_out(plan, array, out)
    if _is_lazy(array):
        return tuple(_lazy().apply(plan, array, device, threads))
    targets = None if out is None else (out,)
    return devices.backend_for(array, device).apply(plan, array, threads, targets)


def unpool(plan: UnpoolPlan, values: Any, indices: Any, device: str, threads: int | None) -> Any:
    threads = _checked_threads(threads)
    if _is_lazy(values) or _is_lazy(indices):
        return _lazy().unpool(plan, values, indices, device, threads)
    if devices.is_on_gpu(values) != devices.is_on_gpu(indices):
        raise DTypeError("the values and the index map must be on the same device")
    return devices.backend_for(values, device).unpool(plan, values, indices, threads)


def _is_lazy(x: Any) -> bool:
    return type(x) is not np.ndarray and type(x).__module__.startswith("dask.array")


def _lazy() -> ModuleType:
    from tensortool.ops import lazy

    return lazy


def _checked_threads(threads: int | None) -> int | None:
    if threads is not None:
        threads = optional_integer(threads, "the number of threads")
        check_at_least(threads, 1, "the number of threads")
    return threads


def _check_out(plan: Plan, array: Any, out: Any) -> None:
    if _is_lazy(array):
        raise OptionError("a Dask array's result is lazy, so it cannot be written to `out`")
    if not (devices.is_on_gpu(out) if devices.is_on_gpu(array) else isinstance(out, np.ndarray)):
        raise DTypeError("`out` must be a NumPy array or, for an input on a GPU, an array there")
    if tuple(out.shape) != plan.out_shape:
        raise ShapeError(f"`out` has shape {tuple(out.shape)}, but the result {plan.out_shape}")
    if dtype_of(out) != plan.out_dtype:
        raise DTypeError(f"`out` has type {out.dtype}, but the result {plan.out_dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise OptionError("`out` is read-only")
