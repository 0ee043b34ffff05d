"""Scale factors that could have turned one length into another."""

import itertools
import math
from collections.abc import Iterator

from tensortool.jobs.inspection.candidates import Factors

# What people write as a division or a root: 2/3, 1/1.2, 2 ** -0.5.
_DENOMINATORS = (3, 6, 7, 9)
_ROOTS = (2**-0.5, 2**0.5)
_COMMON_GUESSES = 5
_GUESSES_PER_AXIS = {1: 5, 2: 3, 3: 2}


def bounds(in_length: int, out_length: int) -> tuple[float, float]:
    """Bracket the factors that give `out_length`, whether a library rounds or floors."""
    return (out_length - 0.5) / in_length, (out_length + 1) / in_length


def guesses(in_lengths: tuple[int, ...], out_lengths: tuple[int, ...]) -> list[Factors]:
    """Return the factors that a person is likeliest to have written, simplest first."""
    lengths = list(zip(in_lengths, out_lengths, strict=True))
    brackets = [bounds(*pair) for pair in lengths]
    low, high = max(low for low, _ in brackets), min(high for _, high in brackets)
    common = _simplest(low, high, _COMMON_GUESSES)
    # One factor for all axes is often worked out from the length wanted for one of them.
    common += [out / length for length, out in lengths if low <= out / length <= high]
    each = [_simplest(*bracket, _GUESSES_PER_AXIS[len(lengths)]) for bracket in brackets]
    together = [(factor,) * len(lengths) for factor in common]
    return list(dict.fromkeys([*together, *itertools.product(*each)]))


def decimals(low: float, high: float, digits: int) -> list[float]:
    return _multiples(low, high, 10**digits)


def _simplest(low: float, high: float, count: int) -> list[float]:
    def in_order() -> Iterator[float]:
        for denominator in (1, 2, 10, 4, 20, *_DENOMINATORS, 8, 100):
            yield from _multiples(low, high, denominator)
        yield from (root for root in _ROOTS if low <= root <= high)
        yield from decimals(low, high, 3)

    found = list(dict.fromkeys(in_order()))[:count]
    return found or ([round((low + high) / 2, 9)] if low <= high else [])


def _multiples(low: float, high: float, denominator: int) -> list[float]:
    numerators = range(max(math.ceil(low * denominator), 1), math.floor(high * denominator) + 1)
    return [numerator / denominator for numerator in numerators]
