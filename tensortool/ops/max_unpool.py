"""Max unpooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tensortool.core.axes import MOST_AXES, Axis, Names, choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops import arguments, arrays
from tensortool.ops.arguments import Axes, PerAxis, Sizes, entries, per_axis
from tensortool.ops.named import split_names, with_names
from tensortool.plan.unpool import UnpoolPlan

Lengths = SupportsIndex | Sequence[SupportsIndex]


def max_unpool(
    x: Any,
    indices: Any,
    kernel_size: Lengths | None = None,
    stride: Lengths | None = None,
    padding: Lengths = 0,
    output_size: Sizes | None = None,
    *,
    axes: Axes | None = None,
    device: str = "auto",
    threads: int | None = None,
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
    """
    (values, names), (indices, _) = split_names(x), split_names(indices)
    unpool = Unpool.of(kernel_size, stride, padding, output_size)
    plan = _plan(unpool, values.shape, arrays.dtype_of(values), arguments.axis_list(axes), names)
    check_index_map(plan, tuple(indices.shape), arrays.dtype_of(indices))
    if axes is None and names is None:
        _check_whole_shape(unpool, plan, indices)
    return with_names(arrays.unpool(plan, values, indices, device, threads), names)


def check_index_map(plan: UnpoolPlan, shape: Shape, dtype: DType) -> None:
    if (dtype.kind, dtype.itemsize) != ("i", 8):
        raise DTypeError(f"an index map must be int64, not {dtype}")
    if shape != plan.in_shape:
        raise ShapeError(f"the index map has shape {shape}, but the values {plan.in_shape}")


def _check_whole_shape(unpool: "Unpool", plan: UnpoolPlan, indices: Any) -> None:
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


class Unpool(NamedTuple):
    """The options of an unpool, apart from any input. `of` makes one and `check` vets it."""

    kernel_size: PerAxis[int] | None
    stride: PerAxis[int] | None
    padding: PerAxis[int]
    output_size: PerAxis[int | None]

    @classmethod
    def of(
        cls,
        kernel_size: Lengths | None = None,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        output_size: Sizes | None = None,
    ) -> "Unpool":
        integer = arguments.integer
        return cls(
            None if kernel_size is None else per_axis(kernel_size, integer, "a kernel size"),
            None if stride is None else per_axis(stride, integer, "a stride"),
            per_axis(padding, integer, "padding"),
            per_axis(output_size, arguments.optional_integer, "an output size"),
        )

    @property
    def axis_count(self) -> int | None:
        if count := arguments.entry_count(self.kernel_size, self.stride, self.padding):
            return count
        count = arguments.entry_count(self.output_size)
        return count - 2 if count and count > MOST_AXES else count

    def check(self) -> None:
        if self.kernel_size is None:
            if self.output_size is None:
                raise OptionError("give an output size or a kernel size")
            if self.stride is not None or any(entries(self.padding)):
                raise OptionError("stride and padding need a kernel size")
        arguments.entry_count(self.kernel_size, self.stride, self.padding)
        arguments.check_at_least(self.kernel_size, 1, "a kernel size")
        arguments.check_at_least(self.stride, 1, "a stride")
        arguments.check_at_least(self.padding, 0, "padding")
        arguments.check_at_least(self.output_size, 0, "an output size")

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        # Axes that are given or named settle how the output size is to be read.
        count = arguments.entry_count(self.kernel_size, self.stride, self.padding)
        if not (axes or spatial_axes(names)):
            count = self.axis_count
        return choose_axes(rank, axes, names, count, count_at_rank_3=2)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> UnpoolPlan:
        arguments.numeric(dtype)
        out_shape = list(shape)
        for position, (axis, size) in enumerate(zip(axes, self._sizes(shape, axes), strict=True)):
            out_shape[axis] = self._length(shape[axis], size, position, len(axes))
        arguments.check_addressable(out_shape)
        axes = tuple(sorted(axes))
        return UnpoolPlan(shape, tuple(out_shape), axes, tuple(out_shape[axis] for axis in axes))

    def _sizes(self, shape: Shape, axes: tuple[int, ...]) -> tuple[int | None, ...]:
        sizes = entries(self.output_size, len(axes))
        if len(sizes) == len(axes):
            return sizes
        if len(sizes) == len(shape):
            return tuple(sizes[axis] for axis in axes)
        if len(sizes) == len(axes) + 2:
            return sizes[2:]
        raise ShapeError(f"the output size {sizes} does not fit {len(axes)} unpooled axes")

    def _length(self, pooled: int, size: int | None, position: int, count: int) -> int:
        if self.kernel_size is None:
            return pooled if size is None else size
        kernel, stride, padding = (
            entries(option, count)[position]
            for option in (self.kernel_size, self.stride or self.kernel_size, self.padding)
        )
        default = (pooled - 1) * stride + kernel - 2 * padding
        if size is None:
            if default < 0:
                raise ShapeError(f"padding {padding} leaves a negative output length, {default}")
            return default
        if not default - stride < size < default + stride:
            raise ShapeError(
                f"kernel {kernel}, stride {stride} and padding {padding} unpool {pooled} values "
                f"to between {default - stride + 1} and {default + stride - 1}, not {size}",
                hint="give the output size alone to invert an adaptive pool",
            )
        return size


@functools.lru_cache(maxsize=4096)
def _plan(
    unpool: Unpool, shape: Shape, dtype: DType, axes: tuple[Axis, ...] | None, names: Names | None
) -> UnpoolPlan:
    unpool.check()
    shape = tuple(shape)
    if axes is None and names is None and _is_batch_of_signals(unpool, shape):
        axes = (2,)
    return unpool.plan(shape, dtype, unpool.choose_axes(len(shape), axes, names))


def _is_batch_of_signals(unpool: Unpool, shape: Shape) -> bool:
    """Recognise PyTorch's `max_unpool1d(x, indices, k, output_size=(N, C, L))`."""
    sizes = entries(unpool.output_size)
    is_scalar_kernel = isinstance(unpool.kernel_size, int)
    return is_scalar_kernel and len(shape) == len(sizes) == 3 and sizes[:2] == shape[:2]
