"""Weighted sums of uint8 in fixed point. Integer sums are exact, so any order will do."""

from tensortool.backends.cpu.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Window, sample_offset, sweeping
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
            samples = load(levels, sweep.source.values, read + sample_offset(window, tap))
            weight = load_one(weights, sweep.table.weights, window.weights + tap)
            total = multiply_add(convert(samples, sums), convert(weight, sums), total)
        store(sweep.target.values, write, convert(shift_right(total, sweep.table.shift), levels))

    return sweeping(combine, lanes)


def paired_sum(known_taps: int) -> Kernel:
    """The same for AVX2 and int16 weights, whose rows are padded with zeros to an even length."""
    levels, weight_pairs = pairs.BYTES, pairs.WORDS
    sums = levels.of("int32")

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        total = splat(sums, 1 << sweep.table.shift >> 1)
        for pair in range((known_taps or window.taps) + 1 >> 1):
            first = load(levels, sweep.source.values, read + sample_offset(window, 2 * pair))
            second = load(levels, sweep.source.values, read + sample_offset(window, 2 * pair + 1))
            weights = load_one(weight_pairs, sweep.table.weights, (window.weights >> 1) + pair)
            total = pairs.multiply_add_pairs(first, second, weights, total)
        store(sweep.target.values, write, pairs.pack(shift_right(total, sweep.table.shift)))

    return sweeping(combine, levels.lanes)
