"""The no-data value: which types can hold it, and finding and writing the holes that it marks."""

import math
import numbers
from typing import Any, Literal

import numpy as np

from tensortool.core.spec import Array, DType, holds, integer_range
from tensortool.errors import OptionTypeError

# What a user may say marks the holes: a value, or "none" to take every value as data.
NoData = float | Literal["none"]


def as_nodata(value: Any) -> NoData:
    """Check the `nodata` that a caller gave. Integers stay exact."""
    if isinstance(value, str) and value == "none":
        return "none"
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, numbers.Real):
        raise OptionTypeError(f'nodata is a number or "none", not {value!r}')
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def nodata_in(dtype: DType, nodata: float | None) -> float | None:
    """Return the value that marks holes after a conversion: the same one, or else the nearest."""
    if nodata is None or dtype.kind == "b":
        return None
    if holds(dtype, nodata):
        return nodata
    if dtype.kind == "f":
        return math.nan
    low, high = integer_range(dtype)
    return 0 if math.isnan(nodata) else round(min(max(nodata, low), high))


def room_for_nodata(dtype: DType) -> tuple[DType, float]:
    """Return a type that holds `dtype`, and the value in it that stands for a mask.

    Masked uint8, for example, becomes int16 with holes of -32768. Floats and 64-bit integers have
    no value to spare and get a rare one: not an end of their range, which other programs clip to.
    """
    if dtype.kind == "f":
        wide = np.promote_types(dtype, np.float32)
        return wide, float(np.finfo(wide).min / 9 * 7)
    if dtype.itemsize == 8:
        return dtype, integer_range(dtype)[dtype.kind == "u"] // 9 * 7
    wide = np.dtype(f"i{2 * dtype.itemsize}")
    return wide, integer_range(wide)[0]


def is_valid(values: Array, nodata: float) -> Array:
    """Find the values that are not no-data."""
    valid = values == values if math.isnan(nodata) else values != values.dtype.type(nodata)
    return np.asarray(valid)


def is_missing(values: Array, nodata: float | None) -> Array:
    """Find the values that cannot be drawn or measured: no-data and NaN."""
    missing = np.asarray(values != values)
    return missing if nodata is None else missing | ~is_valid(values, nodata)


def mark_nodata(result: Array, exact: Array, valid: Array, nodata: float) -> Array:
    """Write the holes into `result`, which was rounded from `exact`, and return it.

    A valid value that would read as a hole moves one step aside.
    """
    marker = result.dtype.type(nodata)
    if not math.isnan(nodata) and (colliding := valid & (result == marker)).any():
        below, above = neighbours(nodata, result.dtype)
        result[colliding] = np.where(exact[colliding] < nodata, below, above)
    np.copyto(result, marker, where=~valid)
    return result


def neighbours(nodata: float, dtype: DType) -> Array:
    """Return the values next to `nodata`, below and above. At an end of the range, one twice."""
    marker = dtype.type(nodata)
    if dtype.kind == "f":
        ends = np.array([np.finfo(dtype).min, np.finfo(dtype).max], dtype)
        both: Array = np.nextafter(marker, ends)
    else:
        low, high = integer_range(dtype)
        both = np.array([max(marker.item() - 1, low), min(marker.item() + 1, high)], dtype)
    both[both == marker] = both[::-1][both == marker]
    return both
