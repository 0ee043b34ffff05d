"""A plan and the strides of its arrays, reduced to the fewest dimensions and passes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tensortool.backends.cpu.records import LANES
from tensortool.backends.cpu.tables import Prepared, table_of, without_skipped
from tensortool.core.boxes import Shape
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Sampler, Taps

# Main memory keeps up with about this many rows that are read side by side.
MOST_ROWS_AT_ONCE = 16


class Step(NamedTuple):
    """A pass, with its table built."""

    arithmetic: Arithmetic
    dimension: int
    table: Prepared
    index_stride: int = 0
    # For a pool: whether every earlier pass was on an inner axis.
    in_order: bool = True


class Layout(NamedTuple):
    # The shape before each step, and after the last.
    shapes: list[Shape]
    steps: list[Step]
    source_strides: Shape
    target_strides: Shape


class _Axis(NamedTuple):
    length: int
    source_stride: int
    target_stride: int
    step: Pass | None


@dataclass(frozen=True)
class _WholeRows(Sampler):
    """Windows of whole rows, counted in the elements of those rows."""

    rows: Sampler

    @property
    def reach(self) -> int:
        return self.rows.reach * self.in_length // self.rows.in_length

    def taps(self, start: int, stop: int) -> Taps:
        windows, width = self.rows.taps(start, stop), self.in_length // self.rows.in_length
        return Taps(windows.first * width, windows.count * width)


def lay_out(plan: Plan, source_strides: Shape, target_strides: Shape) -> Layout:
    passes = {step.axis: step for step in plan.passes}
    axes: list[_Axis] = []
    for position, sides in enumerate(
        zip(plan.in_shape, source_strides, target_strides, strict=True)
    ):
        axis = _Axis(*sides, passes.get(position))
        if axis.length == 1 and axis.step is None:
            continue
        if axes and (joined := _joined(plan, axes[-1], axis)):
            axes[-1] = joined
        else:
            axes.append(axis)

    found = {
        axis.step.axis: (dimension, axis.step) for dimension, axis in enumerate(axes) if axis.step
    }
    steps = [
        Step(plan.arithmetic, dimension, table_of(step.sampler, plan.work_dtype), step.index_stride)
        for dimension, step in (found[axis] for axis in passes if axis in found)
    ]
    lengths, source, target, _ = zip(*axes, strict=True)
    shapes = [lengths]
    steps = _skipping_unread_rows(plan, _pooling_rows_first(plan, steps, lengths))
    for step in steps:
        shape = list(shapes[-1])
        shape[step.dimension] = step.table.out_length
        shapes.append(tuple(shape))
    return Layout(shapes, steps, source, target)


def _joined(plan: Plan, outer: _Axis, inner: _Axis) -> _Axis | None:
    """Join neighbours that are both left alone, or both pooled with the inner one whole."""
    if outer.source_stride != inner.source_stride * inner.length:
        return None
    length = outer.length * inner.length
    if outer.step is None and inner.step is None:
        contiguous = outer.target_stride == inner.target_stride * inner.length
        return inner._replace(length=length) if contiguous else None
    if (
        plan.arithmetic is Arithmetic.MAX
        and outer.step is not None
        and inner.step is not None
        and inner.step.sampler.out_length == 1
        and inner.step.sampler.span(0, 1) == (0, inner.length)
        and outer.step.index_stride == inner.step.index_stride * inner.length
    ):
        rows = outer.step.sampler
        step = inner.step._replace(sampler=_WholeRows(length, rows.out_length, rows))
        return _Axis(length, inner.source_stride, outer.target_stride, step)
    return None


def _pooling_rows_first(plan: Plan, steps: list[Step], shape: Shape) -> list[Step]:
    """Where an index map can settle ties, shrink the outer axes before the costly innermost."""
    inner, outer = steps[0], steps[-1]
    rows, run = outer.table, math.prod(shape[inner.dimension :])
    shrinks = rows.in_length >= 2 * rows.out_length and rows.most_taps <= MOST_ROWS_AT_ONCE
    if plan.index_origin is None or not (
        shrinks and outer.dimension < inner.dimension and run >= 2 * LANES
    ):
        return steps
    return [outer, *(step._replace(in_order=False) for step in steps[-2::-1])]


def _skipping_unread_rows(plan: Plan, steps: list[Step]) -> list[Step]:
    """Fixed point must filter rows first; spare it those that the second pass never reads."""
    if plan.arithmetic is not Arithmetic.FIXED or len(steps) != 2:
        return steps
    across, down = steps
    is_sparse = 4 * down.table.most_taps * down.table.out_length < 3 * down.table.in_length
    if down.dimension > across.dimension or not is_sparse:
        return steps
    picked, dense = without_skipped(down.table, plan.work_dtype)
    return [Step(Arithmetic.PICK, down.dimension, picked), across, down._replace(table=dense)]
