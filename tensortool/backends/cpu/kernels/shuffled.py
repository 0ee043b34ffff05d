"""Picks and weighted sums along rows as they lie, several rows at a time (see `shuffles`).

With up to four taps this costs less than transposing. The arithmetic is that of the sweeps.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives import pairs
from tensortool.backends.cpu.primitives.arithmetic import multiply, multiply_add, shift_right, splat
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load_integer, load_record
from tensortool.backends.cpu.primitives.rows import (
    load_for_each_row,
    merge,
    shuffle_rows,
    store_rows,
)
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS, Sweep, Table

Rows = tuple[int, int, int]

_REGISTER_BYTES = 2 * PIECE_BYTES
_STARTS_BYTES = 2 * 8


def copy(element_size: int, pieces: int) -> Kernel:
    samples = _sampler(_for_all_rows("uint8"), pieces)
    return _along_rows(samples, element_size, _REGISTER_BYTES)


def weighted_sum(element: str, slots: int, pieces: int) -> Kernel:
    values = _for_all_rows(element)
    samples = _sampler(values, pieces)

    @inline
    def weights(table: Table, slot: int) -> Any:
        return load_for_each_row(values, table.shuffles.weights + slot * _REGISTER_BYTES)

    @inline
    def combine(table: Table, rows: Rows, group: int) -> Any:
        first = group * slots
        total = multiply(samples(table, rows, first), weights(table, first))
        for slot in range(first + 1, first + slots):
            total = multiply_add(samples(table, rows, slot), weights(table, slot), total)
        return total

    return _along_rows(combine, values.element.itemsize, _REGISTER_BYTES)


def paired_sum(slots: int, pieces: int) -> Kernel:
    shorts, sums = _for_all_rows("int16"), _for_all_rows("int32")
    samples = _sampler(shorts, pieces)

    @inline
    def combine(table: Table, rows: Rows, group: int) -> Any:
        total = splat(sums, 1 << table.shift >> 1)
        for slot in range(group * slots, (group + 1) * slots):
            weights = load_for_each_row(shorts, table.shuffles.weights + slot * _REGISTER_BYTES)
            total = pairs.multiply_add_shorts(samples(table, rows, slot), weights, total)
        return pairs.pack_in_order(shift_right(total, table.shift))

    return _along_rows(combine, 1, sums.lanes // SHUFFLED_ROWS)


def _for_all_rows(element: str) -> Vector:
    return Vector(element, SHUFFLED_ROWS * _REGISTER_BYTES // Vector(element, 1).element.itemsize)


def _sampler(kind: Vector, pieces: int) -> Callable[[Table, Rows, int], Any]:
    @inline
    def samples(table: Table, rows: Rows, slot: int) -> Any:
        starts = table.shuffles.starts + slot * pieces * _STARTS_BYTES
        masks = table.shuffles.masks + slot * pieces * _REGISTER_BYTES
        found = shuffle_rows(kind, rows, starts, masks)
        if pieces == 2:
            rest = shuffle_rows(kind, rows, starts + _STARTS_BYTES, masks + _REGISTER_BYTES)
            found = merge(found, rest)
        return found

    return samples


def _along_rows(combine: Callable[[Table, Rows, int], Any], size: int, group_bytes: int) -> Kernel:
    """Make the kernel that stores `combine(table, rows, group)` for all of a target."""

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target = sweep.source, sweep.target
        last_offset = (target.stop - target.start) * sweep.run * size - group_bytes
        read_stride, write_stride = source.row_stride * size, target.row_stride * size
        for row in range(0, sweep.rows, SHUFFLED_ROWS):
            read = source.values + row * read_stride, read_stride, sweep.rows - 1 - row
            written = target.values + row * write_stride, write_stride, sweep.rows - 1 - row
            group, offset = load_integer(sweep.table.shuffles.first_groups, target.start), 0
            while True:
                store_rows(written, offset, combine(sweep.table, read, group))
                if offset == last_offset:
                    break
                group, offset = group + 1, min(offset + group_bytes, last_offset)
        return 0

    return kernel
