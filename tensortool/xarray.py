"""Resizing and pooling an `xarray.DataArray`, such as a variable of a NetCDF or HDF5 file.

Axes are given by the names of dimensions, a Dask array stays lazy, and coordinates follow.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np
from xarray import DataArray, Variable

from tensortool.api import functions
from tensortool.api.apply import run, warn
from tensortool.api.arrays import Named, unwrap, wrap
from tensortool.api.resize import resize as resize_array
from tensortool.core import arguments
from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, Coordinates, Ruler
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionTypeError, ShapeError
from tensortool.formats import cf

__all__ = ["adaptive_max_pool", "interpolate", "resize"]

Dimensions = Hashable | Sequence[Hashable]

# What `.encoding` says of the stored numbers, and what else in it is true of any grid.
_OF_NUMBERS = (cf.FILL, cf.MISSING, *cf.PACKING, "dtype", "_Unsigned")
_OF_ANY_GRID = ("units", "calendar", "grid_mapping", "zlib", "complevel", "shuffle", "compressors")


def resize(x: DataArray, *args: Any, axes: Dimensions | None = None, **keywords: Any) -> DataArray:
    """Resize `x` as its data calls for, with the arguments of `tensortool.resize`."""
    return _resized(resize_array, x, args, axes, keywords)


def interpolate(
    x: DataArray, *args: Any, axes: Dimensions | None = None, **keywords: Any
) -> DataArray:
    """Resize `x`, with the arguments of `tensortool.interpolate`. `like` is another DataArray.

    By default the dimensions y and x, or latitude and longitude, are resized, or else the last.
    """
    return _resized(functions.interpolate, x, args, axes, keywords)


def adaptive_max_pool(
    x: DataArray,
    output_size: arguments.Sizes,
    return_indices: bool = False,
    *,
    axes: Dimensions | None = None,
    **keywords: Any,
) -> Any:
    """Pool `x`, as `tensortool.adaptive_max_pool` does. Coordinates are the windows' centres."""
    chosen = _positions(x, axes)
    named = _as_named(x, keywords)
    if not return_indices:
        values = functions.adaptive_max_pool(named, output_size, axes=chosen, **keywords)
        return _as_data_array(values, named, x)
    values, indices = functions.adaptive_max_pool(named, output_size, True, axes=chosen, **keywords)
    pooled = _as_data_array(values, named, x)
    return pooled, DataArray(indices.array, pooled.coords, pooled.dims)


def _resized(
    function: Callable[..., Any],
    x: DataArray,
    args: tuple[Any, ...],
    axes: Dimensions | None,
    keywords: dict[str, Any],
) -> DataArray:
    chosen, like = _positions(x, axes), keywords.pop("like", None)
    if isinstance(dimension := keywords.get("argmax"), str):
        keywords["argmax"] = _position(x, dimension)
    targets = {} if like is None else _targets(x, like, chosen)
    if keywords.get("spacing") is not None:
        for axis in chosen or [a for a, name in enumerate(_names(x)) if name in ("H", "W")]:
            _check_even(x[x.dims[axis]], "the array")
    x = x.isel({d: np.s_[::-1] for d, target in targets.items() if _is_reversed(x[d], target)})
    named = _as_named(x, keywords)
    if like is None:
        result = function(named, *args, axes=chosen, **keywords)
    else:
        spec = unwrap(named)[1]
        is_float = np.dtype(keywords.get("dtype") or x.dtype).kind == "f"
        if is_float and spec.nodata is None and not {"nodata", "argmax"} & keywords.keys():
            keywords.setdefault("fill", math.nan)
        result = _onto(
            lambda part, grid, axes: function(part, *args, axes=axes, like=grid, **keywords),
            named,
            {x.dims.index(d): target for d, target in targets.items()},
        )
    resized = _as_data_array(result, named, x)
    modes = str((*args[2:3], keywords.get("mode")))
    if keywords.get("argmax") is not None:
        resized.attrs, resized.encoding = {}, {}
    elif "cubic" in modes or "lanczos" in modes:
        # These overshoot, and xarray would let a packed number wrap around.
        resized.encoding = _only(resized.encoding, _OF_ANY_GRID)
    for dimension, target in targets.items():
        resized.coords[dimension] = (dimension, target.values, target.attrs or x[dimension].attrs)
    return resized


def _targets(x: DataArray, like: DataArray, chosen: list[int] | None) -> dict[Hashable, DataArray]:
    """Pair each dimension that is to be resampled with its coordinate in `like`."""
    _check_kind(like)
    ours, theirs = _names(x), dict(zip(_names(like), like.dims, strict=True))
    systems = _system(x), _system(like)
    if all(systems) and systems[0] != systems[1]:
        raise ShapeError(
            "the reference systems differ: {} and {}".format(*systems),
            hint="reproject one of them first, as rioxarray does",
        )
    spatial = [axis for axis, name in enumerate(ours) if name in cf.RULERS]
    if chosen is None:
        chosen = [a for a in spatial if ours[a] != SLICES or SLICES in theirs] or [x.ndim - 1]
    targets = {}
    for axis in chosen:
        dimension = x.dims[axis]
        other = theirs.get(ours[axis], dimension) if axis in spatial else dimension
        if other not in like.dims:
            raise ShapeError(f"`like` has no dimension {dimension!r}", hint="choose with `axes`")
        _check_even(x[dimension], "the array")
        _check_even(like[other], "`like`")
        targets[dimension] = like[other]
    return targets


def _check_even(coordinate: DataArray, whose: str) -> None:
    if _ruler(coordinate).unit == PIXEL:
        raise ShapeError(
            f"{whose} has no evenly spaced coordinates along {coordinate.name}",
            hint="give a size, or use xarray's interp",
        )


def _is_reversed(coordinate: DataArray, target: DataArray) -> bool:
    return _ruler(coordinate).spacing * _ruler(target).spacing < 0


def _onto(
    resample: Callable[[Named, Named, list[int]], Named], x: Named, targets: dict[int, DataArray]
) -> Named:
    """Resample onto other coordinates. Longitudes that are whole turns apart are the same."""
    array, spec = unwrap(x)
    rulers: list[Any] = list(spec.rulers)
    shape, others = list(spec.shape), list(rulers)
    for axis, target in targets.items():
        shape[axis], others[axis] = target.size, _ruler(target, rulers[axis].name)

    def resampled() -> Named:
        given = spec._replace(coordinates=Coordinates(tuple(rulers)))
        grid = ArraySpec(tuple(shape), x.array.dtype, x.names, coordinates=Coordinates((*others,)))
        blank = np.broadcast_to(0, shape)
        return resample(_named(array, given), _named(blank, grid), list(targets))

    around = [axis for axis, each in targets.items() if cf.is_longitude(each.name, each.attrs)]
    if not around:
        return resampled()
    axis, parts = around[0], []
    ruler, other, length = rulers[axis], others[axis], spec.shape[axis]
    for count, turned in _turned(other, shape[axis], ruler, length):
        shape[axis], others[axis] = count, turned
        parts.append(resampled())
    first, result = unwrap(parts[0])
    along = parts[0].names.index(x.names[axis])
    joined = np.concatenate([part.array for part in parts], along) if parts[1:] else first
    return _named(joined, result)


def _turned(target: Ruler, count: int, ruler: Ruler, length: int) -> list[tuple[int, Ruler]]:
    """Cut longitudes into runs, each moved by whole turns onto the `length` samples of `ruler`."""
    middle, reach = ruler.edge + ruler.spacing * length / 2, abs(ruler.spacing) * (length + 1) / 2
    offsets = target.origin + target.spacing * np.arange(count) - middle
    turns = np.round(offsets / cf.CIRCLE)
    inside = np.flatnonzero(abs(offsets - turns * cf.CIRCLE) <= reach).tolist() or [0]
    firsts = [next(run) for _, run in itertools.groupby(inside, turns.__getitem__)]
    starts = [0, *firsts[1:], count]
    edges = target.edge + target.spacing * np.array(starts[:-1]) - cf.CIRCLE * turns[firsts]
    rulers = [target._replace(edge=edge) for edge in edges.tolist()]
    return list(zip(np.diff(starts).tolist(), rulers, strict=True))


def _as_named(x: DataArray, keywords: dict[str, Any]) -> Named:
    """Give every axis a name and a ruler, and all holes one value."""
    names = _names(x)
    rulers = (_ruler(x[d], cf.RULERS.get(n, n)) for d, n in zip(x.dims, names, strict=True))
    spec = ArraySpec(x.shape, x.dtype, names, coordinates=Coordinates(tuple(rulers)))
    array, holes = x.data, _holes(x)
    if holes and not holes.changes_nothing and keywords.get("nodata") is None:
        (array,) = run((holes,), (array,), "auto", None)
    nodata = holes.nodata if holes else None
    return _named(array, spec._replace(nodata=nodata, is_labels=cf.are_labels(x.attrs)))


def _named(array: Any, spec: ArraySpec) -> Named:
    return cast(Named, wrap(array, spec._replace(shape=array.shape)))


def _holes(x: DataArray) -> cf.MarkHoles | None:
    """Find what marks holes. Decoding has made them NaN, but leaves the limits as stored."""
    encoding = {name: value for name, value in x.encoding.items() if value is not None}
    if x.dtype.kind != "f" or not encoding.keys() & {cf.FILL, cf.MISSING, *cf.PACKING}:
        return cf.holes(x.attrs, x.dtype)
    stored, (scale, offset) = np.dtype(encoding.get("dtype", x.dtype)), cf.packing(encoding)
    limits = np.array(cf.limits(x.attrs | encoding, stored), float)
    # Half a step keeps a limit itself valid, however decoding has rounded it.
    limits += (-0.5, 0.5) if stored.kind in "iu" else 0
    return cf.MarkHoles(math.nan, (), *sorted((limits * scale + offset).tolist()))


def _names(x: DataArray) -> tuple[str, ...]:
    names = [cf.axis_name(dimension, x[dimension].attrs) for dimension in x.dims]
    return tuple(n if n and names.count(n) == 1 else f"axis{a}" for a, n in enumerate(names))


def _system(x: DataArray) -> str | None:
    name = x.attrs.get("grid_mapping") or x.encoding.get("grid_mapping") or "spatial_ref"
    return cf.reference_system(x[name].attrs) if name in x.coords else None


def _ruler(coordinate: DataArray, name: str = "") -> Ruler:
    # For a dimension that has no coordinate, xarray makes one up.
    return cf.ruler(name, _variable(coordinate) if coordinate.name in coordinate.coords else None)


def _variable(coordinate: DataArray) -> cf.Variable:
    return cf.Variable(coordinate.dims, coordinate.values, coordinate.attrs)


def _check_kind(x: object) -> None:
    if not isinstance(x, DataArray):
        raise OptionTypeError(
            f"tensortool.xarray takes a DataArray, not {type(x).__name__}",
            hint="for each variable of a Dataset, use its map method",
        )


def _positions(x: DataArray, axes: Dimensions | None) -> list[int] | None:
    _check_kind(x)
    listed: Any = axes if arguments.is_sequence(axes) else [axes]
    return None if axes is None else [_position(x, axis) for axis in listed]


def _position(x: DataArray, axis: Any) -> int:
    if axis in x.dims:
        return x.dims.index(axis)
    if isinstance(axis, int) and -x.ndim <= axis < x.ndim:
        return axis % x.ndim
    raise ShapeError(f"there is no dimension {axis!r}; they are {', '.join(map(str, x.dims))}")


def _as_data_array(result: Named, given: Named, x: DataArray) -> DataArray:
    (_, before), (array, after) = unwrap(given), unwrap(result)
    kept, moves = [given.names.index(name) for name in result.names], {}
    for axis, new, length in zip(kept, after.rulers, after.shape, strict=True):
        if (old := before.rulers[axis]) and new and (new, length) != (old, before.shape[axis]):
            moves[x.dims[axis]] = cf.Move.between(old, new, length)
    attributes = cf.still_true(x.attrs)
    if attributes.keys() & {cf.FILL, cf.MISSING} or not math.isnan(after.nodata or 0):
        attributes = cf.with_nodata(attributes, after)
    resized = DataArray(array, None, [x.dims[axis] for axis in kept], x.name, attributes)
    for name, coordinate in x.coords.items():
        if not set(coordinate.dims) <= set(resized.dims):
            continue
        if (moved := _moved(coordinate, moves)) is None:
            warn(f"coordinate {name} is not numeric, so it is dropped")
        else:
            resized.coords[name] = moved
    is_same_type = after.dtype == before.dtype
    resized.encoding = _only(x.encoding, _OF_ANY_GRID + _OF_NUMBERS * is_same_type)
    return resized


def _moved(coordinate: DataArray, moves: dict[Hashable, cf.Move]) -> Variable | None:
    if coordinate.dims and moves.keys().isdisjoint(coordinate.dims):
        return coordinate.variable
    if (moved := cf.resampled(coordinate.name, _variable(coordinate), moves)) is None:
        return None
    # A DataArray has no room for bounds, so those of its Dataset would be the old grid's.
    attributes = {k: v for k, v in moved.attributes.items() if k != "bounds" or not coordinate.dims}
    encoding = _only(coordinate.encoding, _OF_ANY_GRID)
    return Variable(moved.dimensions, moved.values, attributes, encoding)


def _only(encoding: dict[Any, Any], names: tuple[str, ...]) -> dict[Any, Any]:
    return {name: value for name, value in encoding.items() if name in names}
