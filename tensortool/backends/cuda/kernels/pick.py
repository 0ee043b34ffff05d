"""Nearest modes and plain copies: each output is one sample, bit for bit."""

import functools

from tensortool.backends.cuda.grid import Kernel, Pointer, Pointers, bits
from tensortool.backends.cuda.kernels.walk import Axes, Place, each_output, sample_offset
from tensortool.core.spec import DType


def pick(depth: int, dtype: DType) -> Kernel:
    return _pick(depth, bits(dtype))


@functools.cache
def _pick(depth: int, dtype: DType) -> Kernel:
    def copy(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        offset = place.source
        for level in range(depth):
            axis = axes[level]
            offset = sample_offset(offset, axis, table[axis.first_at + place.rows[level]])
        outputs[0][place.target] = inputs[0][offset]

    return Kernel(each_output(copy), (dtype,), (dtype,))
