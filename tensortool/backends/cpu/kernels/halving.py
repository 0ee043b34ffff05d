"""Halving both axes of a picture, where every weight is a half and so no table is needed."""

from typing import Any

from tensortool.backends.cpu.compile import target as processor
from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import (
    halves_added,
    mean_of_four,
    mean_of_means,
)
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_record,
    prefetch,
    store,
    store_in_order,
)
from tensortool.backends.cpu.primitives.shuffles import every
from tensortool.backends.cpu.records import CACHE_LINE, Sweep


def halve(element: str, channels: int, is_fixed: bool) -> Kernel:
    """Make the kernel, which gives the bits that the two passes would.

    Small integers are averaged in their own width: floating point would make no error before it
    rounds, and fixed point rounds each pass half up.
    """
    single = Vector(element, 1)
    size, is_float = single.element.itemsize, single.element.kind == "f"
    mean = _mean_of_floats if is_float else mean_of_means if is_fixed else mean_of_four
    lanes = max(processor.current().register_bytes, 32) // size
    window, made = Vector(element, 2 * lanes), lanes // channels * channels
    even, odd = every(2, channels), every(2, channels, first=1)

    @inline
    def register_at(upper: int, lower: int, offset: int) -> Any:
        above, below = load(window, upper, offset), load(window, lower, offset)
        if not is_fixed:
            return mean(even(above), odd(above), even(below), odd(below))
        # Bytes are slow to shuffle, and this mean is so quick that half of it may go to waste.
        beside = offset + channels
        return even(mean(above, load(window, upper, beside), below, load(window, lower, beside)))

    @inline
    def single_at(upper: int, lower: int, offset: int) -> Any:
        a, b = load(single, upper, offset), load(single, upper, offset + channels)
        return mean(a, b, load(single, lower, offset), load(single, lower, offset + channels))

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target = sweep.source, sweep.target
        length = (target.stop - target.start) * channels
        # The last pixel from which all that is loaded lies inside the row.
        last = (2 * (length - lanes) - channels * is_fixed) // (2 * channels) * channels
        ahead = 2 * source.row_stride * size
        for row in range(sweep.rows):
            upper = source.values + 2 * row * source.row_stride * size
            lower = upper + source.row_stride * size
            written, done = target.values + row * target.row_stride * size, 0
            while last >= 0 and done < last + made:
                offset = min(done, last)
                store_in_order(written, offset, register_at(upper, lower, 2 * offset))
                for line in range(0, 2 * lanes * size, CACHE_LINE):
                    prefetch(upper + ahead + 2 * offset * size + line)
                    prefetch(lower + ahead + 2 * offset * size + line)
                done = offset + made
            for offset in range(done, length):
                store(written, offset, single_at(upper, lower, 2 * offset - offset % channels))
        return 0

    return kernel


@inline
def _mean_of_floats(a: Any, b: Any, c: Any, d: Any) -> Any:
    """A shrink in floats goes down the columns first."""
    return halves_added(halves_added(a, c), halves_added(b, d))
