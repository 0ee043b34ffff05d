"""Picks and fixed-point sums along rows as they lie, several rows at a time (see `shuffles`).

With up to four taps this costs less than transposing. The arithmetic is that of the sweeps.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives import pairs
from tensortool.backends.cpu.primitives.arithmetic import shift_right, splat
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load_integer, load_record
from tensortool.backends.cpu.primitives.rows import (
    load_for_each_row,
    merge,
    shuffle_rows,
    store_rows,
)
from tensortool.backends.cpu.records import FIELD_BYTES, PIECE_BYTES, SHUFFLED_ROWS, Sweep, Table

Rows = tuple[int, int, int]


def copy(element_size: int, pieces: int, register_bytes: int) -> Kernel:
    samples = _sampler(Vector("uint8", SHUFFLED_ROWS * register_bytes), pieces, register_bytes)
    return _along_rows(samples, element_size, register_bytes)


def paired_sum(slots: int, pieces: int, register_bytes: int) -> Kernel:
    register = Vector("int32", register_bytes // 4)
    sums = Vector("int32", SHUFFLED_ROWS * register.lanes)
    shorts = Vector("int16", 2 * sums.lanes)
    samples = _sampler(shorts, pieces, register_bytes)

    @inline
    def combine(table: Table, rows: Rows, group: int) -> Any:
        total = splat(sums, 1 << table.shift >> 1)
        for slot in range(group * slots, (group + 1) * slots):
            weights = load_for_each_row(shorts, table.shuffles.weights + slot * register_bytes)
            total = pairs.multiply_add_shorts(samples(table, rows, slot), weights, total, register)
        return pairs.pack_in_order(shift_right(total, table.shift), register)

    return _along_rows(combine, 1, register.lanes)


def _sampler(kind: Vector, pieces: int, register_bytes: int) -> Callable[[Table, Rows, int], Any]:
    starts_bytes = register_bytes // PIECE_BYTES * FIELD_BYTES

    @inline
    def samples(table: Table, rows: Rows, slot: int) -> Any:
        starts = table.shuffles.starts + slot * pieces * starts_bytes
        masks = table.shuffles.masks + slot * pieces * register_bytes
        found = shuffle_rows(kind, rows, starts, masks)
        if pieces == 2:
            rest = shuffle_rows(kind, rows, starts + starts_bytes, masks + register_bytes)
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
