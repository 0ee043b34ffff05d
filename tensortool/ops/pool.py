"""Adaptive max pooling."""

from typing import Any, NamedTuple, Self

from tensortool.core import arguments
from tensortool.core.arguments import Axes, PerAxis, Sizes
from tensortool.core.axes import Axis, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.nodata import nodata_of
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import OptionTypeError
from tensortool.ops.axes import AxisOptions
from tensortool.plan.passes import Plan, plan_pool
from tensortool.steps.values import conversion


class Pool(NamedTuple):
    """The `Operator` of `adaptive_max_pool`, whose options `of` takes."""

    output_size: PerAxis[int | None]
    return_indices: bool
    axes: tuple[Axis, ...] | None
    # The type that the result will be given, whose precision the work must have.
    dtype: DType | None

    @classmethod
    def of(
        cls,
        output_size: Sizes,
        return_indices: bool = False,
        axes: Axes | None = None,
        dtype: Any = None,
    ) -> "Pool":
        return cls(
            arguments.per_axis(output_size, arguments.optional_integer, "an output size"),
            bool(return_indices),
            arguments.axis_list(axes),
            arguments.optional_dtype(dtype),
        )

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.output_size)

    @property
    def copies_values(self) -> bool:
        return False

    def check(self) -> None:
        if self.output_size is None:
            raise OptionTypeError("an output size is needed", hint="write (None,) to keep an axis")
        arguments.check_at_least(self.output_size, 0, "an output size")

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        return choose_axes(rank, axes, names, self.axis_count, count_at_rank_3=2)

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        axes = self.choose_axes(len(spec.shape), self.axes, spec.names)
        work = arguments.holding_both(spec.dtype, self.dtype)
        plan, nodata = self.plan(spec.shape, work, axes), nodata_of(spec)
        pooling: tuple[Step, ...] = (plan,)
        if _stretches_rows_that_shrink(plan):
            from tensortool.steps.windows import with_repeated_windows

            pooling = with_repeated_windows(plan)
        if nodata is None:
            return *conversion(spec.dtype, work), *pooling
        from tensortool.steps.nodata import LowerHoles

        pooling = LowerHoles(nodata), *pooling, LowerHoles(nodata, undoes=True)
        return *conversion(spec.dtype, work, nodata), *pooling

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        axes, names = options.choose(self, spec.shape, spec.names, note)
        return self._replace(axes=axes), names

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        arguments.check_not_empty(shape, axes)
        sizes = {
            axis: shape[axis] if size is None else size
            for axis, size in zip(axes, arguments.entries(self.output_size, len(axes)), strict=True)
        }
        plan = plan_pool(shape, arguments.numeric(dtype), sizes, self.return_indices)
        arguments.check_addressable(plan.out_shape)
        return plan


def _stretches_rows_that_shrink(plan: Plan) -> bool:
    growth = [each.sampler.out_length / each.sampler.in_length for each in plan.passes]
    return len(growth) > 1 and growth[0] > 4 and 0 < min(growth) < 1
