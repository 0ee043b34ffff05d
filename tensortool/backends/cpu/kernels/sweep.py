"""The loop that all passes share: every output is a combination of whole runs of the source."""

from collections.abc import Callable
from typing import NamedTuple

from tensortool.backends.cpu.compiler import inline
from tensortool.backends.cpu.primitives.memory import load_integer, load_record
from tensortool.backends.cpu.records import Sweep

Kernel = Callable[[int], int]


class Window(NamedTuple):
    """One row of the table, with samples numbered from the start of the source block."""

    first: int
    taps: int
    step: int
    last_sample: int
    sample_stride: int
    # The offset of its first weight.
    weights: int


@inline
def sample_offset(window: Window, tap: int) -> int:
    sample = min(max(window.first + tap * window.step, 0), window.last_sample)
    return sample * window.sample_stride


def sweeping(combine: Callable[[Sweep, Window, int, int], None], lanes: int) -> Kernel:
    """Make the kernel that calls `combine(sweep, window, read, write)` for all of a target.

    `combine` makes the `lanes` elements at offset `write` from those at `read` in each sample.
    Runs must be at least `lanes` long.
    """

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table = sweep.source, sweep.target, sweep.table
        for row in range(sweep.rows):
            read, write = row * source.row_stride, row * target.row_stride
            for output in range(target.start, target.stop):
                window = Window(
                    load_integer(table.firsts, output) - source.start,
                    load_integer(table.counts, output),
                    table.step,
                    source.stop - source.start - 1,
                    source.sample_stride,
                    output * table.weight_row_stride,
                )
                done = 0
                while done < sweep.run:
                    # The last vector overlaps the one before it rather than pass the end.
                    column = min(done, sweep.run - lanes)
                    combine(sweep, window, read + column, write + column)
                    done += lanes
                write += target.sample_stride
        return 0

    return kernel
