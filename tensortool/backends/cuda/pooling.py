"""Sharing out a pool's windows: among the members of a team, and large ones among teams."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.tables import ENOUGH_THREADS
from tensortool.backends.cuda.views import Strides
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.taps import Sampler, Taps, Windows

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
