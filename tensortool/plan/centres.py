"""Samplers that run beside a filter, such as the sample under each of its outputs.

A crop of one reads the same inputs as that crop of the filter, so a band can run both.
"""

from dataclasses import dataclass

import numpy as np

from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.taps import Integers, Picker, Sampler, Taps, Weighted, picks

# Weights that are nearer than this are equal, but for rounding in float64.
TIE = 1e-10


@dataclass(frozen=True)
class WithinWindow(Sampler):
    """The taps of `inner`, kept inside those of `window`."""

    window: Sampler
    inner: Sampler

    @property
    def reach(self) -> int:
        return self.inner.reach

    @property
    def row_bytes(self) -> int:
        return self.window.row_bytes

    def span(self, start: int, stop: int) -> tuple[int, int]:
        return self.window.span(start, stop)

    def taps(self, start: int, stop: int) -> Taps:
        window, inner = self.window.taps(start, stop), self.inner.taps(start, stop)
        if inner.weight is not None:
            return inner  # a narrower filter around the same points
        ends = (end.clip(0, self.in_length - 1) for end in (window.first, window.last))
        return picks(inner.first.clip(*ends))


@dataclass(frozen=True)
class Centres(Picker):
    """The sample under each centre of a filter: its heaviest tap, or the later of two."""

    filter: Sampler

    def indices(self, start: int, stop: int) -> Integers:
        taps = self.filter.taps(start, stop)
        assert taps.weight is not None
        tap = np.arange(taps.weight.shape[1])
        weight = np.where(tap < taps.count[:, None], taps.weight, -np.inf)
        heaviest = (tap * (weight >= weight.max(axis=1, keepdims=True) - TIE)).max(axis=1)
        index: Integers = taps.first + heaviest * taps.step
        return index


def with_samplers(plan: Plan, samplers: dict[int, Sampler]) -> Plan:
    """Return `plan` with other samplers, whose crops read the same inputs as its own."""
    passes = (
        Pass(axis, WithinWindow(window.in_length, window.out_length, window, samplers[axis]))
        for axis, window in plan.samplers.items()
    )
    return plan._replace(passes=tuple(passes))


def weighted_centres(filter: Sampler) -> Sampler:
    """Return the sample under each centre of a filter, for a plan that blends other axes."""
    lengths = filter.in_length, filter.out_length
    return Weighted(*lengths, Centres(*lengths, filter.unblurred))


def plan_centres(plan: Plan, guide: Plan, dtype: DType) -> Plan:
    """Plan a copy of one sample for each output of `plan`: the one that `guide` weighs most."""
    given = guide.samplers
    samplers = {
        axis: given[axis]
        if guide.arithmetic is Arithmetic.PICK and axis in given
        else Centres(each.in_length, each.out_length, given.get(axis, each).unblurred)
        for axis, each in plan.samplers.items()
    }
    return Plan(
        Arithmetic.PICK, plan.in_shape, with_samplers(plan, samplers).passes, dtype, dtype, dtype
    )
