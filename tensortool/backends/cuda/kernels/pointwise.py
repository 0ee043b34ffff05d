"""Kernels that make each output by itself: those of no-data, argmax and `prepare`.

The no-data values are compiled in, as a program meets only a few of them. Numbers for each channel
arrive as the weights of one pass.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.filters import conversion
from tensortool.backends.cuda.kernels.grid import (
    CONSTANTS,
    Axes,
    Kernel,
    Place,
    Pointer,
    Pointers,
    along,
    bits,
    each_output,
)
from tensortool.core.spec import DType

VALIDITY = np.dtype(np.uint8)
# The table's constants, for argmax.
CLASSES, CLASS_STRIDE = range(CONSTANTS, CONSTANTS + 2)


@functools.cache
def weigh(dtype: DType, nodata: float) -> Kernel:
    """Make the kernel that gives the values with 0 for no-data, and a weight of 0 or 1 for each."""
    number, is_hole, word = _number(dtype), _hole_test(dtype, nodata), bits(dtype).type

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        is_valid = not is_hole(number(inputs[0][place.source]))
        outputs[0][place.target] = inputs[1][place.source] if is_valid else word(0)
        outputs[1][place.target] = is_valid

    return Kernel(each_output(work), (_stored(dtype), bits(dtype)), (bits(dtype), VALIDITY))


@functools.cache
def divide(
    sums: tuple[DType, ...], dtype: DType, nodata: float, aside: tuple[float, float], least: float
) -> Kernel:
    """Make the kernel that divides filtered values by their filtered weights.

    Take sums and weights; then perhaps which outputs are valid; then perhaps linear ones.
    """
    real, number, output = sums[0].type, _number(dtype), dtype.type
    to_output, is_hole = conversion(sums[0], dtype), _hole_test(dtype, nodata)
    hole, below, above = (_constant(dtype, value) for value in (nodata, *aside))
    validity, has_linear, is_nan = 2 if len(sums) > 2 else 1, len(sums) > 3, nodata != nodata
    linear, linear_weights = (3, 4) if has_linear else (0, 1)
    exact_hole, least_weight = real(nodata), real(least)

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        at = place.source
        total, weight = inputs[0][at], inputs[1][at]
        if has_linear and weight < least_weight:
            total, weight = inputs[linear][at], inputs[linear_weights][at]
        result = output(hole)
        if inputs[validity][at] > 0:
            mean = real(total / weight)
            result = to_output(mean)
            if not is_nan and is_hole(number(result)):
                result = output(below if mean < exact_hole else above)
        outputs[0][place.target] = result

    return Kernel(each_output(work), sums, (dtype,))


@functools.cache
def move(dtype: DType, old: float, new: float, last: float, step: int) -> Kernel:
    """Change holes from `old` to `new`, and add `step` to the bits of all values up to `last`."""
    number, is_hole, word = _number(dtype), _hole_test(dtype, old), bits(dtype).type
    hole, limit = np.array(new, dtype).view(word)[()], _constant(dtype, last)
    change = word(step % (1 << 8 * dtype.itemsize))

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        value, stored = number(inputs[0][place.source]), inputs[1][place.source]
        moved = word(stored + change) if value <= limit else stored
        outputs[0][place.target] = hole if is_hole(value) else moved

    return Kernel(each_output(work), (_stored(dtype), bits(dtype)), (bits(dtype),))


@functools.cache
def argmax(dtype: DType, labels: DType, nodata: float | None) -> Kernel:
    """The first maximum wins, or the first NaN. If that is a hole, the label is the greatest."""
    number, is_hole = _number(dtype), _hole_test(dtype, nodata or 0)
    label, has_holes, greatest = labels.type, nodata is not None, labels.type(np.iinfo(labels).max)

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        best, winner = number(inputs[0][place.source]), label(0)
        for index in range(table[CLASSES]):
            score = number(inputs[0][along(place.source, index, table[CLASS_STRIDE])])
            if best == best and not score <= best:
                best, winner = score, label(index)
        outputs[0][place.target] = greatest if has_holes and is_hole(best) else winner

    return Kernel(each_output(work), (_stored(dtype),), (labels,))


def _stored(dtype: DType) -> DType:
    return VALIDITY if dtype.kind == "b" else dtype


def _number(dtype: DType) -> Any:
    """Return the scalar type in which values are compared."""
    return np.float32 if dtype == np.float16 else _stored(dtype).type


def _constant(dtype: DType, value: float) -> Any:
    return _number(dtype)(dtype.type(value))


def _hole_test(dtype: DType, nodata: float) -> Callable[[Any], Any]:
    hole = _constant(dtype, nodata)
    if nodata != nodata:
        return gpu.inline(lambda value: value != value)
    return gpu.inline(lambda value: value == hole)


FLOAT32 = np.dtype(np.float32)


@functools.cache
def standardize(dtype: DType) -> Kernel:
    """Make the kernel that scales each channel by its full intensity, mean and deviation."""

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        axis, channel, numbers = axes[0], place.rows[0], inputs[1]
        at = along(axis.weight_at, channel, 1)
        value = np.float32(inputs[0][along(place.source, channel, axis.stride)]) / numbers[at]
        value -= numbers[along(at, 1, axis.weight_stride)]
        outputs[0][place.target] = value / numbers[along(at, 2, axis.weight_stride)]

    return Kernel(each_output(work), (dtype, FLOAT32), (FLOAT32,))


@functools.cache
def fill(dtype: DType) -> Kernel:
    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        outputs[0][place.target] = inputs[0][along(axes[0].weight_at, place.rows[0], 1)]

    return Kernel(each_output(work), (_stored(dtype),), (_stored(dtype),))
