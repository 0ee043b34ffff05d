"""Applying an operator to an array from Python: bind it, run its steps, and warn of its notes."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensortool.api.arrays import (
    as_array,
    is_lazy,
    is_pillow_image,
    is_tensor,
    masked_array_in,
    unwrap,
    wrap,
)
from tensortool.backends import cpu, devices
from tensortool.backends.devices import dtype_of
from tensortool.core import arguments
from tensortool.core.axes import Axis
from tensortool.core.boxes import Shape
from tensortool.core.nodata import as_nodata
from tensortool.core.pipeline import Step
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Device, Note, Resources
from tensortool.core.spec import Arrays, ArraySpec, DType
from tensortool.errors import DTypeError, OptionError, ShapeError, TensorToolError
from tensortool.execute import pipelines
from tensortool.ops.binding import bind, kind_of
from tensortool.ops.operator import AxisOptions, Bound, Context, Operator
from tensortool.plan.passes import Plan


@functools.lru_cache
def context_of(axes: tuple[Axis, ...] | None = None, dtype: DType | None = None) -> Context:
    """Return the context of a call with these arguments, which is quicker to find than make."""
    return Context(AxisOptions(axes=axes), dtype)


def apply(
    operator: Operator,
    x: Any,
    context: Context,
    device: Device,
    threads: int | None,
    out: Any = None,
    nodata: Any = None,
) -> tuple[Any, ...]:
    """Return an operator's results for any kind of array, as arrays of that kind."""
    is_bare = out is None and nodata is None and is_plain(x, device, threads)
    if is_bare and (kernel := _kernel(operator, x.shape, x.dtype, context)):
        return kernel(x, threads)
    array, spec = unwrap(x)
    if nodata is not None:
        from tensortool.steps.nodata import declaring

        spec = declaring(as_nodata(nodata), spec, operator.copies_values, warn).describe(spec)
    if type(x) is not np.ndarray:
        _warn_of_palette(operator, x, spec)
        if (masked := masked_array_in(x)) is not None:
            return _apply_to_masked(operator, masked, spec, context, device, threads, out)
    bound = bind_and_warn(operator, x, spec, context)
    if out is not None:
        _check_out(out, array, bound.results[0])
    return tuple(map(wrap, run(bound.steps, (array,), device, threads, out), bound.results))


def bind_and_warn(operator: Operator, x: Any, spec: ArraySpec, context: Context) -> Bound:
    """Bind an operator to `x`. The owner of a tensor knows PyTorch's rules, and needs no advice."""
    bound = bind(operator, spec, context)
    if bound.notes and not is_tensor(x):
        warn_of(bound.notes)
    return bound


def run(
    steps: tuple[Step, ...],
    arrays: tuple[Any, ...],
    device: Device,
    threads: int | None,
    out: Any = None,
    note: Note | None = None,
) -> tuple[Any, ...]:
    """Run steps where the arrays are: at once in memory or on a GPU, and lazily on Dask.

    What the steps note goes to `note` if that is given, and otherwise warned of.
    """
    if not (threads is None or (type(threads) is int and threads > 0)):
        threads = arguments.integer(threads, "the number of threads")
        arguments.check_at_least(threads, 1, "the number of threads")
    if any(map(is_lazy, arrays)):
        from tensortool.execute import dask

        return dask.run(steps, arrays, Resources(device, threads, note=warn))
    # Steps may run on other threads, which do not know the caller and its keywords.
    notes: list[str] = []
    resources = Resources(device, threads, DEFAULT_MAX_MEMORY, note or notes.append)
    try:
        results = pipelines.run(steps, arrays, resources, out)
    except TensorToolError as error:
        error.respell()
        raise
    if notes:
        warn_of(notes)
    return results


def warn_of(notes: Iterable[str]) -> None:
    """Warn once of each distinct note."""
    for note in dict.fromkeys(notes):
        warn(note)


def warn(note: str) -> None:
    """Give a note as a warning at the caller's line, with its flags spelt as keywords."""
    from tensortool.hints import Call, current_call

    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensortool."):
        frame, level = frame.f_back, level + 1
    warnings.warn((current_call() or Call()).message(note), stacklevel=level)


def _warn_of_palette(operator: Operator, x: Any, spec: ArraySpec) -> None:
    """Warn that indices are computed with, where a command would have read their colours."""
    if operator.copies_values or spec.is_labels:
        return
    if spec.palette is not None:
        warn("a palette's indices are taken as values; load with palette='expand' for its colours")
    elif is_pillow_image(x) and x.mode in ("P", "PA"):
        warn("a palette's indices are taken as values; convert the image to RGB for its colours")


def is_plain(x: Any, device: Device, threads: int | None) -> bool:
    """Tell whether an array can go straight to the CPU's kernels, as that of a small call must."""
    has_threads = threads is None or (type(threads) is int and threads > 0)
    return type(x) is np.ndarray and has_threads and device in ("auto", "cpu")


@functools.lru_cache(maxsize=128, typed=True)
def _kernel(
    operator: Operator, shape: Shape, dtype: DType, context: Context
) -> Callable[[np.ndarray, int | None], Arrays] | None:
    """Return what runs the operator, if that needs only a plan and has no notes."""
    if not dtype.isnative:
        return None
    spec = ArraySpec(shape, dtype)
    if found := kind_of(operator, spec, context):
        example, new_shape = found[0].find(spec, found[1])
        if example and example.replay:
            return cpu.Relative(example.replay, shape, new_shape)
    bound = bind(operator, spec, context)
    plan, *others = bound.steps
    return cpu.bind(plan) if type(plan) is Plan and not (others or bound.notes) else None


def _apply_to_masked(
    operator: Operator,
    masked: Any,
    spec: ArraySpec,
    context: Context,
    device: Device,
    threads: int | None,
    out: Any,
) -> tuple[Any, ...]:
    """Carry the mask through the steps as no-data, and make the result's no-data its mask."""
    from tensortool.steps.nodata import from_masked_array, to_masked_array

    own = arguments.numeric(spec.dtype)
    if is_lazy(masked) or spec.nodata is not None or np.ma.is_masked(masked):
        array, spec = from_masked_array(masked, spec, keeps_nan=True)
    else:
        array = np.asarray(masked)
    # The type that was asked for may have no room for no-data, so it comes with the mask.
    bound = bind_and_warn(operator, masked, spec, context._replace(dtype=None))
    values, *indices = run(bound.steps, (array,), device, threads)
    result, *index_specs = bound.results
    dtype = context.dtype or (own if result.dtype == spec.dtype else result.dtype)
    fill_value = getattr(masked, "_meta", masked).fill_value if dtype == own else None
    values, result = to_masked_array(values, result, dtype, fill_value)
    if out is not None:
        _check_out(out, masked, result)
        if np.ma.is_masked(values) and not np.ma.isMaskedArray(out):
            raise DTypeError("`out` has no mask for the result's holes", hint="pass a masked array")
        out[...], values = values, out
    return wrap(values, result), *map(wrap, indices, index_specs)


def _check_out(out: Any, array: Any, result: ArraySpec) -> None:
    if is_lazy(array):
        raise OptionError("a Dask array's result is lazy, so it cannot be written to `out`")
    if not (devices.is_on_gpu(out) if devices.is_on_gpu(array) else isinstance(out, np.ndarray)):
        raise DTypeError("`out` must be a NumPy array or, for an input on a GPU, an array there")
    out = as_array(out)
    if tuple(out.shape) != result.shape:
        raise ShapeError(f"`out` has shape {tuple(out.shape)}, but the result {result.shape}")
    if dtype_of(out) != result.dtype:
        raise DTypeError(f"`out` has type {out.dtype}, but the result {result.dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise OptionError("`out` is read-only")
