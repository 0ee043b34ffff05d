"""Weighted sums, for both the float and the fixed-point arithmetic."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensortool.backends.cuda.grid import Pointer, Pointers, Work
from tensortool.backends.cuda.kernels.columns import Filter, Form, columns
from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.kernels.walk import (
    Axes,
    Axis,
    Integer,
    Place,
    along,
    each_output,
    sample_offset,
)


class Rule(NamedTuple):
    """An arithmetic, as functions that kernels can call."""

    # The scalar type of weights, sums and the values between passes.
    number: Any
    start: Callable[[Axis], Any]
    multiply_add: Callable[[Any, Any, Any], Any]
    finish: Callable[[Any, Axis], Any]
    to_output: Callable[[Any], Any]
    # Whether a weight of zero adds nothing, whatever the value. With NaN or infinity it does.
    ignores_zeros: bool


def summing(rule: Rule, form: Form) -> Work:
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


def _wide(rule: Rule) -> Work:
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


def _converting(rule: Rule) -> Work:
    number, to_output = rule.number, rule.to_output

    def put(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        outputs[0][place.target] = to_output(number(inputs[0][place.source]))

    return each_output(put)
