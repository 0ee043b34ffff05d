"""The ways to give a size. Those that go by coordinates are in `grids.py`."""

import functools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

from tensortool.core import arguments
from tensortool.core.arguments import PerAxis, check_at_least, entries, per_axis
from tensortool.core.axes import choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement, Ruler, is_located
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, ShapeError
from tensortool.ops.operator import Context, guess_image

# The keywords of `Resize.of` that give a size, or change one.
SIZE_KEYWORDS = (
    *("size", "scale_factor", "short_side", "long_side", "fit", "other_size"),
    *("shrink_only", "multiple_of", "max_pixels", "min_pixels"),
)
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
    # The only samples of the input to read. The placement counts from the first of them.
    window: range | None = None
    # The outputs that the input gives a value, if the placement alone does not say.
    covered: range | None = None


Targets = tuple[Target, ...]


class Size(ABC):
    """A way to say how large a result is. Each is a frozen dataclass with a `targets` method."""

    @abstractmethod
    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        """Return what each of these axes of an input is to become."""

    @property
    def axis_count(self) -> int | None:
        """The number of axes that it is for, if it has an entry for each."""
        return None

    @property
    def has_factors(self) -> bool:
        """Whether it comes down to scale factors, which can be recomputed from the lengths."""
        return False

    @property
    def placed_by(self) -> str | None:
        """The option that gives this size, if its targets have placements."""
        return None

    @property
    def kind(self) -> Hashable:
        """What it shares with the sizes that differ only in the lengths which they ask for."""
        return self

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

    def first_steps(self, spec: ArraySpec, axes: tuple[int, ...]) -> tuple[Step, ...]:
        """Return the steps that cut or turn an input first. `targets` is given their result."""
        return ()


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

    kind = axis_count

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

    # A `Fraction` stays one.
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
            # Where a fraction divides a length, the two lengths give its step without rounding.
            is_met = not (isinstance(factor, float) or exact % 1 or factor == 1)
            targets.append(Target(math.floor(exact), None if is_met else float(factor)))
        return tuple(targets)


_shared_factors = functools.lru_cache(Factors, typed=True)


def _factor(value: Any, what: str) -> float:
    """Keep a fraction exact: in floats, 1/49 of 49 is rounded down to 0."""
    if type(value) is float:
        return value
    if isinstance(value, numbers.Rational) and value.denominator != 1:
        return cast(float, value)
    return arguments.real(value, what)


class _InProportion(Size):
    """A size that scales all axes alike, and so is for at least two of them."""

    @abstractmethod
    def fit(self, lengths: Shape) -> Shape:
        """Return what these lengths become."""

    def default_axes(self, spec: ArraySpec, count: int | None) -> tuple[None, int | None]:
        is_picture = len(spec.shape) == 3 and not spatial_axes(spec.names)
        return None, count or (2 if is_picture else None)

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        return tuple(map(Target, self.fit(tuple([spec.shape[axis] for axis in axes]))))


@dataclass(frozen=True)
class Fit(_InProportion):
    """The largest size within a box that keeps the proportions. None leaves a side free."""

    box: PerAxis[int | None]

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.box)

    def check(self, least: int) -> None:
        check_at_least(self.box, 1, "a side of the box to fit")

    def fit(self, lengths: Shape) -> Shape:
        pairs = zip(entries(self.box, len(lengths)), lengths, strict=True)
        bounded = [(side, length) for side, length in pairs if side is not None]
        new, old = min(bounded, key=lambda pair: pair[0] / pair[1], default=(1, 1))
        return tuple([max(round(length * new / old), 1) for length in lengths])


@dataclass(frozen=True)
class Sides(_InProportion):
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

    def fit(self, lengths: Shape) -> Shape:
        if self.short is None:
            return Fit(self.long).fit(lengths)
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
        if self.spec and is_located(self.spec.coordinates) and not is_located(spec.coordinates):
            note("the result gets only the other file's size, and none of its coordinates")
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


@dataclass(frozen=True)
class Limited(Size):
    """Another size, kept from growing, rounded to a multiple, or held to a number of pixels.

    Alone, the last three are Qwen2-VL's `smart_resize`.
    """

    size: Size
    shrink_only: bool = False
    multiple_of: int | None = None
    max_pixels: int | None = None
    min_pixels: int | None = None

    @property
    def axis_count(self) -> int | None:
        return self.size.axis_count

    @property
    def has_factors(self) -> bool:
        return self.size.has_factors

    @property
    def placed_by(self) -> str | None:
        return self.size.placed_by

    def check(self, least: int) -> None:
        self.size.check(least)
        check_at_least(self.multiple_of, 1, "the multiple")
        check_at_least((self.max_pixels, self.min_pixels), 1, "a number of pixels")
        if (self.min_pixels or 0) > (self.max_pixels or math.inf):
            raise OptionError("--min-pixels is more than --max-pixels")
        if self.placed_by and (self._rounds or not self.has_factors):
            raise OptionError(
                f"{self.placed_by} says where the samples lie, so their number cannot be limited",
                hint="leave out --shrink-only, --multiple-of, --max-pixels and --min-pixels",
            )

    def within(self, context: Context) -> Self:
        return replace(self, size=self.size.within(context))

    def default_axes(
        self, spec: ArraySpec, count: int | None
    ) -> tuple[tuple[int, ...] | None, int | None]:
        return self.size.default_axes(spec, count)

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        targets, own = self.size.targets(spec, axes, note), [spec.shape[axis] for axis in axes]
        if self.shrink_only:
            place = Placement() if self.placed_by else None
            targets = tuple(
                Target(length, is_kept=True, placement=place) if _grows(target, length) else target
                for target, length in zip(targets, own, strict=True)
            )
        if not (self._rounds and all(target.length for target in targets)):
            return targets
        wanted = [target.length for target in targets]
        lengths = list(map(self._within_bounds, self._rounded(wanted), self._bounds(own)))
        return targets if lengths == wanted else tuple(map(Target, lengths))

    @property
    def _rounds(self) -> bool:
        return (self.multiple_of, self.max_pixels, self.min_pixels) != (None, None, None)

    def _rounded(self, lengths: list[int]) -> list[int]:
        """Round each length to the nearest multiple, unless that passes a number of pixels."""
        unit, pixels = self.multiple_of or 1, math.prod(lengths)
        root = math.sqrt if len(lengths) == 2 else lambda ratio: ratio ** (1 / len(lengths))
        units = [round(length / unit) for length in lengths]
        rounded = math.prod(units) * unit ** len(units)
        if self.max_pixels and rounded > self.max_pixels:
            units = [math.floor(n / root(pixels / self.max_pixels) / unit) for n in lengths]
        elif self.min_pixels and rounded < self.min_pixels:
            units = [math.ceil(n * root(self.min_pixels / pixels) / unit) for n in lengths]
        return [max(count, 1) * unit for count in units]

    def _bounds(self, own: list[int]) -> list[float]:
        """Return the length that each axis must not pass: that of the box, or its own."""
        box = entries(self.size.box if isinstance(self.size, Fit) else None, len(own))
        return [
            min(side or math.inf, length if self.shrink_only else math.inf)
            for side, length in zip(box, own, strict=True)
        ]

    def _within_bounds(self, length: int, bound: float) -> int:
        unit = self.multiple_of or 1
        return length if length <= bound else max(int(bound) // unit, 1) * unit


def _grows(target: Target, length: int) -> bool:
    is_finer = (target.factor or 1) > 1 or (target.placement or Placement()).step < 1
    return is_finer or target.length > length


def one_size(
    lengths: Any,
    factors: Any,
    short_side: Any,
    long_side: Any,
    other: Size | None = None,
    fit: Any = None,
    shrink_only: bool | None = None,
    multiple_of: Any = None,
    max_pixels: Any = None,
    min_pixels: Any = None,
) -> Size:
    """Return the size that a caller's arguments give, or refuse any number of them but one."""
    sizes = [] if other is None else [other]
    if lengths is not None:
        sizes.append(Lengths.of(lengths))
    if factors is not None:
        sizes.append(_shared_factors(per_axis(factors, _factor, "a scale factor")))
    if short_side is not None or long_side is not None:
        short = arguments.optional_integer(short_side, "the short side")
        sizes.append(Sides(short, arguments.optional_integer(long_side, "the long side")))
    if fit is not None:
        sizes.append(Fit(per_axis(fit, arguments.optional_integer, "the box to fit")))
    if multiple_of is not None or max_pixels is not None or min_pixels is not None:
        limits = (
            arguments.optional_integer(multiple_of, "the multiple"),
            arguments.optional_integer(max_pixels, "a number of pixels"),
            arguments.optional_integer(min_pixels, "a number of pixels"),
        )
        sizes = [Limited(size, bool(shrink_only), *limits) for size in sizes or [Fit(None)]]
    elif shrink_only:
        sizes = [Limited(size, shrink_only=True) for size in sizes]
    if len(sizes) == 1:
        return sizes[0]
    if other is not None:
        raise OptionError("give either a size, a scale factor, a side, a spacing or another array")
    raise OptionError("give either a size or a scale factor, or a short or long side, or a fit")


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
