"""Measuring how well a resize turns one array into another."""

import bisect
import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensortool.backends import devices
from tensortool.core.boxes import Box, Shape, whole
from tensortool.core.spec import Array, DType
from tensortool.errors import DTypeError, ShapeError
from tensortool.inspection.identify.candidates import Candidate, usual
from tensortool.inspection.statistics import Statistics, blocks_of, distance
from tensortool.plan.passes import Plan
from tensortool.steps.values import convert

# Of the range of the values. Libraries add in different orders, so floats rarely agree exactly.
FLOAT_TOLERANCE = 1e-5
# Integers that span no more than this are taken for labels.
_FEW_LEVELS = 31

# The side of a probe by the number of resized axes: in outputs, and in the samples that they read.
_PROBE_SIDE = {1: (1024, 1 << 15), 2: (24, 160), 3: (8, 32)}
_PROBE_DEPTH = 3
_PROBE_SITES = 64
# Arrays of up to this many values take no longer whole than in parts.
_SMALL = 1 << 16
# Candidates are tried only if their stand-in is among this many of the closest.
_CLOSEST_STAND_INS = 4
# A border is no more than this share of each side.
_WIDEST_BORDER = 1 / 8

Pairs = Iterable[tuple[Array, Array]]


class Error(NamedTuple):
    """How far a result is from the target. Tuples sort from the best.

    Places where only one of the two is finite are counted, and have no part in the distances.
    """

    non_finite_mismatches: int
    largest: float
    mean: float

    @property
    def on_average(self) -> tuple[int, float]:
        """A sort key by the mean error, which unlike the largest falls steadily near a match."""
        return self.non_finite_mismatches, self.mean


class Trial:
    """Resizes `source` along `axes` into `dtype`, and compares the result with `target`."""

    # False where the source is only cropped or padded, so that no filter is at work.
    resizes = True

    def __init__(
        self, source: Array, target: Array, axes: tuple[int, ...], dtype: DType, threads: int | None
    ) -> None:
        self.axes = axes
        self.dtype = dtype
        self.in_lengths = tuple(source.shape[axis] for axis in axes)
        self.size: Shape = tuple(target.shape[axis] for axis in axes)
        self._source = np.ascontiguousarray(source, np.result_type(source, dtype))
        self._target = np.ascontiguousarray(target)
        self.values = target.size
        self._threads = threads
        self._plans: dict[Candidate, Plan | None] = {}
        self._estimates: dict[tuple[Plan, int], Error] = {}
        # What a glance computed, for an estimate to go on from.
        self._glanced: dict[Plan, list[tuple[Array, Array]]] = {}
        self._errors: dict[Plan, Error] = {}

    @functools.cached_property
    def tolerance(self) -> float:
        return tolerance_of(self._target, self.dtype)

    @property
    def spread(self) -> float:
        """The mean error of taking the target's median for all of its values."""
        sample = self._target.ravel()[:: self._target.size // _SMALL | 1]
        finite = np.sort(sample[np.isfinite(sample)])
        if not finite.size:
            return 0
        return error_of([(finite, np.full_like(finite, finite[finite.size // 2]))]).mean

    @functools.cached_property
    def candidates(self) -> list[Candidate]:
        """The usual resizes to the target's size."""
        return self.plausible(usual(self.size, self.dtype))

    def possible(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Keep those that take this input and give the target's shape."""
        return [candidate for candidate in candidates if self._plan(candidate)]

    def plausible(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Keep the possible candidates, except those whose stand-in is far off at a glance.

        A stand-in has nearly the values of many candidates, so one glance can rule them all out.
        """
        stand_in_of = {candidate: candidate.stand_in for candidate in candidates}
        stand_ins = self.possible(dict.fromkeys(s for c, s in stand_in_of.items() if s != c))
        errors = {each: self.glance(each).on_average for each in stand_ins}
        limit = max(sorted(errors.values())[:_CLOSEST_STAND_INS], default=(0, 0))
        far = {each for each, error in errors.items() if error > limit}
        near = {c: (c.convention.name, s) for c, s in stand_in_of.items() if c == s or s not in far}
        # Candidates of one convention and stand-in give one shape, so only the first is planned.
        firsts = {kind: candidate for candidate, kind in reversed(near.items())}
        return self.possible(c for c, kind in near.items() if self._plan(firsts[kind]))

    def fits(self, error: Error) -> bool:
        return not error.non_finite_mismatches and error.largest <= self.tolerance

    def is_exact(self, error: Error) -> bool:
        """Tell whether no search could do better. Floats that fit differ only by rounding."""
        return self.fits(error) and (self.dtype.kind == "f" or not error.largest)

    def glance(self, candidate: Candidate) -> Error:
        """Return the error in one small box, which is enough to rule out most candidates."""
        return self._error_in(candidate, 1)

    def estimate(self, candidate: Candidate) -> Error:
        """Return the error in a few small boxes, which is quick and never overstates the worst."""
        return self._error_in(candidate, len(self._probes))

    def measure(self, candidate: Candidate) -> Error:
        plan = self._plan(candidate)
        assert plan is not None
        if plan not in self._errors:
            result, target = (blocks_of(each.ravel()) for each in self._in_full(candidate))
            self._errors[plan] = error_of(zip(result, target, strict=True))
        return self._errors[plan]

    def border(self, candidate: Candidate) -> int | None:
        """Return the width of the border, if the result misses there and nowhere else."""
        result, target = self._in_full(candidate)
        misses = (distance(result, target) > self.tolerance) | (np.isnan(result) ^ np.isnan(target))
        widths = range(1, int(min(misses.shape[axis] for axis in self.axes) * _WIDEST_BORDER) + 1)

        def fits_within(width: int) -> bool:
            inside = [slice(None)] * misses.ndim
            for axis in self.axes:
                inside[axis] = slice(width, -width)
            return not misses[tuple(inside)].any()

        # Another rule for the edges shows in the outermost samples; stray errors need not.
        at_edge = any(misses.take([0, -1], axis).any() for axis in self.axes)
        narrowest = bisect.bisect_left(widths, True, key=fits_within)
        return widths[narrowest] if at_edge and narrowest < len(widths) else None

    def _error_in(self, candidate: Candidate, probes: int) -> Error:
        plan = self._plan(candidate)
        assert plan is not None
        if (plan, probes) not in self._estimates:
            pairs = self._glanced.pop(plan, [])
            for box in self._probes[len(pairs) : probes]:
                pairs.append((self._in_box(plan, self._in_result(box)), self._target[box]))
            self._estimates[plan, probes] = self._estimated_error(pairs)
            if probes < len(self._probes):
                self._glanced[plan] = pairs
        return self._estimates[plan, probes]

    def _in_box(self, plan: Plan, box: Box) -> Array:
        if self._source.size <= _SMALL and math.prod(plan.out_shape) <= _SMALL:
            return self._apply(plan, self._source)[box]
        inputs, part = plan.crop(box)
        return self._apply(part, self._source[inputs])

    def _in_full(self, candidate: Candidate) -> tuple[Array, Array]:
        """Return the whole result, and what it should be."""
        plan = self._plan(candidate)
        assert plan is not None
        return self._apply(plan, self._source), self._target

    def _in_result(self, box: Box) -> Box:
        """Find a box of the target in the result of the resize."""
        return box

    def _estimated_error(self, pairs: Pairs) -> Error:
        return error_of(pairs)

    def _plan(self, candidate: Candidate) -> Plan | None:
        if candidate not in self._plans:
            self._plans[candidate] = None
            try:
                plan = candidate.resize(self.size).plan(
                    self._source.shape, self._source.dtype, self.axes
                )
            except (ShapeError, DTypeError):
                return None
            if tuple(plan.out_shape[axis] for axis in self.axes) == self.size:
                self._plans[candidate] = plan
        return self._plans[candidate]

    def _apply(self, plan: Plan, source: Array) -> Array:
        (result,) = devices.backend("cpu").apply(plan, source, self._threads)
        return convert(result, self.dtype)

    @functools.cached_property
    def _probes(self) -> list[Box]:
        """The boxes to check: the most detailed, and two corners to tell a shift from a step."""
        most_outputs, most_samples = _PROBE_SIDE[len(self.axes)]
        shape = self._target.shape
        if max(self._source.size, self._target.size) <= _SMALL:
            return [whole(shape)]
        sides = [min(length, _PROBE_DEPTH) for length in shape]
        for axis, in_length in zip(self.axes, self.in_lengths, strict=True):
            wanted = min(most_outputs, max(most_samples * shape[axis] // in_length, 4))
            sides[axis] = min(wanted, shape[axis])
        slack = np.subtract(shape, sides)

        def box_at(origin: Iterable[int]) -> Box:
            return tuple(slice(int(o), int(o) + n) for o, n in zip(origin, sides, strict=True))

        origins = np.random.default_rng(0).integers(slack + 1, size=(_PROBE_SITES, len(shape)))
        busiest = max(map(box_at, origins), key=self._activity)
        return [busiest, box_at(0 * slack), box_at(slack)]

    def _activity(self, box: Box) -> float:
        values = self._target[box].astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            return min(float(np.nansum(np.abs(np.diff(values, axis=a)))) for a in self.axes)


def tolerance_of(target: Array, dtype: DType) -> float:
    """Return the largest error that still counts as a match, given libraries' rounding."""
    if dtype.kind != "f":
        # Between labels, or the two values of a mask, one level is all the difference there is.
        return 1 if np.ptp(target.astype(np.float32)) > _FEW_LEVELS else 0
    statistics = Statistics()
    for block in blocks_of(target.ravel()):
        statistics.add(block)
    magnitude = max(abs(statistics.least or 0), abs(statistics.greatest or 0))
    return FLOAT_TOLERANCE * statistics.span + 2 * float(np.finfo(dtype).eps) * magnitude


def error_of(pairs: Pairs) -> Error:
    """Add up the error of pairs of blocks, each a result and its target."""
    mismatches, largest, total, count = 0, 0.0, 0.0, 0
    for result, target in pairs:
        gaps = distance(result, target)
        if not math.isfinite(gaps.max()):
            mismatches += int(np.count_nonzero(np.isfinite(result) != np.isfinite(target)))
            gaps[~np.isfinite(gaps)] = 0
        largest = max(largest, float(gaps.max()))
        with np.errstate(over="ignore"):
            total += float(gaps.sum(dtype=np.float64))
        count += gaps.size
    return Error(mismatches, largest, total / count)
