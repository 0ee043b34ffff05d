"""uint8 filters in fixed point, rounded and clipped after every pass."""

import functools
from typing import Any

import numpy as np

from tensortool.backends.cuda.grid import Kernel
from tensortool.backends.cuda.kernels.columns import Form
from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.kernels.sums import Rule, summing
from tensortool.backends.cuda.kernels.walk import Axis

PIXEL = np.dtype(np.uint8)
# A GPU multiplies no faster in 16 bits, so int16 weights are widened and need no kernel of theirs.
WEIGHT = np.dtype(np.int32)


@functools.cache
def fixed(form: Form) -> Kernel:
    rule = Rule(np.int32, _half, _multiply_add, _rounded, _to_pixel, ignores_zeros=True)
    return Kernel(summing(rule, form), (PIXEL, WEIGHT), (PIXEL,))


@gpu.inline
def _half(axis: Axis) -> Any:
    return np.int32(1 << axis.shift >> 1)


@gpu.inline
def _multiply_add(weight: Any, value: Any, total: Any) -> Any:
    return np.int32(weight * value + total)


@gpu.inline
def _rounded(total: Any, axis: Axis) -> Any:
    # Unsigned, the shift takes one instruction.
    return min(np.int32(np.uint32(max(total, np.int32(0))) >> np.uint32(axis.shift)), np.int32(255))


@gpu.inline
def _to_pixel(value: Any) -> Any:
    return np.uint8(value)
