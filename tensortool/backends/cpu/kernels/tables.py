"""Kernels that build tables of taps. NumPy would take longer than resizing a small picture."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    divide_unless_zero,
    greater,
    lane,
    lane_numbers,
    reduce_max,
    select,
    splat,
    subtract,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    elements_at,
    load,
    load_integer,
    store,
    store_integer,
)
from tensortool.backends.cpu.primitives.tracing import tap_formula
from tensortool.backends.cpu.records import FIELD_BYTES
from tensortool.plan.formulas import before_truncation

_before_truncation: Callable[..., Any] = inline(before_truncation)
# A generous bound on how far a weight moves when a series stands in for NumPy's sine.
_MOST_ERROR = 1e-13


@inline
def _larger(first: Any, second: Any) -> Any:
    return select(greater(first, second), first, second)


def evaluate(lanes: int, *options: Any) -> Callable[..., int]:
    """Make the kernel that evaluates a formula for `lanes` or more outputs, from `start` on.

    It fills `columns` with each output's first tap, less `origin`, and then with their counts; and
    `weights`, of the formula's type, with `reach` rows of one tap each. It returns the largest
    count, and stores the largest weight or peak as the float64 at `summary`, before the `Stepping`.
    """
    tap_of, (_, is_normalised, real, *_) = tap_formula(*options), options
    doubles, reals, longs = (Vector(element, lanes) for element in ("float64", real, "int64"))

    def kernel(
        summary: int,
        start: int,
        outputs: int,
        reach: int,
        origin: int,
        columns: int,
        weights: int,
    ) -> int:
        numbers, most = summary + FIELD_BYTES, splat(longs, 0)
        zero = heaviest = convert(most, doubles)
        for following in range(0, outputs, lanes):
            # The last vector overlaps the one before it rather than pass the end.
            row = min(following, outputs - lanes)
            output = convert(add(lane_numbers(longs), splat(longs, start + row)), doubles)
            first, end, _, peak = tap_of(numbers, output, zero)
            count, total = convert(subtract(end, first), longs), convert(zero, reals)
            store(columns, row, add(convert(first, longs), splat(longs, -origin)))
            store(columns, outputs + row, count)
            most, heaviest = _larger(count, most), _larger(peak, heaviest)
            for tap in range(reach):
                _, _, weight, _ = tap_of(numbers, output, convert(splat(longs, tap), doubles))
                kept = convert(select(greater(count, splat(longs, tap)), weight, zero), reals)
                store(weights, tap * outputs + row, kept)
                total = add(total, kept)
            for place in range(row, reach * outputs, outputs):
                kept = load(reals, weights, place)
                if is_normalised:
                    kept = divide_unless_zero(kept, total)
                    store(weights, place, kept)
                heaviest = _larger(convert(kept, doubles), heaviest)
        store(summary, 0, reduce_max(heaviest))
        most_taps: int = lane(reduce_max(most), 0)
        return most_taps

    return kernel


def in_halves() -> Callable[..., int]:
    """Make the kernel that writes each pair of int32 as a pair of low, then of high int16."""
    words, shorts = Vector("int32", 1), Vector("int16", 1)

    def kernel(weights: int, count: int, halves: int) -> int:
        whole, split = elements_at(words, weights), elements_at(shorts, halves)
        for number in range(count):
            low = 2 * number - number % 2
            # The low half is signed, so the high half is rounded to nearest.
            split[low], split[low + 2] = whole[number], (whole[number] + (1 << 15)) >> 16
        return 0

    return kernel


def in_pairs(weight_size: int, is_approximate: bool) -> Callable[..., int]:
    """Make the kernel that rounds weights to fixed point, an even number of them to each output.

    `exact_weights` has `taps` rows of float64, `stride` apart, with zeros past each count. Where
    the even number would pass the end of the axis, an output starts earlier, with zeros.

    It returns whether a weight that `is_approximate` is too near a tie to tell how NumPy's rounds.
    """
    doubles, integers = Vector("float64", 1), Vector(f"int{8 * weight_size}", 1)

    def kernel(
        exact_firsts: int,
        exact_weights: int,
        stride: int,
        taps: int,
        outputs: int,
        length: int,
        shift: int,
        firsts: int,
        counts: int,
        weights: int,
    ) -> int:
        exact, rounded = elements_at(doubles, exact_weights), elements_at(integers, weights)
        width, doubts, margin = taps + taps % 2, 0, _MOST_ERROR * (1 << shift)
        for output in range(outputs):
            given = load_integer(exact_firsts, output)
            first = max(min(given, length - width), 0)
            store_integer(firsts, output, first)
            store_integer(counts, output, width)
            for slot in range(width):
                tap = first + slot - given
                weight = exact[tap * stride + output] if 0 <= tap < taps else 0.0
                scaled = _before_truncation(weight, shift)
                rounded[output * width + slot] = int(scaled)
                if is_approximate:
                    doubts |= int(scaled - margin) ^ int(scaled + margin)
        return int(doubts != 0)

    return kernel
