"""The ways to give a size. Those that go by coordinates are in `grids.py`."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from tensortool.core import arguments
from tensortool.core.arguments import PerAxis, check_at_least, entries, per_axis
from tensortool.core.axes import choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement, Ruler
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, ShapeError
from tensortool.ops.axes import guess_image
from tensortool.ops.operator import Context

# A length this close below a whole number was meant to be that number.
_NEAR_MISS = 0.005
# Proportions within this share of each other are those of one scene.
_SAME_PROPORTION = 0.05


class Target(NamedTuple):
    """The samples that are wanted along one axis."""

    length: int
    # The scale factor, if one was given. Some conventions space the samples by it.
    factor: float | None = None
    # Whether the size was `none`: the axis counts as transformed, but is not resampled.
    is_kept: bool = False
    # Where the samples lie among the input's. None leaves that to the convention.
    placement: Placement | None = None
    # The exact coordinates of placed samples, if the input has any.
    ruler: Ruler | None = None


Targets = tuple[Target, ...]


class Size(ABC):
    """A way to say how large a result is. Each is a frozen dataclass with a `targets` method."""

    # Whether it comes down to scale factors, which can be recomputed from the rounded lengths.
    has_factors: ClassVar[bool] = False
    # The option that gives this size, if its targets have placements.
    placed_by: ClassVar[str | None] = None

    @abstractmethod
    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        """Return what each of these axes of an input is to become."""

    @property
    def axis_count(self) -> int | None:
        """The number of axes that it is for, if it has an entry for each."""
        return None

    def check(self, least: int) -> None:  # noqa: B027
        """Refuse what no input could make right. No length may be below `least`."""

    def within(self, context: Context) -> Self:
        """Return the size for one input. One that refers to a file takes that file's spec."""
        return self

    def default_axes(
        self, spec: ArraySpec, count: int | None
    ) -> tuple[tuple[int, ...] | None, int | None]:
        """Where no axes are given, return those that it implies, if any, and how many to take.

        `count` is the number that the other options call for, if they say.
        """
        return None, count


@dataclass(frozen=True)
class Lengths(Size):
    """The new length of every axis, or of each. None keeps an axis."""

    lengths: PerAxis[int | None]

    @staticmethod
    def of(lengths: Any, what: str = "a size") -> "Lengths":
        return _shared_lengths(per_axis(lengths, arguments.optional_integer, what))

    @property
    def axis_count(self) -> int | None:
        return len(self.lengths) if isinstance(self.lengths, tuple) else None

    def check(self, least: int) -> None:
        check_at_least(self.lengths, least, "a size")

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        pairs = zip(axes, entries(self.lengths, len(axes)), strict=True)
        return tuple(
            [
                Target(spec.shape[axis], is_kept=True) if n is None else Target(n)
                for axis, n in pairs
            ]
        )


# Finding an equal one is quicker than making and comparing it, which a tiny call notices.
_shared_lengths = functools.lru_cache(Lengths)


@dataclass(frozen=True)
class Factors(Size):
    """What to multiply every length by, or each. The products are rounded down."""

    factors: PerAxis[float]
    has_factors = True

    @property
    def axis_count(self) -> int | None:
        return len(self.factors) if isinstance(self.factors, tuple) else None

    def check(self, least: int) -> None:
        if not all(0 < factor < math.inf for factor in entries(self.factors)):
            raise OptionError(f"a scale factor must be above 0 and finite: {self.factors}")

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        targets = []
        for axis, factor in zip(axes, entries(self.factors, len(axes)), strict=True):
            exact = spec.shape[axis] * factor
            if exact > arguments.MOST_ELEMENTS:
                arguments.check_addressable([exact])
            if exact % 1 > 1 - _NEAR_MISS:
                note(
                    f"{spec.shape[axis]} x {factor} falls just short of {math.ceil(exact)}, and "
                    f"is rounded down to {math.floor(exact)}; --size gives exact lengths"
                )
            targets.append(Target(math.floor(exact), factor))
        return tuple(targets)


@dataclass(frozen=True)
class Sides(Size):
    """The new length of the shortest axis or of the longest. The others keep their proportion.

    With both, the long side is only a limit, like torchvision's `max_size`.
    """

    short: int | None
    long: int | None

    def check(self, least: int) -> None:
        check_at_least(self.short, 1, "the short side")
        check_at_least(self.long, 1, "the long side")
        if self.short and self.long and self.long < self.short:
            raise OptionError(
                f"the long side, {self.long}, is less than the short side, {self.short}"
            )

    def default_axes(self, spec: ArraySpec, count: int | None) -> tuple[None, int | None]:
        is_picture = len(spec.shape) == 3 and not spatial_axes(spec.names)
        return None, count or (2 if is_picture else None)

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        return tuple(map(Target, self.fit(tuple([spec.shape[axis] for axis in axes]))))

    def fit(self, lengths: Shape) -> Shape:
        """Scale the lengths to the sides."""
        if self.short is None:
            assert self.long is not None
            return tuple([max(round(length * self.long / max(lengths)), 1) for length in lengths])
        fitted = tuple([self.short * length // min(lengths) for length in lengths])
        if self.long is None or max(fitted) <= self.long:
            return fitted
        return tuple([max(self.long * length // max(fitted), 1) for length in fitted])


@dataclass(frozen=True)
class SizeOf(Size):
    """The lengths of another array."""

    # None until a task has read the file that goes with its input.
    spec: ArraySpec | None = None
    # Whether the user said what the input's axes are, which then holds for an array of its rank.
    has_stated_axes: bool = False

    def within(self, context: Context) -> Self:
        layout, axes, _ = context.axis_options
        spec = context.reference or self.spec
        return replace(self, spec=spec, has_stated_axes=bool(layout or axes))

    def default_axes(self, spec: ArraySpec, count: int | None) -> tuple[None, int | None]:
        other = self.spec
        assert other is not None
        if count or spec.names:
            return None, count
        if spatial := spatial_axes(other.names):
            return None, len(spatial)
        if len(other.shape) < 3:
            return None, len(other.shape) or None
        # Read as N,C,L, the result would not get the length before the last.
        return None, 2 if len(spec.shape) == 3 and other.shape[-2] != spec.shape[-2] else None

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        lengths = self.lengths(spec, axes, note)
        if _swaps_proportions(tuple([spec.shape[axis] for axis in axes]), lengths):
            note(
                "--size-from swaps the proportions of height and width; if an EXIF tag turns only "
                "one of the two files, --ignore-orientation takes both as they are stored"
            )
        return tuple(map(Target, lengths))

    def lengths(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Shape:
        """Match the axes by name, else by position, else with the other array's spatial ones."""
        names, other = spec.names, self.spec
        assert other is not None
        if names and other.names and all(names[a] and names[a] in other.names for a in axes):
            return tuple(other.shape[other.names.index(names[axis])] for axis in axes)
        is_alike = len(other.shape) == len(spec.shape) and not spatial_axes(other.names)
        if is_alike and (self.has_stated_axes or set(differing_axes(other, spec)) <= set(axes)):
            return tuple(other.shape[axis] for axis in axes)
        lengths = dict(zip(sorted(axes), _spatial_lengths(other, len(axes), note), strict=True))
        return tuple(lengths[axis] for axis in axes)


def one_size(
    lengths: Any, factors: Any, short_side: Any, long_side: Any, other: Size | None = None
) -> Size:
    """Return the size that a caller's arguments give, or refuse any number of them but one."""
    sizes = [] if other is None else [other]
    if lengths is not None:
        sizes.append(Lengths.of(lengths))
    if factors is not None:
        sizes.append(Factors(per_axis(factors, arguments.real, "a scale factor")))
    if short_side is not None or long_side is not None:
        short = arguments.optional_integer(short_side, "the short side")
        sizes.append(Sides(short, arguments.optional_integer(long_side, "the long side")))
    if len(sizes) == 1:
        return sizes[0]
    if other is not None:
        raise OptionError("give either a size, a scale factor, a side, a spacing or another array")
    raise OptionError("give either a size or a scale factor, or a short or long side")


def differing_axes(first: ArraySpec, second: ArraySpec) -> tuple[int, ...]:
    """Return the axes on which two arrays of one rank have different lengths."""
    pairs = enumerate(zip(first.shape, second.shape, strict=True))
    return tuple(axis for axis, (one, other) in pairs if one != other)


def _spatial_lengths(spec: ArraySpec, count: int, note: Note) -> list[int]:
    try:
        names = spec.names or (guess_image(spec.shape, note) if count == 2 else None)
        axes = choose_axes(len(spec.shape), None, names, count, count)
    except ShapeError as error:
        raise ShapeError(
            f"the shape of --size-from, {spec.shape}, does not clearly give "
            f"the size of each axis to transform (there are {count})",
            hint="give the sizes with --size",
        ) from error
    return [spec.shape[axis] for axis in axes]


def _swaps_proportions(before: Shape, after: Shape) -> bool:
    """Tell whether a landscape gets the size of a portrait, or the reverse."""
    if len(before) != 2 or 0 in (*before, *after):
        return False
    old, new = before[0] / before[1], after[0] / after[1]
    is_swapped = math.isclose(old, 1 / new, rel_tol=_SAME_PROPORTION)
    return is_swapped and not math.isclose(old, new, rel_tol=_SAME_PROPORTION)
