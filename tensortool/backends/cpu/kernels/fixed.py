"""Weighted sums of uint8 in fixed point. Integer sums are exact, so any order will do."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import (
    Kernel,
    Window,
    clamped_offset,
    end_offset,
    sweeping,
)
from tensortool.backends.cpu.primitives import pairs
from tensortool.backends.cpu.primitives.arithmetic import multiply_add, shift_right, splat
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, load_one, store, store_in_order
from tensortool.backends.cpu.records import Sweep


def weighted_sum(weight_type: str, lanes: int) -> Kernel:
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
    or two `halves` as `tables.in_halves` lays them out.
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


def mix(lanes: int) -> Kernel:
    """Weigh two taps that sum to one, by the second's weight as `pairs.mix` takes it."""
    levels, weights = Vector("uint8", lanes), Vector("int16", lanes // 2)

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        first = load(levels, sweep.source.values, read + window.offset)
        second = load(levels, sweep.source.values, read + window.offset + window.stride)
        weight = load_one(weights, sweep.table.weights, window.weights)
        store_in_order(sweep.target.values, write, pairs.mix(first, second, weight))

    return sweeping(combine, lanes)
