"""TensorFlow's resizes (2.22): `tf.image.resize`, and those that it keeps from version 1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import OptionError
from tensortool.plan import formulas
from tensortool.plan.conventions import common
from tensortool.plan.conventions.common import Curve
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis, plan_float, plan_picks
from tensortool.plan.taps import Floats, Integers, Picker, Sampler, Taps, floored

# Each mode's `method` in version 2, and the end of its function's name in version 1.
METHODS = {
    "nearest": "nearest",
    "linear": "bilinear",
    "cubic": "bicubic",
    "area": "area",
    "lanczos": "lanczos3",
}
FUNCTIONS = {
    "nearest": "nearest_neighbor",
    "linear": "bilinear",
    "cubic": "bicubic",
    "area": "area",
}
# Plain bicubic reads its weights from a table with this many steps between two samples.
TABLE_STEPS = 1024


class TensorFlow(Convention):
    """`tf.image.resize`. It takes sizes only, so a scale factor only sets the size."""

    name = "tensorflow"
    default_filter = Filter("linear")

    def candidates(self, size: Shape) -> Iterator[tuple[Convention, Filter]]:
        for mode in METHODS:
            yield self, Filter(mode)
        for mode in ("linear", "cubic", "lanczos"):
            yield self, Filter(mode, antialias=True)

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        antialias = ", antialias=True" * how.antialias
        return f'tf.image.resize(x, {size}, method="{METHODS[how.mode]}"{antialias})'

    def check(self, how: Filter) -> None:
        # As in TensorFlow, nearest and area take antialias and ignore it.
        common.check_offered("TensorFlow", how, METHODS)
        if how.align_corners:
            raise OptionError("TensorFlow 2 cannot align corners", hint="tensorflow-1 can")

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        common.check_flat("TensorFlow", axes)
        passes = [
            Pass(axis.axis, self._sampler(how, axis.in_length, axis.out_length))
            for axis in axes
            if axis.in_length != axis.out_length
        ]
        return (plan_picks if how.mode == "nearest" else plan_float)(shape, dtype, passes)

    def _sampler(self, how: Filter, in_length: int, out_length: int) -> Sampler:
        lengths = in_length, out_length
        grid = Grid(in_length / out_length, 0.5)
        if how.mode == "nearest":
            return Nearest(*lengths, grid)
        if how.mode == "area":
            return Area(*lengths, grid.step)
        cubic_a = -0.5 if how.mode == "cubic" else None
        if how.antialias or how.mode == "lanczos":
            # These are `scale_and_translate`, which is given the step's inverse.
            step = _ratio(1, _ratio(out_length, in_length))
            scale = min(_ratio(1, step), 1) if how.antialias else 1
            curve = Lanczos(scale=scale) if how.mode == "lanczos" else Curve(cubic_a, scale)
            return Filtered(*lengths, curve, Grid(step, 0.5), repeats_edges=False)
        if how.mode == "cubic":
            return Tabulated(*lengths, Curve(cubic_a), grid, repeats_edges=False)
        return Filtered(*lengths, Curve(), grid)


class TensorFlow1(TensorFlow):
    """TensorFlow 1's resizes. The first output lies on the first sample, which shifts a picture."""

    name = "tensorflow-1"

    def candidates(self, size: Shape) -> Iterator[tuple[Convention, Filter]]:
        for mode in FUNCTIONS:
            yield self, Filter(mode)
            yield self, Filter(mode, align_corners=True)

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        corners = ", align_corners=True" * bool(how.align_corners)
        return f"tf.compat.v1.image.resize_{FUNCTIONS[how.mode]}(x, {size}{corners})"

    def check(self, how: Filter) -> None:
        common.check_offered("TensorFlow 1", how, FUNCTIONS)
        if how.antialias:
            raise OptionError("TensorFlow 1 cannot antialias", hint="shrink with mode area")

    def _sampler(self, how: Filter, in_length: int, out_length: int) -> Sampler:
        lengths = in_length, out_length
        is_aligned = how.align_corners and min(lengths) > 1
        grid = Grid((in_length - 1) / (out_length - 1) if is_aligned else in_length / out_length, 0)
        if how.mode == "nearest":
            return Nearest(*lengths, grid, aligns_corners=bool(how.align_corners))
        if how.mode == "area":
            return Area(*lengths, grid.step)
        if how.mode == "cubic":
            return Tabulated(*lengths, Curve(cubic_a=-0.75), grid)
        return Filtered(*lengths, Curve(), grid)


def _ratio(dividend: float, divisor: float) -> float:
    return float(np.float32(dividend) / np.float32(divisor))


class Grid(NamedTuple):
    """Outputs lie `step` samples apart, and the middle of the first is at `half` a step."""

    step: float
    half: float

    def positions(self, start: int, stop: int) -> Floats:
        """Locate the outputs in float32, which loses the last bits on a long axis."""
        rounded = (np.arange(start, stop).astype(np.float32) + self.half) * self.step
        return rounded.astype(np.float64)


@dataclass(frozen=True)
class Nearest(Picker):
    grid: Grid
    aligns_corners: bool = False

    @property
    def placement(self) -> Placement:
        return Placement.centred(self.grid.step, 0) if self.aligns_corners else super().placement

    @property
    def mean_placement(self) -> Placement:
        is_centred = self.grid.half or self.aligns_corners
        return self.placement if is_centred else floored(self, self.grid.step)

    def indices(self, start: int, stop: int) -> Floats:
        return self.grid.positions(start, stop) + 0.5 * self.aligns_corners


class Lanczos(Curve):
    @property
    def lobes(self) -> int:
        return 3

    def height(self, distance: Floats) -> Floats:
        return formulas.lanczos(distance)


@dataclass(frozen=True)
class Filtered(common.Convolved):
    grid: Grid
    repeats_edges: bool = True

    @property
    def placement(self) -> Placement:
        return super().placement if self.grid.half else Placement.centred(self.grid.step, 0)

    def coordinates(self, start: int, stop: int) -> Floats:
        return self.grid.positions(start, stop) - self.grid.half

    def weigh(self, sample: Integers, weight: Floats) -> Floats:
        return weight if self.repeats_edges else self.cut_off(sample, weight)


class Tabulated(Filtered):
    """Plain bicubic, whose coordinates are rounded to the steps of its table of weights."""

    def coordinates(self, start: int, stop: int) -> Floats:
        coordinate = super().coordinates(start, stop).astype(np.float32)
        sample = np.floor(coordinate)
        steps = np.rint((coordinate - sample) * TABLE_STEPS).astype(np.float64)
        tabulated: Floats = sample + steps / TABLE_STEPS
        return tabulated


@dataclass(frozen=True)
class Area(Sampler):
    """Each sample counts by how much of it an output covers. Past the end, the last repeats."""

    step: float

    @property
    def placement(self) -> Placement:
        return Placement(self.step)

    @property
    def reach(self) -> int:
        return math.ceil(self.step) + 2

    def taps(self, start: int, stop: int) -> Taps:
        edges = Grid(self.step, 0).positions(start, stop + 1)
        left, right = edges[:-1, None], edges[1:, None]
        first = edges[:-1].astype(np.int64)
        count = (np.ceil(edges[1:]).astype(np.int64) - first).clip(1, self.reach)
        sample = first[:, None] + np.arange(count.max())
        covered = formulas.covered(sample, edges[:-1], edges[1:])
        # The divisor is the step, so rounded edges leave a sum that is not quite one.
        is_within_one = (sample < left) & (sample + 1 > right)
        return Taps(first, count, np.where(is_within_one, 1, covered / self.step))
