"""Weighted sums of uint8 in fixed point. Integer sums are exact, so any order will do."""

from typing import Any

from tensortool.backends.cpu.compiler import inline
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
from tensortool.backends.cpu.primitives.memory import load, load_one, store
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


def paired_sum(known_pairs: int) -> Kernel:
    """The same for AVX2, int16 weights padded to an even number, and taps inside the axis.

    `known_pairs` is how many pairs of taps to take for every output, or 0 to ask the table.
    """
    levels, sums = pairs.BYTES, pairs.BYTES.of("int32")

    @inline
    def add_pair(sweep: Sweep, first: int, second: int, pair: int, total: Vector) -> Any:
        samples = (
            load(levels, sweep.source.values, first),
            load(levels, sweep.source.values, second),
        )
        weights = load_one(pairs.WORDS, sweep.table.weights, pair)
        return pairs.multiply_add_pairs(samples[0], samples[1], weights, total)

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        total, pair = splat(sums, 1 << sweep.table.shift >> 1), window.weights >> 1
        if known_pairs:
            for taken in range(known_pairs):
                first = read + clamped_offset(window, 2 * taken)
                second = read + clamped_offset(window, 2 * taken + 1)
                total = add_pair(sweep, first, second, pair + taken, total)
        else:
            first, last = read + window.offset, read + end_offset(window) - window.stride
            while first < last:
                total = add_pair(sweep, first, first + window.stride, pair, total)
                first, pair = first + 2 * window.stride, pair + 1
            if first == last:
                total = add_pair(sweep, last, last, pair, total)
        store(sweep.target.values, write, pairs.pack(shift_right(total, sweep.table.shift)))

    return sweeping(combine, levels.lanes)
