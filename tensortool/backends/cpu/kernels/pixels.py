"""Fixed-point sums over many taps along rows of colour pixels, without transposing, for AVX2.

One load brings four taps of every channel, so a steep shrink need not transpose its input.
"""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import shift_right, splat
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load_integer, load_one, load_record
from tensortool.backends.cpu.primitives.pairs import WORDS, multiply_add_shorts, pack
from tensortool.backends.cpu.primitives.pixels import pair_loader, store_pixels
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS, Sweep, Table


def paired_sum(channels: int) -> Kernel:
    """For 3 or 4 channels, and six or more taps that suit `fixed.paired_sum`."""
    pixel, padded = Vector("uint8", channels), Vector("uint8", 4)
    sums = Vector("int32", 4 * SHUFFLED_ROWS)
    first_two, next_two = pair_loader(channels, 0), pair_loader(channels, 2 * channels)
    # A window's last load ends where the window does, so that it stays inside the row.
    last_but_two, last_two = (pair_loader(channels, PIECE_BYTES - n * channels) for n in (4, 2))

    @inline
    def weigh(samples: Any, table: Table, pair: int, total: Any) -> Any:
        return multiply_add_shorts(samples, load_one(sums, table.weights, pair), total, WORDS)

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table = sweep.source, sweep.target, sweep.table
        for row in range(0, sweep.rows, SHUFFLED_ROWS):
            last_row = sweep.rows - 1 - row
            read = source.values + row * source.row_stride, source.row_stride, last_row
            written = target.values + row * target.row_stride, target.row_stride, last_row
            for output in range(target.start, target.stop):
                offset = (load_integer(table.firsts, output) - source.start) * channels
                end = offset + load_integer(table.counts, output) * channels
                pair = output * table.weight_row_stride >> 1
                total = splat(sums, 1 << table.shift >> 1)
                while end - offset > 4 * channels:
                    first, second = first_two(read, offset), next_two(read, offset)
                    total = weigh(second, table, pair + 1, weigh(first, table, pair, total))
                    offset, pair = offset + 4 * source.sample_stride, pair + 2
                first, second = (
                    last_but_two(read, end - PIECE_BYTES),
                    last_two(read, end - PIECE_BYTES),
                )
                if end - offset == 4 * channels:
                    total = weigh(first, table, pair, total)
                    pair += 1
                total = weigh(second, table, pair, total)

                levels, place = (
                    pack(shift_right(total, table.shift), WORDS),
                    (output - target.start) * channels,
                )
                if output + 1 < target.stop:
                    # One store instead of two; the next pixel overwrites the extra byte.
                    store_pixels(padded, written, place, levels)
                else:
                    store_pixels(pixel, written, place, levels)
        return 0

    return kernel
