"""`scipy.ndimage.zoom`, and `skimage.transform.resize`, which is built on it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import OptionError
from tensortool.plan.conventions import common
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis, plan_float, plan_picks
from tensortool.plan.taps import Floats, Sampler, Taps, picks

ORDERS = {"nearest": 0, "linear": 1, "cubic": 3}
# The prefilter that turns samples into a cubic spline's coefficients falls by this much a sample.
POLE = math.sqrt(3) - 2
# With the spline's own four that makes 24 taps, beyond which no weight is above 2e-7.
PREFILTER_RADIUS = 10
# SciPy cuts a Gaussian off at this many standard deviations.
GAUSSIAN_REACH = 4


class SciPy(Convention):
    """`ndimage.zoom`. A scale factor only sets the size, and the corners are always aligned."""

    name = "scipy"
    default_filter = Filter("cubic")
    rounds_down = False

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode)) for mode in ORDERS]

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        zoom = f"np.divide({size} + x.shape[{len(size)}:], x.shape)"
        return f'scipy.ndimage.zoom(x, {zoom}, order={ORDERS[how.mode]}, mode="mirror")'

    def check(self, how: Filter) -> None:
        common.check_offered("SciPy", how, ORDERS)
        if how.antialias:
            raise OptionError("SciPy cannot antialias", hint="skimage can")
        if how.align_corners is False:
            raise OptionError("SciPy always aligns corners", hint="skimage never does")

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        splines = {
            axis.axis: self._spline(how, axis.in_length, length)
            for axis in axes
            if (length := _rounded_length(axis)) != axis.in_length
        }
        if how.mode == "nearest" and not any(spline.radius for spline in splines.values()):
            passes = [Pass(axis, Picked(**vars(spline))) for axis, spline in splines.items()]
            return plan_picks(shape, dtype, passes)
        return plan_float(shape, dtype, [Pass(*each) for each in splines.items()])

    def _spline(self, how: Filter, in_length: int, out_length: int) -> "Spline":
        step = (in_length - 1) / (out_length - 1) if out_length > 1 else 1
        return Spline(in_length, out_length, ORDERS[how.mode], step)


def _rounded_length(axis: ResizedAxis) -> int:
    factor = axis.scale_factor
    return axis.out_length if factor is None else round(axis.in_length * factor)


@dataclass(frozen=True)
class Spline(Sampler):
    """A Gaussian blur, a spline's prefilter and the spline itself, joined into one table.

    Each is a convolution of the mirrored axis, so their weights can be convolved instead.
    """

    order: int
    step: float
    # How far the middle of a sample is from where coordinates begin.
    half: float = 0
    sigma: float = 0

    @property
    def placement(self) -> Placement:
        # A lone sample has no corners to align, and fills the whole extent.
        return super().placement if self.half or not self.step else Placement.centred(self.step, 0)

    @property
    def unblurred(self) -> Sampler:
        # Near an edge, a wide Gaussian and its mirror image peak between their centres.
        return replace(self, sigma=0)

    @property
    def blur_radius(self) -> int:
        return int(GAUSSIAN_REACH * self.sigma + 0.5)

    @property
    def radius(self) -> int:
        """How many taps the blur and the prefilter add on either side."""
        return self.blur_radius + PREFILTER_RADIUS * (self.order == 3)

    @property
    def reach(self) -> int:
        return min(self.order + 1 + 2 * self.radius, self.in_length)

    @property
    def row_bytes(self) -> int:
        return 32 * (self.order + 1 + 2 * self.radius)

    def taps(self, start: int, stop: int) -> Taps:
        coordinate = (np.arange(start, stop) + self.half) * self.step - self.half
        sample = np.floor(coordinate + 0.5 * (self.order == 0))
        kernel = self._kernel()
        weight = np.zeros((stop - start, self.order + len(kernel)))
        for tap, basis in enumerate(self._basis(coordinate - sample)):
            weight[:, tap : tap + len(kernel)] += basis[:, None] * kernel
        return self._mirrored(sample.astype(np.int64) - self.order // 2 - self.radius, weight)

    def _basis(self, fraction: Floats) -> list[Floats]:
        """Return the B-spline's weight for each of its taps."""
        rest = 1 - fraction
        if self.order < 3:
            return [rest, fraction] if self.order else [np.ones_like(fraction)]
        before, after = (2 / 3 - t**2 + t**3 / 2 for t in (fraction, rest))
        return [rest**3 / 6, before, after, fraction**3 / 6]

    def _kernel(self) -> Floats:
        kernel: Floats = np.ones(1)
        if radius := self.blur_radius:
            kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / self.sigma) ** 2)
        if self.order == 3:
            distance = np.abs(np.arange(-PREFILTER_RADIUS, PREFILTER_RADIUS + 1))
            kernel = np.convolve(kernel, POLE**distance)
        normalised: Floats = kernel / kernel.sum()
        return normalised

    def _mirrored(self, first: np.ndarray, weight: Floats) -> Taps:
        """Add the weight of each tap past an edge to that of its mirror image."""
        period = max(2 * (self.in_length - 1), 1)
        sample = (first[:, None] + np.arange(weight.shape[1])) % period
        first = first.clip(0, self.in_length - self.reach)
        return common.folded(first, self.reach, np.minimum(sample, period - sample), weight)


class Picked(Spline):
    """Order 0 without a blur, whose one tap needs no weight."""

    def taps(self, start: int, stop: int) -> Taps:
        return picks(super().taps(start, stop).first)


class ScikitImage(SciPy):
    """SciPy's zoom between the samples' edges. To antialias it blurs with a Gaussian first."""

    name = "skimage"
    default_filter = Filter("linear", antialias=True)

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode, antialias=flag)) for mode in ORDERS for flag in (False, True)]

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        options = f"order={ORDERS[how.mode]}, anti_aliasing={how.antialias}"
        return f"skimage.transform.resize(x, {size}, {options}, preserve_range=True, clip=False)"

    def check(self, how: Filter) -> None:
        common.check_offered("scikit-image", how, ORDERS)
        common.check_corners_not_aligned("scikit-image", how)

    def blends(self, how: Filter) -> bool:
        return how.antialias or super().blends(how)

    def _spline(self, how: Filter, in_length: int, out_length: int) -> Spline:
        step = in_length / out_length
        sigma = max(step - 1, 0) / 2 if how.antialias else 0
        return Spline(in_length, out_length, ORDERS[how.mode], step, 0.5, sigma)
