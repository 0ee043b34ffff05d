"""How far apart two blocks of numbers are, whatever their types."""

import numpy as np

from tensortool.core.spec import Array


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
