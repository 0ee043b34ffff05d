"""Nearest neighbour: each output is a copy of one sample."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Window, clamped_offset, sweeping
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, store_in_order
from tensortool.backends.cpu.records import Sweep


def copy(element_size: int, lanes: int) -> Kernel:
    bits = Vector(f"uint{8 * element_size}", lanes)

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        offset = read + clamped_offset(window, 0)
        store_in_order(sweep.target.values, write, load(bits, sweep.source.values, offset))

    return sweeping(combine, lanes)
