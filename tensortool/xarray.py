"""Resizing and pooling an `xarray.DataArray`, such as a variable of a NetCDF or HDF5 file.

Axes are given by the names of dimensions, a Dask array stays lazy, and coordinates follow.
"""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xarray import DataArray, Variable

from tensortool.api.arrays import Named, unwrap, wrap
from tensortool.api.functions import adaptive_max_pool as pool_array
from tensortool.api.functions import interpolate as interpolate_array
from tensortool.core import arguments
from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Ruler
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import OptionTypeError, ShapeError

__all__ = ["adaptive_max_pool", "interpolate"]

Dimensions = Hashable | Sequence[Hashable]

# The dimensions that are transformed by default.
_SPATIAL = {
    **dict.fromkeys(("x", "lon", "longitude", "W"), "W"),
    **dict.fromkeys(("y", "lat", "latitude", "H"), "H"),
    "z": SLICES,
    "D": "D",
}
# How far, as a share of their spacing, coordinates may stray and still count as evenly spaced.
_UNEVENNESS = 0.01


def interpolate(
    x: DataArray, *args: Any, axes: Dimensions | None = None, **keywords: Any
) -> DataArray:
    """Resize `x`, with the arguments of `tensortool.interpolate`. `like` is another DataArray.

    By default the dimensions y and x, or latitude and longitude, are resized, or else the last.
    """
    named, chosen = _as_named(x, axes)
    if (like := keywords.get("like")) is not None:
        dimensions = [x.dims[axis] for axis in chosen] if chosen else None
        keywords["like"], _ = _as_named(like, dimensions)
    if isinstance(dimension := keywords.get("argmax"), str):
        keywords["argmax"] = _position(x, dimension)
    return _as_data_array(interpolate_array(named, *args, axes=chosen, **keywords), named, x)


def adaptive_max_pool(
    x: DataArray,
    output_size: arguments.Sizes,
    return_indices: bool = False,
    *,
    axes: Dimensions | None = None,
    **keywords: Any,
) -> Any:
    """Pool `x`, as `tensortool.adaptive_max_pool` does. Coordinates are the windows' centres."""
    named, chosen = _as_named(x, axes)
    if not return_indices:
        return _as_data_array(pool_array(named, output_size, axes=chosen, **keywords), named, x)
    values, indices = pool_array(named, output_size, True, axes=chosen, **keywords)
    pooled = _as_data_array(values, named, x)
    return pooled, DataArray(indices.array, pooled.coords, pooled.dims)


def _as_named(x: DataArray, axes: Dimensions | None) -> tuple[Named, list[int] | None]:
    """Give every axis a name and a ruler, and return the positions of those that were chosen."""
    if not isinstance(x, DataArray):
        raise OptionTypeError(
            f"tensortool.xarray takes a DataArray, not {type(x).__name__}",
            hint="for each variable of a Dataset, use its map method",
        )
    names = [_SPATIAL.get(str(dimension), "") for dimension in x.dims]
    names = [n if n and names.count(n) == 1 else f"axis{axis}" for axis, n in enumerate(names)]
    chosen = None
    if axes is None:
        in_space = {axis: name for axis, name in enumerate(names) if name in _SPATIAL.values()}
    else:
        listed: Any = axes if arguments.is_sequence(axes) else [axes]
        chosen = [_position(x, axis) for axis in listed]
        in_space = {axis: str(x.dims[axis]) for axis in chosen}
    # Two grids are matched by their rulers' names, which must not depend on the order of the axes.
    own = dict(zip(("W", "H", SLICES, "D"), (*SPACE, "z"), strict=True))
    if chosen is not None:
        own = dict(zip(sorted(in_space.values()), SPACE, strict=False))
    rulers = (_ruler(x, a, own.get(in_space.get(a, ""), f"axis{a}")) for a in range(x.ndim))
    nodata = x.attrs.get("_FillValue")
    spec = ArraySpec(
        x.shape,
        x.dtype,
        tuple(names),
        nodata=None if nodata is None else np.asarray(nodata).item(),
        coordinates=Coordinates(tuple(rulers)),
    )
    return wrap(x.data, spec), chosen


def _position(x: DataArray, axis: Any) -> int:
    if axis in x.dims:
        return x.dims.index(axis)
    if isinstance(axis, int) and -x.ndim <= axis < x.ndim:
        return axis % x.ndim
    raise ShapeError(f"there is no dimension {axis!r}; they are {', '.join(map(str, x.dims))}")


def _ruler(x: DataArray, axis: int, name: str) -> Ruler:
    """Measure an axis by its coordinate if that is evenly spaced, and otherwise count samples."""
    dimension = x.dims[axis]
    if dimension in x.coords and x[dimension].dtype.kind in "iuf" and x.shape[axis] > 1:
        readings = x[dimension].values.astype(float)
        even, spacing = np.linspace(readings[0], readings[-1], len(readings), retstep=True)
        if abs(readings - even).max() < _UNEVENNESS * abs(spacing):
            return Ruler.centred(name, float(spacing), float(readings[0]), None)
    return Ruler(name, 1.0, 0.0, PIXEL)


def _as_data_array(result: Named, given: Named, x: DataArray) -> DataArray:
    (_, before), (array, after) = unwrap(given), unwrap(result)
    kept = [given.names.index(name) for name in result.names]
    # For each dimension that has changed, where its new samples lie among the old.
    positions = {}
    for axis, new, length in zip(kept, after.rulers, after.shape, strict=True):
        if (old := before.rulers[axis]) and new and (new, length) != (old, before.shape[axis]):
            readings = new.origin + new.spacing * np.arange(length)
            positions[x.dims[axis]] = (readings - old.origin) / old.spacing
    dimensions, coordinates = [x.dims[axis] for axis in kept], {}
    for name, coordinate in x.coords.items():
        if not set(coordinate.dims) <= set(dimensions):
            continue
        if coordinate.dtype.kind in "iufmM" or positions.keys().isdisjoint(coordinate.dims):
            coordinates[name] = _resampled(coordinate.variable, positions)
        else:
            warnings.warn(f"coordinate {name} is not numeric, so it is dropped", stacklevel=3)
    attributes = dict(x.attrs)
    if attributes.pop("_FillValue", None) is not None and after.nodata is not None:
        attributes["_FillValue"] = after.dtype.type(after.nodata)
    return DataArray(array, coordinates, dimensions, x.name, attributes)


def _resampled(coordinate: Variable, positions: dict[Hashable, Array]) -> Variable:
    """Interpolate linearly, and go on in a straight line past the first and the last sample."""
    attributes = dict(coordinate.attrs)
    if positions:
        attributes.pop("GeoTransform", None)  # rioxarray makes it again from x and y
    for dimension in positions.keys() & set(coordinate.dims):
        if coordinate.dtype.kind in "iu":
            coordinate = coordinate.astype(float)
        elif coordinate.dtype.kind in "mM":
            coordinate = coordinate.astype(f"{coordinate.dtype.kind}8[ns]")
        last = coordinate.sizes[dimension] - 1
        below = np.floor(positions[dimension]).clip(0, max(last - 1, 0)).astype(int)
        low, high = (coordinate.isel({dimension: at}) for at in (below, (below + 1).clip(max=last)))
        coordinate = low + (high - low) * Variable([dimension], positions[dimension] - below)
    coordinate = coordinate.copy(deep=False)
    coordinate.attrs = attributes
    return coordinate
