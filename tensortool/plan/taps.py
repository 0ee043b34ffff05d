"""Tables of taps, which every kernel reads, and the samplers that build them.

A tap is one sample that an output reads, with its weight.
"""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.coordinates import Placement

Integers = np.ndarray[Any, np.dtype[np.int64]]
Floats = np.ndarray[Any, np.dtype[np.floating[Any]]]
Real = type[np.float32] | type[np.float64]

# Up to this size, a whole table takes less time than building a few parts of it.
SHORT_TABLE_BYTES = 256 << 10


class Taps(NamedTuple):
    """The samples that a run of outputs reads along one axis.

    Output `i` reads `source[clip(first[i] + k * step, 0, len(source) - 1)]` for each `k` in
    `range(count[i])`, in that order. Neither end of that window moves back as `i` grows.
    """

    first: Integers
    count: Integers  # type: ignore[assignment]
    # Shape (outputs, taps), in any memory order. With one column, an output's taps share it.
    weight: np.ndarray | None = None
    step: int = 1
    # Integer weights are fixed point, with this many bits after the point, and zero past `count`.
    shift: int = 0

    @property
    def last(self) -> Integers:
        return self.first + (self.count - 1) * self.step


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
    def mean_placement(self) -> Placement:
        """Where the outputs' values come from, on average. A nearest mode may lean to one side."""
        return self.placement

    @property
    def row_bytes(self) -> int:
        """Roughly what building the table takes per output: a few float64 arrays of taps."""
        return 32 * self.reach

    @property
    def is_short(self) -> bool:
        return self.out_length * self.row_bytes <= SHORT_TABLE_BYTES

    @property
    def unblurred(self) -> "Sampler":
        """The sampler without any blur, so that an output's heaviest tap is the sample under it."""
        return self

    @abstractmethod
    def taps(self, start: int, stop: int) -> Taps:
        """Build the table of outputs `start` to `stop`; a row is the same in any range."""

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Return the half-open range of samples that these outputs read."""
        return _span(self, start, stop)

    def ends(self, start: int, stop: int) -> tuple[int, int]:
        """Return the first and last samples of these outputs, which may lie outside the axis."""
        if self.is_short:
            taps = _whole_table(self)
            return taps.first.item(start), taps.last.item(stop - 1)
        return self.taps(start, start + 1).first.item(), self.taps(stop - 1, stop).last.item()

    def typical_span(self, outputs: int) -> int:
        """Estimate, without building a table, how many samples adjacent outputs read."""
        return min(self.in_length, (outputs - 1) * self.in_length // self.out_length + self.reach)

    def crop(self, start: int, stop: int) -> tuple[slice, "Sampler"]:
        """Return the samples that these outputs read, and their sampler relative to those."""
        first, end = self.span(start, stop)
        if (start, stop, first, end) == (0, self.out_length, 0, self.in_length):
            return slice(first, end), self
        return slice(first, end), Cropped(end - first, stop - start, self, first, start)


def floored(sampler: Sampler, step: float, offset: float = 0.0) -> Placement:
    """Locate, on average, outputs that copy sample `floor(step * o + offset)`.

    With a step of `p / q` in lowest terms, the coordinates fall evenly on `q` points of a sample.
    """
    if step == sampler.in_length / sampler.out_length:
        q = sampler.out_length // math.gcd(sampler.in_length, sampler.out_length)
    else:
        from fractions import Fraction

        q = Fraction(step).limit_denominator(10**9).denominator
    return Placement.centred(step, (math.floor(round(offset * q, 6)) - (q - 1) / 2) / q)


class Picker(Sampler):
    """Nearest neighbour: each output is a copy of one sample."""

    @abstractmethod
    def indices(self, start: int, stop: int) -> np.ndarray:
        """Return the sample of each output. `taps` truncates it, and clips it to the axis."""

    @property
    def reach(self) -> int:
        return 1

    def taps(self, start: int, stop: int) -> Taps:
        return picks(self.indices(start, stop).astype(np.int64).clip(0, self.in_length - 1))


@dataclass(frozen=True)
class Weighted(Sampler):
    """The copies of a nearest sampler as taps of weight 1, for a plan that blends other axes."""

    nearest: Sampler

    @property
    def reach(self) -> int:
        return 1

    @property
    def placement(self) -> Placement:
        return self.nearest.placement

    @property
    def mean_placement(self) -> Placement:
        return self.nearest.mean_placement

    def taps(self, start: int, stop: int) -> Taps:
        return self.nearest.taps(start, stop)._replace(weight=np.ones((stop - start, 1)))


@dataclass(frozen=True)
class Cropped(Sampler):
    """A range of another sampler's outputs, which reads a range of its samples.

    A band that was planned from its own size would have its samples shifted.
    """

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
        return self._within(self.whole.placement)

    @property
    def mean_placement(self) -> Placement:
        return self._within(self.whole.mean_placement)

    def _within(self, whole: Placement) -> Placement:
        step, shift = whole
        return Placement(step, shift + step * self.out_start - self.in_start)

    def taps(self, start: int, stop: int) -> Taps:
        taps = _rows(self.whole, start + self.out_start, stop + self.out_start)
        return taps._replace(first=taps.first - self.in_start)

    def span(self, start: int, stop: int) -> tuple[int, int]:
        first, end = self.whole.span(start + self.out_start, stop + self.out_start)
        return first - self.in_start, end - self.in_start


def uncropped(sampler: Sampler) -> tuple[Sampler, int, int]:
    """Return the whole axis's sampler, and the numbers there of the first sample and output."""
    in_start = out_start = 0
    while type(sampler) is Cropped:
        in_start, out_start = in_start + sampler.in_start, out_start + sampler.out_start
        sampler = sampler.whole
    return sampler, in_start, out_start


@functools.lru_cache(maxsize=1024)
def _span(sampler: Sampler, start: int, stop: int) -> tuple[int, int]:
    """Find the samples that outputs read. Cached, as every plane is cut into the same bands."""
    first, last = sampler.ends(start, stop)
    highest = sampler.in_length - 1
    return min(max(first, 0), highest), min(max(last, 0), highest) + 1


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


class Windows(Sampler):
    """Adaptive pooling: output `o` reads `[floor(o * I / O), ceil((o + 1) * I / O))`."""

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


@dataclass(frozen=True)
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


def cut_windows(windows: Sampler, longest: int) -> tuple[ListedWindows, ListedWindows]:
    """Return pieces of at most `longest` samples, and the windows counted in those pieces."""
    taps, length = windows.taps(0, windows.out_length), windows.in_length
    bounds = taps.first.tolist(), (taps.last + 1).tolist()
    edges = sorted({*bounds[0], *bounds[1], *range(0, length, longest)})
    pieces = ListedWindows(length, len(edges) - 1, tuple(edges[:-1]), tuple(edges[1:]))
    starts, stops = (tuple(map(edges.index, each)) for each in bounds)
    return pieces, ListedWindows(pieces.out_length, windows.out_length, starts, stops)
