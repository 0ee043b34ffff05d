"""What all resize conventions share: their interface, the order of passes, and the precision."""

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, OptionError
from tensortool.plan.formulas import BY_MODE, Formulated, before_truncation, shift_for
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Sampler, Taps, Weighted

# A float32 sum of n equal terms drifts by up to 4e-8 * n of its value; we allow 1e-5.
MOST_FLOAT32_TAPS = 200
# The most input that one row of outputs may need at once before the passes are reordered.
MOST_HELD_BYTES = 64 << 20
# Neither limit is met below this step, and with up to this many elements after the first axis that
# is resized, even once they are four channels of float64. Such resizes are planned alike.
STEEPEST_ALIKE = 8
LONGEST_ALIKE_ROW = MOST_HELD_BYTES // (32 * (6 * STEEPEST_ALIKE + 1))
_UINT8 = np.dtype(np.uint8)
INT16, INT32 = np.dtype(np.int16), np.dtype(np.int32)


class Filter(NamedTuple):
    """How the samples of an axis are weighed."""

    # nearest, nearest-exact, linear, cubic, lanczos, area or average, whatever the number of axes.
    mode: str
    align_corners: bool | None = None
    antialias: bool = False

    def mode_for(self, axes: int) -> str:
        """Name the mode as PyTorch does for this many axes."""
        names = {("linear", 2): "bilinear", ("linear", 3): "trilinear", ("cubic", 2): "bicubic"}
        return names.get((self.mode, axes), self.mode)


def filters_for(
    modes: list[str], align_corners: bool | None, antialias: bool
) -> tuple[Filter, ...]:
    """Of several modes, corners and antialiasing are for those that interpolate, if any does."""
    takers = set(modes) & set(BY_MODE) or modes
    return tuple(
        Filter(mode, align_corners, antialias) if mode in takers else Filter(mode) for mode in modes
    )


class ResizedAxis(NamedTuple):
    """One axis of a resize, with its length before and after."""

    axis: int
    in_length: int
    out_length: int
    # The factor to take the step from, or None to take it from the two lengths.
    scale_factor: float | None
    # True when the size was given as `none`: the axis counts, but is not resampled.
    kept: bool = False


class Convention(ABC):
    """One library's way to resize. Instances are immutable and hashable."""

    # What --convention calls it.
    name: ClassVar[str]
    # Options that the convention itself sets, as the attributes of an ONNX node do.
    mode: str | None = None
    antialias: bool = False
    # What the library does when it is given only a size.
    default_filter: ClassVar[Filter] = Filter("nearest")
    # Whether a length times a scale factor is rounded down.
    rounds_down: ClassVar[bool] = True
    # What to tell someone who blends an image with alpha, where the library treats that apart.
    alpha_note: ClassVar[str | None] = None

    def own_axes(self, count: int | None) -> tuple[int, ...] | None:
        """Return the axes that the convention itself chooses, given this many sizes."""
        return None

    @abstractmethod
    def check(self, how: Filter) -> None:
        """Raise an `OptionError` for options that the library does not have."""

    @abstractmethod
    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        """Plan a resize of `axes`, which are in the array's order."""

    def case(self, old: Sequence[int], new: Sequence[int], axes: Sequence[int]) -> Hashable:
        """Return what a plan of formulas takes from two shapes, besides which axes shrink."""
        return None

    def plan_each(
        self, filters: Mapping[int, Filter], shape: Shape, dtype: DType, axes: list[ResizedAxis]
    ) -> Plan:
        """Plan a resize with a filter for each axis. It rounds once, at the end."""
        distinct = list(dict.fromkeys(filters.values()))
        if len(distinct) == 1:
            return self.plan(distinct[0], shape, dtype, axes)
        # For uint8, a library may give weights in fixed point.
        work = float_for(dtype) if any(map(self.blends, distinct)) else dtype
        picked, blended = list[Pass](), list[Pass]()
        for how in distinct:
            part = self.plan(how, shape, work, [a for a in axes if filters[a.axis] == how])
            (picked if part.arithmetic is Arithmetic.PICK else blended).extend(part.passes)
        if not blended:
            return plan_picks(shape, dtype, picked)
        blended += [
            Pass(a, Weighted(each.in_length, each.out_length, each)) for a, each, _ in picked
        ]
        return plan_float(shape, dtype, blended)

    def simplified(self, how: Filter, mode: str) -> Filter:
        """Return the linear or the nearest-exact filter with the same centres, if there is one."""
        if mode == "linear":
            return how._replace(mode=mode) if how.mode in BY_MODE else how
        if not how.align_corners:
            with contextlib.suppress(OptionError):
                self.check(Filter(mode))
                return Filter(mode)
        return how

    def blends(self, how: Filter) -> bool:
        """Tell whether an output may mix samples, rather than copy one."""
        return not how.mode.startswith("nearest")

    def with_attributes(self, attributes: Sequence[str]) -> "Convention":
        """Return the convention with attributes that are written as `NAME=VALUE`."""
        raise OptionError(
            f"convention {self.name} has no attributes", hint="use --convention onnx or onnxruntime"
        )

    def spell(self) -> list[str]:
        """Write the attributes that are not at their defaults, as `with_attributes` reads them."""
        return []

    @abstractmethod
    def candidates(self, size: Shape) -> Iterable[tuple["Convention", Filter]]:
        """List the resizes for `identify` to try; of equal ones, the likelier comes first."""

    def is_distinct_for(self, dtype: DType) -> bool:
        """Tell whether it can differ from the other conventions on this type."""
        return True

    def stand_in(self, how: Filter) -> "Convention":
        """Return a convention with nearly the same values, which `identify` tries first."""
        return self

    def rare_candidates(self) -> Iterable[tuple["Convention", Filter]]:
        """List unusual variants, which `identify` tries when no candidate is exact."""
        return ()

    def heeds_factors(self, how: Filter) -> bool:
        """Tell whether a scale factor can give other values than the size that it leads to."""
        return False

    @abstractmethod
    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str | None:
        """Write the library's own call that resizes `x` to `size` or by `factors`, if any does."""


def float_for(dtype: DType) -> DType:
    """Return the float type in which values of `dtype` are blended."""
    if dtype.kind == "b":
        raise DTypeError("bool values cannot be blended", hint="use a nearest mode, or a float")
    wide = dtype.itemsize > (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float64 if wide else np.float32)


def plan_picks(shape: Shape, dtype: DType, passes: Iterable[Pass]) -> Plan:
    """Plan a resize in which every output is a copy of one sample."""
    return Plan(Arithmetic.PICK, shape, _cheapest_order(shape, dtype, passes), dtype, dtype, dtype)


def plan_float(shape: Shape, dtype: DType, passes: Iterable[Pass]) -> Plan:
    """Plan a resize that blends in floats, and rounds once at the end."""
    ordered, work = _cheapest_order(shape, dtype, passes), float_for(dtype)
    if sum(each.sampler.reach for each in ordered) > MOST_FLOAT32_TAPS:
        work = np.dtype(np.float64)
    return Plan(Arithmetic.FLOAT, shape, ordered, dtype, work, dtype)


def plan_fixed(shape: Shape, passes: Iterable[Pass]) -> Plan:
    """Plan a uint8 resize in fixed point. Every pass rounds, so the order given is kept."""
    return Plan(Arithmetic.FIXED, shape, tuple(passes), _UINT8, _UINT8, _UINT8)


def _cheapest_order(shape: Shape, dtype: DType, passes: Iterable[Pass]) -> tuple[Pass, ...]:
    """Shrink first and enlarge last, so that the costly innermost pass sees the least data."""
    by_axis = sorted(passes, key=lambda each: each.axis)
    shrinking = [each for each in by_axis if each.sampler.out_length < each.sampler.in_length]
    growing = [each for each in by_axis if each not in shrinking]
    if shrinking and _held_bytes(shape, dtype, shrinking[0]) > MOST_HELD_BYTES:
        # Shrinking rows as they arrive lets a stream be resized without holding them.
        shrinking.reverse()
    return (*shrinking, *reversed(growing))


def _held_bytes(shape: Shape, dtype: DType, first: Pass) -> int:
    return first.sampler.reach * math.prod(shape[first.axis + 1 :]) * dtype.itemsize


@dataclass(frozen=True)
class FixedPoint(Sampler):
    """Another sampler's weights as integers, with which PyTorch and Pillow resize uint8.

    The scale is the finest at which `dtype` holds every weight of the axis. All the taps of `exact`
    lie inside the axis.
    """

    exact: Sampler
    # INT32, which holds any weight, or INT16.
    dtype: DType

    @property
    def reach(self) -> int:
        return self.exact.reach

    @property
    def placement(self) -> Placement:
        return self.exact.placement

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return self.exact.span(start, stop)

    def taps(self, start: int, stop: int) -> Taps:
        taps, largest = _with_largest(self.exact, start, stop)
        if stop - start != self.out_length and self.dtype == INT16:
            largest = _largest_of_axis(self.exact)
        assert taps.weight is not None
        shift = shift_for(largest, self.dtype.itemsize)
        weight = before_truncation(taps.weight, shift).astype(self.dtype)
        return Taps(taps.first, taps.count, weight, taps.step, shift)


def is_formulated(plan: Plan) -> bool:
    """Tell whether a plan has passes, and only their lengths tell it from others like it."""
    samplers = [each.exact if type(each) is FixedPoint else each for _, each, _ in plan.passes]
    return set(map(type, samplers)) == {Formulated}


def with_lengths(plan: Plan, in_shape: Shape, out_shape: Shape) -> Plan:
    """Return a plan that `is_formulated` for other lengths."""
    passes = []
    old: Any
    for axis, old, _ in plan.passes:
        lengths, is_fixed = (in_shape[axis], out_shape[axis]), type(old) is FixedPoint
        new = Formulated(*lengths, (old.exact if is_fixed else old).formula)
        passes.append(Pass(axis, FixedPoint(*lengths, new, old.dtype) if is_fixed else new))
    return Plan(plan.arithmetic, in_shape, tuple(passes), *plan[3:])


def _with_largest(sampler: Sampler, start: int, stop: int) -> tuple[Taps, float]:
    if isinstance(sampler, Formulated):
        taps, peak = sampler.taps_and_peak(start, stop)
    else:
        taps, peak = sampler.taps(start, stop), 0.0
    assert taps.weight is not None
    return taps, float(np.maximum(taps.weight.T, peak).max())


@functools.lru_cache
def _largest_of_axis(sampler: Sampler) -> float:
    length, rows = sampler.out_length, max(1, (1 << 16) // sampler.reach)
    runs = ((start, min(start + rows, length)) for start in range(0, length, rows))
    return max(_with_largest(sampler, *run)[1] for run in runs)
