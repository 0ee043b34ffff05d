"""The operator of `adaptive_max_pool` and `adaptive-maxpool`."""

from typing import Any, NamedTuple

from tensortool.core import arguments
from tensortool.core.arguments import Sizes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import ignore
from tensortool.core.spec import ArraySpec, DType, nodata_of
from tensortool.errors import OptionTypeError
from tensortool.ops.operator import Bound, Context, transformed_axes
from tensortool.ops.sizes import Lengths
from tensortool.plan.passes import Plan, plan_pool
from tensortool.steps.values import conversion


class Pool(NamedTuple):
    """The `Operator` that keeps each window's maximum. `of` takes `adaptive_max_pool`'s options."""

    size: Lengths
    return_indices: bool
    # The type that the result will be given, whose precision the work must have.
    dtype: DType | None

    @classmethod
    def of(cls, output_size: Sizes, return_indices: bool = False, dtype: Any = None) -> "Pool":
        size = Lengths.of(output_size, "an output size")
        return cls(size, bool(return_indices), arguments.optional_dtype(dtype))

    @property
    def copies_values(self) -> bool:
        return False

    def check(self) -> None:
        if self.size.lengths is None:
            raise OptionTypeError("an output size is needed", hint="write (None,) to keep an axis")
        arguments.check_at_least(self.size.lengths, 0, "an output size")

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        notes: list[str] = []
        given, count = context.axis_options.axes, self.size.axis_count
        spec, axes = transformed_axes(spec, given, count, 2, context.is_command, notes.append)
        work = arguments.holding_both(spec.dtype, self.dtype)
        plan = self.plan(spec.shape, work, axes)
        steps: tuple[Step, ...] = (plan,)
        if _stretches_rows_that_shrink(plan):
            from tensortool.steps.windows import with_repeated_windows

            steps = with_repeated_windows(plan)
        if (nodata := nodata_of(spec)) is not None:
            from tensortool.steps.nodata import LowerNodata

            steps = LowerNodata(nodata), *steps, LowerNodata(nodata, undoes=True)
        return Bound(spec, conversion(spec.dtype, work, nodata) + steps, axes, notes)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        """Plan the pool of plain values, with none of the steps around it."""
        arguments.check_not_empty(shape, axes)
        targets = self.size.targets(ArraySpec(shape, dtype), axes, ignore)
        lengths = {axis: target.length for axis, target in zip(axes, targets, strict=True)}
        plan = plan_pool(shape, arguments.numeric(dtype), lengths, self.return_indices)
        arguments.check_addressable(plan.out_shape)
        return plan


def _stretches_rows_that_shrink(plan: Plan) -> bool:
    """Tell whether the first pass grows an axis greatly, and a later one shrinks another."""
    growth = [each.sampler.out_length / each.sampler.in_length for each in plan.passes]
    return len(growth) > 1 and growth[0] > 4 and 0 < min(growth) < 1
