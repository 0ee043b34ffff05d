"""Reading the values of options: sizes, axes, layouts and amounts of memory."""

import math
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypeVar

from tensortool.core.axes import split_entries
from tensortool.ops.modes import MODES

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")

_POWERS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def sizes(text: str) -> int | tuple[int | None, ...]:
    """Read `224`, `224,224`, `224x224` or `none,224`."""
    result = _per_axis(text, lambda entry: None if entry.lower() == "none" else _whole(entry))
    return (None,) if result is None else result


def lengths(text: str) -> int | tuple[int, ...]:
    return _per_axis(text, _whole)


def factors(text: str) -> float | tuple[float, ...]:
    return _per_axis(text, _real)


def scale_factors(text: str) -> "float | Fraction | tuple[float | Fraction, ...]":
    """Read `0.5`, `1/3` or `50%`, for every axis or for each. The last two are exact."""
    return _per_axis(text, _scale_factor)


def _scale_factor(text: str) -> "float | Fraction":
    if not (match := re.fullmatch(r"([\d.]+) *(?:%|/ *([\d.]+))", text)):
        return _real(text)
    from fractions import Fraction

    try:
        return Fraction(match[1]) / Fraction(match[2] or 100)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not a fraction") from None


def spacings(text: str) -> float | tuple[float | None, ...]:
    """Read `1`, `1,1,2.5` or `1,1,none`."""
    result = _per_axis(text, lambda entry: None if entry.lower() == "none" else _real(entry))
    return (None,) if result is None else result


def modes(text: str) -> str | tuple[str, ...]:
    """Read `linear`, or `nearest,linear,linear` with a mode for each axis."""
    names = tuple(split_entries(text.lower()))
    if unknown := [name for name in names if name not in MODES]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(MODES)}")
    return names if "," in text else names[0]


def split_sizes(text: str) -> tuple[int, ...] | tuple[tuple[str, int], ...]:
    """Read `2,-1` or `B1=2,B2=2`."""
    if "=" not in text:
        result = lengths(text)
        return result if isinstance(result, tuple) else (result,)
    return tuple((name, _whole(size)) for name, size in map(assignment, split_entries(text)))


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value.strip()


def axis(text: str) -> int | str:
    return text if text.isidentifier() else _whole(text, "an axis's number or name")


def axes(text: str) -> tuple[int | str, ...]:
    return tuple(map(axis, split_entries(text)))


def slices(text: str) -> tuple[tuple[int | str, int | tuple[int | None, ...]], ...]:
    """Read `T=1:,head=2`: for any axes, an index or a slice as NumPy spells it."""
    return tuple(
        (axis(name), _index(index)) for name, index in map(assignment, split_entries(text))
    )


def _index(text: str) -> int | tuple[int | None, ...]:
    if ":" not in text:
        return _whole(text, "an index, or a slice such as 1:5")
    bounds = [_whole(bound) if bound.strip() else None for bound in text.split(":")]
    if len(bounds) > 3 or bounds[2:] == [0]:
        raise ValueError(f"{text!r} is not START:STOP, or START:STOP:STEP with a step other than 0")
    return (*bounds, None)[:3]


def memory(text: str) -> int:
    """Read `4GiB`, `512M` or a number of bytes. Every unit is a power of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) *([kmgt]?)(?:i?b?)", text.strip().lower())
    size = float(match[1]) * (1 << _POWERS[match[2]]) if match else 0
    if not 1 <= size < math.inf:
        raise ValueError(f"{text!r} is not an amount of memory, such as 512MiB or 8GiB")
    return int(size)


def nodata(text: str) -> float | Literal["none"]:
    if text.lower() == "none":
        return "none"
    try:
        # A float would round the ends of the 64-bit types.
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number, nan or none") from None


def tolerance(text: str) -> float:
    if not 0 <= _real(text) < math.inf:
        raise ValueError(f"{text} is not a finite number of at least 0")
    return float(text)


def value_range(text: str) -> Literal["minmax"] | tuple[float, float]:
    if text.lower() == "minmax":
        return "minmax"
    entries = split_entries(text)
    if len(entries) != 2:
        raise ValueError(f"{text!r} is neither minmax nor LO,HI")
    low, high = map(_real, entries)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"LO must be below HI, and both finite, but they are {low} and {high}")
    return low, high


def completing(names: Iterable[str]) -> Callable[[object, object, str], list[str]]:
    """Have a shell offer `names` for an option that takes other spellings too."""
    return lambda context, parameter, start: [name for name in names if name.startswith(start)]


def _per_axis(text: str, read: Callable[[str], T]) -> T | tuple[T, ...]:
    """Read `5` as one value for every axis, and `5,` or `5,7` as one for each."""
    crossed = [entry.strip() for entry in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    if len(crossed) < 2 or not all(crossed) or "," in text:
        values = tuple(map(read, split_entries(text)))
        return values if "," in text else values[0]
    if len(set(values := tuple(map(read, crossed)))) > 1:
        raise ValueError(
            f"{text} is ambiguous, because arrays put height first and image tools width. "
            f"Write {','.join(crossed[::-1])} if {crossed[0]} is the width, "
            f"or {','.join(crossed)} if {crossed[-1]} is the width"
        )
    return values


def _whole(text: str, what: str = "a whole number") -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not {what}") from None


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None
