"""The sampler of the `average` mode."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.coordinates import Placement
from tensortool.plan import formulas
from tensortool.plan.taps import Sampler, Taps

# An edge that is this near a sample's is on it, but for rounding. Else a NaN beyond would spread.
_ROUNDING = 2.0**-46


@dataclass(frozen=True)
class Average(Sampler):
    """Each sample counts by how much of it an output covers."""

    # Where the outputs lie, if they do not simply span the samples.
    given: Placement | None = None

    @property
    def placement(self) -> Placement:
        return self.given or super().placement

    @property
    def reach(self) -> int:
        step, shift = self.placement
        is_aligned = step % 1 == shift % 1 == 0
        return min(math.ceil(step) + (not is_aligned), self.in_length)

    def taps(self, start: int, stop: int) -> Taps:
        step, shift = self.placement
        edges = np.arange(start, stop + 1) * step + shift
        nearest = edges.round()
        edges = np.where(np.abs(edges - nearest) <= _ROUNDING * self.in_length, nearest, edges)
        # An output that lies beyond an end repeats the sample there.
        left, right = edges[:-1].clip(0, self.in_length), edges[1:].clip(0, self.in_length)
        left, right = (
            np.where(left == self.in_length, left - 1, left),
            np.where(right == 0, 1, right),
        )
        first = left.astype(np.int64)
        count = np.ceil(right).astype(np.int64) - first
        sample = first[:, None] + np.arange(count.max())
        return Taps(first, count, formulas.covered(sample, left, right) / (right - left)[:, None])
