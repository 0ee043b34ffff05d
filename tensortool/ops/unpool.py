"""The operator of `max_unpool` and `max-unpool`."""

from collections.abc import Sequence
from typing import NamedTuple, Self, SupportsIndex

from tensortool.core import arguments
from tensortool.core.arguments import Axes, PerAxis, Sizes, entries, per_axis
from tensortool.core.axes import LEAST_IMAGE_SIDE, MOST_AXES, Axis, Names, choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.axes import AxisOptions
from tensortool.ops.sizes import differing_axes, sizes_from
from tensortool.plan.unpool import UnpoolPlan
from tensortool.steps.windows import CheckWindows, WindowBounds

Lengths = SupportsIndex | Sequence[SupportsIndex]


class Unpool(NamedTuple):
    """The `Operator` of `max_unpool`, whose options `of` takes."""

    kernel_size: PerAxis[int] | None
    stride: PerAxis[int] | None
    padding: PerAxis[int]
    output_size: PerAxis[int | None]
    axes: tuple[Axis, ...] | None
    # Whether to say so if the indices do not look like those of a pool of the output.
    checks_windows: bool = False

    @classmethod
    def of(
        cls,
        kernel_size: Lengths | None = None,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        output_size: Sizes | None = None,
        axes: Axes | None = None,
    ) -> "Unpool":
        integer = arguments.integer
        return cls(
            None if kernel_size is None else per_axis(kernel_size, integer, "a kernel size"),
            None if stride is None else per_axis(stride, integer, "a stride"),
            per_axis(padding, integer, "padding"),
            per_axis(output_size, arguments.optional_integer, "an output size"),
            arguments.axis_list(axes),
        )

    @property
    def axis_count(self) -> int | None:
        if count := arguments.entry_count(self.kernel_size, self.stride, self.padding):
            return count
        count = arguments.entry_count(self.output_size)
        return count - 2 if count and count > MOST_AXES else count

    @property
    def copies_values(self) -> bool:
        return False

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

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        is_bare = self.axes is None and not any(spec.names or ())
        axes = (2,) if is_bare and self._is_batch_of_signals(spec.shape) else self.axes
        chosen = self.choose_axes(len(spec.shape), axes, spec.names)
        plan = self.plan(spec.shape, spec.dtype, chosen)
        if not self.checks_windows:
            return (plan,)
        windows = {
            axis: self._windows(plan.in_shape[axis], plan.out_shape[axis], position, len(chosen))
            for position, axis in enumerate(chosen)
        }
        corner = (0,) * len(spec.shape)
        return CheckWindows(
            plan.axes, plan.plane, tuple(map(windows.__getitem__, plan.axes)), corner
        ), plan

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        if size_from is not None and len(size_from.shape) == len(spec.shape):
            axes, names = self._axes_pooled_from(size_from, spec, options, note)
        else:
            axes, names = options.choose(self, spec.shape, spec.names, note)
        unpool = self._replace(axes=axes, checks_windows=True)
        if size_from is not None:
            sizes = sizes_from(size_from, spec._replace(names=names), axes, options, note)
            return unpool._replace(output_size=sizes), names
        if not (options.axes or names) and _is_doubtful(self.plan(spec.shape, spec.dtype, axes)):
            _note_reading(axes, note)
        return unpool, names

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
        kernel, stride, padding = self._kernel(position, count)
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

    def _kernel(self, position: int, count: int) -> tuple[int, ...]:
        """Return the kernel's size, stride and padding on one of `count` axes."""
        assert self.kernel_size is not None
        options = self.kernel_size, self.stride or self.kernel_size, self.padding
        return tuple(entries(option, count)[position] for option in options)

    def _windows(self, pooled: int, length: int, position: int, count: int) -> WindowBounds:
        if self.kernel_size is None:
            return WindowBounds.plausible(pooled, length)
        kernel, stride, padding = self._kernel(position, count)
        return WindowBounds(stride, -padding, kernel - padding)

    def _is_batch_of_signals(self, shape: Shape) -> bool:
        """Recognise PyTorch's `max_unpool1d(x, indices, k, output_size=(N, C, L))`."""
        sizes = entries(self.output_size)
        is_scalar_kernel = isinstance(self.kernel_size, int)
        return is_scalar_kernel and len(shape) == len(sizes) == 3 and sizes[:2] == shape[:2]

    def _axes_pooled_from(
        self, original: ArraySpec, spec: ArraySpec, options: AxisOptions, note: Note
    ) -> tuple[tuple[int, ...], Names | None]:
        """Apply the rules to the array that was pooled, whose shape says more than the values'."""
        names, changed = spec.names or original.names, differing_axes(original, spec.shape)
        is_stated, is_named = options.axes or self.axis_count, spatial_axes(names)
        if is_stated or is_named or len(changed) < 2:
            axes, names = options.choose(self, original.shape, names, note)
            if is_stated:
                return axes, names
        else:
            axes = tuple(range(changed[0], changed[-1] + 1))[:MOST_AXES]
        # An axis that kept its length may have been pooled with `none`, or not at all.
        if set(changed) < set(axes) or (is_named and set(changed) & set(axes)):
            if set(changed) != set(axes):
                _note_reading(axes, note)
            return axes, names
        return self.choose_axes(len(spec.shape), changed, None), names


def check_index_map(values: ArraySpec, indices: ArraySpec) -> None:
    if (indices.dtype.kind, indices.dtype.itemsize) != ("i", 8):
        raise DTypeError(f"an index map must be int64, not {indices.dtype}")
    if indices.shape != values.shape:
        raise ShapeError(f"the index map has shape {indices.shape}, but the values {values.shape}")


def _is_doubtful(plan: UnpoolPlan) -> bool:
    """Tell whether a bare array may have been pooled on other axes, which would give no error."""
    shape = plan.in_shape
    if len(shape) not in (3, 4):
        return False
    if len(plan.axes) == 3:  # the whole shape may have been given for a pool over two axes
        return plan.out_shape[-3] == shape[-3]
    # A picture that was pooled to a few pixels is too small for the guess at channels last.
    return len(plan.axes) == 2 and shape[-1] in (3, 4) and max(shape[-3:]) < LEAST_IMAGE_SIDE


def _note_reading(axes: tuple[int, ...], note: Note) -> None:
    note(f"the indices are read as flat over axes {','.join(map(str, axes))}; --axes changes that")
