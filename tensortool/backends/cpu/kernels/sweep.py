"""The loop that all passes share: every output is a combination of whole runs of the source."""

from collections.abc import Callable
from typing import NamedTuple

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_integer,
    load_record,
    prefetch,
    store_in_order,
)
from tensortool.backends.cpu.records import CACHE_LINE, Ahead, Sweep, Table

Kernel = Callable[[int], int]
# A start and a stop.
Range = tuple[int, int]


class Window(NamedTuple):
    """One row of the table. Offsets count from the first sample of the source block."""

    first: int
    taps: int
    # Of the first tap, between taps, and of the last sample that the block holds.
    offset: int
    stride: int
    limit: int
    # The offset of its first weight.
    weights: int


@inline
def clamped_offset(window: Window, tap: int) -> int:
    return min(max(window.offset + tap * window.stride, 0), window.limit)


@inline
def end_offset(window: Window) -> int:
    """Return the offset just past a window's last tap.

    Loops run up to this rather than count taps, which LLVM would unroll to no gain.
    """
    return window.offset + window.taps * window.stride


@inline
def tile_range(ranges: int, tile: int) -> Range:
    return load_integer(ranges, 2 * tile), load_integer(ranges, 2 * tile + 1)


@inline
def sample_in(held: Range, table: Table, output: int, tap: int) -> int:
    """Number a tap's sample among those that a tile holds."""
    sample: int = load_integer(table.firsts, output) + tap * table.step
    return min(max(sample, held[0]), held[1] - 1) - held[0]


@inline
def _prefetch_some(
    ahead: Ahead, line: int, lines_left: int, left_in_row: int
) -> tuple[int, int, int]:
    """Prefetch a few cache lines of what is needed next.

    Spread over a sweep, prefetches overlap its arithmetic; in one burst they would stall it.
    """
    goal = max(lines_left - ahead.lines_each_time, 0)
    while lines_left > goal:
        prefetch(line)
        line, lines_left, left_in_row = line + CACHE_LINE, lines_left - 1, left_in_row - 1
        if left_in_row == 0:
            left_in_row = ahead.row_lines
            line += ahead.row_bytes - left_in_row * CACHE_LINE
    return line, lines_left, left_in_row


def sweeping(combine: Callable[[Sweep, Window, int, int], None], lanes: int) -> Kernel:
    """Make the kernel that calls `combine(sweep, window, read, write)` for all of a target.

    `combine` makes the `lanes` elements at offset `write` from those at `read` in each sample.
    Runs must be at least `lanes` long.
    """

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table = sweep.source, sweep.target, sweep.table
        stride, last_column = table.step * source.sample_stride, sweep.run - lanes
        limit = (source.stop - source.start - 1) * source.sample_stride
        cursor = sweep.ahead.address, sweep.ahead.lines, sweep.ahead.row_lines
        for row in range(sweep.rows):
            read, write = row * source.row_stride, row * target.row_stride
            for output in range(target.start, target.stop):
                first, taps = load_integer(table.firsts, output), load_integer(table.counts, output)
                offset = (first - source.start) * source.sample_stride
                weights = output * table.weight_row_stride
                window = Window(first, taps, offset, stride, limit, weights)
                if cursor[1]:
                    cursor = _prefetch_some(sweep.ahead, *cursor)
                column = 0
                while True:
                    combine(sweep, window, read + column, write + column)
                    if column == last_column:
                        break
                    # The last vector overlaps the one before it rather than pass the end.
                    column = min(column + lanes, last_column)
                write += target.sample_stride
        return 0

    return kernel


def pick(element_size: int, lanes: int) -> Kernel:
    """Make the kernel of nearest neighbour, in which each output is a copy of one sample."""
    bits = Vector(f"uint{8 * element_size}", lanes)

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        offset = read + clamped_offset(window, 0)
        store_in_order(sweep.target.values, write, load(bits, sweep.source.values, offset))

    return sweeping(combine, lanes)
