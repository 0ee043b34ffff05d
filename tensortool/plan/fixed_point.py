"""Weights as integers, with which PyTorch and Pillow resize uint8."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.coordinates import Placement
from tensortool.core.spec import DType
from tensortool.plan.formulas import Formulated, before_truncation
from tensortool.plan.taps import Sampler, Taps

MOST_SHIFT = 22
INT16, INT32 = np.dtype(np.int16), np.dtype(np.int32)


@dataclass(frozen=True)
class FixedPoint(Sampler):
    """Another sampler's weights, at the finest scale at which `dtype` holds the whole axis's.

    All of that sampler's taps lie inside the axis.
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
        shift = self.shift_for(largest)
        weight = before_truncation(taps.weight, shift).astype(self.dtype)
        return Taps(taps.first, taps.count, weight, taps.step, shift)

    def shift_for(self, largest: float) -> int:
        """Return the bits after the point, given the largest weight or peak of the axis."""
        bits = 8 * self.dtype.itemsize - 1
        # The weight is below 2 ** exponent, but may be rounded up to that.
        shift = min(bits - math.frexp(largest)[1], MOST_SHIFT)
        return shift - (largest * (1 << shift) + 0.5 >= 1 << bits)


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
