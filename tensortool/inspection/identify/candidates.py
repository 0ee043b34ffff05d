"""The resizes that `identify` tries, and how each is written as options."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from tensortool.core.axes import Names
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.ops.resize import Resize
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named
from tensortool.plan.resize import Convention, Filter

Factors = tuple[float, ...]


class Candidate(NamedTuple):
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
    return [Candidate(*each) for family in _conventions(dtype) for each in family.rare_candidates()]


def _conventions(dtype: DType) -> list[Convention]:
    conventions = map(convention_named, CONVENTION_NAMES)
    return [convention for convention in conventions if convention.is_distinct_for(dtype)]
