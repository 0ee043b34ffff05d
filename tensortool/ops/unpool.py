"""The operator of `max_unpool` and `max-unpool`."""

from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

from tensortool.core import arguments
from tensortool.core.arguments import PerAxis, Sizes, entries, per_axis
from tensortool.core.axes import LEAST_IMAGE_SIDE, MOST_AXES, choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.operator import Bound, Context, transformed_axes
from tensortool.ops.sizes import Lengths, SizeOf, differing_axes
from tensortool.plan.unpool import UnpoolPlan

# The size, stride or padding of a window: one number for every axis, or one for each.
Window = SupportsIndex | Sequence[SupportsIndex]


class Unpool(NamedTuple):
    """The `Operator` that puts maxima back in place. `of` takes the options of `max_unpool`."""

    kernel_size: PerAxis[int] | None
    stride: PerAxis[int] | None
    padding: PerAxis[int]
    # Lengths may also be a whole shape. With None, the lengths follow from the kernel.
    size: Lengths | SizeOf | None

    @classmethod
    def of(
        cls,
        kernel_size: Window | None = None,
        stride: Window | None = None,
        padding: Window = 0,
        output_size: Sizes | None = None,
    ) -> "Unpool":
        integer = arguments.integer
        return cls(
            None if kernel_size is None else per_axis(kernel_size, integer, "a kernel size"),
            None if stride is None else per_axis(stride, integer, "a stride"),
            padding if type(padding) is int else per_axis(padding, integer, "padding"),
            None if output_size is None else Lengths.of(output_size, "an output size"),
        )

    @property
    def output_size(self) -> PerAxis[int | None]:
        """The lengths that were given, if any."""
        return self.size.lengths if isinstance(self.size, Lengths) else None

    @property
    def copies_values(self) -> bool:
        return False

    def check(self) -> None:
        if self.kernel_size is None:
            if self.size is None:
                raise OptionError("give an output size or a kernel size")
            if self.stride is not None or any(entries(self.padding)):
                raise OptionError("stride and padding need a kernel size")
        arguments.entry_count(self.kernel_size, self.stride, self.padding)
        arguments.check_at_least(self.kernel_size, 1, "a kernel size")
        arguments.check_at_least(self.stride, 1, "a stride")
        arguments.check_at_least(self.padding, 0, "padding")
        arguments.check_at_least(self.output_size, 0, "an output size")

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        notes: list[str] = []
        unpool, original = self, context.reference
        if original is not None and len(original.shape) == len(spec.shape):
            spec, axes = self._axes_pooled_from(original, spec, context, notes.append)
        else:
            spec, axes = self._choose_axes(spec, context, notes.append)
        if isinstance(self.size, SizeOf):
            lengths = self.size.within(context).lengths(spec, axes, notes.append)
            unpool = self._replace(size=Lengths(lengths))
        plan = unpool.plan(spec.shape, spec.dtype, axes)
        if not context.is_command:
            return Bound(spec, (plan,), axes, notes)
        if not (original or context.axis_options.axes or spec.names) and _is_doubtful(plan):
            _note_reading(axes, notes.append)
        return Bound(spec, (self._window_check(plan, axes), plan), axes, notes)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> UnpoolPlan:
        """Plan the unpool of values of this shape."""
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

    def _window_check(self, plan: UnpoolPlan, axes: tuple[int, ...]) -> Step:
        """Return the step that notes indices which no pool of the output could have given."""
        from tensortool.steps.windows import CheckWindows, WindowBounds

        windows = []
        for axis in plan.axes:
            if self.kernel_size is None:
                windows.append(WindowBounds.plausible(plan.in_shape[axis], plan.out_shape[axis]))
            else:
                kernel, stride, padding = self._kernel(axes.index(axis), len(axes))
                windows.append(WindowBounds(stride, -padding, kernel - padding))
        return CheckWindows(plan.axes, plan.plane, tuple(windows), (0,) * len(plan.in_shape))

    def _choose_axes(
        self, spec: ArraySpec, context: Context, note: Note
    ) -> tuple[ArraySpec, tuple[int, ...]]:
        given = context.axis_options.axes
        if given is None and not any(spec.names or ()) and self._is_batch_of_signals(spec.shape):
            given = (2,)
        count = arguments.entry_count(self.kernel_size, self.stride, self.padding)
        # Axes that are given or named settle how the output size is to be read.
        if not (count or given or spatial_axes(spec.names)):
            count = arguments.entry_count(self.output_size)
            count = count - 2 if count and count > MOST_AXES else count
        return transformed_axes(spec, given, count, 2, context.is_command, note)

    def _is_batch_of_signals(self, shape: Shape) -> bool:
        """Recognise PyTorch's `max_unpool1d(x, indices, k, output_size=(N, C, L))`."""
        sizes = entries(self.output_size)
        is_scalar_kernel = isinstance(self.kernel_size, int)
        return is_scalar_kernel and len(shape) == len(sizes) == 3 and sizes[:2] == shape[:2]

    def _axes_pooled_from(
        self, original: ArraySpec, spec: ArraySpec, context: Context, note: Note
    ) -> tuple[ArraySpec, tuple[int, ...]]:
        """Choose the axes by the array that was pooled, whose shape says more than the values'."""
        names, changed = spec.names or original.names, differing_axes(original, spec)
        count = arguments.entry_count(self.kernel_size, self.stride, self.padding)
        is_stated, is_named = context.axis_options.axes or count, spatial_axes(names)
        if is_stated or is_named or len(changed) < 2:
            original, axes = self._choose_axes(original._replace(names=names), context, note)
            names = original.names
        else:
            axes = tuple(range(changed[0], changed[-1] + 1))[:MOST_AXES]
        spec = spec._replace(names=names)
        if is_stated:
            return spec, axes
        # An axis that kept its length may have been pooled with `none`, or not at all.
        if set(changed) < set(axes) or (is_named and set(changed) & set(axes)):
            if set(changed) != set(axes):
                _note_reading(axes, note)
            return spec, axes
        return spec, choose_axes(len(spec.shape), changed, None, None, 2)


def check_index_map(values: ArraySpec, indices: ArraySpec) -> None:
    """Refuse an index map that cannot belong to these values."""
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
