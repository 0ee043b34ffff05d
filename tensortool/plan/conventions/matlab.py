"""MATLAB's `imresize`, with which the data sets of super-resolution are made."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.plan.conventions import common
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import (
    INT32,
    Convention,
    Filter,
    FixedPoint,
    ResizedAxis,
    plan_fixed,
    plan_float,
)
from tensortool.plan.taps import Floats, Taps

# MATLAB's name for each mode, and the constant of its cubic.
METHODS = {"cubic": ("bicubic", -0.5), "linear": ("bilinear", None)}


class Matlab(Convention):
    """`imresize`. A scale factor rounds the size up, and sets the step."""

    name = "matlab"
    mode = "cubic"
    default_filter = Filter("cubic")
    rounds_down = False

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode)) for mode in METHODS]

    def heeds_factors(self, how: Filter) -> bool:
        return True

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        if factors and len(set(factors)) == 1:
            wanted = str(factors[0])
        else:
            wanted = f"'Scale', {list(factors)}" if factors else str([1, *size][-2:])
        return f"imresize(x, {wanted}, 'Method', '{METHODS[how.mode][0]}')"

    def check(self, how: Filter) -> None:
        common.check_mode("MATLAB", how, METHODS)
        common.check_corners_not_aligned("MATLAB", how)

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        common.check_flat("MATLAB", axes)
        passes = []
        # The axis with the smaller factor goes first, and of equals the height.
        for axis in sorted(axes, key=_factor):
            if (factor := _factor(axis)) != 1:
                length = (
                    math.ceil(axis.in_length * factor) if axis.scale_factor else axis.out_length
                )
                curve = common.Curve(METHODS[how.mode][1], min(factor, 1))
                passes.append(Pass(axis.axis, Mirrored(axis.in_length, length, curve, 1 / factor)))
        if dtype != np.uint8:
            return plan_float(shape, dtype, passes)
        return plan_fixed(
            shape, [Pass(a, FixedPoint(s.in_length, s.out_length, s, INT32)) for a, s, _ in passes]
        )


def _factor(axis: ResizedAxis) -> float:
    return axis.scale_factor or axis.out_length / axis.in_length


@dataclass(frozen=True)
class Mirrored(common.Convolved):
    """A curve over an axis that is mirrored at its ends, where the last sample repeats."""

    step: float

    @property
    def placement(self) -> Placement:
        return Placement(self.step)

    @property
    def reach(self) -> int:
        return min(2 * self.curve.radius, self.in_length)

    @property
    def row_bytes(self) -> int:
        return 64 * self.curve.radius

    def coordinates(self, start: int, stop: int) -> Floats:
        return np.arange(start + 0.5, stop) * self.step - 0.5

    def taps(self, start: int, stop: int) -> Taps:
        sample, weight = self.window(self.coordinates(start, stop))
        first = sample[:, 0].clip(0, self.in_length - self.reach)
        sample %= 2 * self.in_length
        mirrored = np.minimum(sample, 2 * self.in_length - 1 - sample)
        return common.folded(first, self.reach, mirrored, weight / weight.cumsum(1)[:, -1:])
