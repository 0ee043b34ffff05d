"""A plan's tables, in the form that the kernels read."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.recent import Recent
from tensortool.backends.cpu.records import Shuffles, Table
from tensortool.core.spec import DType
from tensortool.plan.taps import Cropped, Integers, Sampler, Taps, picks


class KernelTable(NamedTuple):
    """The taps of a whole axis, with the record that points kernels at them."""

    taps: Taps
    in_length: int
    fewest_taps: int
    most_taps: int
    # Whether the taps of each output are distinct samples, none of them clamped.
    is_inside: bool
    record: Table

    @property
    def out_length(self) -> int:
        return len(self.taps.first)

    @property
    def nbytes(self) -> int:
        weight = self.taps.weight
        return 2 * self.taps.first.nbytes + (0 if weight is None else weight.nbytes)

    def spans(self, ranges: Integers) -> Integers:
        """Return the start and stop of the samples read, for each start and stop of outputs."""
        ends = ranges - (0, 1)
        spans: Integers = self.taps.first[ends]
        spans[:, 1] += (self.taps.count[ends[:, 1]] - 1) * self.taps.step
        np.minimum(np.maximum(spans, 0, out=spans), self.in_length - 1, out=spans)
        spans[:, 1] += 1
        return spans


MOST_KEPT_OF_A_BAND = 512 << 10
_NO_SHUFFLES = Shuffles(0, 0, 0, 0)
_recent: Recent[KernelTable] = Recent(capacity=32 << 20)


def table_of(sampler: Sampler, work: DType) -> KernelTable:
    if table := _recent.get((sampler, work)):
        return table
    table = _kernel_table(sampler.taps(0, sampler.out_length), sampler.in_length, work)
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


def _kernel_table(taps: Taps, in_length: int, work: DType) -> KernelTable:
    if taps.weight is not None and work.kind != "f":
        taps = _in_pairs(taps, in_length)
    first, count = (np.ascontiguousarray(column, np.int64) for column in (taps.first, taps.count))
    weight, weights, row_stride, tap_stride = taps.weight, 0, 0, 0
    if weight is not None:
        weight = weight.astype(work, copy=False) if work.kind == "f" else weight
        weights, row_stride = address_of(weight), weight.strides[0] // weight.itemsize
        tap_stride = weight.strides[1] // weight.itemsize if weight.shape[1] > 1 else 0
    addresses = address_of(first), address_of(count), weights
    record = Table(*addresses, row_stride, tap_stride, taps.step, taps.shift, 0, 0, _NO_SHUFFLES)
    is_inside = bool(taps.step and first[0] >= 0 and first[-1] + count[-1] <= in_length)
    taps = Taps(first, count, weight, taps.step, taps.shift)
    fewest, most = int(count[count.argmin()]), int(count[count.argmax()])
    return KernelTable(taps, in_length, fewest, most, is_inside, record)


def _in_pairs(taps: Taps, in_length: int) -> Taps:
    """Give all outputs one even number of taps, so that the loop over them is predictable.

    The added taps weigh zero, which on floats would spread NaN. They go before the others
    where after would be past the end of the axis.
    """
    assert taps.weight is not None
    first, outputs, most = taps.first, len(taps.first), int(taps.count.max())
    width = most + most % 2
    weight = np.zeros((outputs, width), taps.weight.dtype)
    weight[:, :most] = taps.weight[:, :most]
    if first[-1] + width > in_length:
        late = np.arange(first.searchsorted(in_length - width, "right"), outputs)
        room = np.minimum(np.maximum(first[late], 0), width - taps.count[late])
        before = np.minimum(first[late] + (width - in_length), room)
        # Negative positions wrap round to the zeros at the end of a row.
        weight[late] = weight[late[:, None], np.arange(width) - before[:, None]]
        first = first.copy()
        first[late] -= before
    return Taps(first, np.full(outputs, width), weight, taps.step, taps.shift)
