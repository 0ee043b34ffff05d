"""Adaptive windows, and the plan of a max pool over them."""

import functools
import math

import numpy as np

from tensortool.plan.passes import Arithmetic, DType, Pass, Plan, Shape
from tensortool.plan.taps import Integers, Sampler, Taps


class Windows(Sampler):
    """Window `o` is `[floor(o * I / O), ceil((o + 1) * I / O))`."""

    @property
    def reach(self) -> int:
        whole, rest = divmod(self.in_length, max(self.out_length, 1))
        return min(whole + 2, self.in_length) if rest else whole

    @property
    def row_bytes(self) -> int:
        return 32

    def taps(self, start: int, stop: int) -> Taps:
        # Python integers take the product with `start`, which can overflow 64 bits.
        base, carry = divmod(start * self.in_length, self.out_length)
        scaled = np.arange(stop - start + 1, dtype=np.int64) * self.in_length + carry
        edge = scaled // self.out_length
        cuts_a_sample = edge[1:] * self.out_length != scaled[1:]
        return Taps(edge[:-1] + base, np.diff(edge) + cuts_a_sample)


class Means(Windows):
    """The plain mean of each window, without fractional coverage."""

    def taps(self, start: int, stop: int) -> Taps:
        windows = super().taps(start, stop)
        return windows._replace(weight=1 / windows.count[:, None])


class ListedWindows(Sampler):
    """Any windows, given by their bounds."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @property
    def reach(self) -> int:
        return max(stop - start for start, stop in zip(self.starts, self.stops, strict=True))

    @property
    def row_bytes(self) -> int:
        return 32

    def taps(self, start: int, stop: int) -> Taps:
        first = np.array(self.starts[start:stop], np.int64)
        return Taps(first, np.array(self.stops[start:stop], np.int64) - first)


def plan_pool(shape: Shape, dtype: DType, sizes: dict[int, int], with_indices: bool) -> Plan:
    """Plan a max pool of each axis in `sizes` to its size."""
    axes = sorted(sizes, reverse=True)
    passes = [
        Pass(axis, Windows(shape[axis], sizes[axis]), math.prod(shape[a] for a in axes[:inner]))
        for inner, axis in enumerate(axes)
    ]
    # An axis that is kept still has its share in a flat index, unless that share is always 0.
    needed = [
        step
        for step in passes
        if sizes[step.axis] != shape[step.axis] or (with_indices and shape[step.axis] > 1)
    ]
    if with_indices and not needed:
        needed = passes[:1]
    origin = 0 if with_indices else None
    return Plan(Arithmetic.MAX, shape, tuple(needed), dtype, dtype, dtype, origin)


@functools.lru_cache
def split_windows(plan: Plan, longest: int) -> tuple[Plan, Plan]:
    """Split a pool in two, so that windows too large for one thread or one band can be shared.

    The first plan pools disjoint pieces, at most `longest` long on the outermost pooled axis.
    The second pools those pieces along that axis alone; `merge_indices` joins the index maps.
    """
    *inner, outer = plan.passes
    length, windows = outer.sampler.in_length, outer.sampler.taps(0, outer.sampler.out_length)
    starts, stops = windows.first, windows.last + 1
    cuts = np.unique(np.concatenate([starts, stops, np.arange(0, length, longest)]))
    pieces = outer._replace(sampler=_listed(length, cuts[:-1], cuts[1:]))
    first = plan._replace(passes=(*inner, pieces))
    groups = _listed(len(cuts) - 1, cuts.searchsorted(starts), cuts.searchsorted(stops))
    second = plan._replace(
        in_shape=first.out_shape,
        passes=(Pass(outer.axis, groups, index_stride=1),),
        index_origin=None if plan.index_origin is None else 0,
    )
    return first, second


def merge_indices(second: Plan, of_pieces: Integers, winners: Integers) -> Integers:
    """Join the index maps of the two plans that `split_windows` made."""
    return np.take_along_axis(of_pieces, winners, second.passes[0].axis)


def _listed(in_length: int, starts: Integers, stops: Integers) -> ListedWindows:
    return ListedWindows(in_length, len(starts), tuple(starts.tolist()), tuple(stops.tolist()))
