"""Weighted sums over one to three axes, for both the float and the fixed-point arithmetic.

A fused kernel nests the passes and recomputes what a separate pass would have stored. Every value
comes from the same operations in the same order, so all these kernels give the same bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensortool.backends.cuda.grid import Pointer, Pointers, Work
from tensortool.backends.cuda.kernels.walk import (
    Axes,
    Axis,
    Integer,
    Place,
    along,
    each_output,
    locate,
    move,
    read_axes,
    sample_offset,
)
from tensortool.backends.cuda.runtime import runtime

# Up to these numbers of taps (linear, cubic, Lanczos), loops are unrolled. Taps past an output's
# count are then loaded too, so that no load waits behind a branch, and left out of the sum.
WIDTHS = (2, 4, 7)

# Takes the table, its axes, the output's rows, the source and weights, and an offset.
Evaluate = Callable[[Pointer, Axes, Any, Pointers, Integer], Any]


class Form(NamedTuple):
    """The shape of a kernel's loops."""

    # How many passes it fuses.
    depth: int
    # One of `WIDTHS` that no pass exceeds, or 0 for any number of taps.
    width: int
    # Whether threads slide along the last pass's axis.
    slides: bool


class Rule(NamedTuple):
    """An arithmetic, as functions that kernels can call."""

    # The scalar type of weights, sums and the values between passes.
    number: Any
    start: Callable[[Axis], Any]
    multiply_add: Callable[[Any, Any, Any], Any]
    finish: Callable[[Any, Axis], Any]
    to_output: Callable[[Any], Any]


def summing(rule: Rule, form: Form) -> Work:
    if form.slides:
        return _sliding(rule, form)
    evaluate, to_output = _nested(rule, form.depth, form.width), rule.to_output

    def add(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        value = evaluate(table, axes, place.rows, inputs, place.source)
        outputs[0][place.target] = to_output(value)

    return each_output(add)


def _nested(rule: Rule, depth: int, width: int) -> Evaluate:
    """Make the function that gives one value of the first `depth` passes."""
    number, start, multiply_add, finish, _ = rule

    def load(table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer) -> Any:
        return number(inputs[0][offset])

    if depth == 0:
        return runtime.inline(load)
    earlier, level = _nested(rule, depth - 1, width), depth - 1

    def add_up(table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer) -> Any:
        axis, row = axes[level], rows[level]
        first, count = table[along(axis.first_at, row, 1)], table[along(axis.count_at, row, 1)]
        total, weights_at = start(axis), along(axis.weight_at, row, 1)
        for tap in range(type(count)(width) if width else count):
            sample = sample_offset(offset, axis, along(first, tap, axis.step))
            weight = inputs[1][along(weights_at, tap, axis.weight_stride)]
            added = multiply_add(weight, earlier(table, axes, rows, inputs, sample), total)
            total = added if tap < count else total
        return finish(total, axis)

    return runtime.inline(add_up)


def _sliding(rule: Rule, form: Form) -> Work:
    """Enlarge along the last pass's axis, holding the earlier passes' latest values in registers.

    Each of those is then computed once in a run, however many outputs use it.
    """
    number, start, multiply_add, finish, to_output = rule
    level, width = form.depth - 1, form.width
    earlier, blank = _nested(rule, level, width), (number(0),) * width

    @runtime.inline
    def weigh(table: Pointer, axis: Axis, row: Integer, weights: Pointer, held: Any) -> Any:
        count = table[along(axis.count_at, row, 1)]
        total, weights_at = start(axis), along(axis.weight_at, row, 1)
        for tap in range(width):
            weight = weights[along(weights_at, tap, axis.weight_stride)]
            added = multiply_add(weight, held[tap], total)
            total = added if tap < count else total
        return finish(total, axis)

    @runtime.inline
    def slide(table: Pointer, item: Integer, inputs: Pointers, outputs: Pointers) -> None:
        axes = read_axes(table)
        place, dim, gap, span = locate(table, item)
        axis, held = axes[level], blank
        # The position after the last one held.
        ahead = table[along(axis.first_at, place.rows[level], 1)]
        for _ in range(span):
            row = place.rows[level]
            first = table[along(axis.first_at, row, 1)]
            ahead = max(ahead, first)
            for _ in range(width):
                if ahead == along(first, width, 1):
                    break
                sample = sample_offset(place.source, axis, ahead)
                value = earlier(table, axes, place.rows, inputs, sample)
                held, ahead = held[1:] + (value,), along(ahead, 1, 1)  # noqa: RUF005
            outputs[0][place.target] = to_output(weigh(table, axis, row, inputs[1], held))
            place = move(place, dim, gap)

    return slide
