"""The resizes that `identify` tries, and how each is written as options."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensortool.core.axes import Names
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.ops.resize import Resize
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named
from tensortool.plan.resize import Convention, Filter

Factors = tuple[float, ...]

# Factors that people write as a division or a root: 2/3, 1/1.2, 2 ** -0.5.
_DENOMINATORS = (3, 6, 7, 9)
_ROOTS = (2**-0.5, 2**0.5)
_COMMON_GUESSES = 5
_GUESSES_PER_AXIS = {1: 5, 2: 3, 3: 2}


class Candidate(NamedTuple):
    """One resize to try: a library's convention, a filter, and perhaps scale factors."""

    convention: Convention
    how: Filter
    # None when the resize is given the size.
    factors: Factors | None = None

    @property
    def heeds_factors(self) -> bool:
        return self.convention.heeds_factors(self.how)

    @property
    def stand_in(self) -> "Candidate":
        return Candidate(self.convention.stand_in(self.how), self.how, self.factors)

    def resize(self, size: Shape) -> Resize:
        return Resize.of(
            None if self.factors else size,
            self.factors,
            self.how.mode,
            self.how.align_corners,
            antialias=self.how.antialias,
            convention=self.convention,
        )

    def call(self, size: Shape) -> str | None:
        return self.convention.call(self.how, size, self.factors)

    def size_options(self, size: Shape) -> list[str]:
        # A lone number is for every axis, and only some modes say how many that is.
        says_count = self.how.mode_for(len(size)) != self.how.mode
        if not self.factors:
            return ["--size", spell_numbers(size)]
        is_lone = says_count and len(set(self.factors)) == 1
        return ["--scale-factor", spell_numbers(self.factors[: 1 if is_lone else None])]

    def filter_options(self, axes: int) -> list[str]:
        words = ["--mode", self.how.mode_for(axes)]
        words += ["--align-corners"] * bool(self.how.align_corners)
        words += ["--antialias"] * self.how.antialias
        words += ["--convention", self.convention.name]
        for attribute in self.convention.spell():
            words += ["--attribute", attribute]
        return words


def spell_numbers(numbers: Iterable[float]) -> str:
    return ",".join(str(number).removesuffix(".0") for number in numbers)


def spell_layout(names: Names) -> str:
    are_letters = all(name and len(name) == 1 and name.isupper() for name in names)
    return ("" if are_letters else ",").join(map(str, names))


@functools.lru_cache(maxsize=4)
def usual(size: Shape, dtype: DType) -> list[Candidate]:
    """List every way to resize to a size; of equal ones, the likelier comes first."""
    found = (Candidate(*each) for family in _conventions(dtype) for each in family.candidates(size))
    # What a library can do is likelier than what only tensortool can.
    return sorted(found, key=lambda candidate: candidate.call(size) is None)


@functools.cache
def rare(dtype: DType) -> list[Candidate]:
    """List the unusual variants, which are tried only when no usual resize is exact."""
    return [Candidate(*each) for family in _conventions(dtype) for each in family.rare_candidates()]


def _conventions(dtype: DType) -> list[Convention]:
    conventions = map(convention_named, CONVENTION_NAMES)
    return [convention for convention in conventions if convention.is_distinct_for(dtype)]


def guesses(in_lengths: Shape, out_lengths: Shape) -> list[Factors]:
    """Return the factors that a person is likeliest to have written, simplest first."""
    lengths = list(zip(in_lengths, out_lengths, strict=True))
    brackets = [_bounds(*pair) for pair in lengths]
    low, high = _overlap(brackets)
    common = _simplest(low, high, _COMMON_GUESSES)
    # One factor for all axes is often worked out from the length wanted for one of them.
    common += [out / length for length, out in lengths if low <= out / length <= high]
    # MATLAB rounds lengths up.
    common += _simplest(*_overlap([((out - 1 + 1e-6) / n, out / n) for n, out in lengths]), 1)
    each = [_simplest(*bracket, _GUESSES_PER_AXIS[len(lengths)]) for bracket in brackets]
    together = [(factor,) * len(lengths) for factor in common]
    return list(dict.fromkeys([*together, *itertools.product(*each)]))


def neighbours(
    factors: Factors, group: list[int], digits: int, in_lengths: Shape, out_lengths: Shape
) -> Iterator[Factors]:
    """Yield factors near `factors` with `digits` decimals. The axes in `group` share theirs."""
    # `factors` have one digit fewer, and are off by about half of their last place at most.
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
    """Return up to `count` numbers from `low` to `high`, those that people type first."""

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
