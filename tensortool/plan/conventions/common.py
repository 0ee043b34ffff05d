"""What several libraries do alike: their samplers, and their refusals."""

import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tensortool.errors import OptionError, ShapeError
from tensortool.plan import formulas
from tensortool.plan.resize import Filter, ResizedAxis
from tensortool.plan.taps import Floats, Integers, Picker, Sampler, Taps


def check_offered(library: str, how: Filter, modes: Collection[str]) -> None:
    if how.mode not in modes:
        raise OptionError(
            f"the {library} convention has no mode {how.mode}",
            hint=f"use one of {', '.join(modes)}",
        )


def check_mode(library: str, how: Filter, modes: Collection[str]) -> None:
    check_offered(library, how, modes)
    if how.antialias and how.mode.startswith("nearest"):
        raise OptionError(f"mode {how.mode} cannot antialias", hint="use a linear or cubic mode")


def check_corners_not_aligned(library: str, how: Filter) -> None:
    if how.align_corners:
        raise OptionError(f"{library} cannot align corners", hint="torch and onnx can")


def check_flat(library: str, axes: list[ResizedAxis]) -> None:
    if sum(not axis.kept for axis in axes) > 2:
        raise ShapeError(
            f"{library} resizes one or two axes, not three", hint="torch and onnx take three"
        )


def width_first(numbers: tuple[float, ...]) -> tuple[float, ...]:
    """Order sizes or factors as image libraries take them. A lone axis is a picture's one row."""
    return (*reversed(numbers), 1)[:2]


def folded(first: Integers, reach: int, sample: Integers, weight: Floats) -> Taps:
    """Make a table of `reach` taps from `first` on, adding up the weights that name one sample."""
    slot = sample + (np.arange(len(first)) * reach - first)[:, None]
    sums = np.bincount(slot.ravel(), weight.ravel(), len(first) * reach)
    return Taps(first, np.full(len(first), reach), sums.reshape(len(first), reach))


class AccumulatedNearest(Picker):
    """The sample under each centre, reached by adding the step again and again.

    The rounding errors of those sums decide the centres that lie between two samples.
    """

    def indices(self, start: int, stop: int) -> Floats:
        step = self.in_length / self.out_length
        moves = np.full(stop - start, step)
        moves[:1] = add_repeatedly(step / 2, step, start)
        return moves.cumsum()


def add_repeatedly(total: float, step: float, count: int) -> float:
    """Do `total += step` `count` times, rounding errors included, in logarithmic time."""
    while count:
        after = total + step
        # Up to the next power of two, sums round alike; only the first tie can differ.
        gain = after - total
        ceiling = 2.0 ** math.frexp(total)[1]
        alike = min(count, int((ceiling - total) / gain) - 1)
        if alike > 1 and after + step - after == gain:
            total, count = total + alike * gain, count - alike
        else:
            total, count = after, count - 1
    return total


@dataclass(frozen=True)
class Curve:
    """A triangle, or with `cubic_a` Keys' cubic, widened to `1 / scale` times its width."""

    cubic_a: float | None = None
    scale: float = 1.0

    @property
    def lobes(self) -> int:
        return 1 if self.cubic_a is None else 2

    @property
    def radius(self) -> int:
        return math.ceil(self.lobes / self.scale)

    def height(self, distance: Floats) -> Floats:
        if self.cubic_a is None:
            return formulas.triangle(distance)
        return formulas.cubic(distance, self.cubic_a)


@dataclass(frozen=True)
class Convolved(Sampler):
    """A filter's curve laid over each output's coordinate. Past an edge, its sample repeats."""

    curve: Curve

    @abstractmethod
    def coordinates(self, start: int, stop: int) -> Floats:
        """Locate the outputs, with sample `i` centred on `i`."""

    def window(self, coordinate: Floats) -> tuple[Integers, Floats]:
        """Return the samples around each coordinate, and the curve's height at each."""
        curve = self.curve
        offsets = np.arange(1 - curve.radius, curve.radius + 1)
        sample = np.floor(coordinate).astype(np.int64)[:, None] + offsets
        return sample, curve.height((sample - coordinate[:, None]) * curve.scale)

    def weigh(self, sample: Integers, weight: Floats) -> Floats:
        """Adjust the weights for the edges, before they are normalised."""
        return weight

    def cut_off(self, sample: Integers, weight: Floats) -> Floats:
        """Weigh so that the samples past an edge count for nothing."""
        return np.where((sample >= 0) & (sample < self.in_length), weight, 0)

    @property
    def reach(self) -> int:
        return 2 * self.curve.radius

    def taps(self, start: int, stop: int) -> Taps:
        sample, weight = self.window(self.coordinates(start, stop))
        count = np.full(stop - start, self.reach)
        weight = formulas.normalised(self.weigh(sample, weight), count)
        return Taps(sample[:, 0].copy(), count, weight)
