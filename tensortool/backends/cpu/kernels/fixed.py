"""Weighted sums of small integers in fixed point. They are exact, so any order will do."""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import (
    Kernel,
    Window,
    clamped_offset,
    end_offset,
    sweeping,
)
from tensortool.backends.cpu.primitives import pairs
from tensortool.backends.cpu.primitives.arithmetic import (
    multiply_add,
    shift_right,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_integer,
    load_one,
    load_record,
    store,
    store_in_order,
)
from tensortool.backends.cpu.primitives.pairs import WORDS, multiply_add_shorts, pack
from tensortool.backends.cpu.primitives.shuffles import pair_loader, store_pixels
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS, Sweep, Table


def weighted_sum(weight_type: str, lanes: int) -> Kernel:
    """Make the portable kernel for uint8, which weighs one tap at a time."""
    levels, weights, sums = (Vector(element, lanes) for element in ("uint8", weight_type, "int32"))

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        total = splat(sums, 1 << sweep.table.shift >> 1)
        for tap in range(window.taps):
            samples = load(levels, sweep.source.values, read + clamped_offset(window, tap))
            weight = load_one(weights, sweep.table.weights, window.weights + tap)
            total = multiply_add(convert(samples, sums), convert(weight, sums), total)
        store(sweep.target.values, write, convert(shift_right(total, sweep.table.shift), levels))

    return sweeping(combine, lanes)


def paired_sum(known_pairs: int, halves: int, register_bytes: int, lanes: int) -> Kernel:
    """Weigh two taps in each multiplication, with AVX2 or AVX-512. They lie inside the axis.

    `known_pairs` is how many pairs every output has, or 0 to ask the table. A weight is one int16,
    or two `halves` as `lowering.in_halves` lays them out.
    """
    levels, sums = Vector("uint8", lanes), Vector("int32", lanes)
    register = Vector("int32", register_bytes // 4)
    put = store_in_order if known_pairs else store

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        total, high = splat(sums, 1 << sweep.table.shift >> 1), splat(sums, 0)
        offset, end, pair = read + window.offset, read + end_offset(window), window.weights >> 1
        last_pair = pair + known_pairs - 1
        while True:
            first = load(levels, sweep.source.values, offset)
            second = load(levels, sweep.source.values, offset + window.stride)
            weights = load_one(register, sweep.table.weights, halves * pair)
            total = pairs.multiply_add_pairs(first, second, weights, total)
            if halves == 2:
                weights = load_one(register, sweep.table.weights, 2 * pair + 1)
                high = pairs.multiply_add_pairs(first, second, weights, high)
            offset += 2 * window.stride
            if pair == last_pair if known_pairs else offset >= end:
                break
            pair += 1
        total = shift_right(multiply_add(high, splat(sums, 1 << 16), total), sweep.table.shift)
        put(sweep.target.values, write, pairs.pack(total, register))

    return sweeping(combine, levels.lanes)


def pixel_sum(channels: int) -> Kernel:
    """Make the AVX2 kernel for many taps along rows of colour pixels.

    One load brings four taps of every channel, so a steep shrink need not transpose its input. It
    needs 3 or 4 channels, and six or more taps that suit `paired_sum`.
    """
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
