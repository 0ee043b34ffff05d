"""PyTorch's resize, as its CPU kernels compute it for contiguous input (2.13)."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import OptionError
from tensortool.plan import formulas
from tensortool.plan.formulas import Formula, Formulated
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
from tensortool.plan.taps import Means, Sampler, Taps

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

    def case(self, old: Sequence[int], new: Sequence[int], axes: Sequence[int]) -> Hashable:
        is_small = len(axes) == 2 and new[axes[0]] + new[axes[1]] <= SMALL_OUTPUT
        if not (is_small or max(*old, *new) > LONGEST_FLOAT32_AXIS):
            return None
        longest = [max(old[axis], new[axis]) > LONGEST_FLOAT32_AXIS for axis in axes]
        return is_small, *longest, *[new[axis] == 2 * old[axis] for axis in axes]

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        changed = [axis for axis in axes if axis.in_length != axis.out_length]
        if how.mode.startswith("nearest"):
            small = len(axes) == 2 and sum(axis.out_length for axis in axes) <= SMALL_OUTPUT
            real = "float64" if dtype == np.float64 and not small else "float32"
            passes = [
                Pass(a.axis, _nearest(a, how, real, small))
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
        if dtype.char == "B" and len(axes) == 2:
            return plan_fixed(shape, [Pass(a.axis, _fixed_point(a, how)) for a in changed[::-1]])
        # Without antialias an axis of unchanged length is still filtered, which spreads NaN.
        filtered = (
            changed
            if how.antialias or how.mode == "lanczos"
            else [axis for axis in axes if not axis.kept]
        )
        real = float_for(dtype).type.__name__
        return plan_float(shape, dtype, [Pass(a.axis, _blender(a, how, real)) for a in filtered])


def _formulated(axis: ResizedAxis, how: Filter, real: str, is_merged: bool = False) -> Sampler:
    (_, in_length, out_length, factor, _), (mode, aligns_corners, antialias) = axis, how
    # To find a coordinate's sample, PyTorch rounds even a float64 one to float32 first.
    types = real, "float32"
    if in_length > LONGEST_FLOAT32_AXIS or out_length > LONGEST_FLOAT32_AXIS:
        types = "float64", "float64"
    step = 0.0 if aligns_corners or factor is None else 1 / factor
    formula = Formula(
        mode, antialias or mode == "lanczos", *types, is_merged, bool(aligns_corners), step
    )
    return Formulated(in_length, out_length, formula)


def _nearest(axis: ResizedAxis, how: Filter, real: str, is_small: bool) -> Sampler:
    if is_small and how.mode == "nearest-exact":
        how = Filter("nearest-centre")
    elif is_small and axis.out_length / axis.in_length in (1, 2):
        axis = axis._replace(scale_factor=None)
    return _formulated(axis, how, real)


def _fixed_point(axis: ResizedAxis, how: Filter) -> Sampler:
    exact = _formulated(axis, how, "float64", is_merged=True)
    return FixedPoint(axis.in_length, axis.out_length, exact, INT16)


def _blender(axis: ResizedAxis, how: Filter, real: str) -> Sampler:
    if how.mode == "linear" and axis.in_length == axis.out_length:
        return Unmoved(axis.in_length, axis.out_length)
    return _formulated(axis, how, real)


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
