"""Weighted sums over long windows of whole rows, a few source rows at a time.

Main memory keeps up with only so many rows at once. Each batch of them is read once, and added
to the running sums of all the outputs that it belongs to. Taps are still added in order.
"""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import multiply_add, negative_zero
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_in_order,
    load_integer,
    load_one,
    load_record,
    store,
)
from tensortool.backends.cpu.records import Sweep, Table

# Measured: 5 and 12 rows are both slower.
BATCH = 8


@inline
def _end(table: Table, output: int) -> int:
    end: int = load_integer(table.firsts, output) + load_integer(table.counts, output)
    return end


def weighted_sum(source: str, work: str, lanes: int) -> Kernel:
    """Keep the sums in a target of the work type. Taps lie inside, and runs fill the `lanes`."""
    stored, exact = Vector(source, lanes), Vector(work, lanes)

    @inline
    def add(sweep: Sweep, output: int, start: int, stop: int, read: int, write: int) -> None:
        """Add those of an output's taps that lie from sample `start` to `stop`."""
        table, stride = sweep.table, sweep.source.sample_stride
        first = load_integer(table.firsts, output)
        write += (output - sweep.target.start) * sweep.target.sample_stride
        total = negative_zero(exact) if first >= start else load(exact, sweep.target.values, write)
        weight = output * table.weight_row_stride + max(start - first, 0) * table.weight_tap_stride
        offset = read + (max(start, first) - sweep.source.start) * stride
        end = read + (min(stop, _end(table, output)) - sweep.source.start) * stride
        while offset < end:
            samples = convert(load_in_order(stored, sweep.source.values, offset), exact)
            total = multiply_add(samples, load_one(exact, table.weights, weight), total)
            offset, weight = offset + stride, weight + table.weight_tap_stride
        store(sweep.target.values, write, total)

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table = sweep.source, sweep.target, sweep.table
        for row in range(sweep.rows):
            read, write = row * source.row_stride, row * target.row_stride
            oldest = newest = target.start
            for start in range(source.start, source.stop, BATCH):
                while oldest < target.stop and _end(table, oldest) <= start:
                    oldest += 1
                while newest < target.stop and load_integer(table.firsts, newest) < start + BATCH:
                    newest += 1
                for column in range(0, sweep.run - lanes + 1, lanes):
                    for output in range(oldest, newest):
                        add(sweep, output, start, start + BATCH, read + column, write + column)
            if sweep.run % lanes:
                # The last vector overlaps the one before it, so it is summed afresh.
                column = sweep.run - lanes
                for output in range(target.start, target.stop):
                    add(sweep, output, source.start, source.stop, read + column, write + column)
        return 0

    return kernel
