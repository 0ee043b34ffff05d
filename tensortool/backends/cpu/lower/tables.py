"""A plan's tables, in the form that the kernels read."""

import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu import buffers
from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.recent import Recent
from tensortool.backends.cpu.records import FIELD_BYTES, LANES, Table
from tensortool.core.spec import INDEX_DTYPE, DType
from tensortool.plan.formulas import Formula, Formulated
from tensortool.plan.resize import FixedPoint
from tensortool.plan.taps import Cropped, Integers, Sampler, Taps, picks, uncropped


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
_recent: Recent[KernelTable] = Recent(capacity=32 << 20, entries=512)


def table_of(sampler: Sampler, work: DType) -> KernelTable:
    if kept := _recent.slot(sampler, work):
        return kept[0]
    table = _compiled(sampler, work) or _by_numpy(sampler, work)
    if is_worth_keeping([sampler], table.nbytes):
        _recent.keep(kept, table, table.nbytes)
    return table


def is_worth_keeping(samplers: Iterable[Sampler], nbytes: int) -> bool:
    """Bands of planes recur with every plane, but a piece of a long axis is seldom seen twice."""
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
    loader.function(3, "tables.in_halves")(table.record.weights, halves.size, address)
    return OwnTable(table.record._replace(weights=address), (halves,), halves.nbytes)


def _compiled(sampler: Sampler, work: DType) -> KernelTable | None:
    """Build the table in `kernels.tables`, if a formula gives it."""
    whole, in_start, out_start = uncropped(sampler)
    exact = whole.exact if type(whole) is FixedPoint else whole
    outputs = sampler.out_length
    # Lanczos needs a sine, which a kernel has no library to take from.
    if (
        type(exact) is not Formulated
        or exact.formula.mode == "lanczos"
        or outputs < OUTPUTS_AT_ONCE
    ):
        return None
    formula = exact.formula
    if type(whole) is not FixedPoint:
        columns = np.empty((2, outputs), np.int64)
        weights = np.empty((formula.reach, outputs), formula.real)
        addresses = address_of(columns), address_of(weights)
        most, _ = _evaluate(formula, out_start, outputs, in_start, *addresses)
        taps = Taps(columns[0], columns[1], weights[:most].T)
        return _kernel_table(taps, sampler.in_length, work)
    # The scale depends on all of the axis, which is too much work for each band of a long one.
    if whole is not sampler and not whole.is_short:
        return None
    row_bytes = whole.out_length * FIELD_BYTES
    firsts, _alive = buffers.scratch((2 + formula.reach) * row_bytes, 1)
    most, largest = _evaluate(
        formula, 0, whole.out_length, in_start, firsts, firsts + 2 * row_bytes
    )
    firsts += out_start * FIELD_BYTES
    rows = firsts, firsts + 2 * row_bytes, whole.out_length, most
    return _in_pairs(sampler, rows, whole.shift_for(largest), whole.dtype)


def _evaluate(
    formula: Formula, start: int, outputs: int, origin: int, columns: int, weights: int
) -> tuple[int, float]:
    """Run `kernels.tables.evaluate`, and return the largest count and the largest weight."""
    numbers = array.array("d", (0, *formula.numbers))
    kernel = loader.function(7, "tables.evaluate", OUTPUTS_AT_ONCE, *formula.options)
    most = kernel(numbers.buffer_info()[0], start, outputs, formula.reach, origin, columns, weights)
    return most, numbers[0]


def _by_numpy(sampler: Sampler, work: DType) -> KernelTable:
    first, count, weight, _, shift = taps = sampler.taps(0, sampler.out_length)
    if weight is None or work.kind == "f":
        return _kernel_table(taps, sampler.in_length, work)
    first = np.ascontiguousarray(first, np.int64)
    weights = np.multiply(weight.T, 2.0**-shift, dtype=np.float64, order="C")
    rows = address_of(first), address_of(weights), len(first), int(count.max())
    return _in_pairs(sampler, rows, shift, weight.dtype)


def _in_pairs(
    sampler: Sampler, exact: tuple[int, int, int, int], shift: int, dtype: DType
) -> KernelTable:
    """Give all outputs one even number of taps, so that the loop over them is predictable.

    `exact` is the first four arguments of `kernels.tables.in_pairs`.
    """
    in_length, outputs, width = sampler.in_length, sampler.out_length, exact[3] + exact[3] % 2
    first, count = np.empty(outputs, INDEX_DTYPE), np.empty(outputs, INDEX_DTYPE)
    weight = np.empty((outputs, width), dtype)
    addresses = address_of(first), address_of(count), address_of(weight)
    loader.function(10, "tables.in_pairs", dtype.itemsize)(
        *exact, outputs, in_length, shift, *addresses
    )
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
