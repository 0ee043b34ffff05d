"""Scale factors that could have turned one length into another."""

import itertools
import math
from collections.abc import Iterator

from tensortool.core.boxes import Shape
from tensortool.inspection.identify.candidates import Factors

# What people write as a division or a root: 2/3, 1/1.2, 2 ** -0.5.
_DENOMINATORS = (3, 6, 7, 9)
_ROOTS = (2**-0.5, 2**0.5)
_COMMON_GUESSES = 5
_GUESSES_PER_AXIS = {1: 5, 2: 3, 3: 2}


def guesses(in_lengths: Shape, out_lengths: Shape) -> list[Factors]:
    """Return the factors that a person is likeliest to have written, simplest first."""
    lengths = list(zip(in_lengths, out_lengths, strict=True))
    brackets = [_bounds(*pair) for pair in lengths]
    low, high = _overlap(brackets)
    common = _simplest(low, high, _COMMON_GUESSES)
    # One factor for all axes is often worked out from the length wanted for one of them.
    common += [out / length for length, out in lengths if low <= out / length <= high]
    each = [_simplest(*bracket, _GUESSES_PER_AXIS[len(lengths)]) for bracket in brackets]
    together = [(factor,) * len(lengths) for factor in common]
    return list(dict.fromkeys([*together, *itertools.product(*each)]))


def neighbours(
    factors: Factors, group: list[int], digits: int, in_lengths: Shape, out_lengths: Shape
) -> Iterator[Factors]:
    """Give the axes in `group` one factor, near their present ones, with one more digit."""
    # The best with one digit fewer is about half of its last place from the truth at most.
    reach = 6 / 10**digits
    brackets = [_bounds(in_lengths[axis], out_lengths[axis]) for axis in group]
    centre = sum(factors[axis] for axis in group) / len(group)
    for shared in _multiples(*_overlap([*brackets, (centre - reach, centre + reach)]), 10**digits):
        yield tuple(shared if axis in group else old for axis, old in enumerate(factors))


def _bounds(in_length: int, out_length: int) -> tuple[float, float]:
    """Bracket the factors that give `out_length`, whether a library rounds or floors."""
    return (out_length - 0.5) / in_length, (out_length + 1) / in_length


def _overlap(brackets: list[tuple[float, float]]) -> tuple[float, float]:
    return max(low for low, _ in brackets), min(high for _, high in brackets)


def _simplest(low: float, high: float, count: int) -> list[float]:
    def in_order() -> Iterator[float]:
        for denominator in (1, 2, 10, 4, 20, *_DENOMINATORS, 8, 100):
            yield from _multiples(low, high, denominator)
        yield from (root for root in _ROOTS if low <= root <= high)
        yield from _multiples(low, high, 1000)

    found = list(dict.fromkeys(in_order()))[:count]
    return found or ([round((low + high) / 2, 9)] if low <= high else [])


def _multiples(low: float, high: float, denominator: int) -> list[float]:
    numerators = range(max(math.ceil(low * denominator), 1), math.floor(high * denominator) + 1)
    return [numerator / denominator for numerator in numerators]
