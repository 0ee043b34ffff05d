"""Resizing by `sum(w * v) / sum(w)` over the valid taps, which keeps holes out of their edges."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.backends.devices import gpu_steps
from tensortool.core.nodata import is_valid, mark_nodata, neighbours
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources, ignore
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.plan.centres import plan_centres, weighted_centres, with_samplers
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.resize import float_for
from tensortool.steps.color import Premultiply, Unpremultiply, divide
from tensortool.steps.composite import Branches, Chain
from tensortool.steps.labels import Planner
from tensortool.steps.values import Convert, NumPyStep, Pixelwise, conversion, convert

# Below this share of the weight, dividing by it would magnify a filter's negative lobes.
LEAST_WEIGHT = 0.4

# The name of each resized axis's filter.
Modes = dict[int, str]

_VALIDITY = np.dtype(np.uint8)


def quotient_steps(
    spec: ArraySpec, nodata: float, work: DType, modes: Modes, alpha: int | None, plan: Planner
) -> tuple[Step, ...]:
    """Return the steps that blend around holes, into `work`. `alpha` is an axis of channels."""
    real = float_for(work)
    sums = plan(real, None)
    if not sums.passes or sums.arithmetic is Arithmetic.PICK:
        return *conversion(spec.dtype, work, nodata), plan(work, None)
    if alpha is None:
        return (Chain(_quotient(spec.dtype, nodata, work, modes, plan)),)
    # As NaN, a hole survives being multiplied.
    return (
        Convert(real, nodata, math.nan),
        Premultiply(alpha, spec.shape[alpha], real),
        Chain(_quotient(real, math.nan, real, modes, plan)),
        Unpremultiply(alpha, sums.out_shape[alpha], real, keeps_nan=True),
        _Restore(work, math.nan, nodata),
    )


def transparent_steps(
    spec: ArraySpec, axis: int, work: DType, modes: Modes, plan: Planner
) -> tuple[Step, ...]:
    """Return the steps that blend around what is transparent, as around no-data."""
    real, count = float_for(work), spec.shape[axis]
    sums = plan(real, None)
    if not sums.passes or sums.arithmetic is Arithmetic.PICK:
        return *conversion(spec.dtype, work), plan(work, None)
    steps = (
        Premultiply(axis, count, real),
        _MarkTransparent(axis, count),
        *_quotient(real, math.nan, real, modes, plan),
        _ClearHoles(axis, count),
        Unpremultiply(axis, count, work, keeps_nan=True),
    )
    return (Chain(steps),)


class _MarkTransparent(Pixelwise):
    """Makes all channels NaN where alpha is 0."""

    def apply(self, values: Array, note: Note) -> Array:
        return np.where(values.take([-1], self.axis) > 0, values, math.nan)


class _ClearHoles(Pixelwise):
    """Makes all channels 0 where alpha is NaN."""

    def apply(self, values: Array, note: Note) -> Array:
        return np.where(np.isnan(values.take([-1], self.axis)), 0, values)


class _Restore(Convert):
    """Turns NaN back into the array's own no-data value, without the note that `Convert` gives."""

    def apply(self, values: Array, note: Note) -> Array:
        return super().apply(values, ignore)


def _quotient(
    dtype: DType, nodata: float, work: DType, modes: Modes, plan: Planner
) -> tuple[Step, ...]:
    """Return the steps that blend the valid values and their weights alike, and divide the two."""

    def of_both(each: Plan) -> list[tuple[int, Plan]]:
        each = each._replace(out_dtype=each.work_dtype)
        return [(0, each._replace(in_dtype=dtype)), (1, each._replace(in_dtype=_VALIDITY))]

    sums = plan(float_for(work), None)
    branches = of_both(sums)
    # Under a mean any valid sample makes an output valid, and else the one under its centre.
    if centred := [axis for axis in sums.samplers if modes[axis] not in ("area", "average")]:
        # In float32, rounding would decide a centre that lies between two samples.
        exact = plan(np.dtype(np.float64), None)
        if len(centred) == len(sums.passes):
            branches.append((1, plan_centres(sums, exact, _VALIDITY)))
        else:
            centres = {axis: weighted_centres(exact.samplers[axis]) for axis in centred}
            branches.append(of_both(with_samplers(sums, sums.samplers | centres))[1])
    if any(modes[axis] in ("cubic", "lanczos") for axis in centred):
        linear = plan(float_for(work), "linear")
        branches += of_both(with_samplers(sums, sums.samplers | linear.samplers))
    return Weigh(nodata), Branches(tuple(branches)), Divide(nodata, work)


@dataclass(frozen=True)
class Weigh(NumPyStep):
    """Gives the values with 0 in their holes, and weights that are 0 there and 1 elsewhere."""

    nodata: float

    def result(self, specs: Specs) -> Specs:
        return specs[0], ArraySpec(specs[0].shape, _VALIDITY)

    def transposed(self, order: list[int]) -> Step:
        return self

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        return gpu_steps().weigh(arrays[0], self.nodata)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        values = arrays[0]
        valid = is_valid(values, self.nodata).view(_VALIDITY)
        # As bits, NaN times 0 is 0. `where` would mispredict a branch at every edge of a hole.
        return (values.view(f"u{values.itemsize}") * valid).view(values.dtype), valid


@dataclass(frozen=True)
class Divide(NumPyStep):
    """Makes the result from the sums of values and of weights.

    A third array may say which outputs are valid, and two more hold a linear filter's sums.
    """

    nodata: float
    dtype: DType

    def result(self, specs: Specs) -> Specs:
        return (specs[0]._replace(dtype=self.dtype),)

    def transposed(self, order: list[int]) -> Step:
        return self

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        # NaN has no neighbours, and would not be found in the cache of kernels.
        below, above = np.nan_to_num(neighbours(self.nodata, self.dtype)).tolist()
        return gpu_steps().divide(arrays, self.dtype, self.nodata, (below, above), LEAST_WEIGHT)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        sums, weights, *others = arrays
        valid = (others[0] if others else weights) > 0
        if linear := others[1:]:
            is_unsteady = weights < LEAST_WEIGHT
            sums = np.where(is_unsteady, linear[0], sums)
            weights = np.where(is_unsteady, linear[1], weights)
        means = divide(sums, weights)
        return (mark_nodata(convert(means, self.dtype), means, valid, self.nodata),)
