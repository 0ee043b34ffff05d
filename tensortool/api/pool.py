"""Pooling and unpooling from Python."""

import math
from typing import Any, Literal, Unpack, cast, overload

import numpy as np

from tensortool.api import arrays
from tensortool.api.arrays import Keywords
from tensortool.api.named import HostArray, Kind, apply, unwrap, wrap
from tensortool.backends.devices import dtype_of, is_on_gpu
from tensortool.core.arguments import Axes, Sizes, entries, optional_dtype
from tensortool.core.nodata import NoData
from tensortool.core.resources import Device
from tensortool.core.spec import Array, ArraySpec, DTypeLike
from tensortool.errors import DTypeError, ShapeError
from tensortool.ops.pitfalls import warn_of_channels_last, warn_of_palette
from tensortool.ops.pool import Pool
from tensortool.ops.unpool import Lengths, Unpool, check_index_map
from tensortool.plan.unpool import UnpoolPlan


class _Keywords(Keywords, total=False):
    nodata: NoData | None


@overload
def adaptive_max_pool(
    x: Kind,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Kind: ...
@overload
def adaptive_max_pool(
    x: HostArray,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Array: ...
@overload
def adaptive_max_pool(
    x: Kind, output_size: Sizes, return_indices: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Kind, Kind]: ...
@overload
def adaptive_max_pool(
    x: HostArray, output_size: Sizes, return_indices: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool(
    x: object, output_size: Sizes, return_indices: bool = False, **keywords: Unpack[_Keywords]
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
    pool = Pool.of(output_size, return_indices, axes, dtype)
    if axes is None and pool.axis_count in (None, 2):
        warn_of_channels_last(x)
    warn_of_palette(x)
    results = apply(pool, x, pool.dtype, device, threads, nodata=nodata)
    return tuple(results) if return_indices else results[0]


@overload
def max_unpool(
    x: Kind,
    indices: Any,
    kernel_size: Lengths | None = None,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Kind: ...
@overload
def max_unpool(
    x: HostArray,
    indices: Any,
    kernel_size: Lengths | None = None,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Array: ...
@overload
def max_unpool(
    x: object,
    indices: Any,
    kernel_size: Lengths | None = None,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    output_size: Sizes | None = None,
    **keywords: Unpack[Keywords],
) -> Any: ...
def max_unpool(
    x: Any,
    indices: Any,
    kernel_size: Lengths | None = None,
    stride: Lengths | None = None,
    padding: Lengths = 0,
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
    (values, known), (indices, _) = unwrap(x), unwrap(indices)
    unpool = Unpool.of(kernel_size, stride, padding, output_size, axes)
    spec, index_spec = (ArraySpec(tuple(a.shape), dtype_of(a)) for a in (values, indices))
    steps, (result,) = arrays.steps_for(
        unpool, spec.shape, spec.dtype, known, optional_dtype(dtype)
    )
    check_index_map(spec, index_spec)
    if axes is None and not any(result.names or ()):
        _check_whole_shape(unpool, cast(UnpoolPlan, steps[0]), indices)
    if is_on_gpu(values) != is_on_gpu(indices):
        raise DTypeError("the values and the index map must be on the same device")
    return wrap(arrays.run(steps, (values, indices), device, threads)[0], result)


def _check_whole_shape(unpool: Unpool, plan: UnpoolPlan, indices: Any) -> None:
    """Catch `output_size=x.shape` being read as more axes than `x` was pooled on."""
    outer, rank = plan.axes[0], len(plan.in_shape)
    is_whole_shape = unpool.kernel_size is None and len(entries(unpool.output_size)) == rank >= 3
    if not (is_whole_shape and isinstance(indices, np.ndarray) and indices.size):
        return
    if plan.in_shape[outer] == plan.plane[0] > 1 and indices.max() < math.prod(plan.plane[1:]):
        raise ShapeError(
            f"the output size {unpool.output_size} is read as {len(plan.axes)} pooled axes, "
            f"but every index points into the first slice of axis {outer}",
            hint="give the sizes of the pooled axes only, or say which they are with `axes`",
        )
