"""Halving both axes of a picture of small integers, in one sweep and in the integers' own width.

Where all weights are a half, floating point makes no error before it rounds, and fixed point
rounds each pass half up. So these are the bits that the two passes would give.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile import target as processor
from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.means import even_pixels, mean_of_four, mean_of_means
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_in_order,
    load_record,
    store,
    store_in_order,
)
from tensortool.backends.cpu.records import Sweep


def means(element: str, channels: int, is_fixed: bool) -> Kernel:
    single = Vector(element, 1)
    size, mean = single.element.itemsize, mean_of_means if is_fixed else mean_of_four
    lanes = max(processor.current().register_bytes, 32) // size
    register_at, single_at = (_blocks(Vector(element, n), channels, mean) for n in (lanes, 1))
    made, compact = lanes // (2 * channels) * channels, even_pixels(channels)

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target = sweep.source, sweep.target
        length = (target.stop - target.start) * channels
        # The last pixel from which a register, and one a pixel further on, lie inside the row.
        last = (2 * length - channels - lanes) // (2 * channels) * channels
        for row in range(sweep.rows):
            upper = source.values + 2 * row * source.row_stride * size
            lower = upper + source.row_stride * size
            written, done = target.values + row * target.row_stride * size, 0
            while last >= 0 and done < last + made:
                offset = min(done, last)
                store_in_order(written, offset, compact(register_at(upper, lower, 2 * offset)))
                done = offset + made
            for offset in range(done, length):
                store(written, offset, single_at(upper, lower, 2 * offset - offset % channels))
        return 0

    return kernel


def _blocks(kind: Vector, channels: int, mean: Callable[..., Any]) -> Callable[..., Any]:
    """Make the function that averages the two by two pixels from each lane on."""

    @inline
    def means_at(upper: int, lower: int, offset: int) -> Any:
        a, b = load_in_order(kind, upper, offset), load(kind, upper, offset + channels)
        c, d = load_in_order(kind, lower, offset), load(kind, lower, offset + channels)
        return mean(a, b, c, d)

    return means_at
