"""The filters' weights, and the samplers whose taps follow from a formula.

A formula is written once, for NumPy and for the CPU's compiler. So it treats each element alone,
and all its arrays hold floats. It may branch on its options, but only compute with its `Stepping`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortool.core.coordinates import Placement
from tensortool.plan.taps import Floats, Sampler, Taps, floored, picks

# The most bits after the point that a fixed-point weight has.
MOST_SHIFT = 22
# How many of a formula's fields are options. The rest only go into its `Stepping`.
OPTION_COUNT = 5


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


class Stepping(NamedTuple):
    """The numbers that a formula takes from the lengths of an axis."""

    # Before and after it is rounded to the type of the coordinates.
    exact_step: float
    step: float
    # How far within a sample its position lies: 0.5, or 0 between aligned corners.
    centre: float
    length: float
    # For antialiasing: the filter's radius in samples, the inverse of its stretch, and its taps.
    support: float
    narrowing: float
    reach: float


def stepping(
    samples: int, outputs: int, step: float, aligns_corners: int, is_single: int, radius: int
) -> Stepping:
    """Work out a formula's numbers. Kernels run this too, so it calls no library."""
    if aligns_corners:
        step = (samples - 1) / (outputs - 1) if outputs > 1 else 0.0
    elif step == 0:
        step = samples / outputs
    rounded = float(np.float32(step)) if is_single else step
    stretch = max(rounded, 1.0)
    support = float(np.float32(radius * stretch)) if is_single else radius * stretch
    reach = min(2 * (int(support) + (int(support) < support)) + 1, samples)
    centre = 0.0 if aligns_corners else 0.5
    return Stepping(step, rounded, centre, float(samples), support, 1 / stretch, float(reach))


def coordinates(output: Floats, step: float, before: float, after: float, real: str) -> Floats:
    """`step * (output + before) + after`, rounded to `real` once, as by a fused multiply-add."""
    return ((output + before) * step + after).astype(real)


class Formula(NamedTuple):
    """How PyTorch or Pillow finds the taps along an axis of any length."""

    # A filter of `BY_MODE`, or a way to pick: `nearest` at each output's leading edge,
    # `nearest-centre` under its centre, or `nearest-exact`, which rounds that differently.
    mode: str
    # Whether the filter is stretched by the step. An edge cuts it off, so it is to be normalised.
    antialias: bool = False
    # The type of coordinates and weights, and that in which a coordinate's sample is found.
    real: str = "float64"
    floored: str = "float64"
    # Whether the taps that repeat an edge's sample are added up, so that none lies outside.
    is_merged: bool = False
    aligns_corners: bool = False
    # 0 takes it from the lengths.
    step: float = 0.0

    @property
    def radius(self) -> int:
        """That of the filter, before it is stretched. It is 0 for a pick."""
        return BY_MODE[self.mode][0] if self.mode in BY_MODE else 0

    def window(self, at: Stepping, output: Floats) -> Window:
        if self.antialias:
            centre = coordinates(output, at.step, 0.5, 0.0, self.real)
            first = np.maximum(_round(centre - at.support), 0)
            end = np.minimum(_round(centre + at.support), at.length)
            return Window(first, np.minimum(end, first + at.reach), centre)
        if self.mode in ("nearest", "nearest-centre"):
            coordinate = coordinates(output, at.step, 0.5 * (self.mode != "nearest"), 0, self.real)
        else:
            coordinate = coordinates(output, at.step, at.centre, -at.centre, self.real)
        if self.mode in ("linear", "nearest-exact"):
            coordinate = np.maximum(coordinate, 0)
        if self.mode == "nearest-exact":
            coordinate = coordinate + 0.5
        sample = np.minimum(np.floor(coordinate.astype(self.floored)), at.length - 1)
        first = sample - max(self.radius - 1, 0)
        return Window(first, first + max(2 * self.radius, 1), _clip(coordinate - sample, 1))

    def tap(self, at: Stepping, output: Floats, tap: Floats) -> Tap:
        first, end, position = self.window(at, output)
        if self.antialias:
            distance = ((first + tap).astype(self.real) - position + 0.5) * at.narrowing
            return Tap(first, end, BY_MODE[self.mode][1](distance))
        if not self.is_merged:
            return Tap(first, end, self._interpolating(position, tap.astype(self.real)))
        lowest = sample = _clip(first, at.length - 1)
        total = peak = self._interpolating(position, 0)
        weight = np.where(tap == 0, total, 0)
        for number in range(1, 2 * self.radius):
            previous, sample = sample, _clip(first + number, at.length - 1)
            total = np.where(sample == previous, total, 0) + self._interpolating(position, number)
            weight, peak = np.where(lowest + tap == sample, total, weight), np.maximum(peak, total)
        return Tap(lowest, sample + 1, weight, peak)

    def _interpolating(self, fraction: Floats, tap: Floats | int) -> Floats:
        if self.mode == "cubic":
            return cubic(tap - 1 - fraction, a=-0.75)
        return np.where(tap == 0, 1 - fraction, fraction)


@dataclass(frozen=True)
class Formulated(Sampler):
    """A sampler whose taps come from a formula."""

    formula: Formula

    @functools.cached_property
    def stepping(self) -> Stepping:
        formula = self.formula
        how = formula.step, formula.aligns_corners, formula.real == "float32", formula.radius
        return stepping(self.in_length, self.out_length, *how)

    @property
    def reach(self) -> int:
        formula = self.formula
        return int(self.stepping.reach) if formula.antialias else max(2 * formula.radius, 1)

    @property
    def placement(self) -> Placement:
        formula, step = self.formula, self.stepping.exact_step
        # A lone output between aligned corners lies on the first sample.
        is_centred = formula.aligns_corners and not (formula.antialias and step)
        step = step or self.in_length / self.out_length
        return Placement.centred(step, 0) if is_centred else Placement(step)

    @property
    def mean_placement(self) -> Placement:
        leans = self.formula.mode == "nearest"
        return floored(self, self.placement.step) if leans else self.placement

    def ends(self, start: int, stop: int) -> tuple[int, int]:
        first, end, _ = self.formula.window(self.stepping, np.array([start, stop - 1], np.float64))
        return int(first.item(0)), int(end.item(1)) - 1

    def taps(self, start: int, stop: int) -> Taps:
        return self.taps_and_peak(start, stop)[0]

    def taps_and_peak(self, start: int, stop: int) -> tuple[Taps, Floats | float]:
        # NumPy is fastest along the outputs, so they are innermost.
        output, tap = np.arange(float(start), stop), np.arange(float(self.reach))[:, None]
        if not self.formula.radius:
            return picks(self.formula.window(self.stepping, output).first.astype(np.int64)), 0.0
        first, end, weight, peak = self.formula.tap(self.stepping, output, tap)
        count, weight = (end - first).astype(np.int64), weight.T
        if self.formula.antialias:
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
