"""The range and the mean of values that arrive in blocks, and the distance between two blocks."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tensortool.core.nodata import is_valid
from tensortool.core.spec import Array

NUMERIC_KINDS = "biufc"
# Small enough for a block and its temporaries to stay in the cache.
BLOCK_LENGTH = 1 << 16

# Scales floats down far enough for a block's sum not to overflow.
_HEADROOM = 1 << 32


def blocks_of(values: Array) -> Iterator[Array]:
    return (values[start : start + BLOCK_LENGTH] for start in range(0, len(values), BLOCK_LENGTH))


class Statistics:
    """The range and mean of the finite values so far, and counts of NaN, infinities and no-data.

    Complex numbers count by their magnitudes.
    """

    def __init__(self, nodata: float | None = None) -> None:
        self._nodata = nodata
        self.nodata_count = 0
        self.least: float | None = None
        self.greatest: float | None = None
        self.nan_count = 0
        self.inf_count = 0
        self._finite_count = 0
        self._total = Fraction()

    @property
    def mean(self) -> float | None:
        return float(self._total / self._finite_count) if self._finite_count else None

    @property
    def span(self) -> float:
        return 0 if self.least is None or self.greatest is None else self.greatest - self.least

    def add(self, block: Array) -> None:
        if self._nodata is not None:
            valid = is_valid(block, self._nodata)
            self.nodata_count += block.size - int(np.count_nonzero(valid))
            # NaN stays, to be counted as such too.
            block = block if math.isnan(self._nodata) else block[valid]
        values = self._finite(block) if block.dtype.kind in "fc" else block
        if not values.size:
            return
        number = float if values.dtype.kind == "f" else int
        least, greatest = number(values.min()), number(values.max())
        self.least = least if self.least is None else min(self.least, least)
        self.greatest = greatest if self.greatest is None else max(self.greatest, greatest)
        self._finite_count += values.size
        self._total += _total(values)

    def _finite(self, block: Array) -> Array:
        values = block
        if block.dtype.kind == "c" or block.itemsize not in (4, 8):
            with np.errstate(over="ignore"):
                values = np.abs(block.astype(complex)) if block.dtype.kind == "c" else block
                values = values.astype(np.float64)
        finite = np.isfinite(values)
        if finite.all():
            return values
        nans = int(np.count_nonzero(np.isnan(block)))
        self.nan_count += nans
        self.inf_count += int(np.count_nonzero(~finite)) - nans
        kept: Array = values[finite]
        return kept


def _total(values: Array) -> Fraction:
    """Sum a block without overflow; integers, exactly."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            total = values.sum(dtype=np.float64)
        if np.isfinite(total):
            return Fraction(total)
        return Fraction((values / _HEADROOM).sum()) * _HEADROOM
    if values.itemsize < 8:
        return Fraction(int(values.sum(dtype=np.int64)))
    return Fraction((int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum()))


def distance(a: Array, b: Array) -> Array:
    """Return `|a - b|` without wrapping round: 0 only between equals, and NaN beside a NaN."""
    if a.dtype == b.dtype and a.dtype.kind in "iu":
        gap: Array = np.maximum(a, b) - np.minimum(a, b)
        return gap.view(f"u{a.itemsize}")
    (a_bulk, a_rest), (b_bulk, b_rest) = _split(a), _split(b)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.subtract(a_bulk, b_bulk, dtype=np.result_type(a, b, np.float64))
        if a_rest is not None or b_rest is not None:
            gap += (0 if a_rest is None else a_rest) - (0 if b_rest is None else b_rest)
        gap = np.abs(gap)
    if not np.isfinite(gap).all():
        gap[a == b] = 0
        gap[np.isnan(gap)] = np.inf
        gap[np.isnan(a) | np.isnan(b)] = np.nan
    return gap


def _split(values: Array) -> tuple[Array, Array | None]:
    """Take the last bits off 64-bit integers, so that float64 holds both parts exactly."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return values, None
    rest = np.fmod(values, 1 << 11)
    return values - rest, rest.astype(np.float64)
