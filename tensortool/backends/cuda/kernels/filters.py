"""Resizing: float filters, uint8 filters in fixed point, and picks."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.columns import Filter, Form, columns
from tensortool.backends.cuda.kernels.grid import (
    Axes,
    Axis,
    Integer,
    ItemFunction,
    Kernel,
    Place,
    Pointer,
    Pointers,
    along,
    bits,
    each_output,
    sample_offset,
)
from tensortool.core.spec import DType


class Rule(NamedTuple):
    """How a weighted sum is started, added to and rounded, as functions that kernels can call."""

    # The scalar type of weights, sums and the values between passes.
    number: Any
    start: Callable[[Axis], Any]
    multiply_add: Callable[[Any, Any, Any], Any]
    finish: Callable[[Any, Axis], Any]
    to_output: Callable[[Any], Any]
    # Whether a weight of zero adds nothing, whatever the value. With NaN or infinity it does.
    ignores_zeros: bool


def summing(rule: Rule, form: Form) -> ItemFunction:
    if form.width:
        return columns(_unrolled(rule, form.width), form)
    return _wide(rule) if form.depth else _converting(rule)


def _unrolled(rule: Rule, width: int) -> Filter:
    number, start, multiply_add, finish, to_output, ignores_zeros = rule
    taps = tuple(range(width))

    @gpu.inline
    def weight_of(tap: int, at: Integer, axis: Axis, weights: Pointer) -> Any:
        return weights[along(at, tap, axis.weight_stride)]

    @gpu.inline
    def read_weights(axis: Axis, row: Integer, table: Pointer, inputs: Pointers) -> Any:
        weights = gpu.each(weight_of, taps, (along(axis.weight_at, row, 1), axis, inputs[1]))
        return weights, table[along(axis.count_at, row, 1)]

    @gpu.inline
    def combine(values: tuple[Any, ...], counted: Any, axis: Axis) -> Any:
        (weights, count), total = counted, start(axis)
        for tap in range(width):
            added = multiply_add(weights[tap], values[tap], total)
            total = added if ignores_zeros or tap < count else total
        return finish(total, axis)

    return Filter(number, read_weights, combine, to_output)


def _wide(rule: Rule) -> ItemFunction:
    """One pass, with any number of taps."""
    number, start, multiply_add, finish, to_output, _ = rule

    def add(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        axis, row = axes[0], place.rows[0]
        position, left = table[along(axis.first_at, row, 1)], table[along(axis.count_at, row, 1)]
        total, weight_at = start(axis), along(axis.weight_at, row, 1)
        while left > 0:
            value = inputs[0][sample_offset(place.source, axis, position)]
            total = multiply_add(inputs[1][weight_at], number(value), total)
            position, left = along(position, 1, axis.step), along(left, 1, -1)
            weight_at = along(weight_at, 1, axis.weight_stride)
        outputs[0][place.target] = to_output(finish(total, axis))

    return each_output(add)


def _converting(rule: Rule) -> ItemFunction:
    number, to_output = rule.number, rule.to_output

    def put(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        outputs[0][place.target] = to_output(number(inputs[0][place.source]))

    return each_output(put)


@functools.cache
def blend(form: Form, source: DType, work: DType, target: DType) -> Kernel:
    """Make a float filter: fused multiply-adds in tap order, rounded once to the output type."""
    real = work.type

    @gpu.inline
    def start(axis: Axis) -> Any:
        # Unlike 0.0, this leaves the sign of a zero product as it is.
        return real(-0.0)

    to_output = conversion(work, target)
    rule = Rule(real, start, gpu.multiply_add, _unrounded, to_output, ignores_zeros=False)
    return Kernel(summing(rule, form), (source, work), (target,))


@gpu.inline
def _unrounded(total: Any, axis: Axis) -> Any:
    return total


def conversion(work: DType, target: DType) -> Callable[[Any], Any]:
    real, output = work.type, target.type
    if target.kind == "f":
        return gpu.inline(lambda value: output(value))
    lowest, highest = output(np.iinfo(target).min), output(np.iinfo(target).max)
    # The float may lie just above the integer, so a value that reaches it is not converted.
    floor, ceiling, round_to_even = real(lowest), real(highest), gpu.ROUND_TO_EVEN[real]

    @gpu.inline
    def saturate(value: Any) -> Any:
        if value != value:
            return output(0)
        if value >= ceiling:
            return highest
        return output(round_to_even(max(value, floor)))

    return saturate


PIXEL = np.dtype(np.uint8)
# A GPU multiplies no faster in 16 bits, so int16 weights are widened and need no kernel of theirs.
WEIGHT = np.dtype(np.int32)


@functools.cache
def fixed(form: Form) -> Kernel:
    """Make a uint8 filter in fixed point, which is rounded and clipped after every pass."""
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


def pick(form: Form, dtype: DType) -> Kernel:
    """Make the kernel of nearest modes and copies: each output is one sample, bit for bit."""
    return _pick(form, bits(dtype))


@functools.cache
def _pick(form: Form, dtype: DType) -> Kernel:
    how = Filter(dtype.type, _no_weights, _only_tap, _unchanged)
    return Kernel(columns(how, form) if form.depth else each_output(_copy), (dtype,), (dtype,))


def _copy(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
    outputs[0][place.target] = inputs[0][place.source]


@gpu.inline
def _no_weights(axis: Axis, row: Integer, table: Pointer, inputs: Pointers) -> int:
    return 0


@gpu.inline
def _only_tap(values: tuple[Any, ...], weights: int, axis: Axis) -> Any:
    return values[0]


@gpu.inline
def _unchanged(value: Any) -> Any:
    return value
