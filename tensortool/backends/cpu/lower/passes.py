"""A plan and the strides of its arrays, reduced to the fewest dimensions and passes."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

from tensortool.backends.cpu.lower.tables import KernelTable, as_picks, table_of, without_skipped
from tensortool.backends.cpu.records import LANES
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Means, Sampler, Taps

# Main memory keeps up with about this many rows that are read side by side.
MOST_ROWS_AT_ONCE = 16


class LoweredPass(NamedTuple):
    """A pass, with its table built."""

    arithmetic: Arithmetic
    dimension: int
    table: KernelTable
    index_stride: int = 0
    # For a pool: whether every earlier pass was on an inner axis.
    in_order: bool = True


class LoweredPlan(NamedTuple):
    """A plan over dimensions, each of which is one or more neighbouring axes."""

    # The shape before each pass, and after the last.
    shapes: list[Shape]
    passes: list[LoweredPass]
    source_strides: Shape
    target_strides: Shape
    # The type of the values between passes.
    work: DType


class _Axis(NamedTuple):
    length: int
    source_stride: int
    target_stride: int
    # The pass along it, unless it is left alone.
    planned: Pass | None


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


def lower(plan: Plan, source_strides: Shape, target_strides: Shape) -> LoweredPlan:
    arithmetic, work = plan.arithmetic, plan.work_dtype
    lengths, source, target, planned = _dimensions(plan, source_strides, target_strides)
    passes = []
    for dimension, (_, sampler, index_stride) in planned:
        passes.append(LoweredPass(arithmetic, dimension, table_of(sampler, work), index_stride))
    if arithmetic is Arithmetic.FIXED:
        passes = _skipping_unread_rows(plan, list(map(_simplified, repeat(plan), passes)))
    elif arithmetic is Arithmetic.FLOAT and plan.in_dtype.kind in "iu":
        passes = _picking_integers(plan, passes)
    elif plan.index_origin is not None:
        passes = _pooling_rows_first(passes, lengths)
    shapes, shape = [lengths], list(lengths)
    for each in passes:
        shape[each.dimension] = each.table.out_length
        shapes.append(tuple(shape))
    work = plan.in_dtype if passes[0].arithmetic is Arithmetic.PICK else work
    return LoweredPlan(shapes, passes, source, target, work)


def packed_strides(shape: Sequence[int]) -> Shape:
    strides: Shape = (1,)
    for length in shape[:0:-1]:
        strides = (strides[0] * length, *strides)
    return strides


def _dimensions(
    plan: Plan, source_strides: Shape, target_strides: Shape
) -> tuple[Shape, Shape, Shape, Iterable[tuple[int, Pass]]]:
    """Return their lengths and both strides, and the passes in order, each with its dimension."""
    shape, numbers, is_plain = plan.in_shape, [], plan.arithmetic is not Arithmetic.MAX
    for number, sampler, _ in plan.passes:
        numbers.append(number)
        is_plain = is_plain and type(sampler) is not Means
    if is_plain and 1 not in shape and not _leaves_neighbours(len(shape), *numbers):
        return shape, source_strides, target_strides, zip(numbers, plan.passes, strict=True)
    planned: list[Pass | None] = [None] * len(plan.in_shape)
    for each in plan.passes:
        planned[each.axis] = each
    axes: list[_Axis] = []
    for axis in map(_Axis, plan.in_shape, source_strides, target_strides, planned):
        if axis.planned is None and axis.length == 1:
            continue
        is_mean = axis.planned and type(axis.planned.sampler) is Means
        for part in _folded(plan, axis) if is_mean else (axis,):
            if axes and (joined := _joined(plan, axes[-1], part)):
                axes[-1] = joined
            else:
                axes.append(part)
    lengths, source, target, _ = zip(*axes, strict=True)
    found = {a.planned.axis: (at, a.planned) for at, a in enumerate(axes) if a.planned}
    # The outer one of two pooled axes may have been joined to the inner.
    return lengths, source, target, [found[number] for number in numbers if number in found]


@functools.cache
def _leaves_neighbours(rank: int, *planned: int) -> bool:
    return any(axis not in planned and axis - 1 not in planned for axis in range(1, rank))


def _folded(plan: Plan, axis: _Axis) -> tuple[_Axis, ...]:
    """Return an axis of long, equal means as two, a row for each window, if rows are too few."""
    length, source_stride, target_stride, planned = axis
    assert planned is not None
    outputs = planned.sampler.out_length
    window, rest = divmod(length, outputs)
    if (
        rest
        or min(window, outputs) < LANES // 4
        or math.prod(plan.in_shape) // length >= LANES // 4
    ):
        return (axis,)
    mean = planned._replace(sampler=Means(window, 1))
    rows = _Axis(outputs, window * source_stride, target_stride, None)
    return rows, _Axis(window, source_stride, target_stride, mean)


def _joined(plan: Plan, outer: _Axis, inner: _Axis) -> _Axis | None:
    """Join neighbours that are both left alone, or both pooled with the inner one whole."""
    if outer.source_stride != inner.source_stride * inner.length:
        return None
    length = outer.length * inner.length
    if outer.planned is None and inner.planned is None:
        contiguous = outer.target_stride == inner.target_stride * inner.length
        return inner._replace(length=length) if contiguous else None
    if (
        plan.arithmetic is Arithmetic.MAX
        and outer.planned is not None
        and inner.planned is not None
        and inner.planned.sampler.out_length == 1
        and inner.planned.sampler.span(0, 1) == (0, inner.length)
        and outer.planned.index_stride == inner.planned.index_stride * inner.length
    ):
        rows = outer.planned.sampler
        planned = inner.planned._replace(sampler=_WholeRows(length, rows.out_length, rows))
        return _Axis(length, inner.source_stride, outer.target_stride, planned)
    return None


def _pooling_rows_first(passes: list[LoweredPass], shape: Shape) -> list[LoweredPass]:
    """Where an index map can settle ties, shrink the outer axes before the costly innermost."""
    inner, outer = passes[0], passes[-1]
    rows, run = outer.table, math.prod(shape[inner.dimension :])
    shrinks = rows.in_length >= 2 * rows.out_length and rows.most_taps <= MOST_ROWS_AT_ONCE
    if not (shrinks and outer.dimension < inner.dimension and run >= 2 * LANES):
        return passes
    return [outer, *(each._replace(in_order=False) for each in passes[-2::-1])]


def _simplified(plan: Plan, blend: LoweredPass) -> LoweredPass:
    """Return the pass as a pick, if each of its outputs copies one sample."""
    table = blend.table
    picked = table.in_length % table.out_length == 0 and as_picks(table, plan.work_dtype)
    return LoweredPass(Arithmetic.PICK, blend.dimension, picked) if picked else blend


def _picking_integers(plan: Plan, passes: list[LoweredPass]) -> list[LoweredPass]:
    """Return the passes as picks, if all are. Blending can change floats and long integers."""
    if plan.in_dtype != plan.out_dtype or plan.in_dtype.itemsize > 2:
        return passes
    simplified = [_simplified(plan, each) for each in passes]
    return simplified if all(each.arithmetic is Arithmetic.PICK for each in simplified) else passes


def _skipping_unread_rows(plan: Plan, passes: list[LoweredPass]) -> list[LoweredPass]:
    """Fixed point must filter rows first; spare it those that the second pass never reads."""
    if len(passes) != 2:
        return passes
    across, down = passes
    is_sparse = 4 * down.table.most_taps * down.table.out_length < 3 * down.table.in_length
    if down.dimension > across.dimension or not is_sparse:
        return passes
    if down.arithmetic is Arithmetic.PICK:
        return [down, across]
    picked, dense = without_skipped(down.table, plan.work_dtype)
    picking = LoweredPass(Arithmetic.PICK, down.dimension, picked)
    return [picking, across, down._replace(table=dense)]
