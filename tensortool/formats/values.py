"""Conversions of values on their way into and out of an operation."""

from typing import Any

import numpy as np

from tensortool.errors import DTypeError, ShapeError
from tensortool.formats.metadata import CMYK, PREMULTIPLIED, Metadata
from tensortool.formats.source import Array


def convert(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return `array` as `dtype`. Integers round half to even and saturate, and NaN becomes 0."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise DTypeError(f"{array.dtype} cannot be converted to {dtype}")
    if dtype.kind not in "biu" or array.dtype.kind == "b":
        with np.errstate(over="ignore"):  # what is too large for a float becomes infinite
            return array.astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if array.dtype.kind != "f":
        return np.asarray(np.clip(array, low, high)).astype(dtype)
    rounded = np.empty(array.shape, np.promote_types(array.dtype, np.float32))
    np.rint(array, out=rounded)
    np.copyto(rounded, 0, where=np.isnan(rounded))
    # The largest integer may have no float, so what is too large is set after the cast.
    too_large = rounded >= float(high)
    with np.errstate(invalid="ignore"):
        result: Array = np.maximum(rounded, low, out=rounded).astype(dtype)
    np.copyto(result, dtype.type(high), where=too_large)
    return result


def alpha_axis(shape: tuple[int, ...], metadata: Metadata) -> int | None:
    """Return the axis of channels if its last one is alpha, or None if there is none to apply."""
    if metadata.axes is None:
        raise ShapeError(
            "--premultiply-alpha needs to know which axis holds the channels",
            hint="name the axes with --layout, such as HWC",
        )
    if "C" not in metadata.axes or metadata.color == PREMULTIPLIED:
        return None
    axis = metadata.axes.index("C")
    with_alpha = (5,) if metadata.color == CMYK else (2, 4)
    return axis if shape[axis] in with_alpha else None


def premultiply(array: Array, axis: int) -> Array:
    """Return floats whose colours are weighted by alpha, the last channel along `axis`."""
    weighted = array.astype(np.promote_types(array.dtype, np.float32))
    colors, alpha = np.split(weighted, [-1], axis)
    colors *= alpha
    return weighted


def unpremultiply(weighted: Array, axis: int, dtype: np.dtype[Any]) -> Array:
    """Undo `premultiply`, in place, and convert to `dtype`. What is transparent becomes 0."""
    colors, alpha = np.split(weighted, [-1], axis)
    visible = alpha > 0
    np.divide(colors, alpha, out=colors, where=visible)
    np.copyto(colors, 0, where=~visible)
    return convert(weighted, dtype)
