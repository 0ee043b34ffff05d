"""The Resize operator of ONNX (opset 19), as its reference and onnxruntime compute it."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np

from tensortool.core.axes import MOST_AXES
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import OptionError, ShapeError
from tensortool.plan.conventions import common
from tensortool.plan.conventions.common import Curve
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis, plan_float, plan_picks
from tensortool.plan.taps import Floats, Integers, Picker, Real, floored

Transformation = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


class Grid(NamedTuple):
    """Where the outputs of one axis lie among its samples."""

    in_length: int
    out_length: int
    scale: float
    transformation: Transformation
    real: Real

    @property
    def placement(self) -> Placement:
        is_by_size = self.scale == float(self.real(self.out_length) / self.in_length)
        step = self.in_length / self.out_length if is_by_size else 1 / self.scale
        match self.transformation:
            case "align_corners" if min(self.in_length, self.out_length) > 1:
                return Placement.centred((self.in_length - 1) / (self.out_length - 1), 0)
            case "align_corners" | "pytorch_half_pixel" if self.out_length == 1:
                return Placement.centred(step, 0)
            case "asymmetric":
                return Placement.centred(step, 0)
            case "half_pixel_symmetric":
                return Placement(step, (self.in_length - step * self.out_length) / 2)
        return Placement(step)

    def coordinates(self, start: int, stop: int) -> Floats:
        output: Floats = np.arange(start, stop).astype(self.real)
        match self.transformation:
            case "asymmetric":
                return output / self.scale
            case "align_corners" | "pytorch_half_pixel" if self.out_length == 1:
                return np.zeros_like(output)
            case "align_corners":
                return output * (self.in_length - 1) / (self.out_length - 1)
            case "half_pixel_symmetric":
                covered = self.out_length / (self.real(self.scale) * self.in_length)
                offset = self.in_length / 2 * (1 - covered)
                exact = offset + (output.astype(np.float64) + 0.5) / self.scale - 0.5
                return exact.astype(self.real)
        return (output + 0.5) / self.scale - 0.5


@dataclass(frozen=True)
class Rounded(Picker):
    grid: Grid
    rounding: Rounding
    tie_width: float

    @property
    def placement(self) -> Placement:
        """Locate the outputs. Asymmetric nearest counts as half-pixel, as PyTorch's does."""
        placement = self.grid.placement
        return Placement(placement.step) if self.grid.transformation == "asymmetric" else placement

    @property
    def mean_placement(self) -> Placement:
        at = self.grid.placement
        if self.rounding == "floor":
            return floored(self, at.step, at.offset)
        if self.rounding == "ceil":  # the mirror image of a floor
            return Placement.centred(at.step, -floored(self, at.step, -at.offset).offset)
        return at

    def indices(self, start: int, stop: int) -> Floats:
        coordinate = self.grid.coordinates(start, stop)
        below = np.floor(coordinate)
        fraction = coordinate - below
        rounds_up = {
            "round_prefer_floor": fraction - 0.5 > self.tie_width,
            "round_prefer_ceil": fraction - 0.5 >= -self.tie_width,
            "floor": False,
            "ceil": fraction > 0,
        }
        index: Floats = below + rounds_up[self.rounding]
        return index


@dataclass(frozen=True)
class Blended(common.Convolved):
    grid: Grid
    exclude_outside: bool

    @property
    def placement(self) -> Placement:
        return self.grid.placement

    def coordinates(self, start: int, stop: int) -> Floats:
        return self.grid.coordinates(start, stop)

    def weigh(self, sample: Integers, weight: Floats) -> Floats:
        return self.cut_off(sample, weight) if self.exclude_outside else weight


Mode = Literal["nearest", "linear", "cubic"]
AspectPolicy = Literal["stretch", "not_larger", "not_smaller"]


@dataclass(frozen=True, kw_only=True)
class Onnx(Convention):
    """The attributes of a Resize node, under ONNX's names and with its defaults.

    `mode`, `antialias` and `axes` may be given here or to `interpolate`.

    >>> Onnx(coordinate_transformation_mode="asymmetric", nearest_mode="floor").nearest_mode
    'floor'
    """

    name = "onnx"
    # The type of scales and coordinates.
    _real: ClassVar[Real] = np.float64
    # How near to halfway between two samples a coordinate counts as a tie.
    _tie_width: ClassVar[float] = 0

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
    def parse(cls, attributes: Sequence[str]) -> Self:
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

    def with_attributes(self, attributes: Sequence[str]) -> Self:
        return self.parse(attributes)

    def spell(self) -> list[str]:
        return [
            f"{field.name}={int(value) if value is True else value}"
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        ]

    def candidates(self, size: Shape) -> Iterator[tuple[Self, Filter]]:
        # This one is half_pixel, but for an output of length 1.
        rare = ["pytorch_half_pixel"] if 1 in size else []
        for transformation in ("half_pixel", "asymmetric", "align_corners", *rare):
            yield from self._nodes(coordinate_transformation_mode=transformation)

    def rare_candidates(self) -> Iterator[tuple[Self, Filter]]:
        yield from self._nodes(coordinate_transformation_mode="half_pixel_symmetric")
        for policy in ("not_larger", "not_smaller"):
            for node, how in self.candidates(()):
                if node.heeds_factors(how):
                    yield dataclasses.replace(node, keep_aspect_ratio_policy=policy), how

    def stand_in(self, how: Filter) -> Convention:
        """Return the plain node, as a blend hardly depends on edges, constant or precision."""
        if how.mode == "nearest":
            return self
        return _plain_node(self.coordinate_transformation_mode, self.keep_aspect_ratio_policy)

    def heeds_factors(self, how: Filter) -> bool:
        is_spaced_by_scale = how.antialias or self.coordinate_transformation_mode != "align_corners"
        return is_spaced_by_scale and self.keep_aspect_ratio_policy == "stretch"

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        """Write the node as ONNX's textual syntax does."""
        node = dataclasses.replace(self, mode=how.mode, antialias=how.antialias)  # type: ignore[arg-type]
        attributes = ", ".join(re.sub(r"=([a-z_]+)$", r'="\1"', each) for each in node.spell())
        target = f"scales={list(factors)}" if factors else f"sizes={list(size)}"
        return f"{self.name}: Resize<{attributes}>(x, {target})"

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
        grids = self._moving(how, self._grids(how, [axis for axis in axes if not axis.kept]))
        if len(grids) > MOST_AXES:
            raise ShapeError(f"one to three axes can be resized, not {len(grids)}")
        if how.mode == "nearest":
            rounding = self.nearest_mode, self._tie_width
            passes = [Pass(a, Rounded(*g[:2], g, *rounding)) for a, g in grids.items()]
            return plan_picks(shape, dtype, passes)
        return plan_float(shape, dtype, [Pass(a, self._blender(how, g)) for a, g in grids.items()])

    def _nodes(self, **shared: Any) -> Iterator[tuple[Self, Filter]]:
        """Yield a node for each filter, with these attributes besides."""
        node = functools.partial(dataclasses.replace, self, **shared)
        for rounding in get_args(Rounding):
            yield node(nearest_mode=rounding), Filter("nearest")
        yield node(), Filter("linear")
        for exclude in (False, True):
            yield node(exclude_outside=exclude), Filter("linear", antialias=True)
            for antialias, a in itertools.product((False, True), (-0.75, -0.5)):
                how = Filter("cubic", antialias=antialias)
                yield node(cubic_coeff_a=a, exclude_outside=exclude), how

    def _moving(self, how: Filter, grids: dict[int, Grid]) -> dict[int, Grid]:
        """Leave out the axes that are copied."""
        return {a: g for a, g in grids.items() if g.in_length != g.out_length or g.scale != 1}

    def _grids(self, how: Filter, axes: list[ResizedAxis]) -> dict[int, Grid]:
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
                self._real,
            )
        return grids

    def _length_and_scale(self, axis: ResizedAxis, axes: list[ResizedAxis]) -> tuple[int, float]:
        if axis.scale_factor is not None:
            # A model holds its scales as float32.
            scale = float(np.float32(axis.scale_factor))
            return math.floor(axis.in_length * scale), scale
        real = self._real
        if self.keep_aspect_ratio_policy == "stretch":
            return axis.out_length, float(real(axis.out_length) / axis.in_length)
        choose = min if self.keep_aspect_ratio_policy == "not_larger" else max
        scale = choose(float(real(other.out_length) / other.in_length) for other in axes)
        return math.floor(float(real(scale) * axis.in_length) + 0.5), scale

    def _blender(self, how: Filter, grid: Grid) -> Blended:
        curve = common.Curve(
            self.cubic_coeff_a if how.mode == "cubic" else None,
            min(grid.scale, 1) if how.antialias else 1,
        )
        return Blended(grid.in_length, grid.out_length, curve, grid, self.exclude_outside)


@functools.cache
def _plain_node(transformation: Transformation, policy: AspectPolicy) -> Onnx:
    return Onnx(coordinate_transformation_mode=transformation, keep_aspect_ratio_policy=policy)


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


class OnnxRuntime(Onnx):
    """The attributes of a Resize node, as for `Onnx`, with onnxruntime's float32 coordinates."""

    name = "onnxruntime"
    _real = np.float32
    _tie_width = 1e-6

    def _length_and_scale(self, axis: ResizedAxis, axes: list[ResizedAxis]) -> tuple[int, float]:
        length, scale = super()._length_and_scale(axis, axes)
        if axis.scale_factor is not None:
            length = math.floor(np.float32(scale) * axis.in_length)
        return length, scale

    def _moving(self, how: Filter, grids: dict[int, Grid]) -> dict[int, Grid]:
        """A scale that changes no length is ignored, and with antialias so is each such axis."""
        resized = {axis: grid for axis, grid in grids.items() if grid.in_length != grid.out_length}
        return super()._moving(how, grids) if resized and not how.antialias else resized

    def _blender(self, how: Filter, grid: Grid) -> Blended:
        exact = super()._blender(how, grid)
        kind = Antialiased if how.antialias else Blended
        curve = Float32Curve(exact.curve.cubic_a, exact.curve.scale)
        return kind(grid.in_length, grid.out_length, curve, grid, self.exclude_outside)


class Float32Curve(Curve):
    """A curve evaluated in float32, which shows where an edge cuts off nearly all of the weight."""

    def height(self, distance: Floats) -> Floats:
        return super().height(distance.astype(np.float32))


class Antialiased(Blended):
    """onnxruntime's antialiasing, which measures from the samples' edges and so rounds again."""

    def coordinates(self, start: int, stop: int) -> Floats:
        return (super().coordinates(start, stop) + 0.5).astype(np.float64) - 0.5

    def window(self, coordinate: Floats) -> tuple[Integers, Floats]:
        """Drop the outermost tap where the window's end, in float32, falls short of it."""
        sample, weight = super().window(coordinate)
        centre = (coordinate[:, None] + 0.5).astype(np.float32)
        support = self.curve.lobes / np.float32(self.curve.scale)
        is_inside = (sample + 0.5 > centre - support) & (sample + 0.5 <= centre + support)
        return sample, weight * is_inside
