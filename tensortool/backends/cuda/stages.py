"""Cutting a plan into stages, each of which is one kernel, and choosing that kernel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensortool.backends.cuda.grid import Kernel
from tensortool.backends.cuda.kernels.blend import blend
from tensortool.backends.cuda.kernels.fixed import fixed
from tensortool.backends.cuda.kernels.maximum import maximum
from tensortool.backends.cuda.kernels.pick import pick
from tensortool.backends.cuda.kernels.sums import WIDTHS, Form
from tensortool.backends.cuda.tables import Geometry
from tensortool.backends.cuda.views import Strides
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Sampler, Taps
from tensortool.plan.windows import Windows

WARP = 32
# As many as the largest GPUs run at once.
ENOUGH_THREADS = 1 << 18
# A window is shared only if each thread still scans this many samples.
LEAST_SHARE = 32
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
        return _share_windows(Stage(plan), strides)
    return [Stage(part) for part in plan.split(_fits_one_kernel)]


def choose_kernel(stage: Stage, source: Strides, target: Strides) -> tuple[Kernel, Geometry]:
    plan, depth = stage.plan, len(stage.plan.passes)
    geometry = Geometry(plan.in_shape, source, target, plan.passes)
    if plan.arithmetic is Arithmetic.MAX:
        kernel = maximum(depth, plan.in_dtype, stage.merges, plan.index_origin is not None)
        return kernel, geometry._replace(constants=(plan.index_origin or 0,))
    if plan.arithmetic is Arithmetic.PICK or (not depth and plan.in_dtype == plan.out_dtype):
        return pick(depth, plan.in_dtype), geometry
    reach = max((each.sampler.reach for each in plan.passes), default=math.inf)
    width = next((width for width in WIDTHS if reach <= width), 0)
    form = Form(depth, width, slides=width > 0 and _can_slide(plan.passes[-1], target))
    if plan.arithmetic is Arithmetic.FIXED:
        kernel = fixed(form)
    else:
        kernel = blend(form, plan.in_dtype, plan.work_dtype, plan.out_dtype)
    return kernel, geometry._replace(weight_dtype=kernel.inputs[1], width=width, slides=form.slides)


def _fits_one_kernel(plan: Plan) -> bool:
    return len(plan.passes) == 1 or not any(map(_is_wide, plan.samplers.values()))


def _is_wide(sampler: Sampler) -> bool:
    return sampler.out_length < sampler.in_length and sampler.reach > MOST_FUSED_TAPS


def _can_slide(last: Pass, target: Strides) -> bool:
    """Sliding needs adjacent taps, and pays if a warp fits side by side across the axis."""
    sampler = last.sampler
    grows = sampler.out_length > sampler.in_length
    return grows and abs(target[last.axis]) >= WARP and sampler.taps(0, 1).step == 1


@dataclass(frozen=True)
class Shares(Sampler):
    """Each window dealt out like cards to `parts` rows, so that neighbours read neighbours."""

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
        # A share that would be empty repeats the last sample, which changes no maximum.
        part = np.minimum(part, count - 1)
        return Taps(first + part, -((part - count) // self.parts), step=self.parts)


def _share_windows(stage: Stage, strides: Strides) -> list[Stage]:
    """Reduce large windows in stages: the maximum of each share, and then of those."""
    plan = stage.plan
    parts = _parts(plan, strides)
    if math.prod(parts) == 1:
        return [stage]
    dealing, merging = [], []
    for each, count in zip(plan.passes, parts, strict=True):
        windows, length = each.sampler, each.sampler.out_length * count
        dealing.append(each._replace(sampler=Shares(windows.in_length, length, windows, count)))
        merging.append(Pass(each.axis, Windows(length, windows.out_length)))
    # Shares always carry indices, which decide between 0.0 and -0.0 and between NaNs.
    first = plan._replace(passes=tuple(dealing), index_origin=plan.index_origin or 0)
    rest = plan._replace(in_shape=first.out_shape, passes=tuple(merging))
    return [stage._replace(plan=first), *_share_windows(Stage(rest, merges=True), strides)]


def _parts(plan: Plan, strides: Strides) -> list[int]:
    """Choose how many threads share a window along each of its axes."""
    if not plan.passes:
        return []
    reaches = [each.sampler.reach for each in plan.passes]
    spacing = [max(abs(strides[each.axis]), 1) for each in plan.passes]
    inner, *outer = sorted(range(len(reaches)), key=spacing.__getitem__)
    # Enough for a warp to read consecutive memory, and to fill the GPU.
    lanes = max(WARP // spacing[inner], 1)
    wanted = max(lanes, ENOUGH_THREADS // math.prod(plan.out_shape))
    threads = max(min(wanted, math.prod(reaches) // LEAST_SHARE), 1)
    parts = [1] * len(reaches)
    parts[inner] = min(lanes, reaches[inner], threads)
    for level in [*outer, inner]:
        parts[level] = min(parts[level] * (threads // math.prod(parts)), reaches[level])
    return parts
