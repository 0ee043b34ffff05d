"""Cutting a plan into parts that one kernel can do, and choosing that kernel and its teams."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.columns import WIDTHS, Form
from tensortool.backends.cuda.kernels.filters import blend, fixed, pick
from tensortool.backends.cuda.kernels.grid import Kernel
from tensortool.backends.cuda.kernels.maximum import maximum
from tensortool.backends.cuda.launch import ENOUGH_THREADS, Geometry, aligned_lanes
from tensortool.backends.cuda.views import Strides
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Sampler, Taps, Windows

WARP = 32
# The widest store.
STORE_BYTES = 16
# What a thread's columns may hold, so that a GPU has room for many threads.
MOST_REGISTERS, MOST_LOADS = 96, 32
# A filter that shrinks with more taps than this gets a pass of its own.
MOST_FUSED_TAPS = 4


class Part(NamedTuple):
    """The part of a plan that one kernel does."""

    plan: Plan
    # Whether the input is the values and indices of the shares of windows.
    merges: bool = False


def split_into_launches(plan: Plan, strides: Strides) -> list[Part]:
    """Return parts that, run in turn on a source with these strides, do what `plan` does."""
    if plan.arithmetic is Arithmetic.MAX:
        return list(map(Part, share_windows(plan, strides), (False, True)))
    return [Part(part) for part in plan.split(_fits_one_kernel)]


def choose_kernel(
    part: Part, source: Strides, target: Strides, address: int
) -> tuple[Kernel, Geometry]:
    """Return the kernel for a part, and the geometry of its launch.

    `address` is the target's, modulo `STORE_BYTES`.
    """
    plan = part.plan
    geometry = Geometry(plan.in_shape, source, target, plan.passes)
    if plan.arithmetic is Arithmetic.MAX:
        teams, origin = choose_teams(plan, source), plan.index_origin
        kernel = maximum(teams, plan.in_dtype, part.merges, origin is not None)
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


# Each size is a kernel to compile, so there are few.
TEAMS = tuple(size for size in (1, 4, 8, 32) if size <= gpu.LARGEST_TEAM)
# Memory is read in sectors of this many bytes.
SECTOR_BYTES = 32
# A window is cut into shares only if each thread still scans this many samples.
LEAST_SHARE = 32
# One team merges them all.
MOST_SHARES = 4096


@dataclass(frozen=True)
class Shares(Sampler):
    """Each window cut into `parts`, which are the rows."""

    windows: Sampler
    parts: int

    @property
    def reach(self) -> int:
        return -(-self.windows.reach // self.parts)

    @property
    def row_bytes(self) -> int:
        return self.windows.row_bytes

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return self.windows.span(start // self.parts, -(-stop // self.parts))

    def taps(self, start: int, stop: int) -> Taps:
        window, part = np.divmod(np.arange(start, stop), self.parts)
        taps = self.windows.taps(int(window[0]), int(window[-1]) + 1)
        first, count = taps.first[window - window[0]], taps.count[window - window[0]]
        begin, end = part * count // self.parts, (part + 1) * count // self.parts
        # A share that would be empty repeats a sample, which changes no maximum.
        return Taps(first + begin, np.maximum(end - begin, 1))


def share_windows(plan: Plan, strides: Strides) -> tuple[Plan, ...]:
    """Return the plan; or, for large windows, one that pools shares and one that merges them."""
    if plan.index_origin is None:
        # Indices decide between 0.0 and -0.0 and between NaNs, so they must rise even if unused.
        rising = (each._replace(index_stride=each.index_stride or 1) for each in plan.passes)
        plan = plan._replace(passes=tuple(rising))
    parts = _parts(plan, strides)
    if math.prod(parts) == 1:
        return (plan,)
    cutting, merging = [], []
    for each, count in zip(plan.passes, parts, strict=True):
        windows, length = each.sampler, each.sampler.out_length * count
        cutting.append(each._replace(sampler=Shares(windows.in_length, length, windows, count)))
        merging.append(Pass(each.axis, Windows(length, windows.out_length)))
    first = plan._replace(passes=tuple(cutting), index_origin=plan.index_origin or 0)
    return first, plan._replace(in_shape=first.out_shape, passes=tuple(merging))


def choose_teams(plan: Plan, strides: Strides) -> tuple[int, ...]:
    """Return how many threads take turns along each axis of a window."""
    teams = _reading_teams(plan, strides)
    has_few_windows = math.prod(plan.out_shape) * TEAMS[-1] <= ENOUGH_THREADS
    if set(teams) == {1} and has_few_windows:
        reaches = [each.sampler.reach for each in plan.passes]
        teams[reaches.index(max(reaches))] = _team_for(max(reaches))
    return tuple(teams)


def _reading_teams(plan: Plan, strides: Strides) -> list[int]:
    """Put a team on the innermost axis, where threads with a window each would read far apart."""
    teams = [1] * len(plan.passes)
    for level in _innermost_first(plan, strides)[:1]:
        axis, windows, _ = plan.passes[level]
        if abs(strides[axis]) * plan.in_dtype.itemsize < SECTOR_BYTES:
            teams[level] = _team_for(windows.reach)
    return teams


def _parts(plan: Plan, strides: Strides) -> list[int]:
    """Choose enough shares to fill the GPU, cutting outer axes first so that rows stay long."""
    reaches = [each.sampler.reach for each in plan.passes]
    team = math.prod(_reading_teams(plan, strides))
    wanted = ENOUGH_THREADS // (team * math.prod(plan.out_shape))
    shares = max(min(wanted, math.prod(reaches) // (team * LEAST_SHARE), MOST_SHARES), 1)
    parts = [1] * len(reaches)
    for level in reversed(_innermost_first(plan, strides)):
        parts[level] = min(shares // math.prod(parts), reaches[level])
    return parts


def _innermost_first(plan: Plan, strides: Strides) -> list[int]:
    return sorted(range(len(plan.passes)), key=lambda level: abs(strides[plan.passes[level].axis]))


def _team_for(reach: int) -> int:
    """Members need more than a sample each, to repay comparing their maxima."""
    return max((size for size in TEAMS if 1.5 * size <= reach), default=1)
