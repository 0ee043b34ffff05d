"""Where the outputs of ONNX's Resize lie, and the samplers that pick or blend there."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tensortool.core.coordinates import Placement
from tensortool.plan.conventions import common
from tensortool.plan.taps import Floats, Integers, Picker, Real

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
        """Asymmetric picks are PyTorch's `nearest`, which counts as half-pixel."""
        placement = self.grid.placement
        return Placement(placement.step) if self.grid.transformation == "asymmetric" else placement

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
