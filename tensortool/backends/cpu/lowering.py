"""Lowering a plan: reducing it to the fewest dimensions and passes, and building their tables."""

import array
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np

from tensortool.backends.cpu import runtime
from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.records import FIELD_BYTES, LANES, Table
from tensortool.backends.cpu.runtime import BoundedCache, address_of
from tensortool.core.boxes import Shape
from tensortool.core.spec import INDEX_DTYPE, DType
from tensortool.plan.formulas import OPTION_COUNT, Formula, Formulated, shift_for
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.resize import FixedPoint
from tensortool.plan.taps import Cropped, Integers, Means, Sampler, Taps, picks, uncropped


class KernelTable(NamedTuple):
    """The taps of a whole axis, with the record that points kernels at them."""

    taps: Taps
    in_length: int
    out_length: int
    fewest_taps: int
    most_taps: int
    # Whether the taps of each output are distinct samples, none of them clamped.
    is_inside: bool
    record: Table
    nbytes: int

    def spans(self, ranges: Integers) -> Integers:
        """Return the start and stop of the samples read, for each start and stop of outputs."""
        ends = ranges - (0, 1)
        spans: Integers = self.taps.first[ends]
        spans[:, 1] += (self.taps.count[ends[:, 1]] - 1) * self.taps.step
        np.minimum(np.maximum(spans, 0, out=spans), self.in_length - 1, out=spans)
        spans[:, 1] += 1
        return spans


class OwnTable(NamedTuple):
    """A table rearranged for one kernel, and the arrays that its record points at."""

    record: Table
    arrays: tuple[object, ...] = ()
    nbytes: int = 0


# Compiled code evaluates a formula for this many outputs at a time.
OUTPUTS_AT_ONCE = 8
MOST_KEPT_OF_A_BAND = 512 << 10
_tables: BoundedCache[KernelTable] = BoundedCache(capacity=32 << 20, entries=512)


def table_of(sampler: Sampler, work: DType) -> KernelTable:
    """Return a sampler's taps in the form that the kernels read."""
    if kept := _tables.slot(sampler, work):
        return kept[0]
    table = _compiled(sampler, work) or _by_numpy(sampler, work)
    if is_worth_keeping([sampler], table.nbytes):
        _tables.keep(kept, table, table.nbytes)
    return table


def is_worth_keeping(samplers: Iterable[Sampler], nbytes: int) -> bool:
    """Tell whether to cache a table or a program of this size.

    Bands of planes recur with every plane, but a piece of a long axis is seldom seen twice.
    """
    return nbytes <= MOST_KEPT_OF_A_BAND or not any(isinstance(s, Cropped) for s in samplers)


def without_skipped(table: KernelTable, work: DType) -> tuple[KernelTable, KernelTable]:
    """Split a table whose taps lie inside the axis: pick the samples read, then weigh those."""
    taps = table.taps
    first = taps.count.cumsum() - taps.count
    wanted = np.repeat(taps.first - first, taps.count) + np.arange(taps.count.sum())
    picked = _kernel_table(picks(wanted.clip(0, table.in_length - 1)), table.in_length, work)
    return picked, _kernel_table(taps._replace(first=first), len(wanted), work)


def as_picks(table: KernelTable, work: DType) -> KernelTable | None:
    """Simplify taps that each copy a sample, as a shrink by an odd ratio does."""
    first, _, weight, step, shift = table.taps
    if weight is None or weight[0].max() != 1 << shift or np.count_nonzero(weight) > len(first):
        return None
    # A lone column weighs all of a row's taps.
    if (weight.max(axis=1) != 1 << shift).any() or weight.shape[1] < table.most_taps:
        return None
    index = (first + weight.argmax(axis=1) * step).clip(0, table.in_length - 1)
    return _kernel_table(picks(index), table.in_length, work)


def by_element(table: KernelTable, run: int) -> OwnTable:
    """Repeat each output's taps for its `run` channels, and put each tap's weights side by side."""
    assert table.taps.weight is not None
    columns = table.taps.first, table.taps.count, table.taps.weight.T
    first, count, weight = (
        np.ascontiguousarray(each) if run == 1 else each.repeat(run, axis=-1) for each in columns
    )
    channels = np.arange(run + LANES, dtype=np.int32) % run
    record = table.record._replace(
        firsts=address_of(first),
        counts=address_of(count),
        weights=address_of(weight),
        weight_row_stride=1,
        weight_tap_stride=len(first) if len(weight) > 1 else 0,
        channels=address_of(channels),
    )
    return OwnTable(record, (first, count, weight, channels), run * table.nbytes)


def in_halves(table: KernelTable) -> OwnTable:
    """Split each pair of int32 weights into a pair of low and a pair of high int16."""
    assert table.taps.weight is not None
    halves = np.empty_like(table.taps.weight)
    address = address_of(halves)
    cache.function(3, "tables.in_halves")(table.record.weights, halves.size, address)
    return OwnTable(table.record._replace(weights=address), (halves,), halves.nbytes)


def formula_of(sampler: Sampler) -> tuple[Formulated, Sampler, int, int] | None:
    """Return what `kernels.tables` can build a sampler's table from, and `uncropped`."""
    whole, in_start, out_start = uncropped(sampler)
    exact = whole.exact if type(whole) is FixedPoint else whole
    if type(exact) is not Formulated or sampler.out_length < OUTPUTS_AT_ONCE:
        return None
    if exact is whole:
        # A kernel's sine is not NumPy's to the last bit, which only fixed point rounds away.
        suits = exact.formula.mode != "lanczos"
    else:
        # The scale depends on all of the axis, which is too much work for each band of a long one.
        suits = whole is sampler or whole.is_short
    return (exact, whole, in_start, out_start) if suits else None


def evaluator(formula: Formula) -> tuple[Any, ...]:
    """Name the kernel that evaluates a formula."""
    return "tables.evaluate", OUTPUTS_AT_ONCE, *formula[:OPTION_COUNT]


def _compiled(sampler: Sampler, work: DType) -> KernelTable | None:
    if (found := formula_of(sampler)) is None:
        return None
    (exact, whole, in_start, out_start), outputs = found, sampler.out_length
    if type(whole) is not FixedPoint:
        columns = np.empty((2, outputs), np.int64)
        weights = np.empty((exact.reach, outputs), exact.formula.real)
        addresses = address_of(columns), address_of(weights)
        most, _ = _evaluate(exact, out_start, outputs, in_start, *addresses)
        taps = Taps(columns[0], columns[1], weights[:most].T if exact.formula.radius else None)
        return _kernel_table(taps, sampler.in_length, work)
    row_bytes = whole.out_length * FIELD_BYTES
    firsts, _alive = runtime.scratch((2 + exact.reach) * row_bytes, 1)
    most, largest = _evaluate(exact, 0, whole.out_length, in_start, firsts, firsts + 2 * row_bytes)
    firsts += out_start * FIELD_BYTES
    rows = firsts, firsts + 2 * row_bytes, whole.out_length, most
    shift = shift_for(largest, whole.dtype.itemsize)
    return _in_pairs(sampler, rows, shift, whole.dtype, exact.formula.mode == "lanczos")


def _evaluate(
    exact: Formulated, start: int, outputs: int, origin: int, columns: int, weights: int
) -> tuple[int, float]:
    """Run `kernels.tables.evaluate`, and return the largest count and the largest weight."""
    numbers = array.array("d", (0, *exact.stepping))
    kernel = cache.function(7, *evaluator(exact.formula))
    most = kernel(numbers.buffer_info()[0], start, outputs, exact.reach, origin, columns, weights)
    return most, numbers[0]


def _by_numpy(sampler: Sampler, work: DType) -> KernelTable:
    first, count, weight, _, shift = taps = sampler.taps(0, sampler.out_length)
    if weight is None or work.kind == "f":
        return _kernel_table(taps, sampler.in_length, work)
    first = np.ascontiguousarray(first, np.int64)
    weights = np.multiply(weight.T, 2.0**-shift, dtype=np.float64, order="C")
    rows = address_of(first), address_of(weights), len(first), int(count.max())
    return cast(KernelTable, _in_pairs(sampler, rows, shift, weight.dtype, False))


def _in_pairs(
    sampler: Sampler,
    exact: tuple[int, int, int, int],
    shift: int,
    dtype: DType,
    is_approximate: bool,
) -> KernelTable | None:
    """Give all outputs one even number of taps, so that the loop over them is predictable.

    `exact` is the first four arguments of `kernels.tables.in_pairs`, whose doubt gives None.
    """
    in_length, outputs, width = sampler.in_length, sampler.out_length, exact[3] + exact[3] % 2
    first, count = np.empty(outputs, INDEX_DTYPE), np.empty(outputs, INDEX_DTYPE)
    weight = np.empty((outputs, width), dtype)
    addresses = address_of(first), address_of(count), address_of(weight)
    kernel = cache.function(10, "tables.in_pairs", dtype.itemsize, is_approximate)
    if kernel(*exact, outputs, in_length, shift, *addresses):
        return None
    record = Table(*addresses, width, 1, 1, shift, 0, 0)
    taps, nbytes = Taps(first, count, weight, 1, shift), 2 * first.nbytes + weight.nbytes
    return KernelTable(taps, in_length, outputs, width, width, width <= in_length, record, nbytes)


def _kernel_table(taps: Taps, in_length: int, work: DType) -> KernelTable:
    first, count, weight, step, shift = taps
    first, count = np.ascontiguousarray(first, np.int64), np.ascontiguousarray(count, np.int64)
    # On a short table, `min` and `max` take several times longer.
    fewest, most = count.item(count.argmin()), count.item(count.argmax())
    weights = row_stride = tap_stride = 0
    if weight is not None:
        if work.kind == "f":
            # A sweep reads a long window's weights fastest if they lie together.
            weight = weight.astype(work, "C" if weight.shape[1] > 4 else "K", copy=False)
        weights, row_stride = address_of(weight), weight.strides[0] // weight.itemsize
        tap_stride = weight.strides[1] // weight.itemsize if weight.shape[1] > 1 else 0
    addresses = address_of(first), address_of(count), weights
    record = Table(*addresses, row_stride, tap_stride, step, shift, 0, 0)
    is_inside = step != 0 and first.item(0) >= 0 and first.item(-1) + count.item(-1) <= in_length
    nbytes = 2 * first.nbytes + (0 if weight is None else weight.nbytes)
    taps = Taps(first, count, weight, step, shift)
    return KernelTable(taps, in_length, len(first), fewest, most, is_inside, record, nbytes)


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
    """Simplify a plan for arrays with these strides, and build the table of each pass."""
    arithmetic, work = plan.arithmetic, plan.work_dtype
    lengths, source, target, planned = dimensions(plan, source_strides, target_strides)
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
    """Return the strides, in elements, of an array in C order with no gaps."""
    strides: Shape = (1,)
    for length in shape[:0:-1]:
        strides = (strides[0] * length, *strides)
    return strides


def usable_strides(array: np.ndarray) -> Shape | None:
    """Return strides in elements, if the array is in C order, with gaps only after long runs."""
    if array.flags.c_contiguous:
        return packed_strides(array.shape)
    strides, extent = [], 1
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        elements, rest = divmod(stride, array.itemsize) if length > 1 else (extent, 0)
        if rest or elements < extent or (elements > extent and extent < LANES):
            return None
        strides.append(elements)
        extent = elements * length
    return tuple(strides[::-1])


def dimensions(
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
