"""The Resize operator of ONNX, as onnxruntime (1.32) computes it on the CPU."""

import math

import numpy as np

from tensortool.plan.conventions.common import Curve
from tensortool.plan.conventions.onnx import Onnx
from tensortool.plan.conventions.onnx_samplers import Blended, Grid
from tensortool.plan.resize import Filter, ResizedAxis
from tensortool.plan.taps import Floats, Integers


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
    """These filters measure from the samples' edges, which rounds each coordinate once more."""

    def coordinates(self, start: int, stop: int) -> Floats:
        return (super().coordinates(start, stop) + 0.5).astype(np.float64) - 0.5

    def window(self, coordinate: Floats) -> tuple[Integers, Floats]:
        """Drop the outermost tap where the window's end, in float32, falls short of it."""
        sample, weight = super().window(coordinate)
        centre = (coordinate[:, None] + 0.5).astype(np.float32)
        support = self.curve.lobes / np.float32(self.curve.scale)
        is_inside = (sample + 0.5 > centre - support) & (sample + 0.5 <= centre + support)
        return sample, weight * is_inside
