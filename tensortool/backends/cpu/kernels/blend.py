"""Weighted sums in floating point."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import (
    Kernel,
    Window,
    clamped_offset,
    end_offset,
    sweeping,
)
from tensortool.backends.cpu.primitives.arithmetic import multiply, multiply_add
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load_in_order,
    load_one,
    store,
    store_in_order,
)
from tensortool.backends.cpu.records import Sweep


def weighted_sum(source: str, work: str, target: str, taps: int | str, lanes: int) -> Kernel:
    """Sum in tap order whatever `lanes` is, so that every path gives the same bits.

    `taps` is their number if all outputs have as many, else "inside" if none needs clamping,
    else "any".
    """
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))
    known_taps = taps if isinstance(taps, int) else 0

    @inline
    def term(sweep: Sweep, offset: int, weight: int) -> tuple[Vector, Vector]:
        samples = convert(load_in_order(stored, sweep.source.values, offset), exact)
        return samples, load_one(exact, sweep.table.weights, weight)

    @inline
    def combine_clamped(sweep: Sweep, window: Window, read: int, write: int) -> None:
        samples, factor = term(sweep, read + clamped_offset(window, 0), window.weights)
        total = multiply(samples, factor)
        for tap in range(1, known_taps or window.taps):
            weight = window.weights + tap * sweep.table.weight_tap_stride
            samples, factor = term(sweep, read + clamped_offset(window, tap), weight)
            total = multiply_add(samples, factor, total)
        store_in_order(sweep.target.values, write, convert(total, rounded))

    @inline
    def combine_inside(sweep: Sweep, window: Window, read: int, write: int) -> None:
        offset, end, weight = read + window.offset, read + end_offset(window), window.weights
        samples, factor = term(sweep, offset, weight)
        total = multiply(samples, factor)
        offset += window.stride
        while offset < end:
            weight += sweep.table.weight_tap_stride
            samples, factor = term(sweep, offset, weight)
            total = multiply_add(samples, factor, total)
            offset += window.stride
        store(sweep.target.values, write, convert(total, rounded))

    return sweeping(combine_inside if taps == "inside" else combine_clamped, lanes)
