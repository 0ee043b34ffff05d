"""The CF conventions, which Zarr stores and xarray share: holes, packing and coordinates."""

import fnmatch
import math
import re
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, Placement, Ruler, unit_named
from tensortool.core.nodata import is_valid
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, Channel, DType, holds, integer_range
from tensortool.errors import FormatError
from tensortool.steps.values import Pointwise

Attributes = Mapping[Any, Any]

FILL, MISSING = "_FillValue", "missing_value"
PACKING = ("scale_factor", "add_offset")
LIMITS = ("valid_range", "valid_min", "valid_max")
# Attributes that list other variables, which place this one in the world.
BOUNDS = ("bounds", "climatology")
REFERENCES = ("coordinates", "grid_mapping", *BOUNDS)
# Attributes that repeat the old values or the old grid.
STALE = ("actual_range", "GeoTransform", "_ChunkSizes", "res", "STATISTICS_*")
# Any other attribute with such a word in its name would be untrue of another grid.
OF_THE_GRID = re.compile(
    r"(?i)resolution|spacing|transform|(pixel|voxel).?(size|res)|^(scale|offset|shape|step)$"
)
DEGREE, CIRCLE = "degree", 360
# What the ruler of each axis of space measures.
RULERS = {"W": "x", "H": "y", SLICES: "z", "D": "z"}

_AXES = {
    "W": ("x", "X", "lon", "longitude", "W", "projection_x_coordinate", "grid_longitude"),
    "H": ("y", "Y", "lat", "latitude", "H", "projection_y_coordinate", "grid_latitude"),
    SLICES: ("z",),
    "D": ("D",),
}
_EAST, _NORTH = "degrees?_?(east|E)", "degrees?_?(north|N)"
# How far, as a share of their spacing, coordinates may stray and still count as evenly spaced.
_UNEVENNESS = 0.01


class Variable(NamedTuple):
    """A coordinate, its bounds or a grid mapping."""

    dimensions: tuple[Hashable, ...]
    values: Array
    attributes: Attributes


@dataclass(frozen=True)
class MarkHoles(Pointwise):
    """Gives the one no-data value to every sample that has another marker, or is out of range."""

    nodata: float
    others: tuple[float, ...]
    low: float = -math.inf
    high: float = math.inf

    @property
    def changes_nothing(self) -> bool:
        return not self.others and (self.low, self.high) == (-math.inf, math.inf)

    def apply(self, values: Array, note: Note) -> Array:
        is_hole = (values < self.low) | (values > self.high)
        for other in self.others:
            is_hole |= ~is_valid(values, other)
        return np.where(is_hole, values.dtype.type(self.nodata), values)


def holes(attributes: Attributes, dtype: DType) -> MarkHoles | None:
    """Say which values of this type are missing, if any can be."""
    markers = [*_numbers(attributes, FILL), *_numbers(attributes, MISSING)]
    markers = [math.nan if math.isnan(n) else n for n in markers if holds(dtype, n)]
    low, high = limits(attributes, dtype) if dtype.kind in "iuf" else (-math.inf, math.inf)
    if not markers and dtype.kind in "iuf":
        ends = integer_range(dtype) if dtype.kind != "f" else (-math.inf, math.inf)
        markers = [math.nan if dtype.kind == "f" else n for n in ends if not low <= n <= high]
    if not markers:
        return None
    nodata, *others = dict.fromkeys(markers)
    return MarkHoles(nodata, tuple(others), low, high)


def limits(attributes: Attributes, dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest valid value, as stored in this type."""
    both, least, most = (_numbers(attributes, name) for name in LIMITS)
    low, high = both if len(both) == 2 else ((*least, -math.inf)[0], (*most, math.inf)[0])
    given, (scale, offset) = (*both, *least, *most), packing(attributes)
    # CF wants them packed, but many files give them unpacked, which shows in their type.
    if dtype.kind in "iu" and any(isinstance(each, float) for each in given):
        low, high = np.sort(np.round((np.array([low, high]) - offset) / scale)).tolist()
    return (low, high) if low <= high else (-math.inf, math.inf)


def packing(attributes: Attributes) -> tuple[float, float]:
    """Return the scale and the offset that turn a stored value into the one that it means."""
    scale, offset = (_numbers(attributes, name) for name in PACKING)
    return float((*scale, 1)[0] or 1), float((*offset, 0)[0])


def channel(attributes: Attributes) -> Channel:
    """Say what a variable's values measure."""
    (scale, offset), unit = packing(attributes), attributes.get("units")
    return Channel(scale=scale, offset=offset, unit=unit if isinstance(unit, str) else None)


def are_labels(attributes: Attributes) -> bool:
    return "flag_values" in attributes or "flag_masks" in attributes


def with_nodata(attributes: Attributes, spec: ArraySpec) -> dict[Any, Any]:
    """Return the attributes of a result, whose holes all have one value."""
    kept = {name: value for name, value in attributes.items() if name not in (FILL, MISSING)}
    if spec.nodata is None or not holds(spec.dtype, spec.nodata):
        return kept
    names = [name for name in (FILL, MISSING) if name in attributes] or [FILL]
    return kept | dict.fromkeys(names, spec.dtype.type(spec.nodata))


def still_true(attributes: Attributes) -> dict[Any, Any]:
    """Return the attributes that tell neither of the old values nor of the old grid."""
    stale = [fnmatch.filter(map(str, attributes), pattern) for pattern in STALE]
    untrue = set(filter(OF_THE_GRID.search, map(str, attributes))).union(*stale)
    return {name: value for name, value in attributes.items() if name not in untrue}


def referenced(attributes: Attributes, kinds: tuple[str, ...] = REFERENCES) -> list[str]:
    """Name the variables that these attributes refer to."""
    lists = (str(attributes.get(name, "")) for name in kinds)
    return " ".join(lists).replace(":", " ").split()


def wkt_of(mapping: Attributes) -> str:
    return str(mapping.get("crs_wkt") or mapping.get("spatial_ref") or "")


def reference_system(mapping: Attributes) -> str:
    """Name the system of a grid mapping, by its EPSG code if it has one."""
    text = wkt_of(mapping)
    if code := re.search(r'\["EPSG", *"?(\d+)"?\]\]\s*$', text):
        return f"EPSG:{code[1]}"
    text = text or repr(sorted((k, str(v)) for k, v in mapping.items() if k not in STALE))
    return f"user-defined ({zlib.crc32(text.encode()):08x})"


def axis_name(dimension: Hashable, attributes: Attributes) -> str | None:
    """Return our name for a dimension of space, given the attributes of its coordinate."""
    units = str(attributes.get("units"))
    if re.fullmatch(f"{_EAST}|{_NORTH}", units):
        return "W" if re.fullmatch(_EAST, units) else "H"
    said = {str(dimension), str(attributes.get("standard_name")), str(attributes.get("axis"))}
    return next((ours for ours, theirs in _AXES.items() if said.intersection(theirs)), None)


def is_longitude(name: Hashable, attributes: Attributes) -> bool:
    units = str(attributes.get("units", DEGREE))
    is_named = bool({name, str(attributes.get("standard_name"))} & {"lon", "longitude"})
    return bool(re.fullmatch(_EAST, units)) or (is_named and units.startswith("deg"))


def ruler(name: str, coordinate: Variable | None = None) -> Ruler:
    """Measure a dimension by its coordinate if that is evenly spaced, or else count samples."""
    if coordinate and coordinate.values.dtype.kind in "iuf" and coordinate.values.size > 1:
        readings, units = _unpacked(coordinate), coordinate.attributes.get("units")
        if is_longitude(coordinate.dimensions[0], coordinate.attributes):
            readings, units = _unwrapped(readings, 0), DEGREE
        even, spacing = np.linspace(readings[0], readings[-1], len(readings), retstep=True)
        if abs(readings - even).max() < _UNEVENNESS * abs(spacing):
            unit = DEGREE if str(units).startswith("deg") else unit_named(units)
            return Ruler.centred(name, float(spacing), float(readings[0]), unit)
    return Ruler(name, 1.0, 0.0, PIXEL)


class Move(NamedTuple):
    """Where the samples of a result lie among the input's, along one dimension."""

    placement: Placement
    length: int

    @classmethod
    def between(cls, old: Ruler, new: Ruler, length: int) -> "Move":
        step, shift = new.spacing / old.spacing, (new.edge - old.edge) / old.spacing
        return cls(Placement(step, shift), length)

    @property
    def positions(self) -> Array:
        return self.placement.offset + self.placement.step * np.arange(self.length)


def resampled(name: Hashable, variable: Variable, moves: Mapping[Any, Move]) -> Variable | None:
    """Return a coordinate at the new samples, or None if it is text that cannot be blended."""
    for dimension in variable.dimensions:
        if move := moves.get(dimension):
            axis = variable.dimensions.index(dimension)
            if (moved := _at(name, variable, axis, move.positions)) is None:
                return None
            variable = moved
    if variable.dimensions and moves.keys().isdisjoint(variable.dimensions):
        fresh = {k: v for k, v in variable.attributes.items() if k not in STALE}
        return variable._replace(attributes=fresh)
    return variable._replace(attributes=still_true(variable.attributes))


def resampled_bounds(
    name: str, coordinate: Variable, bounds: Variable, moves: Mapping[Any, Move]
) -> Variable | None:
    """Return the bounds of the new cells, or None if they are the corners of a curved grid."""
    moved = [moves[dimension] for dimension in bounds.dimensions if dimension in moves]
    if all(math.isclose(abs(move.placement.step), 1) for move in moved):
        return resampled(name, bounds, moves)
    if bounds.values.shape != (*coordinate.values.shape, 2) or len(coordinate.dimensions) > 1:
        return None
    (move,), centres, edges = moved, _unpacked(coordinate), _unpacked(bounds)
    if is_longitude(coordinate.dimensions[0], coordinate.attributes):
        centres = _unwrapped(centres, 0)
        edges = edges - CIRCLE * np.round((edges - centres[:, None]) / CIRCLE)
    first, second = edges.T
    runs_along = (second - first).sum() * (centres[-1] - centres[0]) >= 0
    reach = (abs(move.placement.step) - 1) / 2 * (1 if runs_along else -1)
    sides = _blend(first, 0, move.positions - reach), _blend(second, 0, move.positions + reach)
    return Variable(bounds.dimensions, np.stack(sides, -1), _without_packing(bounds.attributes))


def _at(name: Hashable, variable: Variable, axis: int, positions: Array) -> Variable | None:
    values, nearest = variable.values, positions.round().astype(int)
    if np.allclose(positions, nearest.clip(0, values.shape[axis] - 1), rtol=0, atol=1e-6):
        return variable._replace(values=values.take(nearest, axis))
    if values.dtype.kind in "mM":
        times = values.astype(f"{values.dtype.kind}8[ns]")
        return variable._replace(values=_blend(times, axis, positions))
    if values.dtype.kind not in "iuf":
        return None
    values = _unpacked(variable)
    whole = _unwrapped(values, axis) if is_longitude(name, variable.attributes) else values
    blended = _blend(whole, axis, positions)
    if not np.array_equal(whole, values, equal_nan=True):
        west = -CIRCLE / 2 if np.nanmin(values) < 0 else 0
        blended = (blended - west) % CIRCLE + west
    return Variable(variable.dimensions, blended, _without_packing(variable.attributes))


def _blend(values: Array, axis: int, positions: Array) -> Array:
    """Interpolate linearly, and go on in a straight line past the first and the last sample."""
    last = values.shape[axis] - 1
    below = np.floor(positions).clip(0, max(last - 1, 0)).astype(int)
    low, high = values.take(below, axis), values.take((below + 1).clip(max=last), axis)
    shares = (positions - below).reshape(-1, *(1,) * (values.ndim - axis - 1))
    return np.asarray(low + (high - low) * shares)


def _unwrapped(longitudes: Array, axis: int) -> Array:
    """Add whole turns, so that neighbours across the date line are near each other."""
    steps = np.diff(longitudes, axis=axis, prepend=longitudes.take([0], axis))
    turns = np.nan_to_num(steps / CIRCLE).round().cumsum(axis)
    return np.asarray(longitudes - CIRCLE * turns)


def _unpacked(variable: Variable) -> Array:
    scale, offset = packing(variable.attributes)
    is_hole = np.isin(variable.values, _numbers(variable.attributes, FILL))
    return np.where(is_hole, np.nan, variable.values.astype(float) * scale + offset)


def _without_packing(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if name not in (FILL, *PACKING)}


def _numbers(attributes: Attributes, name: str) -> list[float]:
    """Read an attribute of one or more numbers, which may be text, as NaN is in JSON."""
    if (value := attributes.get(name)) is None:
        return []
    try:
        numbers = np.ravel(value)
        return list((numbers if numbers.dtype.kind in "biu" else numbers.astype(float)).tolist())
    except (ValueError, TypeError, OverflowError):
        raise FormatError(f"its attribute {name} is not a number: {value!r}") from None
