"""Weighted sums in floating point."""

from tensortool.backends.cpu.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Window, sample_offset, sweeping
from tensortool.backends.cpu.primitives.arithmetic import multiply, multiply_add
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, load_one, store
from tensortool.backends.cpu.records import Sweep


def weighted_sum(source: str, work: str, target: str, known_taps: int, lanes: int) -> Kernel:
    """Sum in tap order whatever `lanes` is, so that every path gives the same bits.

    `known_taps` is the number of taps of every output, or 0 to read it from the table.
    """
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))

    @inline
    def term(sweep: Sweep, window: Window, read: int, tap: int) -> tuple[Vector, Vector]:
        samples = load(stored, sweep.source.values, read + sample_offset(window, tap))
        weight = window.weights + tap * sweep.table.weight_tap_stride
        return convert(samples, exact), load_one(exact, sweep.table.weights, weight)

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        samples, weight = term(sweep, window, read, 0)
        total = multiply(samples, weight)
        for tap in range(1, known_taps or window.taps):
            samples, weight = term(sweep, window, read, tap)
            total = multiply_add(samples, weight, total)
        store(sweep.target.values, write, convert(total, rounded))

    return sweeping(combine, lanes)
