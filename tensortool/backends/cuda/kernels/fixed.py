"""uint8 filters in fixed point, rounded and clipped after every pass."""

import functools
from typing import Any

import numpy as np

from tensortool.backends.cuda.grid import Kernel
from tensortool.backends.cuda.kernels.sums import Form, Rule, summing
from tensortool.backends.cuda.kernels.walk import Axis
from tensortool.backends.cuda.runtime import runtime

PIXEL = np.dtype(np.uint8)
# A GPU multiplies no faster in 16 bits, so int16 weights are widened and need no kernel of theirs.
WEIGHT = np.dtype(np.int32)


@functools.cache
def fixed(form: Form) -> Kernel:
    rule = Rule(np.int32, _half, _multiply_add, _rounded, _to_pixel)
    return Kernel(summing(rule, form), (PIXEL, WEIGHT), (PIXEL,))


@runtime.inline
def _half(axis: Axis) -> Any:
    return np.int32(1 << axis.shift >> 1)


@runtime.inline
def _multiply_add(weight: Any, value: Any, total: Any) -> Any:
    return np.int32(weight * value + total)


@runtime.inline
def _rounded(total: Any, axis: Axis) -> Any:
    return min(max(np.int32(total >> axis.shift), np.int32(0)), np.int32(255))


@runtime.inline
def _to_pixel(value: Any) -> Any:
    return np.uint8(value)
