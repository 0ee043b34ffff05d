"""Making a model's planes of floats from a picture's bytes, rounded as NumPy's steps are."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.arithmetic import divide_unless_zero, subtract
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, load_one, store
from tensortool.backends.cpu.primitives.shuffles import every

AT_ONCE = 16


def planes(step: int) -> Callable[..., int]:
    """Make the kernel for planes whose bytes lie `step` apart, as a picture's channels do.

    `numbers` has three float32 for each plane: its full intensity, its mean and its deviation.
    """
    many, one = _scaler(AT_ONCE, step), _scaler(1, 1)

    def kernel(source: int, stride: int, count: int, size: int, numbers: int, target: int) -> int:
        # A vector is loaded with the bytes that follow its last, which the last pixel may lack.
        stop = (size - 1) // AT_ONCE * AT_ONCE
        for plane in range(count):
            read, written = source + plane * stride, plane * size
            for at in range(0, stop, AT_ONCE):
                store(target, written + at, many(read + at * step, numbers, 3 * plane))
            for at in range(stop, size):
                store(target, written + at, one(read + at * step, numbers, 3 * plane))
        return 0

    return kernel


def _scaler(lanes: int, step: int) -> Callable[..., Any]:
    window, reals, own = Vector("uint8", lanes * step), Vector("float32", lanes), every(step)

    @inline
    def scaled(address: int, numbers: int, first: int) -> Any:
        values = convert(own(load(window, address, 0)), reals)
        values = divide_unless_zero(values, load_one(reals, numbers, first))
        values = subtract(values, load_one(reals, numbers, first + 1))
        return divide_unless_zero(values, load_one(reals, numbers, first + 2))

    return scaled
