"""The Python functions that resize, pool, unpool and reshape an array."""

import math
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex, TypedDict, Unpack, cast, overload

import numpy as np

from tensortool.api.apply import apply, bind_and_warn, context_of, is_plain, run
from tensortool.api.arrays import (
    HostArray,
    Kind,
    Named,
    is_pillow_image,
    masked_array_in,
    unwrap,
    wrap,
)
from tensortool.backends import cpu
from tensortool.backends.devices import is_on_gpu
from tensortool.core import arguments
from tensortool.core.arguments import Axes, Sizes
from tensortool.core.nodata import NoData
from tensortool.core.resources import Device
from tensortool.core.spec import Array, DTypeLike
from tensortool.errors import DTypeError, OptionError, OptionTypeError, ShapeError
from tensortool.ops.binding import bind
from tensortool.ops.modes import Mode
from tensortool.ops.operator import Operator
from tensortool.ops.pool import Pool
from tensortool.ops.reshape import Flatten, Unflatten
from tensortool.ops.resize import Resize
from tensortool.ops.sizes import Size
from tensortool.ops.unpool import Unpool, Window, check_index_map
from tensortool.plan.resize import Convention
from tensortool.plan.unpool import UnpoolPlan


class Keywords(TypedDict, total=False):
    """What every function that computes takes, for their overloads."""

    axes: Axes | None
    dtype: DTypeLike | None
    device: Device
    threads: int | None


class ResizeKeywords(Keywords, total=False):
    convention: str | Convention
    out: Any
    spacing: float | Sequence[float | None] | None
    like: Named | None
    fill: float | None
    short_side: SupportsIndex | None
    long_side: SupportsIndex | None
    fit: Sizes | None
    shrink_only: bool
    multiple_of: SupportsIndex | None
    max_pixels: SupportsIndex | None
    min_pixels: SupportsIndex | None
    premultiply_alpha: bool
    labels: bool
    argmax: SupportsIndex | str | None
    nodata: NoData | None


@overload
def interpolate(
    x: Kind,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[ResizeKeywords],
) -> Kind: ...
@overload
def interpolate(
    x: HostArray,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[ResizeKeywords],
) -> Array: ...
@overload
def interpolate(
    x: object,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    **keywords: Unpack[ResizeKeywords],
) -> Any: ...
def interpolate(
    x: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    axes: Axes | None = None,
    convention: str | Convention = "torch",
    device: Device = "auto",
    threads: int | None = None,
    out: Any = None,
    spacing: float | Sequence[float | None] | None = None,
    like: Named | None = None,
    fill: float | None = None,
    short_side: SupportsIndex | None = None,
    long_side: SupportsIndex | None = None,
    fit: Sizes | None = None,
    shrink_only: bool = False,
    multiple_of: SupportsIndex | None = None,
    max_pixels: SupportsIndex | None = None,
    min_pixels: SupportsIndex | None = None,
    premultiply_alpha: bool = False,
    dtype: DTypeLike | None = None,
    labels: bool = False,
    argmax: SupportsIndex | str | None = None,
    nodata: NoData | None = None,
) -> Any:
    """Resize one to three axes of `x`, as `torch.nn.functional.interpolate` does.

    Args:
        x: An array, a `Named` array, a Pillow image, or anything that `numpy.asarray` takes.
        size: The new length of every axis, or of each; `None` as an entry keeps that axis.
        scale_factor: Instead of `size`, what to multiply the lengths by; they are rounded down.
            A `Fraction` is exact.
        mode: nearest, nearest-exact, linear, bilinear, trilinear, cubic, bicubic, area,
            average or lanczos; or a sequence with one for each axis. By default nearest, or for
            labels and arrays with coordinates nearest-exact.
        align_corners: Line up the centres of the corner samples, not their outer edges.
        recompute_scale_factor: Space the samples by the rounded size, not by `scale_factor`.
        antialias: Widen the filter when shrinking, so that every sample counts.
        axes: The axes to resize, by number or name. By default those named D, H, W or L,
            or else the last ones.
        convention: Whose arithmetic to reproduce: "torch", "torch-float", "pillow", "pillow-11",
            "opencv", "onnx", "onnxruntime", "tensorflow", "tensorflow-1", "scipy", "skimage" or
            "matlab". Or an `Onnx` or `OnnxRuntime` object that holds the attributes of a Resize
            node. If that has a mode, it is the default.
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
        out: An array of the result's shape and type to write into.
        spacing: Instead of `size`, the new distance between the samples of an array that `load`
            gave, in its own unit; `None` as an entry keeps that axis.
        like: Instead of `size`, another such array, onto whose grid to resample.
        fill: The value where that grid lies beyond `x`, if `x` has no no-data value. By default 0.
        short_side: Instead of `size`, the new length of the shortest of the axes; the others
            keep their proportion.
        long_side: The same for the longest. With `short_side`, the most that it may become.
        fit: Instead of `size`, a box: the result is the largest within it that keeps the
            proportions. `None` as an entry leaves that side free.
        shrink_only: Leave an axis that would grow as it is.
        multiple_of: Round each length to a multiple of this. It needs no other size, nor do the
            next two.
        max_pixels: Shrink in proportion to at most this many samples.
        min_pixels: Enlarge in proportion to at least this many.
        premultiply_alpha: Weight colours by the last channel of the axis named C.
        dtype: The result's type. The work is done in one that holds it and that of `x`.
        labels: Take the values as labels: the one with the most weight under the filter wins.
        argmax: An axis of class scores, to replace with the index of the first maximum.
        nodata: The value that marks holes, which are kept out of their neighbours. By default
            that of a loaded file, which "none" turns off. A masked array's mask marks them too.
    """
    resize = Resize.of(
        size,
        scale_factor,
        mode,
        align_corners,
        recompute_scale_factor,
        antialias,
        convention,
        short_side,
        long_side,
        None if spacing is None and like is None else size_by_coordinates(spacing, like),
        premultiply_alpha,
        dtype,
        labels,
        argmax,
        fill,
        fit,
        shrink_only,
        multiple_of,
        max_pixels,
        min_pixels,
    )
    if axes is None and is_pillow_image(x):
        is_plane = resize.axis_count in (None, 2) and resize.convention_axes is None
        axes = (0, 1) if is_plane else None
    context = context_of(arguments.axis_list(axes), resize.dtype)
    return apply(resize, x, context, device, threads, out, nodata)[0]


def size_by_coordinates(spacing: Any, like: Any) -> Size:
    from tensortool.ops.grids import GridOf, Spacing

    if like is None:
        return Spacing.of(spacing)
    if not isinstance(like, Named):
        raise OptionTypeError(f"`like` is what tensortool.load gives, not {type(like).__name__}")
    if spacing is not None:
        raise OptionError("give either `spacing` or `like`")
    return GridOf(like._spec)


class _PoolKeywords(Keywords, total=False):
    nodata: NoData | None


@overload
def adaptive_max_pool(
    x: Kind,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_PoolKeywords],
) -> Kind: ...
@overload
def adaptive_max_pool(
    x: HostArray,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_PoolKeywords],
) -> Array: ...
@overload
def adaptive_max_pool(
    x: Kind, output_size: Sizes, return_indices: Literal[True], **keywords: Unpack[_PoolKeywords]
) -> tuple[Kind, Kind]: ...
@overload
def adaptive_max_pool(
    x: HostArray,
    output_size: Sizes,
    return_indices: Literal[True],
    **keywords: Unpack[_PoolKeywords],
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool(
    x: object, output_size: Sizes, return_indices: bool = False, **keywords: Unpack[_PoolKeywords]
) -> Any: ...
def adaptive_max_pool(
    x: Any,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    axes: Axes | None = None,
    device: Device = "auto",
    threads: int | None = None,
    dtype: DTypeLike | None = None,
    nodata: NoData | None = None,
) -> Any:
    """Keep the maximum of each window, as PyTorch's `adaptive_max_pool1d`, `2d` and `3d` do.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        output_size: The number of windows on every axis, or on each; `None` as an entry keeps
            that axis.
        return_indices: Return `(values, indices)`. An index is int64, flat over the pooled
            axes, and points at a window's first maximum, or at its last NaN.
        axes: The axes to pool, by number or name. By default those named D, H, W or L,
            or else the last ones.
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
        dtype: The type to give the values.
        nodata: The value that marks holes, which never win. A masked array's mask does too.
    """
    pool = Pool.of(output_size, return_indices, dtype)
    context = context_of(arguments.axis_list(axes), pool.dtype)
    results = apply(pool, x, context, device, threads, nodata=nodata)
    return results if return_indices else results[0]


@overload
def max_unpool(
    x: Kind,
    indices: Any,
    kernel_size: Window | None = None,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Kind: ...
@overload
def max_unpool(
    x: HostArray,
    indices: Any,
    kernel_size: Window | None = None,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Array: ...
@overload
def max_unpool(
    x: object,
    indices: Any,
    kernel_size: Window | None = None,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Any: ...
def max_unpool(
    x: Any,
    indices: Any,
    kernel_size: Window | None = None,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
    *,
    axes: Axes | None = None,
    device: Device = "auto",
    threads: int | None = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """Put pooled values back among zeros, as PyTorch's `max_unpool1d`, `2d` and `3d` do.

    Args:
        x: The pooled values.
        indices: Their int64 index map. Of values with the same index, the last is kept.
        kernel_size: The pool's window. With `stride` and `padding` it only sets the size.
        stride: The pool's stride; by default `kernel_size`.
        padding: The pool's padding.
        output_size: The lengths that the axes had before pooling, or the whole shape of a
            batch. It is enough by itself, so it inverts an adaptive pool.
        axes: The axes that were pooled, by number or name. By default those named D, H, W
            or L, or else the last ones.
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
        dtype: The type to give the result.
    """
    (values, spec), (indices, index_spec) = unwrap(x), unwrap(indices)
    unpool = Unpool.of(kernel_size, stride, padding, output_size)
    context = context_of(arguments.axis_list(axes), arguments.optional_dtype(dtype))
    bound = bind_and_warn(unpool, x, spec, context)
    check_index_map(spec, index_spec)
    plan = cast(UnpoolPlan, bound.steps[0])
    if axes is None and not any(spec.names or ()):
        _check_whole_shape(unpool, plan, indices)
    if is_plain(x, device, threads) and type(indices) is np.ndarray and dtype is None:
        return cpu.unpool(plan, x, indices, threads)
    if is_on_gpu(values) != is_on_gpu(indices):
        raise DTypeError("the values and the index map must be on the same device")
    return wrap(run(bound.steps, (values, indices), device, threads)[0], bound.results[0])


def _check_whole_shape(unpool: Unpool, plan: UnpoolPlan, indices: Any) -> None:
    """Catch `output_size=x.shape` being read as more axes than `x` was pooled on."""
    outer, rank = plan.axes[0], len(plan.in_shape)
    is_whole_shape = (
        unpool.kernel_size is None and len(arguments.entries(unpool.output_size)) == rank >= 3
    )
    if not (is_whole_shape and isinstance(indices, np.ndarray) and indices.size):
        return
    if plan.in_shape[outer] == plan.plane[0] > 1 and indices.max() < math.prod(plan.plane[1:]):
        raise ShapeError(
            f"the output size {unpool.output_size} is read as {len(plan.axes)} pooled axes, "
            f"but every index points into the first slice of axis {outer}",
            hint="give the sizes of the pooled axes only, or say which they are with `axes`",
        )


Dim = SupportsIndex | str


@overload
def flatten(x: Kind, start_dim: Dim = 0, end_dim: Dim = -1, *, name: None = None) -> Kind: ...
@overload
def flatten(x: HostArray, start_dim: Dim = 0, end_dim: Dim = -1, *, name: None = None) -> Array: ...
@overload
def flatten(x: object, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str) -> Named: ...
@overload
def flatten(
    x: object, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str | None = None
) -> Any: ...
def flatten(x: Any, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str | None = None) -> Any:
    """Join the axes from `start_dim` to `end_dim`, as `torch.flatten` does; a view if it can be.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        start_dim: The first axis to join, by number or name.
        end_dim: The last axis to join.
        name: The name of the joined axis, which makes the result a `Named` array.
    """
    return _reshaped(Flatten(arguments.axis(start_dim), arguments.axis(end_dim), name), x)


NamedSizes = Sequence[tuple[str | None, SupportsIndex]]
SplitSizes = Sequence[SupportsIndex] | NamedSizes


@overload
def unflatten(x: Kind, dim: SupportsIndex | str, sizes: Sequence[SupportsIndex]) -> Kind: ...
@overload
def unflatten(x: HostArray, dim: SupportsIndex, sizes: Sequence[SupportsIndex]) -> Array: ...
@overload
def unflatten(x: object, dim: SupportsIndex | str, sizes: NamedSizes) -> Named: ...
@overload
def unflatten(x: object, dim: SupportsIndex | str, sizes: SplitSizes) -> Any: ...
def unflatten(x: Any, dim: SupportsIndex | str, sizes: SplitSizes) -> Any:
    """Return a view of `x` in which axis `dim` is split into several, as `torch.unflatten` does.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        dim: The axis to split, by number or name.
        sizes: The new lengths, of which one may be -1 to have it inferred; or `(name, length)`
            pairs, which make the result a `Named` array.
    """
    return _reshaped(Unflatten.of(dim, sizes), x)


def _reshaped(operator: Operator, x: Any) -> Any:
    """Apply an operator that only reshapes, which every kind of array can do for itself."""
    (array, spec), masked = unwrap(x), masked_array_in(x)
    (result,) = bind(operator, spec, context_of()).results
    return wrap((array if masked is None else masked).reshape(result.shape), result)
