"""The filters' weights, and the samplers whose taps follow from a formula.

A formula is written once, for NumPy and for the CPU's compiler. So it treats each element alone,
and all its arrays hold floats. It may branch on its `options`, which are text and flags, but only
compute with its `numbers`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortool.core.coordinates import Placement
from tensortool.plan.taps import Floats, Sampler, Taps

# The most bits after the point that a fixed-point weight has.
MOST_SHIFT = 22


def triangle(distance: Floats) -> Floats:
    weight: Floats = np.maximum(1.0 - np.abs(distance), 0.0)
    return weight


def cubic(distance: Floats, a: float) -> Floats:
    """Keys' cubic convolution; `a` is its slope at distance 1."""
    x = np.abs(distance)
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def lanczos(distance: Floats) -> Floats:
    """The Lanczos window, with three lobes on either side."""
    return np.where(np.abs(distance) < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


# The radius and the function of each filter with which PyTorch and Pillow antialias.
BY_MODE: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "linear": (1, triangle),
    "cubic": (2, functools.partial(cubic, a=-0.5)),
    "lanczos": (3, lanczos),
}


def covered(sample: np.ndarray, left: Floats, right: Floats) -> Floats:
    """Return how much of each sample in row `i` lies between `left[i]` and `right[i]`."""
    share: Floats = np.minimum(sample + 1, right[:, None]) - np.maximum(sample, left[:, None])
    return share.clip(0)


def normalised(weight: Floats, count: np.ndarray) -> Floats:
    """Keep the first `count[i]` weights of each row, scaled to sum to one."""
    by_tap = weight.T.copy()
    np.putmask(by_tap, np.arange(len(by_tap))[:, None] >= count, 0)
    # The libraries that we match add from left to right. So does NumPy, except down a lone column.
    total = np.add.reduce(by_tap) if len(count) > 1 else by_tap.cumsum(axis=0)[-1]
    if np.count_nonzero(total) < len(total):
        total[total == 0] = 1
    by_tap /= total
    return by_tap.T


class Window(NamedTuple):
    """The samples from `first` up to `end`, which an output reads."""

    first: Floats
    end: Floats
    # Where the output lies, in whatever form the formula's weights need.
    position: Floats


class Tap(NamedTuple):
    """One tap of the window from `first` up to `end`. Past the end its weight means nothing."""

    first: Floats
    end: Floats
    weight: Floats
    # The largest running sum on the way to a merged weight, which fixed point has to hold too.
    peak: Floats | float = 0.0


def rounded(number: float, real: str) -> float:
    """Round a number to the float type that `real` names."""
    return float(np.float32(number)) if real == "float32" else number


def coordinates(output: Floats, step: float, before: float, after: float, real: str) -> Floats:
    """`step * (output + before) + after`, rounded to `real` once, as by a fused multiply-add."""
    return ((output + before) * step + after).astype(real)


class Interpolation(NamedTuple):
    """Linear or cubic interpolation without antialiasing. Past an edge, its sample repeats."""

    mode: str
    # The type of coordinates and weights, and that in which a coordinate's sample is found.
    real: str
    floored: str
    # Whether the taps that repeat an edge's sample are added up, so that none lies outside.
    is_merged: bool
    step: float
    before: float
    after: float
    last: float

    @property
    def options(self) -> tuple[str | bool, ...]:
        return "Interpolation", *self[:4]

    @property
    def numbers(self) -> tuple[float, ...]:
        return self[4:]

    @property
    def reach(self) -> int:
        return 2 if self.mode == "linear" else 4

    def window(self, output: Floats) -> Window:
        coordinate = coordinates(output, self.step, self.before, self.after, self.real)
        if self.mode == "linear":
            coordinate = np.maximum(coordinate, 0)
        sample = np.minimum(np.floor(coordinate.astype(self.floored)), self.last)
        first = sample - (self.reach // 2 - 1)
        return Window(first, first + self.reach, _clip(coordinate - sample, 1))

    def tap(self, output: Floats, tap: Floats) -> Tap:
        first, end, fraction = self.window(output)
        if not self.is_merged:
            return Tap(first, end, self._weigh(fraction, tap.astype(self.real)))
        lowest = sample = _clip(first, self.last)
        total = peak = self._weigh(fraction, 0)
        weight = np.where(tap == 0, total, 0)
        for number in range(1, self.reach):
            previous, sample = sample, _clip(first + number, self.last)
            total = np.where(sample == previous, total, 0) + self._weigh(fraction, number)
            weight, peak = np.where(lowest + tap == sample, total, weight), np.maximum(peak, total)
        return Tap(lowest, sample + 1, weight, peak)

    def _weigh(self, fraction: Floats, tap: Floats | int) -> Floats:
        if self.mode == "linear":
            return np.where(tap == 0, 1 - fraction, fraction)
        return cubic(tap - 1 - fraction, a=-0.75)


class Antialiasing(NamedTuple):
    """A filter stretched by the step. Its weights are to be normalised, as an edge cuts it off."""

    mode: str
    real: str
    step: float
    # The filter's radius in samples, and the inverse of its stretch.
    support: float
    narrowing: float
    length: int
    reach: int

    @classmethod
    def of(cls, mode: str, real: str, step: float, length: int) -> "Antialiasing":
        (radius, _), stretch = BY_MODE[mode], max(step, 1)
        support = rounded(radius * stretch, real)
        reach = min(2 * math.ceil(support) + 1, length)
        return cls(mode, real, step, support, 1 / stretch, length, reach)

    @property
    def options(self) -> tuple[str | bool, ...]:
        return "Antialiasing", *self[:2]

    @property
    def numbers(self) -> tuple[float, ...]:
        return self[2:]

    def window(self, output: Floats) -> Window:
        centre = coordinates(output, self.step, 0.5, 0.0, self.real)
        first = np.maximum(_round(centre - self.support), 0)
        end = np.minimum(_round(centre + self.support), self.length)
        return Window(first, np.minimum(end, first + self.reach), centre)

    def tap(self, output: Floats, tap: Floats) -> Tap:
        first, end, centre = self.window(output)
        distance = ((first + tap).astype(self.real) - centre + 0.5) * self.narrowing
        _, weigh = BY_MODE[self.mode]
        return Tap(first, end, weigh(distance))


Formula = Interpolation | Antialiasing


@dataclass(frozen=True)
class Formulated(Sampler):
    """A sampler whose taps come from a formula."""

    formula: Formula
    at: Placement

    @property
    def reach(self) -> int:
        return self.formula.reach

    @property
    def placement(self) -> Placement:
        return self.at

    def ends(self, start: int, stop: int) -> tuple[int, int]:
        first, end, _ = self.formula.window(np.array([start, stop - 1], np.float64))
        return int(first.item(0)), int(end.item(1)) - 1

    def taps(self, start: int, stop: int) -> Taps:
        return self.taps_and_peak(start, stop)[0]

    def taps_and_peak(self, start: int, stop: int) -> tuple[Taps, Floats | float]:
        # NumPy is fastest along the outputs, so they are innermost.
        output, tap = np.arange(float(start), stop), np.arange(float(self.reach))[:, None]
        first, end, weight, peak = self.formula.tap(output, tap)
        count, weight = (end - first).astype(np.int64), weight.T
        if isinstance(self.formula, Antialiasing):
            weight = normalised(weight[:, : count.max()], count)
        return Taps(first.astype(np.int64), count, weight), peak


def shift_for(largest: float, weight_size: int) -> int:
    """Return the most bits after the point with which `largest` rounds to a signed integer."""
    shift = MOST_SHIFT
    while largest * (1 << shift) + 0.5 >= 1 << 8 * weight_size - 1:
        shift -= 1
    return shift


def before_truncation(weight: Floats, shift: int) -> Floats:
    """Scale a weight so that a cast to an integer rounds it to fixed point."""
    scaled: Floats = weight * (1 << shift) + np.copysign(0.5, weight)
    return scaled


def _clip(values: Floats, highest: float) -> Floats:
    clipped: Floats = np.minimum(np.maximum(values, 0), highest)
    return clipped


def _round(coordinate: Floats) -> Floats:
    nearest: Floats = np.floor(coordinate.astype("float64") + 0.5)
    return nearest
