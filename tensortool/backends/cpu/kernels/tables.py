"""Building tables, which with NumPy takes longer than resizing a small picture by them."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.compile.specialisation import Option
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    beats,
    lane,
    lane_numbers,
    select,
    splat,
    subtract,
    winning_lane,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, store
from tensortool.backends.cpu.primitives.tracing import elements_at, share_of, tap_formula
from tensortool.plan.formulas import before_truncation

_before_truncation = inline(before_truncation)


@inline
def _larger(first: Any, second: Any) -> Any:
    return select(beats(first, second), first, second)


def evaluate(lanes: int, name: str, mode: str, real: str, *options: Option) -> Callable[..., int]:
    """Make the kernel that evaluates a formula for `lanes` or more outputs, from `start` on.

    It fills `columns` with each output's first tap, less `origin`, and then with their counts;
    `weights`, of type `real`, with `reach` rows of one tap each; and `largest` with each lane's
    largest weight or peak. It returns the largest count.
    """
    tap_of, is_normalised = tap_formula(name, mode, real, *options), name == "Antialiasing"
    doubles, reals, longs = (Vector(element, lanes) for element in ("float64", real, "int64"))

    def kernel(
        numbers: int,
        start: int,
        outputs: int,
        reach: int,
        origin: int,
        columns: int,
        weights: int,
        largest: int,
    ) -> int:
        most = splat(longs, 0)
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
                kept = convert(select(beats(count, splat(longs, tap)), weight, zero), reals)
                store(weights, tap * outputs + row, kept)
                total = add(total, kept)
            for place in range(row, reach * outputs, outputs):
                kept = load(reals, weights, place)
                if is_normalised:
                    kept = share_of(kept, total)
                    store(weights, place, kept)
                heaviest = _larger(convert(kept, doubles), heaviest)
        store(largest, 0, heaviest)
        return lane(most, winning_lane(most))

    return kernel


def in_pairs(weight_type: str) -> Callable[..., int]:
    """Make the kernel that rounds float64 weights to fixed point, `width` of them to an output.

    The weights are given tap by tap, `stride` apart. Zeros fill up each output's, and go before
    the others where after would be past the axis's end; `firsts` and `counts` change to match.
    """
    longs, doubles, integers = (Vector(element, 1) for element in ("int64", "float64", weight_type))

    def kernel(
        firsts: int,
        counts: int,
        exact: int,
        stride: int,
        outputs: int,
        length: int,
        shift: int,
        width: int,
        rounded: int,
    ) -> int:
        first, count = elements_at(longs, firsts), elements_at(longs, counts)
        source, target = elements_at(doubles, exact), elements_at(integers, rounded)
        for output in range(outputs):
            moved = max(min(first[output], length - width), 0)
            before, taps = first[output] - moved, count[output]
            for slot in range(width):
                tap = slot - before
                weight = source[tap * stride + output] if 0 <= tap < taps else 0.0
                target[output * width + slot] = int(_before_truncation(weight, shift))
            first[output], count[output] = moved, width
        return 0

    return kernel
