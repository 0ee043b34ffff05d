"""The one kind of table that every kernel reads, and the samplers that build it."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.coordinates import Placement

Integers = np.ndarray[Any, np.dtype[np.int64]]
Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]


# Up to this size, a whole table takes less time than building a few parts of it.
SHORT_TABLE_BYTES = 256 << 10


class Taps(NamedTuple):
    """The samples that a run of outputs reads along one axis.

    Output `i` reads `source[clip(first[i] + k * step, 0, len(source) - 1)]` for each `k` in
    `range(count[i])`, in that order. Neither end of that window moves back as `i` grows.
    """

    first: Integers
    count: Integers  # type: ignore[assignment]
    # Shape (outputs, taps), in any memory order. A lone column weighs all of a row's taps.
    weight: np.ndarray | None = None
    step: int = 1
    # Integer weights are fixed point, with this many bits after the point, and zero past `count`.
    shift: int = 0

    @property
    def last(self) -> Integers:
        return self.first + (self.count - 1) * self.step


class Ramp(NamedTuple):
    """The rule behind a linear table, for a back end to apply where a table would be used once.

    Output `o` lies at `step * (o + before) + after`, rounded to `real` and no less than 0. Its
    taps are the floor of that in `floored`, no more than `last`, and the next sample.
    """

    step: float
    before: float
    after: float
    last: int
    real: str
    floored: str
    # The number of the first sample at hand.
    origin: int = 0


@dataclass(frozen=True)
class Sampler(ABC):
    """The geometry of one axis. It holds no table, so it is cheap to hash and to pickle.

    A subclass that adds fields is a frozen dataclass too. Samplers of two classes are never equal.
    """

    in_length: int
    out_length: int

    @property
    @abstractmethod
    def reach(self) -> int:
        """An upper bound on the number of taps of one output."""

    @property
    def placement(self) -> Placement:
        """Where the outputs lie among the samples. By default they span the same extent."""
        return Placement(self.in_length / max(self.out_length, 1))

    @property
    def row_bytes(self) -> int:
        """Roughly what building the table takes per output: a few float64 arrays of taps."""
        return 32 * self.reach

    @property
    def is_short(self) -> bool:
        return self.out_length * self.row_bytes <= SHORT_TABLE_BYTES

    @property
    def ramp(self) -> Ramp | None:
        """The rule that gives the same taps as `taps`, if there is one."""
        return None

    @property
    def peaked(self) -> "Sampler":
        """A filter over the same points, whose heaviest tap is the sample under each."""
        return self

    @abstractmethod
    def taps(self, start: int, stop: int) -> Taps:
        """Build the table of outputs `start` to `stop`; a row is the same in any range."""

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Return the half-open range of samples that these outputs read."""
        return _span(self, start, stop)

    def typical_span(self, outputs: int) -> int:
        """Estimate, without building a table, how many samples adjacent outputs read."""
        return min(self.in_length, (outputs - 1) * self.in_length // self.out_length + self.reach)

    def crop(self, start: int, stop: int) -> tuple[slice, "Sampler"]:
        """Return the samples that these outputs read, and their sampler relative to those."""
        first, end = self.span(start, stop)
        if (start, stop, first, end) == (0, self.out_length, 0, self.in_length):
            return slice(first, end), self
        return slice(first, end), Cropped(end - first, stop - start, self, first, start)


@dataclass(frozen=True)
class Cropped(Sampler):
    """Rows of a whole axis's table. Planning a band from its own size would shift the samples."""

    whole: Sampler
    in_start: int
    out_start: int

    @property
    def reach(self) -> int:
        return self.whole.reach

    @property
    def row_bytes(self) -> int:
        return self.whole.row_bytes

    @property
    def placement(self) -> Placement:
        step, shift = self.whole.placement
        return Placement(step, shift + step * self.out_start - self.in_start)

    @property
    def ramp(self) -> Ramp | None:
        if (ramp := self.whole.ramp) is None:
            return None
        return ramp._replace(
            before=ramp.before + self.out_start, origin=ramp.origin + self.in_start
        )

    def taps(self, start: int, stop: int) -> Taps:
        taps = _rows(self.whole, start + self.out_start, stop + self.out_start)
        return taps._replace(first=taps.first - self.in_start)

    def span(self, start: int, stop: int) -> tuple[int, int]:
        first, end = self.whole.span(start + self.out_start, stop + self.out_start)
        return first - self.in_start, end - self.in_start


@functools.lru_cache(maxsize=4096)
def _span(sampler: Sampler, start: int, stop: int) -> tuple[int, int]:
    """Cached, because every plane of a batch is cut into the same bands."""
    if sampler.is_short:
        taps = _whole_table(sampler)
        ends = taps.first[start], taps.last[stop - 1]
    else:
        ends = sampler.taps(start, start + 1).first[0], sampler.taps(stop - 1, stop).last[0]
    first, last = (min(max(int(end), 0), sampler.in_length - 1) for end in ends)
    return first, last + 1


def _rows(sampler: Sampler, start: int, stop: int) -> Taps:
    if not sampler.is_short:
        return sampler.taps(start, stop)
    first, count, weight, step, shift = _whole_table(sampler)
    rows = slice(start, stop)
    weight = None if weight is None else weight[rows].copy("K")
    return Taps(first[rows], count[rows], weight, step, shift)


@functools.lru_cache(maxsize=16)
def _whole_table(sampler: Sampler) -> Taps:
    return sampler.taps(0, sampler.out_length)


def picks(index: Integers) -> Taps:
    """Make the table in which each output is a copy of one sample."""
    return Taps(index, np.ones_like(index))


def in_fixed_point(taps: Taps, shift: int, dtype: type[np.integer[Any]]) -> Taps:
    """Round the weights to `shift` bits after the point, half away from zero."""
    assert taps.weight is not None
    rounded = taps.weight * 2.0**shift
    rounded += np.copysign(0.5, rounded)
    return Taps(taps.first, taps.count, rounded.astype(dtype), taps.step, shift)


def merge_clamped(taps: Taps, in_length: int) -> tuple[Taps, float]:
    """Add up the weights of taps that clamp to one edge sample, so that none lies outside.

    Also return the largest weight, counting every running sum on the way to a total.
    """
    assert taps.weight is not None
    outputs, width = taps.weight.shape
    first = taps.first
    if taps.step and first.item(0) >= 0 and first.item(-1) + width <= in_length:
        return taps, largest_of(taps.weight)
    index = first + np.arange(width)[:, None] * taps.step
    np.minimum(np.maximum(index, 0, out=index), in_length - 1, out=index)
    first, weight, largest = index[0], np.zeros(outputs * width), 0.0
    slots = index + (np.arange(0, weight.size, width) - first)
    for slot, term in zip(slots, taps.weight.T, strict=True):
        weight[slot] = total = weight[slot] + term
        largest = max(largest, largest_of(total))
    return Taps(first, index[-1] - first + 1, weight.reshape(outputs, width)), largest


def largest_of(values: np.ndarray) -> float:
    """On a short table, `max` takes several times longer."""
    flat = values.ravel("K")
    return float(flat.item(flat.argmax()))
