"""The kinds of array that the Python functions take, and the executor for each."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np

from tensortool.api.tensors import check_not_recorded
from tensortool.backends import cpu, devices
from tensortool.backends.devices import dtype_of
from tensortool.core.arguments import Axes, check_at_least, optional_integer
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Device, Resources
from tensortool.core.spec import Arrays, ArraySpec, DType, DTypeLike, Specs
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.execute import pipelines
from tensortool.ops.operator import Operator
from tensortool.plan.passes import Plan
from tensortool.steps.values import output_conversion


class Keywords(TypedDict, total=False):
    """What every function that computes takes, for their overloads."""

    axes: Axes | None
    dtype: DTypeLike | None
    device: Device
    threads: int | None


def as_array(x: Any) -> Any:
    """Leave Dask and GPU arrays where they are, and make a NumPy array of anything else."""
    if type(x) is np.ndarray:
        return x
    check_not_recorded(x)
    if devices.is_on_gpu(x):
        return devices.as_gpu_array(x)
    if not _is_lazy(x):
        try:
            return np.asarray(x)
        except (ValueError, TypeError, RuntimeError) as error:
            message = f"a {type(x).__name__} cannot be read as an array: {error}"
            raise DTypeError(message) from error
    if any(math.isnan(length) for length in x.shape):
        raise ShapeError(
            f"the Dask array's shape, {x.shape}, is not known",
            hint="call its compute_chunk_sizes() first",
        )
    return x


@functools.lru_cache(maxsize=256, typed=True)
def steps_for(
    operator: Operator, shape: Shape, dtype: DType, known: ArraySpec | None, to: DType | None
) -> tuple[tuple[Step, ...], Specs]:
    """Return an operator's steps for an array, with a conversion `to` a type, and their results."""
    operator.check()
    spec = ArraySpec(tuple(shape), dtype if dtype.isnative else dtype.newbyteorder("="))
    if known is not None:
        spec = known._replace(shape=spec.shape, dtype=spec.dtype)
    steps = operator.steps(spec)
    if to is not None:
        steps += output_conversion(result_of(steps, (spec,))[0], to)
    return steps, result_of(steps, (spec,))


def run_tiny(
    operator: Operator, x: Any, to: DType | None, device: Device, threads: int | None
) -> Arrays | None:
    """Run a tiny NumPy array's plan directly: the general route takes longer than the work."""
    if type(x) is not np.ndarray or x.nbytes > cpu.TINY_BYTES or not x.flags.c_contiguous:
        return None
    has_threads = threads is None or (type(threads) is int and threads > 0)
    bound = has_threads and device in ("auto", "cpu") and _bound(operator, x.shape, x.dtype, to)
    return bound(x) if bound else None


@functools.lru_cache(maxsize=128, typed=True)
def _bound(
    operator: Operator, shape: Shape, dtype: DType, to: DType | None
) -> Callable[[np.ndarray], Arrays] | None:
    steps, specs = steps_for(operator, shape, dtype, None, to)
    is_plain = len(steps) == 1 and dtype.isnative and specs[0].names is None
    return cpu.bind(steps[0]) if is_plain and type(steps[0]) is Plan else None


def run(
    steps: tuple[Step, ...],
    arrays: tuple[Any, ...],
    device: Device,
    threads: int | None,
    out: Any = None,
) -> tuple[Any, ...]:
    """Run steps where the arrays are: at once in memory or on a GPU, and lazily on Dask."""
    if threads is not None:
        threads = optional_integer(threads, "the number of threads")
        check_at_least(threads, 1, "the number of threads")
    if out is not None:
        _check_out(steps, arrays[0], out)
    if any(map(_is_lazy, arrays)):
        from tensortool.execute import dask as lazily

        return lazily.run(steps, arrays, Resources(device, threads))
    return pipelines.run(steps, arrays, Resources(device, threads), out)


def _is_lazy(x: Any) -> bool:
    if type(x) is np.ndarray or "dask.array" not in sys.modules:
        return False
    return any(kind.__module__.startswith("dask.array") for kind in type(x).__mro__)


def _check_out(steps: tuple[Step, ...], array: Any, out: Any) -> None:
    if _is_lazy(array):
        raise OptionError("a Dask array's result is lazy, so it cannot be written to `out`")
    if not (devices.is_on_gpu(out) if devices.is_on_gpu(array) else isinstance(out, np.ndarray)):
        raise DTypeError("`out` must be a NumPy array or, for an input on a GPU, an array there")
    out = as_array(out)
    (result,) = result_of(steps, (ArraySpec(tuple(array.shape), dtype_of(array)),))
    if tuple(out.shape) != result.shape:
        raise ShapeError(f"`out` has shape {tuple(out.shape)}, but the result {result.shape}")
    if dtype_of(out) != result.dtype:
        raise DTypeError(f"`out` has type {out.dtype}, but the result {result.dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise OptionError("`out` is read-only")
