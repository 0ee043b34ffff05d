"""OpenCV's `resize` (5.1), as its x86-64 wheels compute it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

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
from tensortool.plan.taps import Floats, Picker, Real, Sampler, Taps, floored

MODES = ("nearest", "nearest-exact", "linear", "cubic", "area")
# Area leaves out a sample of which an output covers no more than this.
LEAST_COVERAGE = 1e-3


class OpenCV(Convention):
    name = "opencv"
    default_filter = Filter("linear")
    rounds_down = False

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode)) for mode in MODES]

    def heeds_factors(self, how: Filter) -> bool:
        return how.mode != "nearest-exact"

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        target = str(common.width_first(size))
        if factors:
            target = "None, fx={}, fy={}".format(*common.width_first(factors))
        flag = how.mode.upper().replace("-", "_")
        return f"cv2.resize(x, {target}, interpolation=cv2.INTER_{flag})"

    def check(self, how: Filter) -> None:
        common.check_mode("OpenCV", how, MODES)
        common.check_corners_not_aligned("OpenCV", how)
        if how.antialias:
            raise OptionError("OpenCV cannot antialias", hint="shrink with mode area")

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        common.check_flat("OpenCV", axes)
        scaled = {axis.axis: _geometry(axis) for axis in axes}
        if all(in_length == out_length for in_length, out_length, _ in scaled.values()):
            scaled = {}
        moved = {a: g for a, g in scaled.items() if g[0] != g[1] or g[2] != 1}
        if how.mode == "nearest":
            return plan_picks(shape, dtype, [Pass(a, FlooredNearest(*g)) for a, g in moved.items()])
        if how.mode == "nearest-exact":
            passes = [Pass(a, common.AccumulatedNearest(*g[:2])) for a, g in moved.items()]
            return plan_picks(shape, dtype, passes)
        if how.mode == "area":
            area = Coverage if all(scale <= 1 for *_, scale in moved.values()) else Stretched
            return plan_float(shape, dtype, [Pass(a, area(*g)) for a, g in moved.items()])
        curve = Curve(cubic_a=-0.75 if how.mode == "cubic" else None)
        real = np.float64 if _runs_in_ipp(how, shape, dtype, axes) else np.float32
        passes = [
            Pass(a, HalfPixel(i, o, curve, scale, real)) for a, (i, o, scale) in moved.items()
        ]
        return plan_float(shape, dtype, passes)


def _geometry(axis: ResizedAxis) -> tuple[int, int, float]:
    """Return both lengths and the scale. A scaled length is rounded, half to even."""
    if axis.scale_factor is None:
        return axis.in_length, axis.out_length, axis.out_length / axis.in_length
    return axis.in_length, round(axis.in_length * axis.scale_factor), axis.scale_factor


def _runs_in_ipp(how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> bool:
    """Tell whether OpenCV calls Intel's IPP, whose coordinates are float64 and not float32."""
    channels = math.prod(shape[axes[-1].axis + 1 :])
    if channels not in (1, 3, 4) or (how.mode == "cubic" and dtype == np.float64):
        return False
    geometries = [_geometry(axis) for axis in axes]
    # A plain resize needs an input as long as the filter; other scales make it a warp.
    is_warp = any(scale != out_length / in_length for in_length, out_length, scale in geometries)
    least = 4 if how.mode == "cubic" and not is_warp else 2
    return all(axis.in_length >= least for axis in axes)


class Scaled(Sampler):
    """Outputs lie `1 / scale` samples apart."""

    scale: float

    @property
    def placement(self) -> Placement:
        return Placement(1 / self.scale)


@dataclass(frozen=True)
class FlooredNearest(Scaled, Picker):
    scale: float

    @property
    def mean_placement(self) -> Placement:
        return floored(self, 1 / self.scale)

    def indices(self, start: int, stop: int) -> Floats:
        return np.arange(start, stop, dtype=np.float64) * (1 / self.scale)


@dataclass(frozen=True)
class HalfPixel(Scaled, common.Convolved):
    scale: float
    real: Real

    def coordinates(self, start: int, stop: int) -> Floats:
        return ((np.arange(start, stop) + 0.5) * (1 / self.scale) - 0.5).astype(self.real)


@dataclass(frozen=True)
class Coverage(Scaled):
    """Area when no axis grows: each sample counts by how much of it an output covers."""

    scale: float

    @property
    def reach(self) -> int:
        return min(math.ceil(1 / self.scale) + 1, self.in_length)

    def taps(self, start: int, stop: int) -> Taps:
        step = 1 / self.scale
        left = np.arange(start, stop) * step
        right = np.minimum(left + step, self.in_length)
        first = np.floor(left + LEAST_COVERAGE).astype(np.int64).clip(0, self.in_length - 1)
        count = np.maximum(np.ceil(right - LEAST_COVERAGE).astype(np.int64) - first, 1)
        sample = first[:, None] + np.arange(count.max())
        covered = formulas.covered(sample, left, right)
        covered[sample >= (first + count)[:, None]] = 0
        return Taps(first, count, covered / (right - left)[:, None])


@dataclass(frozen=True)
class Stretched(Scaled):
    """Area when any axis grows: two taps, even along an axis that shrinks."""

    scale: float

    @property
    def reach(self) -> int:
        return 2

    @property
    def mean_placement(self) -> Placement:
        """Where it shrinks, an output reads only the first two of the samples that it covers."""
        if self.scale >= 1:
            return self.placement
        first = floored(self, 1 / self.scale)
        return Placement.centred(first.step, (1 + first.offset) * (1 - self.scale))

    def taps(self, start: int, stop: int) -> Taps:
        output = np.arange(start, stop)
        first = np.floor(output * (1 / self.scale)).astype(np.int64)
        overhang = (output + 1 - (first + 1) * self.scale).astype(np.float32)
        fraction = np.maximum(overhang, 0) % 1
        return Taps(first, np.full(stop - start, 2), np.array([1 - fraction, fraction]).T)
