"""PyTorch's resize, as its CPU kernels compute it for contiguous input (2.13)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import OptionError
from tensortool.plan import formulas
from tensortool.plan.formulas import Antialiasing, Formulated, Interpolation, coordinates, rounded
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import (
    INT16,
    Convention,
    Filter,
    FixedPoint,
    ResizedAxis,
    float_for,
    plan_fixed,
    plan_float,
    plan_picks,
)
from tensortool.plan.taps import Floats, Means, Sampler, Taps, floored, picks

# Past this length float32 cannot tell a sample from its neighbour's edge.
LONGEST_FLOAT32_AXIS = 1 << 23
# Up to this output height plus width, 2-D nearest runs a kernel with other rounding.
SMALL_OUTPUT = 128

_USE_A_FILTER = "use a linear or cubic mode, or leave the option out"


class Torch(Convention):
    """PyTorch's `interpolate`, and the `average` mode, which it lacks."""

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
        if how.mode not in formulas.BY_MODE:
            if how.align_corners is not None:
                raise OptionError(f"mode {how.mode} cannot align corners", hint=_USE_A_FILTER)
            if how.antialias:
                raise OptionError(f"mode {how.mode} cannot antialias", hint=_USE_A_FILTER)
        if how.mode == "lanczos" and how.align_corners:
            raise OptionError("mode lanczos cannot align corners", hint=_USE_A_FILTER)

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        changed = [axis for axis in axes if axis.in_length != axis.out_length]
        if how.mode.startswith("nearest"):
            small = len(axes) == 2 and sum(axis.out_length for axis in axes) <= SMALL_OUTPUT
            real = "float64" if dtype == np.float64 and not small else "float32"
            kind = how.mode == "nearest-exact", small
            passes = [
                Pass(a.axis, Nearest(a.in_length, a.out_length, *_stepping(a, how, real), *kind))
                for a in axes
                if a in changed or not (a.kept or a.scale_factor in (None, 1))
            ]
            return plan_picks(shape, dtype, passes)
        if how.mode == "area":
            means = [Pass(a.axis, Means(a.in_length, a.out_length)) for a in changed]
            return plan_float(shape, dtype, means)
        if how.mode == "average":
            from tensortool.plan.average import Average

            covered = [Pass(a.axis, Average(a.in_length, a.out_length)) for a in changed]
            return plan_float(shape, dtype, covered)
        if how.mode == "lanczos":
            how = how._replace(antialias=True)
        if dtype.char == "B" and len(axes) == 2:
            return plan_fixed(shape, [Pass(a.axis, _fixed_point(a, how)) for a in changed[::-1]])
        # Without antialias an axis of unchanged length is still filtered, which spreads NaN.
        filtered = changed if how.antialias else [axis for axis in axes if not axis.kept]
        real = float_for(dtype).type.__name__
        return plan_float(shape, dtype, [Pass(a.axis, _blender(a, how, real)) for a in filtered])


def _stepping(axis: ResizedAxis, how: Filter, real: str) -> tuple[float, str, str]:
    """Return the exact step, the type of coordinates, and that in which their samples are found."""
    _, in_length, out_length, scale_factor, _ = axis
    if how.align_corners:
        step = (in_length - 1) / (out_length - 1) if out_length > 1 else 0.0
    else:
        step = in_length / out_length if scale_factor is None else 1 / scale_factor
    if max(in_length, out_length) > LONGEST_FLOAT32_AXIS:
        return step, "float64", "float64"
    # To find a coordinate's sample, PyTorch rounds even a float64 one to float32 first.
    return step, real, "float32"


# In a data set lengths recur, even where shapes do not.
@functools.lru_cache(maxsize=2048)
def _fixed_point(axis: ResizedAxis, how: Filter) -> Sampler:
    exact = _blender(axis, how, "float64", is_merged=True)
    return FixedPoint(axis.in_length, axis.out_length, exact, INT16)


def _blender(axis: ResizedAxis, how: Filter, real: str, is_merged: bool = False) -> Sampler:
    in_length, out_length = axis.in_length, axis.out_length
    exact_step, real, sample_type = _stepping(axis, how, real)
    step, at = rounded(exact_step, real), Placement(exact_step or in_length / out_length)
    if how.antialias:
        # A lone output between aligned corners lies on the first sample.
        at = at if exact_step else Placement.centred(at.step, 0)
        return Formulated(
            in_length, out_length, Antialiasing.of(how.mode, real, step, in_length), at
        )
    if how.mode == "linear" and in_length == out_length:
        return Unmoved(in_length, out_length)
    offsets = 0.5, -0.5
    if how.align_corners:
        offsets, at = (0.0, 0.0), Placement.centred(at.step, 0)
    formula = Interpolation(how.mode, real, sample_type, is_merged, step, *offsets, in_length - 1)
    return Formulated(in_length, out_length, formula, at)


@dataclass(frozen=True)
class Nearest(Sampler):
    """The sample at each output's leading edge or, if `exact`, under its centre."""

    step: float
    real: str
    floored: str
    exact: bool
    small: bool

    @property
    def reach(self) -> int:
        return 1

    @property
    def placement(self) -> Placement:
        return super().placement if self._ignores_step else Placement(self.step)

    @property
    def mean_placement(self) -> Placement:
        return self.placement if self.exact else floored(self, self.placement.step)

    @property
    def _ignores_step(self) -> bool:
        return self.small and not self.exact and self.out_length / self.in_length in (1, 2)

    def taps(self, start: int, stop: int) -> Taps:
        if self._ignores_step:
            return picks(np.arange(start, stop) * self.in_length // self.out_length)
        output, step = np.arange(float(start), stop), rounded(self.step, self.real)
        coordinate: Floats
        if self.exact and not self.small:
            coordinate = np.maximum(coordinates(output, step, 0.5, -0.5, self.real), 0) + 0.5
        else:
            coordinate = coordinates(output, step, 0.5 * self.exact, 0.0, self.real)
        return picks(
            np.minimum(coordinate.astype(self.floored), self.in_length - 1).astype(np.int64)
        )


class Unmoved(Sampler):
    """A linear filter along an axis of unchanged length: its sample twice, whatever the step."""

    @property
    def reach(self) -> int:
        return 2

    def taps(self, start: int, stop: int) -> Taps:
        weight = np.tile([1.0, 0.0], (stop - start, 1))
        return Taps(np.arange(start, stop), np.full(stop - start, 2), weight, step=0)


class TorchInFloat(Torch):
    """PyTorch on uint8 converted to float: one rounding, not one after each axis."""

    name = "torch-float"

    def candidates(self, size: Shape) -> Iterator[tuple[Convention, Filter]]:
        return (each for each in super().candidates(size) if each[1].mode in formulas.BY_MODE)

    def is_distinct_for(self, dtype: DType) -> bool:
        return dtype == np.uint8

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str | None:
        call = super().call(how, size, factors)
        return call and call.replace("(x,", "(x.float(),", 1) + ".clamp(0, 255).round()"

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        if dtype != np.uint8 or how.mode not in formulas.BY_MODE:
            return super().plan(how, shape, dtype, axes)
        plan = super().plan(how, shape, np.dtype(np.float32), axes)
        return plan._replace(in_dtype=dtype, out_dtype=dtype)
