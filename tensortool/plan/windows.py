"""The windows of adaptive pools and of the `area` mode."""

from dataclasses import dataclass

import numpy as np

from tensortool.plan.taps import Sampler, Taps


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
