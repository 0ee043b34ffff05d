"""`--normalize` and `--colormap`: values of any range as levels of grey, or as a heat map."""

import functools
from typing import Any

import numpy as np

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import WriteOptions
from tensortool.ops.pointwise import convert

_UINT8 = np.dtype(np.uint8)
_BLOCK = 1 << 18  # elements at a time, so that the float64 work stays small


def check_colormap(name: str) -> None:
    _colors(name)


def shade_array(
    array: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> tuple[Array, Metadata]:
    """Shade an array that is not arranged as an image. A heat map's colours are a new last axis."""
    if options.colormap is None or metadata.axes is None:
        return shade(array, metadata, options, note)
    axes = metadata.axes
    if "C" in axes:
        array = single_channel(array, axes.index("C"))
    axes = (*(name for name in axes if name != "C"), "C")
    return shade(array, metadata._replace(axes=axes), options, note)


def single_channel(array: Array, axis: int) -> Array:
    if array.shape[axis] != 1:
        raise ShapeError(f"--colormap takes one channel, but there are {array.shape[axis]}")
    return array.squeeze(axis)


def shade(
    array: Array,
    metadata: Metadata,
    options: WriteOptions,
    note: Note,
    default: np.dtype[Any] = _UINT8,
) -> tuple[Array, Metadata]:
    """Apply the options. The result's type is `options.dtype`, or else `default`."""
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"--normalize and --colormap take real numbers, not {array.dtype}")
    if metadata.palette is not None:
        note("the palette is dropped: --normalize and --colormap take the indices as values")
    metadata = metadata._replace(palette=None, bits=None)
    dtype = np.dtype(options.dtype) if options.dtype else default
    limits = _limits(array, options, note)
    missing = np.isnan(array) if array.dtype.kind == "f" else np.False_
    if options.colormap is None:
        if dtype.kind != "f" and missing.any():
            note("NaN is written as 0; --colormap makes it transparent")
        return _rescale(array, limits, dtype), metadata
    check_memory("the heat map", 4 * array.size * dtype.itemsize, options.max_memory)
    colors = _colors(options.colormap)[:, : 4 if missing.any() else 3]
    heat = _rescale(colors, (0, 1), dtype).take(_rescale(array, limits, _UINT8), axis=0)
    heat[missing] = 0
    return heat, metadata._replace(color=None, icc_profile=None)


@functools.cache
def _colors(name: str) -> Array:
    """Return 256 rows of R, G, B and A, from 0 to 1."""
    import cmap

    try:
        return np.asarray(cmap.Colormap(name)(np.linspace(0, 1, 256)))
    except ValueError as error:
        raise OptionError(
            f"there is no colour map {name!r}",
            hint="try viridis, magma, turbo, coolwarm or gray",
        ) from error


def _limits(array: Array, options: WriteOptions, note: Note) -> tuple[float, float]:
    if isinstance(options.normalize, tuple):
        return options.normalize
    if options.normalize is None:
        if array.dtype == _UINT8:
            return 0, 255
        note("the colours run from the least value to the greatest; --normalize LO,HI fixes them")
    finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def _rescale(array: Array, limits: tuple[float, float], dtype: np.dtype[Any]) -> Array:
    """Map `limits` onto 0 and the type's greatest value, which is 1 for floats, and clip."""
    low, high = limits
    top = float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0
    half_span = (high / 2 - low / 2) or 0.5  # halved, so that no difference overflows
    values = array.reshape(-1)
    result = np.empty(values.shape, dtype)
    with np.errstate(over="ignore"):
        for start in range(0, values.size, _BLOCK):
            block = values[start : start + _BLOCK].astype(np.float64)
            unit = np.clip((block / 2 - low / 2) / half_span, 0, 1)
            result[start : start + _BLOCK] = convert(unit * top, dtype)
    return result.reshape(array.shape)
