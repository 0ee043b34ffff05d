"""Cutting a plan into stages, each of which is one kernel, and choosing that kernel."""

import math
from typing import NamedTuple

from tensortool.backends.cuda.grid import Kernel
from tensortool.backends.cuda.kernels.blend import blend
from tensortool.backends.cuda.kernels.columns import WIDTHS, Form
from tensortool.backends.cuda.kernels.fixed import fixed
from tensortool.backends.cuda.kernels.maximum import maximum
from tensortool.backends.cuda.kernels.pick import pick
from tensortool.backends.cuda.pooling import choose_teams, share_windows
from tensortool.backends.cuda.tables import ENOUGH_THREADS, Geometry, aligned_lanes
from tensortool.backends.cuda.views import Strides
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.taps import Sampler

WARP = 32
# The widest store.
STORE_BYTES = 16
# What a thread's columns may hold, so that a GPU has room for many threads.
MOST_REGISTERS, MOST_LOADS = 96, 32
# A filter that shrinks with more taps than this gets a pass of its own.
MOST_FUSED_TAPS = 4


class Stage(NamedTuple):
    """The part of a plan that one kernel does."""

    plan: Plan
    # Whether the input is the values and indices of the shares of windows.
    merges: bool = False


def split_stages(plan: Plan, strides: Strides) -> list[Stage]:
    """Return stages that, run in turn on a source with these strides, do what `plan` does."""
    if plan.arithmetic is Arithmetic.MAX:
        return list(map(Stage, share_windows(plan, strides), (False, True)))
    return [Stage(part) for part in plan.split(_fits_one_kernel)]


def choose_kernel(
    stage: Stage, source: Strides, target: Strides, address: int
) -> tuple[Kernel, Geometry]:
    """`address` is the target's, modulo `STORE_BYTES`."""
    plan = stage.plan
    geometry = Geometry(plan.in_shape, source, target, plan.passes)
    if plan.arithmetic is Arithmetic.MAX:
        teams, origin = choose_teams(plan, source), plan.index_origin
        kernel = maximum(teams, plan.in_dtype, stage.merges, origin is not None)
        return kernel, geometry._replace(constants=(origin or 0,), team=math.prod(teams))
    form = _choose_form(plan, geometry, address)
    geometry = geometry._replace(form=form if form.width else None)
    if plan.arithmetic is Arithmetic.PICK or (not plan.passes and plan.in_dtype == plan.out_dtype):
        return pick(form, plan.in_dtype), geometry
    if plan.arithmetic is Arithmetic.FIXED:
        kernel = fixed(form)
    else:
        kernel = blend(form, plan.in_dtype, plan.work_dtype, plan.out_dtype)
    return kernel, geometry._replace(weight_dtype=kernel.inputs[1])


def _choose_form(plan: Plan, geometry: Geometry, address: int) -> Form:
    reach = max((each.sampler.reach for each in plan.passes), default=math.inf)
    if reach > WIDTHS[-1]:
        return Form(len(plan.passes))
    axis, last, _ = plan.passes[-1]
    # Sliding needs adjacent taps, and pays if a warp fits side by side across the axis.
    slides = abs(geometry.target_strides[axis]) >= WARP and last.taps(0, 1).step == 1
    form = Form(len(plan.passes), min(width for width in WIDTHS if reach <= width), slides)
    # Lanes would leave a small job too few threads, and spread the reads of one that shrinks.
    if math.prod(plan.out_shape) < max(ENOUGH_THREADS, math.prod(plan.in_shape)):
        return form
    lanes = most_lanes(form, plan.work_dtype, plan.out_dtype)
    aligned = aligned_lanes(geometry, form), address // plan.out_dtype.itemsize
    return form._replace(lanes=math.gcd(lanes, *aligned))


def most_lanes(form: Form, work: DType, target: DType) -> int:
    """Return the largest power of two for which a store and the registers have room."""
    registers = form.registers * max(work.itemsize // 4, 1)
    room = min(MOST_REGISTERS // registers, MOST_LOADS // form.loads)
    return min(STORE_BYTES // target.itemsize, 1 << max(room.bit_length() - 1, 0))


def _fits_one_kernel(plan: Plan) -> bool:
    return len(plan.passes) == 1 or not any(map(_is_wide, plan.samplers.values()))


def _is_wide(sampler: Sampler) -> bool:
    shrinks = sampler.out_length < sampler.in_length
    return sampler.reach > (MOST_FUSED_TAPS if shrinks else WIDTHS[-1])
