"""Max unpooling, in which the last of several values with one index must win.

`scatter` lets them race, and `verify` then reports whether that could matter: it does not when
they are equal, as those of overlapping windows are. If it does, `claim` finds the last value for
each place and `settle` writes it.

All take the values and the indices, in C order, as inputs; and the result and a third array as
outputs: the flags for the first two, and a claim on each place for the others.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortool.backends.cuda.grid import Kernel, Pointer, Pointers, bits
from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.kernels.walk import (
    CONSTANTS,
    Axes,
    Integer,
    Place,
    each_output,
)
from tensortool.core.spec import INDEX_DTYPE, DType

# The table's constants: the whole plane's size, the band of it that the result holds, and the
# result's stride along it.
PLANE_SIZE, BAND_START, BAND_STOP, PLANE_STRIDE = range(CONSTANTS, CONSTANTS + 4)
# The flags.
BAD_INDEX, CONFLICT = range(2)
MARK = np.dtype(np.int64)

# Takes a value, its offset, the offset that it goes to, and the outputs.
Action = Callable[[Any, Integer, Integer, Pointers], None]


def scatter(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    outputs[0][target] = value


def verify(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    if outputs[0][target] != value:
        outputs[1][CONFLICT] = 1


def claim(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    gpu.atomic_max(outputs[1], target, np.int64(source))


def settle(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    if outputs[1][target] == source:
        outputs[0][target] = value


def unpool(action: Action, dtype: DType) -> Kernel:
    return _unpool(action, bits(dtype))


@functools.cache
def _unpool(action: Action, dtype: DType) -> Kernel:
    act, reports = gpu.inline(action), action is scatter

    def put(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        index, start = inputs[1][place.source], table[BAND_START]
        if start <= index < table[BAND_STOP]:
            target = place.target + (index - start) * table[PLANE_STRIDE]
            act(inputs[0][place.source], place.source, target, outputs)
        elif reports and not 0 <= index < table[PLANE_SIZE]:
            outputs[1][BAD_INDEX] = 1

    return Kernel(each_output(put), (dtype, INDEX_DTYPE), (dtype, MARK))
