"""Translating between a spec and the attributes of a Zarr array, and of a CF group around it."""

import base64
import contextlib
import json
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.axes import Names
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import PIXEL, Coordinates, Ruler
from tensortool.core.spec import Array, ArraySpec, Channel, DType, nodata_of
from tensortool.formats import cf
from tensortool.formats.format import Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Along, Fate, Fates, field_of
from tensortool.formats.zarr_chunks import Header

DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's attribute for the names, in version 2
GROUP_HOLDS = Holds.SPACING | Holds.POSITION | Holds.ORIENTATION | Holds.REFERENCE_SYSTEM

_NODATA = "nodata"
_OF_GROUP = ":"  # comes before the name of a group's attribute, as in ncdump
_FREE_TEXT = [
    prefix + name
    for name in (
        *("title", "summary", "description", "comment", "history", "source", "institution"),
        *("references", "author", "contact", "creator_name", "creator_email", "creator_url"),
    )
    for prefix in ("", _OF_GROUP)
]
FATES = Fates(
    "zarr",
    "attribute",
    changed=[DIMENSIONS, _NODATA, *cf.PACKING, "units", "_Unsigned", "coordinates", ":coordinates"],
    carried=[
        *(cf.FILL, cf.MISSING, *cf.LIMITS, "grid_mapping", "_CRS", "AREA_OR_POINT", "dtype"),
        *("standard_name", "long_name", "cell_methods", "calendar", "positive", "axis"),
        *(*cf.BOUNDS, "formula_terms", "computed_standard_name", "leap_*", "month_lengths"),
        *("units_metadata", "flag_*", ":Conventions", ":featureType", ":license"),
    ],
    private=_FREE_TEXT,
    stale=[*cf.STALE, ":geospatial_*"],
    titles=dict.fromkeys(_FREE_TEXT, "the free-text attributes")
    | dict.fromkeys((cf.FILL, cf.MISSING, *cf.LIMITS, "grid_mapping", "dtype", ":Conventions"), ""),
    keeps_unknown=True,
)
# The coordinates by their names. No variable's name has a slash, so those with one are our own.
VARIABLES = Fates("cf", "coordinate", carried=["*"])
_NAME, _DTYPE, _FILL = "/name", "/dtype", "/fill"
_LISTED, _RULERS, _POSITIONS = "/listed", "/rulers", "/positions "
# Coordinates are held whole, in several copies.
_SHARE_OF_MEMORY = 16


class Member(NamedTuple):
    """An array of a store, with its values unread."""

    dimensions: Names | None
    attributes: Mapping[str, Any]
    dtype: DType
    shape: Shape
    fill_value: Any
    version: int
    read: Callable[[], Array]


class Group(NamedTuple):
    """The group around an array."""

    attributes: Mapping[str, Any]
    member: Callable[[str], Member | None]


class Dataset(NamedTuple):
    """What an output holds besides its values. It is a group only if its array has a name."""

    header: Header
    group_attributes: dict[str, Any]
    coordinates: dict[str, cf.Variable]
    left_out: list[str]


def is_variable(member: Member) -> bool:
    """Tell whether each of an array's dimensions has a name of its own, as CF requires."""
    names = member.dimensions or (None,)
    return all(names) and len(set(names)) == len(names)


def coordinates_of(name: str, member: Member, group: Group) -> dict[str, Member]:
    """Find the coordinates of a variable, their bounds, and its grid mapping."""
    own = set(member.dimensions or ())
    listed = [*map(str, member.dimensions or ()), *cf.referenced(member.attributes)]
    found = {}
    for each in dict.fromkeys(listed + cf.referenced(group.attributes)):
        if each != name and (other := group.member(each)) and own >= set(other.dimensions or ()):
            found[each] = other
    for coordinate in list(found.values()):
        bounds = cf.referenced(coordinate.attributes, cf.BOUNDS)
        found |= {each: other for each in bounds if each != name and (other := group.member(each))}
    return {each: one for each, one in found.items() if is_variable(one) or not one.shape}


def describe(
    spec: ArraySpec, member: Member, options: ReadOptions
) -> tuple[ArraySpec, cf.MarkHoles | None]:
    """Add what an array's attributes say, and return the step that its holes need, if any."""
    attributes = _decoded(member)
    if str(attributes.get("_Unsigned")).lower() == "true" and spec.dtype.kind == "i":
        spec = spec._replace(dtype=np.dtype(f"u{spec.dtype.itemsize}"))
        for name in attributes.keys() & {cf.FILL, cf.MISSING, *cf.LIMITS}:
            attributes[name] = np.array(attributes[name]).astype(spec.dtype).tolist()
    holes, own = cf.holes(attributes, spec.dtype), _nodata(attributes)
    spec = spec._replace(
        nodata=holes.nodata if holes else own,
        is_labels=spec.is_labels or cf.are_labels(attributes),
    )
    if (said := cf.channel(attributes)) != Channel():
        axis = spec.axis_named("C")
        channels = spec.channels or (Channel(),) * (1 if axis is None else spec.shape[axis])
        measure: dict[str, Any] = {"scale": said.scale, "offset": said.offset, "unit": said.unit}
        spec = spec._replace(channels=tuple(each._replace(**measure) for each in channels))
    unread = {
        _NODATA: own is None or own not in (spec.nodata,),
        DIMENSIONS: member.dimensions is None,
        "units": said.unit is None,
    }
    spec = spec.leaving_out(*(FATES.title(n) for n in unread if unread[n] and n in attributes))
    spec = _account(spec, attributes, options)
    if member.fill_value or attributes.keys() & set(cf.LIMITS):
        fill = np.array(member.fill_value or 0).astype(spec.dtype).tobytes().hex()
        spec = _with_fields(spec, {_DTYPE: spec.dtype.name, _FILL: fill})
    is_needed = holes and not holes.changes_nothing and options.nodata is None
    return spec, holes if is_needed else None


def with_group(
    spec: ArraySpec, name: str, member: Member, group: Group, options: ReadOptions
) -> ArraySpec:
    """Add the attributes of an array's group and, for a variable, its coordinates."""
    if not is_variable(member):
        return spec.leaving_out(*["the attributes of its group"] * bool(group.attributes))
    spec = _account(spec, {_OF_GROUP + n: v for n, v in group.attributes.items()}, options)
    variables, mappings = {}, cf.referenced(member.attributes, ("grid_mapping",))
    for each, other in coordinates_of(name, member, group).items():
        if math.prod(other.shape) * other.dtype.itemsize > options.max_memory // _SHARE_OF_MEMORY:
            spec = spec.leaving_out(f"{VARIABLES.title(each)}, which needs more --max-memory")
        elif other.dtype.kind not in "biufUTO":
            spec = spec.leaving_out(VARIABLES.title(each))
        else:
            attributes = {n: v for n, v in _decoded(other).items() if n != DIMENSIONS}
            # A grid mapping's parameters are too many to list, so its unknown attributes stay.
            dropped = {Fate.PRIVATE: not options.keep_metadata, Fate.UNKNOWN: each not in mappings}
            for key in list(attributes):
                if dropped.get(FATES.fate(key)) and not options.in_place:
                    del attributes[key]
                    spec = spec.leaving_out(FATES.title(key))
            variables[each] = cf.Variable(other.dimensions or (), other.read(), attributes)
    lengths = dict(zip(member.dimensions or (), spec.shape, strict=True))
    for each, variable in variables.items():
        sides = zip(variable.dimensions, variable.values.shape, strict=True)
        if any(lengths.get(str(dimension), length) != length for dimension, length in sides):
            raise ValueError(f"the coordinate {each!r} does not have the lengths of {name!r}")
    spec = _with_fields(spec, {n: _dumped(v) for n, v in variables.items()}, "its coordinates")
    mapping = next(map(variables.get, mappings), None)
    rulers = _rulers(list(map(str, lengths)), variables)
    if rulers:
        system = cf.reference_system(mapping.attributes) if mapping else None
        measured = Coordinates(tuple(rulers.get(str(each)) for each in lengths), system=system)
        spec = spec._replace(coordinates=_on_map(measured, mapping))
    # These last only while an axis is sliced or moved whole, and tell which samples are left.
    positions = {
        f"{_POSITIONS}{dimension}": Along((axis,), tuple(range(length)))
        for axis, (dimension, length) in enumerate(lengths.items())
        if dimension in rulers and length
    }
    listed = " ".join(str(each.attributes.get("coordinates", "")) for each in (member, group))
    layout = {_NAME: name, _LISTED: listed, _RULERS: json.dumps(rulers)}
    return _with_fields(spec, layout | positions)


def holds(spec: ArraySpec) -> Holds:
    """Say what an array's own attributes can hold. They have one packing for all channels."""
    return Holds.NODATA | (Holds.NOTHING if _measure(spec) is None else Holds.BAND_SCALES)


def dataset_for(spec: ArraySpec, options: WriteOptions, is_bare: bool) -> Dataset:
    """Return all that is to be written besides the values. A variable gets a group again."""
    own, spelt = VARIABLES.carried(spec), dict(spec.storage.axis_names)
    names = spec.names and tuple(spelt.get(name or "", name) for name in spec.names)
    carried = {name: json.loads(text) for name, text in FATES.carried(spec).items()}
    of_group = {name[1:]: value for name, value in carried.items() if name.startswith(_OF_GROUP)}
    attributes = {name: value for name, value in carried.items() if not name.startswith(_OF_GROUP)}
    attributes |= _measure(spec) or {}
    fill = math.nan if spec.dtype.kind == "f" else None  # GDAL takes any fill value for no-data
    if own.get(_DTYPE) == spec.dtype.name and not options.draws:
        fill = np.frombuffer(bytes.fromhex(own[_FILL]), spec.dtype)[0] or fill
    else:
        attributes = {name: value for name, value in attributes.items() if name not in cf.LIMITS}
    name, nodata = None if is_bare else own.get(_NAME), nodata_of(spec)
    if name or attributes.keys() & {cf.FILL, cf.MISSING}:
        attributes = encoded(cf.with_nodata(attributes, spec), spec.dtype)
    if name is None and spec.nodata is not None:
        attributes[_NODATA] = spec.nodata if math.isfinite(spec.nodata) else str(spec.nodata)
    fill = fill if nodata is None else spec.dtype.type(nodata)
    if name is None:
        left_out = [FATES.title(_OF_GROUP + each) for each in of_group]
        return Dataset(Header(None, names, attributes, fill), {}, {}, list(filter(None, left_out)))
    names, coordinates, left_out = _followed(spec, names, own)
    listed = [each for each in own[_LISTED].split() if each in coordinates]
    sliced = [each for each in json.loads(own[_RULERS]) if each in coordinates]
    if auxiliary := [each for each in dict.fromkeys(listed + sliced) if each not in names]:
        attributes["coordinates"] = " ".join(auxiliary)
    return Dataset(Header(name, names, attributes, fill), of_group, coordinates, left_out)


def encoded(attributes: cf.Attributes, dtype: DType) -> dict[str, Any]:
    """Write the markers of holes as xarray does in version 3, where a float is base 64."""
    written = {name: value for name, value in attributes.items() if name != cf.MISSING}
    if cf.MISSING in attributes:
        missing = np.asarray(attributes[cf.MISSING])
        if missing.dtype.kind not in "fc" or np.isfinite(missing).all():
            written[cf.MISSING] = missing.real.tolist()
        else:  # JSON has no such number
            written[cf.FILL] = missing.item(0)
    if cf.FILL in written and dtype.kind in "biufc":
        fill = dtype.type(written[cf.FILL])
        parts = [base64.b64encode(struct.pack("<d", n)).decode() for n in (fill.real, fill.imag)]
        written[cf.FILL] = {"f": parts[0], "c": parts}.get(dtype.kind, fill.item())
    return written


def _decoded(member: Member) -> dict[str, Any]:
    """Return the attributes, with `_FillValue` as a number wherever xarray has put it."""
    attributes = dict(member.attributes)
    if member.dtype.kind not in "biufc":
        return {name: value for name, value in attributes.items() if name != cf.FILL}
    if member.version == 2 and DIMENSIONS in attributes and member.fill_value is not None:
        attributes[cf.FILL] = np.real(member.fill_value).item()
    if member.dtype.kind == "c" and isinstance(attributes.get(cf.FILL), list):
        attributes[cf.FILL] = attributes[cf.FILL][0]
    if isinstance(text := attributes.get(cf.FILL), str):
        with contextlib.suppress(ValueError, struct.error):  # other programs write "NaN"
            (attributes[cf.FILL],) = struct.unpack("<d", base64.b64decode(text, validate=True))
    return attributes


def _nodata(attributes: cf.Attributes) -> float | None:
    """Read our own no-data attribute. JSON has no NaN or infinity, so those are text."""
    value = attributes.get(_NODATA)
    if value in ("nan", "inf", "-inf"):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return math.nan if math.isnan(value) else value


def _account(spec: ArraySpec, attributes: cf.Attributes, options: ReadOptions) -> ArraySpec:
    unknown = [name for name in attributes if FATES.fate(name) is Fate.UNKNOWN]
    untrue = [name for name in unknown if cf.OF_THE_GRID.search(name)]
    found = {name: json.dumps(value) for name, value in attributes.items() if name not in untrue}
    return FATES.account(spec, found, options).leaving_out(*map(FATES.title, untrue))


def _with_fields(spec: ArraySpec, values: Mapping[str, Any], title: str = "") -> ArraySpec:
    """Keep these for a Zarr output. With no title they only tell the layout, and are no loss."""
    fields = (field_of(VARIABLES.family, name, title, value) for name, value in values.items())
    return spec._replace(fields=(*spec.fields, *fields))


def _measure(spec: ArraySpec) -> dict[str, Any] | None:
    """Return the attributes of packing and units, or None if the channels differ in those."""
    kinds = {(each.scale, each.offset, each.unit) for each in spec.channels or [Channel()]}
    if len(kinds) > 1:
        return None
    named = zip((*cf.PACKING, "units"), kinds.pop(), (1, 0, None), strict=True)
    return {name: value for name, value, default in named if value != default}


def _on_map(coordinates: Coordinates, mapping: cf.Variable | None) -> Coordinates:
    """Give an even grid on the Earth GeoTIFF's keys, so that it keeps its place in a raster."""
    from tensortool.formats.tiff.systems import GeoKeys

    units = {ruler.unit if ruler else PIXEL for ruler in map(coordinates.ruler, "xy")}
    keys = GeoKeys() if units == {cf.DEGREE} and not mapping else None
    if mapping and (wkt := cf.wkt_of(mapping.attributes)) and PIXEL not in units:
        with contextlib.suppress(ValueError):
            keys = GeoKeys.of_text(wkt)
    if keys is None:
        return coordinates
    return coordinates._replace(system=keys.system, tags=(("geo_keys", tuple(keys)),))


def _rulers(dimensions: list[str], variables: Mapping[str, cf.Variable]) -> dict[str, Ruler]:
    """Give a ruler of its own name to each dimension that any coordinate runs along."""
    rulers: dict[str, Ruler] = {}
    for axis, dimension in enumerate(dimensions):
        if any(dimension in variable.dimensions for variable in variables.values()):
            own = variables.get(dimension)
            own = own if own and own.dimensions == (dimension,) else None
            name = cf.RULERS.get(cf.axis_name(dimension, own.attributes if own else {}) or "")
            is_free = name and all(name != ruler.name for ruler in rulers.values())
            rulers[dimension] = cf.ruler(name, own) if name and is_free else cf.ruler(f"axis{axis}")
    return rulers


def _followed(
    spec: ArraySpec, names: Names | None, own: Mapping[str, Any]
) -> tuple[Names, dict[str, cf.Variable], list[str]]:
    """Return a result's dimensions, the coordinates of its samples, and those that are lost."""
    dimensions = [(names and names[axis]) or f"dim_{axis}" for axis in range(len(spec.shape))]
    picks, moves, gone = {}, {}, set()
    for dimension, fields in json.loads(own[_RULERS]).items():
        old, positions = Ruler(*fields), own.get(_POSITIONS + dimension)
        if positions is not None:
            picks[dimension] = positions.entries if isinstance(positions, Along) else positions
        for axis, new in enumerate(spec.rulers):
            if new and new.name == old.name:
                dimensions[axis] = dimension
                if positions is None:
                    moves[dimension] = cf.Move.between(old, new, spec.shape[axis])
        if dimension not in picks and dimension not in moves:
            gone.add(dimension)
    given = {name: _picked(_loaded(text), picks) for name, text in own.items() if "/" not in name}
    owners = {name: of for of in given for name in cf.referenced(given[of].attributes, cf.BOUNDS)}
    followed = {}
    for name, variable in given.items():
        if gone.isdisjoint(variable.dimensions):
            if name in owners:
                moved = cf.resampled_bounds(name, given[owners[name]], variable, moves)
            else:
                moved = cf.resampled(name, variable, moves)
            if moved and (name not in owners or owners[name] in followed):
                followed[name] = moved
    for name, variable in followed.items():
        items = variable.attributes.items()
        kept = {k: v for k, v in items if k not in cf.REFERENCES or str(v) in followed}
        followed[name] = variable._replace(attributes=kept)
    return tuple(dimensions), followed, [VARIABLES.title(n) for n in given if n not in followed]


def _picked(variable: cf.Variable, picks: Mapping[str, Any]) -> cf.Variable:
    """Take the positions that a slice has left. A single one drops its dimension."""
    values, dimensions = variable.values, list(variable.dimensions)
    for dimension in picks.keys() & set(dimensions):
        values = np.asarray(values.take(picks[dimension], dimensions.index(dimension)))
        if isinstance(picks[dimension], int):
            dimensions.remove(dimension)
    return cf.Variable(tuple(dimensions), values, variable.attributes)


def _dumped(variable: cf.Variable) -> str:
    dimensions, values, attributes = variable
    if values.dtype.kind in "UTO":
        return json.dumps([dimensions, "U", values.shape, values.ravel().tolist(), attributes])
    data = base64.b64encode(values.tobytes()).decode()
    return json.dumps([dimensions, values.dtype.str, values.shape, data, attributes])


def _loaded(text: str) -> cf.Variable:
    dimensions, dtype, shape, data, attributes = json.loads(text)
    values = np.array(data, str) if dtype == "U" else np.frombuffer(base64.b64decode(data), dtype)
    return cf.Variable(tuple(dimensions), values.reshape(shape), attributes)
