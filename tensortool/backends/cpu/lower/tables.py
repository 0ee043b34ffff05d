"""A plan's tables, in the form that the kernels read."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.lower.taps import kernel_taps
from tensortool.backends.cpu.recent import Recent
from tensortool.backends.cpu.records import LANES, Shuffles, Table
from tensortool.core.spec import DType
from tensortool.plan.taps import Cropped, Integers, Sampler, Taps, picks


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
    arrays: tuple[np.ndarray, ...]


MOST_KEPT_OF_A_BAND = 512 << 10
_NO_SHUFFLES = Shuffles(0, 0, 0, 0)
_recent: Recent[KernelTable] = Recent(capacity=32 << 20)


def table_of(sampler: Sampler, work: DType) -> KernelTable:
    if table := _recent.get((sampler, work)):
        return table
    table = _kernel_table(kernel_taps(sampler), sampler.in_length, work)
    if is_worth_keeping([sampler], table.nbytes):
        _recent.put((sampler, work), table, table.nbytes)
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
    """Simplify fixed-point taps that each copy a sample, as a shrink by an odd ratio does."""
    first, _, weight, step, shift = table.taps
    if weight is None or weight[0].max() != 1 << shift or np.count_nonzero(weight) > len(first):
        return None
    if (weight.max(axis=1) != 1 << shift).any():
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
    return OwnTable(record, (first, count, weight, channels))


def in_halves(table: KernelTable) -> OwnTable:
    """Split each pair of int32 weights into a pair of low and a pair of high int16."""
    assert table.taps.weight is not None
    pairs = table.taps.weight.reshape(-1, 2)
    # The low half is signed, so the high half is rounded to nearest.
    low, high = pairs.astype(np.int16), ((pairs + (1 << 15)) >> 16).astype(np.int16)
    halves = np.empty_like(pairs)
    halves[:, :1], halves[:, 1:] = low.view(np.int32), high.view(np.int32)
    return OwnTable(table.record._replace(weights=address_of(halves)), (halves,))


def _kernel_table(taps: Taps, in_length: int, work: DType) -> KernelTable:
    first, count, weight, step, shift = taps
    if weight is not None and work.kind != "f":
        fewest = most = row_stride = weight.shape[1]
        weights, tap_stride = address_of(weight), 1
    else:
        first, count = np.ascontiguousarray(first, np.int64), np.ascontiguousarray(count, np.int64)
        # On a short table, `min` and `max` take several times longer.
        fewest, most = count.item(count.argmin()), count.item(count.argmax())
        weights = row_stride = tap_stride = 0
        if weight is not None:
            # A sweep reads a long window's weights fastest if they lie together.
            weight = weight.astype(work, "C" if weight.shape[1] > 4 else "K", copy=False)
            weights, row_stride = address_of(weight), weight.strides[0] // weight.itemsize
            tap_stride = weight.strides[1] // weight.itemsize if weight.shape[1] > 1 else 0
        taps = Taps(first, count, weight, step, shift)
    addresses = address_of(first), address_of(count), weights
    record = Table(*addresses, row_stride, tap_stride, step, shift, 0, 0, _NO_SHUFFLES)
    is_inside = step != 0 and first.item(0) >= 0 and first.item(-1) + count.item(-1) <= in_length
    nbytes = 2 * first.nbytes + (0 if weight is None else weight.nbytes)
    return KernelTable(taps, in_length, len(first), fewest, most, is_inside, record, nbytes)
