"""Resampling onto a grid of any spacing and offset."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.plan import formulas
from tensortool.plan.conventions.torch import Torch
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import Filter, ResizedAxis, plan_float, plan_picks
from tensortool.plan.taps import Floats, Picker, Sampler, Taps

# A tap this near to the end of a filter is left out: it would add nothing but a neighbour's NaN.
_MARGIN = 1e-9


@dataclass(frozen=True)
class TorchOnGrid(Torch):
    """PyTorch's filters, for outputs that lie where they are told to along each of `axes`."""

    axes: tuple[int, ...]
    placements: tuple[Placement, ...]
    # Whether each step is one over a scale factor, for which PyTorch's own arithmetic is wanted.
    is_scaled: bool = False

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        placements = dict(zip(self.axes, self.placements, strict=True))
        if how.mode == "nearest":  # PyTorch's would not take the sample under each centre
            how = Filter("nearest-exact")
        if self.is_scaled:
            scaled = [a._replace(scale_factor=1 / placements[a.axis].step) for a in axes]
            plan = super().plan(how, shape, dtype, scaled)
            # PyTorch ignores the factor in a mean, and where a length does not change.
            steps = {axis: sampler.placement.step for axis, sampler in plan.samplers.items()}
            if all(math.isclose(steps.get(a.axis, 1), placements[a.axis].step) for a in axes):
                return plan
        how = how._replace(antialias=how.antialias or how.mode == "lanczos")
        moved = {
            axis: (in_length, out_length, placements[axis])
            for axis, in_length, out_length, *_ in axes
            if in_length != out_length or placements[axis] != Placement()
        }
        is_crop = all(step == 1 and shift % 1 == 0 for *_, (step, shift) in moved.values())
        if how.mode.startswith("nearest") or is_crop:
            return plan_picks(shape, dtype, [Pass(a, PlacedNearest(*g)) for a, g in moved.items()])
        return plan_float(shape, dtype, [Pass(a, PlacedFilter(*g, how)) for a, g in moved.items()])


@dataclass(frozen=True)
class Placed(Sampler):
    """A sampler whose outputs have any step and offset."""

    at: Placement

    @property
    def placement(self) -> Placement:
        return self.at

    def centres(self, start: int, stop: int) -> Floats:
        """Locate the outputs, with sample `i` centred on `i`. Those outside move to the edge."""
        centres = np.arange(start, stop) * self.at.step + self.at.offset
        return centres.clip(-0.5, self.in_length - 0.5)


class PlacedNearest(Placed, Picker):
    """The sample under each output's centre."""

    def indices(self, start: int, stop: int) -> Floats:
        return self.centres(start, stop) + (0.5 + _MARGIN)


@dataclass(frozen=True)
class PlacedFilter(Placed):
    """A filter laid over each output's centre or, for a mean, the share that it covers."""

    how: Filter

    @property
    def is_mean(self) -> bool:
        return self.how.mode not in formulas.BY_MODE

    @property
    def width(self) -> float:
        return max(self.at.step, 1) if self.how.antialias else 1

    @property
    def support(self) -> float:
        if self.is_mean:
            return (self.at.step + 1) / 2
        return formulas.BY_MODE[self.how.mode][0] * self.width

    @property
    def reach(self) -> int:
        return math.ceil(2 * self.support)

    def taps(self, start: int, stop: int) -> Taps:
        centre = self.centres(start, stop)
        first = np.ceil(centre - self.support + _MARGIN).astype(np.int64)
        last = np.floor(centre + self.support - _MARGIN).astype(np.int64)
        if self.is_mean or self.how.antialias:  # as in PyTorch, these end at an edge
            first, last = first.clip(0), last.clip(max=self.in_length - 1)
        count = last - first + 1
        distance = first[:, None] + np.arange(count.max()) - centre[:, None]
        return Taps(first, count, formulas.normalised(self._weigh(distance), count))

    def _weigh(self, distance: Floats) -> Floats:
        if self.is_mean:
            covered: Floats = np.minimum(self.support - abs(distance), min(self.at.step, 1))
            return covered
        _, weigh = formulas.BY_MODE[self.how.mode]
        if self.how.mode == "cubic" and not self.how.antialias:
            weigh = functools.partial(formulas.cubic, a=-0.75)
        return weigh(distance / self.width)
