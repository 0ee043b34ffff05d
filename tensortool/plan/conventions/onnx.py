"""The Resize operator of ONNX (opset 19), as the `onnx` package's reference computes it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from tensortool.core.axes import MOST_AXES
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import OptionError, ShapeError
from tensortool.plan.conventions import common
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis, plan_float, plan_picks
from tensortool.plan.taps import Floats, Integers

Mode = Literal["nearest", "linear", "cubic"]
Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]


@dataclass(frozen=True, kw_only=True)
class Onnx(Convention):
    """The attributes of a Resize node, under ONNX's names and with its defaults.

    `mode`, `antialias` and `axes` may be given here or to `interpolate`.

    >>> Onnx(coordinate_transformation_mode="asymmetric", nearest_mode="floor").nearest_mode
    'floor'
    """

    mode: Mode | None = None
    antialias: bool = False
    axes: Sequence[int] | None = None
    coordinate_transformation_mode: Transformation = "half_pixel"
    nearest_mode: Rounding = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    keep_aspect_ratio_policy: AspectPolicy = "stretch"
    # Only tf_crop_and_resize reads this, but exporters write it on every node.
    extrapolation_value: float = 0.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, _read_attribute(field.name, value))

    @classmethod
    def parse(cls, attributes: Sequence[str]) -> "Onnx":
        """Read attributes written as `NAME=VALUE`."""
        values: dict[str, Any] = {}
        for attribute in attributes:
            name, equals, value = (part.strip() for part in attribute.partition("="))
            if name not in _READERS or not equals:
                raise OptionError(
                    f"{attribute!r} sets no attribute of Resize",
                    hint=f"write NAME=VALUE, with one of {', '.join(_READERS)}",
                )
            if values.setdefault(name, value) != value:
                raise OptionError(f"attribute {name} is given twice")
        return cls(**values)

    def spell(self) -> list[str]:
        """Write the attributes that are not at their defaults, as `parse` reads them."""
        return [
            f"{field.name}={int(value) if value is True else value}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        ]

    def own_axes(self, count: int | None) -> tuple[int, ...] | None:
        """A node names its axes by the attribute, or by having a size for every one."""
        if self.axes:
            return tuple(self.axes)
        return tuple(range(count)) if count and count > MOST_AXES else None

    def check(self, how: Filter) -> None:
        common.check_mode("ONNX", how, get_args(Mode))
        if self.mode not in (None, how.mode):
            raise OptionError(f"the mode is {how.mode}, but attribute mode is {self.mode}")
        transformation = self.coordinate_transformation_mode
        if how.align_corners and transformation not in ("half_pixel", "align_corners"):
            raise OptionError(f"transformation {transformation} does not align corners")

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        grids = {
            axis: grid
            for axis, grid in self._grids(how, [axis for axis in axes if not axis.kept]).items()
            if grid.in_length != grid.out_length or grid.scale != 1
        }
        if len(grids) > MOST_AXES:
            raise ShapeError(f"one to three axes can be resized, not {len(grids)}")
        if how.mode == "nearest":
            passes = [
                Pass(axis, Rounded(grid.in_length, grid.out_length, grid, self.nearest_mode))
                for axis, grid in grids.items()
            ]
            return plan_picks(shape, dtype, passes)
        return plan_float(shape, dtype, [Pass(a, self._blender(how, g)) for a, g in grids.items()])

    def _grids(self, how: Filter, axes: list[ResizedAxis]) -> dict[int, "Grid"]:
        transformation = self.coordinate_transformation_mode
        grids = {}
        for axis in axes:
            length, scale = self._length_and_scale(axis, axes)
            if length < 1:
                raise ShapeError(f"scale {scale:.9g} leaves nothing of axis {axis.axis}")
            grids[axis.axis] = Grid(
                axis.in_length,
                length,
                scale,
                "align_corners" if how.align_corners else transformation,
            )
        return grids

    def _length_and_scale(self, axis: ResizedAxis, axes: list[ResizedAxis]) -> tuple[int, float]:
        if axis.scale_factor is not None:
            # A model holds its scales as float32.
            scale = float(np.float32(axis.scale_factor))
            return math.floor(axis.in_length * scale), scale
        if self.keep_aspect_ratio_policy == "stretch":
            return axis.out_length, axis.out_length / axis.in_length
        choose = min if self.keep_aspect_ratio_policy == "not_larger" else max
        scale = choose(other.out_length / other.in_length for other in axes)
        return math.floor(axis.in_length * scale + 0.5), scale

    def _blender(self, how: Filter, grid: "Grid") -> "Blended":
        curve = common.Curve(
            self.cubic_coeff_a if how.mode == "cubic" else None,
            min(grid.scale, 1) if how.antialias else 1,
        )
        return Blended(grid.in_length, grid.out_length, curve, grid, self.exclude_outside)


class Grid(NamedTuple):
    """Where the outputs of one axis lie among its samples."""

    in_length: int
    out_length: int
    scale: float
    transformation: Transformation

    def coordinates(self, start: int, stop: int) -> Floats:
        output = np.arange(start, stop, dtype=np.float64)
        offset = 0.0
        match self.transformation:
            case "asymmetric":
                return output / self.scale
            case "align_corners" | "pytorch_half_pixel" if self.out_length == 1:
                return np.zeros_like(output)
            case "align_corners":
                return output * (self.in_length - 1) / (self.out_length - 1)
            case "half_pixel_symmetric":
                offset = self.in_length / 2 * (1 - self.out_length / (self.scale * self.in_length))
        return offset + (output + 0.5) / self.scale - 0.5


@dataclass(frozen=True)
class Rounded(common.Picker):
    grid: Grid
    rounding: Rounding

    def indices(self, start: int, stop: int) -> Floats:
        coordinate = self.grid.coordinates(start, stop)
        below = np.floor(coordinate)
        fraction = coordinate - below
        rounds_up = {
            "round_prefer_floor": fraction > 0.5,
            "round_prefer_ceil": fraction >= 0.5,
            "floor": False,
            "ceil": fraction > 0,
        }
        index: Floats = below + rounds_up[self.rounding]
        return index


@dataclass(frozen=True)
class Blended(common.Convolved):
    grid: Grid
    exclude_outside: bool

    def coordinates(self, start: int, stop: int) -> Floats:
        return self.grid.coordinates(start, stop)

    def weigh(self, sample: Integers, weight: Floats) -> Floats:
        if self.exclude_outside:
            return np.where((sample >= 0) & (sample < self.in_length), weight, 0)
        return weight


def _one_of(choices: Any) -> tuple[Callable[[Any], str], str]:
    names: tuple[str, ...] = get_args(choices)
    return lambda value: names[names.index(value)], f"one of {', '.join(names)}"


def _flag(value: Any) -> bool:
    return {"0": False, "1": True, "false": False, "true": True}[str(value).lower()]


def _finite(value: Any) -> float:
    return float(np.asarray_chkfinite(float(value)))


def _axes(value: Any) -> tuple[int, ...]:
    entries = value.strip("[(,)]").split(",") if isinstance(value, str) else value
    return tuple(int(str(entry)) for entry in entries)


# How to read each attribute, from text or from a Python value, and what it may be.
_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "mode": _one_of(Mode),
    "antialias": (_flag, "0 or 1"),
    "axes": (_axes, "whole numbers, such as 2,3"),
    "coordinate_transformation_mode": _one_of(Transformation),
    "nearest_mode": _one_of(Rounding),
    "cubic_coeff_a": (_finite, "a finite number"),
    "exclude_outside": (_flag, "0 or 1"),
    "keep_aspect_ratio_policy": _one_of(AspectPolicy),
    "extrapolation_value": (float, "a number"),
}


def _read_attribute(name: str, value: Any) -> Any:
    read, expected = _READERS[name]
    try:
        # `onnx.helper.get_attribute_value` gives strings as bytes.
        value = value.decode() if isinstance(value, bytes) else value
        return read(value)
    except (ValueError, TypeError, KeyError):
        if str(value) == "tf_crop_and_resize":
            raise OptionError(
                "tf_crop_and_resize is not supported", hint="crop the array, then resize it"
            ) from None
        raise OptionError(f"attribute {name} must be {expected}, not {value!r}") from None
