"""How the processors of transformers and timm work out a size, for `prepare --size-rule`.

They differ from the plain sizes in how they round. The order of the floating-point operations
is theirs too, since it decides lengths that come out just below a whole number.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from tensortool.core.arguments import check_at_least, entries, optional_integer
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError
from tensortool.ops.sizes import Fit, Lengths, Sides, Size, Target, Targets, one_size


def _sides(picture: Shape, sides: Shape, keeps_match: bool = True) -> Shape:
    """Meet the short side, unless the long one would pass its limit."""
    (short, long), least, most = sides, min(picture), max(picture)
    exact = long * least / most if most / least * short > long else short
    if keeps_match and round(exact) == least:
        return picture
    lengths = round(exact), int(exact * most / least)
    return lengths[::-1] if picture[1] < picture[0] else lengths


def _yolos_sides(picture: Shape, sides: Shape) -> Shape:
    return _sides(picture, sides, keeps_match=picture[0] <= picture[1])


def _fit(picture: Shape, box: Shape) -> Shape:
    scale = min(box[0] / picture[0], box[1] / picture[1])
    return tuple([int(length * scale) for length in picture])


def _sam_fit(picture: Shape, box: Shape) -> Shape:
    scale = min(box[0] / picture[0], box[1] / picture[1])
    return tuple([int(length * scale + 0.5) for length in picture])


def _pixtral_fit(picture: Shape, box: Shape) -> Shape:
    ratio = max(picture[0] / box[0], picture[1] / box[1], 1)
    return tuple([int(length / ratio) for length in picture])


def _timm_fit(picture: Shape, box: Shape) -> Shape:
    ratio = max(picture[0] / box[0], picture[1] / box[1])
    return tuple([round(length / ratio) for length in picture])


def _dpt_stretch(picture: Shape, box: Shape) -> tuple[float, ...]:
    return tuple([new / old * old for new, old in zip(box, picture, strict=True)])


def _dpt_fit(picture: Shape, box: Shape) -> tuple[float, ...]:
    """Meet the side of the box that changes the picture least."""
    scale = min(box[0] / picture[0], box[1] / picture[1], key=lambda scale: abs(1 - scale))
    return tuple([length * scale for length in picture])


def _donut_fit(picture: Shape, box: Shape) -> Shape:
    return Sides(min(box), None).fit(picture)


def _thumbnail(picture: Shape, box: Shape) -> Shape:
    """Cut the longer side down to the box, and the other in proportion."""
    (old_height, old_width), (height, width) = picture, map(min, picture, box)
    if old_height > old_width:
        return height, int(old_width * height / old_height)
    return int(old_height * width / old_width), width


Rule = Callable[[Shape, Shape], tuple[float, ...]]
# For each name: how a length is rounded to a multiple, and the rule for each kind of size.
_RULES: dict[str, tuple[Callable[[float], int], dict[type[Size], Rule]]] = {
    "transformers": (math.ceil, {Sides: _sides, Fit: _fit, Lengths: lambda _, size: size}),
    "yolos": (math.floor, {Sides: _yolos_sides}),
    "sam": (math.ceil, {Fit: _sam_fit}),
    "dpt": (round, {Fit: _dpt_fit, Lengths: _dpt_stretch}),
    "pixtral": (math.ceil, {Fit: _pixtral_fit}),
    "donut": (math.ceil, {Fit: _donut_fit}),
    "timm": (math.ceil, {Fit: _timm_fit}),
}
_FLAGS = {Sides: "--short-side with --long-side", Fit: "--fit H,W", Lengths: "--size H,W"}


@dataclass(frozen=True)
class Ruled(Size):
    """A picture's size, and a multiple, as a library's processor understands them."""

    name: str
    size: Size
    multiple: int

    @classmethod
    def of(cls, name: str, sizes: Mapping[str, Any]) -> Self:
        """Take all of `SIZE_KEYWORDS`."""
        if any(sizes[limit] for limit in ("shrink_only", "max_pixels", "min_pixels")):
            raise OptionError(
                f"the size rule {name} has no --shrink-only, --max-pixels or --min-pixels",
                hint="leave those out or, beside --config, give a size of another kind too",
            )
        kinds = ("size", "scale_factor", "short_side", "long_side", "other_size", "fit")
        multiple = optional_integer(sizes["multiple_of"], "the multiple")
        return cls(
            name, one_size(*[sizes[kind] for kind in kinds]), 1 if multiple is None else multiple
        )

    def check(self, least: int) -> None:
        if self.name not in _RULES:
            raise OptionError(f"there is no size rule {self.name!r}", f"use {', '.join(_RULES)}")
        self.size.check(least)
        check_at_least(self.multiple, 1, "the multiple")
        kinds = _RULES[self.name][1]
        if type(self.size) not in kinds or len(self._numbers) != 2:
            flags = " or ".join(_FLAGS[kind] for kind in kinds)
            raise OptionError(f"the size rule {self.name} needs {flags}")

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        rounded, rules = _RULES[self.name]
        lengths = rules[type(self.size)](tuple([spec.shape[axis] for axis in axes]), self._numbers)
        return tuple([Target(rounded(n / self.multiple) * self.multiple) for n in lengths])

    def second_targets(self, first: Targets) -> Targets:
        """Return the targets of a second resize, which only Donut's processor makes."""
        lengths = tuple([target.length for target in first])
        if self.name != "donut" or lengths == tuple(map(min, lengths, self._numbers)):
            return ()
        return tuple([Target(max(length, 1)) for length in _thumbnail(lengths, self._numbers)])

    @property
    def _numbers(self) -> Shape:
        match self.size:
            case Sides(short, long):
                return tuple(filter(None, (short, long)))
            case Fit(numbers) | Lengths(numbers):
                return tuple(filter(None, entries(numbers, self.size.axis_count or 2)))
        return ()
