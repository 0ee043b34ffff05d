"""PyTorch's resize, as its CPU kernels compute it for contiguous input (2.13)."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import OptionError
from tensortool.plan import filters
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import (
    Convention,
    Filter,
    ResizedAxis,
    float_for,
    plan_fixed,
    plan_float,
    plan_picks,
)
from tensortool.plan.taps import (
    Floats,
    Ramp,
    Sampler,
    Taps,
    in_fixed_point,
    largest_of,
    merge_clamped,
    picks,
)
from tensortool.plan.windows import Means

Real = type[np.float32] | type[np.float64]

# Past this length float32 cannot tell a sample from its neighbour's edge.
LONGEST_FLOAT32_AXIS = 1 << 23
# Up to this output height plus width, 2-D nearest runs a kernel with other rounding.
SMALL_OUTPUT = 128

# The radius and the function of each.
ANTIALIAS_FILTERS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "linear": (1, filters.triangle),
    "cubic": (2, functools.partial(filters.cubic, a=-0.5)),
    "lanczos": (3, filters.lanczos),
}


class Torch(Convention):
    name = "torch"

    def candidates(self, size: Shape) -> Iterator[tuple[Convention, Filter]]:
        for mode in ("nearest", "nearest-exact", "area", "average", "lanczos"):
            yield self, Filter(mode)
        for mode in ("linear", "cubic"):
            for align_corners in (None, True):
                yield self, Filter(mode, align_corners)
                yield self, Filter(mode, align_corners, antialias=True)

    def heeds_factors(self, how: Filter) -> bool:
        return how.mode not in ("area", "average") and not how.align_corners

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str | None:
        if how.mode == "average":
            return None
        words = [f"scale_factor={factors}" if factors else str(size)]
        words += [f'mode="{how.mode_for(len(size))}"']
        words += ["align_corners=True"] * bool(how.align_corners)
        words += ["antialias=True"] * (how.antialias or how.mode == "lanczos")
        return f"torch.nn.functional.interpolate(x, {', '.join(words)})"

    def check(self, how: Filter) -> None:
        if how.mode not in ANTIALIAS_FILTERS:
            if how.align_corners is not None:
                raise OptionError(f"mode {how.mode} cannot align corners", hint=_USE_A_FILTER)
            if how.antialias:
                raise OptionError(f"mode {how.mode} cannot antialias", hint=_USE_A_FILTER)
        if how.mode == "lanczos" and how.align_corners:
            raise OptionError("mode lanczos cannot align corners", hint=_USE_A_FILTER)

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        if how.mode == "lanczos":
            how = how._replace(antialias=True)
        resampled = [axis for axis in axes if not axis.kept]
        changed = [axis for axis in axes if axis.in_length != axis.out_length]
        if how.mode.startswith("nearest"):
            small = len(axes) == 2 and sum(axis.out_length for axis in axes) <= SMALL_OUTPUT
            real = np.float64 if dtype == np.float64 and not small else np.float32
            passes = [
                Pass(a.axis, Nearest(*_geometry(a, how, real), how.mode != "nearest", small))
                for a in resampled
                if a in changed or a.scale_factor not in (None, 1)
            ]
            return plan_picks(shape, dtype, passes)
        if how.mode == "area":
            means = [Pass(a.axis, Means(a.in_length, a.out_length)) for a in changed]
            return plan_float(shape, dtype, means)
        if how.mode == "average":
            from tensortool.plan.average import Average

            covered = [Pass(a.axis, Average(a.in_length, a.out_length)) for a in changed]
            return plan_float(shape, dtype, covered)
        if dtype == np.uint8 and len(axes) == 2:
            width_first = [
                Pass(a.axis, FixedPoint(a.in_length, a.out_length, _blender(a, how, np.float64)))
                for a in reversed(changed)
            ]
            return plan_fixed(shape, width_first)
        # Without antialias an axis of unchanged length is still filtered, which spreads NaN.
        filtered = changed if how.antialias else resampled
        real = float_for(dtype).type
        return plan_float(shape, dtype, [Pass(a.axis, _blender(a, how, real)) for a in filtered])


_USE_A_FILTER = "use a linear or cubic mode, or leave the option out"


def _geometry(axis: ResizedAxis, how: Filter, real: Real) -> tuple[int, int, float, Real, float]:
    """Return the fields of a `Stepped` sampler."""
    if max(axis.in_length, axis.out_length) > LONGEST_FLOAT32_AXIS:
        real = np.float64
    if how.align_corners:
        exact = (axis.in_length - 1) / (axis.out_length - 1) if axis.out_length > 1 else 0
    elif axis.scale_factor is None:
        exact = axis.in_length / axis.out_length
    else:
        exact = 1 / axis.scale_factor
    return axis.in_length, axis.out_length, float(real(exact)), real, exact


def _blender(axis: ResizedAxis, how: Filter, real: Real) -> Sampler:
    if how.antialias:
        return Antialiased(*_geometry(axis, how, real), how.mode)
    sampler = Linear if how.mode == "linear" else Cubic
    return sampler(*_geometry(axis, how, real), bool(how.align_corners))


@dataclass(frozen=True)
class Stepped(Sampler):
    """Outputs lie `step` samples apart, at coordinates rounded to `real`."""

    step: float
    real: Real
    # Before it was rounded to `real`.
    exact_step: float

    @property
    def placement(self) -> Placement:
        return Placement(self.exact_step) if self.exact_step else super().placement

    def coordinates(self, start: int, stop: int, before: float, after: float = 0) -> Floats:
        """`step * (o + before) + after`, rounded once, as by a fused multiply-add."""
        exact = np.arange(start + before, stop + before)
        exact *= self.step
        if after:
            exact += after
        return exact.astype(self.real, copy=False)

    @property
    def floored(self) -> Real:
        """To find a coordinate's sample, PyTorch rounds even a float64 one to float32 first."""
        is_short = max(self.in_length, self.out_length) <= LONGEST_FLOAT32_AXIS
        return np.float32 if is_short else self.real

    def floor(self, coordinate: Floats) -> Floats:
        sample: Floats = np.floor(coordinate.astype(self.floored, copy=False))
        return _clip_rising(sample, -1.0, self.in_length - 1.0)


@dataclass(frozen=True)
class Nearest(Stepped):
    """The sample at each output's leading edge or, if `exact`, under its centre."""

    exact: bool
    small: bool

    @property
    def reach(self) -> int:
        return 1

    def taps(self, start: int, stop: int) -> Taps:
        if self.small and not self.exact and self.out_length / self.in_length in (1, 2):
            return picks(np.arange(start, stop) * self.in_length // self.out_length)
        if self.exact and not self.small:
            coordinate = _clip_rising(self.coordinates(start, stop, 0.5, -0.5), 0.0, math.inf)
            coordinate += 0.5
        else:
            coordinate = self.coordinates(start, stop, 0.5 if self.exact else 0.0)
        return picks(self.floor(coordinate).astype(np.int64))


@dataclass(frozen=True)
class Interpolating(Stepped):
    """A filter of fixed width. Past an edge, its sample repeats."""

    align_corners: bool

    @property
    def placement(self) -> Placement:
        spanning = super().placement
        return Placement.centred(spanning.step, 0) if self.align_corners else spanning

    @property
    def offsets(self) -> tuple[float, float]:
        return (0.0, 0.0) if self.align_corners else (0.5, -0.5)

    def locate(self, start: int, stop: int, lowest: float) -> tuple[np.ndarray, Floats]:
        """Return the sample before each output, and how far past it the output lies."""
        fraction = _clip_rising(self.coordinates(start, stop, *self.offsets), lowest, math.inf)
        sample = self.floor(fraction)
        fraction -= sample
        return sample.astype(np.int64), fraction.clip(0.0, 1.0, out=fraction)


class Linear(Interpolating):
    """Two taps. An axis of unchanged length is copied, whatever the step."""

    @property
    def placement(self) -> Placement:
        return Placement() if self.in_length == self.out_length else super().placement

    @property
    def reach(self) -> int:
        return 2

    @property
    def ramp(self) -> Ramp | None:
        if self.in_length == self.out_length:
            return None
        types = self.real.__name__, self.floored.__name__
        return Ramp(self.step, *self.offsets, self.in_length - 1, *types)

    def taps(self, start: int, stop: int) -> Taps:
        count = np.full(stop - start, 2)
        if self.in_length == self.out_length:
            weight = np.tile(np.array([1, 0], self.real), (stop - start, 1))
            return Taps(np.arange(start, stop), count, weight, step=0)
        first, fraction = self.locate(start, stop, lowest=0.0)
        return Taps(first, count, np.array([1 - fraction, fraction]).T)


class Cubic(Interpolating):
    """Four taps of Keys' cubic."""

    @property
    def reach(self) -> int:
        return 4

    def taps(self, start: int, stop: int) -> Taps:
        sample, fraction = self.locate(start, stop, lowest=-1.0)
        offsets: Floats = np.array([[-1], [0], [1], [2]], self.real)
        weight = filters.cubic(offsets - fraction, a=-0.75)
        return Taps(sample - 1, np.full(stop - start, 4), weight.T)


@dataclass(frozen=True)
class Antialiased(Stepped):
    """A filter stretched by the step, and renormalised where an edge cuts it off."""

    mode: str

    @property
    def support(self) -> float:
        radius, _ = ANTIALIAS_FILTERS[self.mode]
        return float(self.real(radius * max(self.step, 1)))

    @property
    def reach(self) -> int:
        return min(2 * math.ceil(self.support) + 1, self.in_length)

    def taps(self, start: int, stop: int) -> Taps:
        centre = self.coordinates(start, stop, 0.5)
        support = self.support
        first = np.maximum(_round(centre - support), 0)
        end = np.minimum(_round(centre + support), self.in_length)
        count = np.minimum(end - first, self.reach)
        # NumPy is fastest along the outputs, so they are innermost.
        distance = (first + np.arange(count.item(count.argmax()))[:, None]).astype(self.real)
        distance -= centre
        distance += 0.5
        if self.step > 1:
            distance *= 1 / self.step
        _, weigh = ANTIALIAS_FILTERS[self.mode]
        return Taps(first, count, filters.normalised(weigh(distance).T, count))


def _clip_rising(values: Floats, low: float, high: float) -> Floats:
    """Clip in place values that never fall. Mostly their two ends show that none needs it."""
    if values.size and (values.item(0) < low or values.item(-1) > high):
        values.clip(low, high, out=values)
    return values


def _round(coordinate: Floats) -> np.ndarray:
    return np.add(coordinate, 0.5, dtype=np.float64).astype(np.int64)


@dataclass(frozen=True)
class FixedPoint(Sampler):
    """Another sampler's weights as int16, at the finest scale that fits the whole axis."""

    exact: Sampler

    @property
    def reach(self) -> int:
        return self.exact.reach

    @property
    def placement(self) -> Placement:
        return self.exact.placement

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return super().span(start, stop) if self.is_short else self.exact.span(start, stop)

    def taps(self, start: int, stop: int) -> Taps:
        taps, largest = _merged(self.exact, start, stop)
        if stop - start != self.out_length:
            largest = _largest_weight(self.exact)
        shift = 22
        while largest * 2**shift + 0.5 >= 2**15:
            shift -= 1
        return in_fixed_point(taps, shift, np.int16)


def _merged(sampler: Sampler, start: int, stop: int) -> tuple[Taps, float]:
    """Return taps that lie inside the axis, and the weight that sets their scale."""
    taps = sampler.taps(start, stop)
    if isinstance(sampler, Interpolating):
        return merge_clamped(taps, sampler.in_length)
    assert taps.weight is not None
    return taps, largest_of(taps.weight)


@functools.lru_cache
def _largest_weight(sampler: Sampler) -> float:
    length, rows = sampler.out_length, max(1, (1 << 16) // sampler.reach)
    runs = ((start, min(start + rows, length)) for start in range(0, length, rows))
    return max(_merged(sampler, *run)[1] for run in runs)
