"""Translating between a spec and OME-Zarr's attributes: from 0.1 to 0.5, and to 0.4 or 0.5."""

import json
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tensortool.core import coordinates
from tensortool.core.axes import SLICES
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import PIXEL, Coordinates, Ruler
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, Channel, DType, Storage, integer_range
from tensortool.errors import FormatError, ShapeError
from tensortool.formats.format import Holds, ReadOptions
from tensortool.formats.metadata import Along, Fates
from tensortool.steps.color import entries

FLAVOR = "ome-zarr"
SUFFIX = ".ome.zarr"
VERSION = "0.5"  # unless another is asked for
LABELS = "labels"  # the group of an image's label images, and the attribute that lists them
ITS_LABELS = "its label images"
HOLDS = Holds.RESOLUTION | Holds.SPACING | Holds.POSITION | Holds.TIME_STEP
HOLDS |= Holds.CHANNEL_NAMES | Holds.CHANNEL_COLORS | Holds.DISPLAY_WINDOWS
SPACE = ("z", "y", "x")

Attributes = Mapping[str, Any]

_CHANGES = "coordinateTransformations"
# What lies under the key "ome" since version 0.5.
_OME_KEYS = ("multiscales", "omero", "image-label")
# In the order that the specification demands.
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_OURS = {"t": "T", "c": "C", "z": SLICES, "y": "H", "x": "W"}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()} | {"D": "z", "N": "z"}
_AXIS_KEYS = {"name", "type", "unit"}
_WHITE = "FFFFFF"

# An attribute's name is its path. Those of a list's entries leave the position out.
_CHANNEL, _WINDOW, _LABELS = "omero/channels/", "omero/channels/window/", "image-label/"
_DISPLAY = [
    *(_CHANNEL + name for name in ("active", "coefficient", "family", "inverted")),
    *(_WINDOW + "min", _WINDOW + "max", "omero/rdefs/model"),
]
_NAMES = ["multiscales/name", "omero/name", "omero/id"]
FATES = Fates(
    FLAVOR,
    "OME attribute",
    changed=[
        *("ome/version", "multiscales/version", "omero/version", _LABELS + "version"),
        *("multiscales/axes", "multiscales/datasets", f"multiscales/{_CHANGES}"),
        *(_CHANNEL + "label", _CHANNEL + "color", _WINDOW + "start", _WINDOW + "end"),
    ],
    carried=[*_DISPLAY, _LABELS + "colors", _LABELS + "properties"],
    private=_NAMES,
    # How the levels were made and by what, the plane to show first, and the way to the image.
    stale=[
        *("multiscales/type", "multiscales/metadata", "_creator", "ome/_creator"),
        *("omero/rdefs/default*", _LABELS + "source"),
    ],
    titles=dict.fromkeys(_NAMES, "the image's name")
    | dict.fromkeys(_DISPLAY, "its display settings")
    | {_WINDOW + "min": "", _WINDOW + "max": ""},
    keeps_unknown=True,
)


def levels(attributes: Attributes) -> list[str]:
    """Return the paths of an image's levels, the finest first; none if the group is no image."""
    return [str(level["path"]) for level in _image(attributes).get("datasets", ())]


def label_names(attributes: Attributes) -> list[str]:
    """Return the label images that a group of them lists."""
    listed = _ome(attributes).get(LABELS)
    names = map(str, listed) if isinstance(listed, list) else ()
    return [name for name in names if all(part.strip(".") for part in name.split("/"))]


def describe(
    spec: ArraySpec, attributes: Attributes, path: str, members: Sequence[str], options: ReadOptions
) -> ArraySpec:
    """Add what an image's group, which has these members, says of its level at `path`."""
    image, rank = _image(attributes), len(spec.shape)
    axes = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", _TYPES)]
    if len(axes) != rank:
        raise FormatError(f"its OME metadata lists {len(axes)} axes, but level {path} has {rank}")
    names = _names(axes)
    level = image["datasets"][levels(attributes).index(path)]
    changes = [*level.get(_CHANGES, ()), *image.get(_CHANGES, ())]
    rulers = []
    for axis, name, scale, origin in zip(axes, names, *_combined(changes, rank), strict=True):
        unit = coordinates.unit_named(axis.get("unit"))
        is_measured = changes and name in ("T", SLICES, "H", "W")
        is_default = name == "T" and (scale, origin, unit) == (1, 0, None)
        ruler = Ruler.centred(_THEIRS.get(name, name), scale, origin, unit)
        rulers.append(ruler if is_measured and not is_default else None)
    spec = spec._replace(
        names=names,
        coordinates=Coordinates(tuple(rulers)) if any(rulers) else None,
        storage=Storage(FLAVOR),
        is_labels="image-label" in _ome(attributes),
    )
    spec = _with_channels(spec, _ome(attributes).get("omero", {}).get("channels", ()), options)
    spec = FATES.account(spec, _items(attributes), options)
    others = set(members).difference(each.partition("/")[0] for each in levels(attributes))
    unread = [f"multiscales/axes/{key}" for axis in axes for key in axis.keys() - _AXIS_KEYS]
    unread += [f"multiscales/datasets/{key}" for key in level.keys() - {"path", _CHANGES}]
    return spec.leaving_out(
        *(ITS_LABELS if n == LABELS else f"its member {n!a}" for n in sorted(others)),
        *["its further images"] * (len(_ome(attributes)["multiscales"]) > 1),
        *map(FATES.title, sorted(unread)),
    )


def _items(attributes: Attributes) -> dict[str, str]:
    """List all attributes but the channels', as JSON."""
    ome = _ome(attributes)
    omero = ome.get("omero", {})
    sections = (
        ("", attributes, ("ome", *_OME_KEYS)),
        ("ome/", {} if ome is attributes else ome, _OME_KEYS),
        ("multiscales/", _image(attributes), ()),
        ("omero/", omero, ("channels", "rdefs")),
        ("omero/rdefs/", omero.get("rdefs", {}), ()),
        (_LABELS, ome.get("image-label", {}), ()),
    )
    return {
        prefix + key: json.dumps(value)
        for prefix, section, inner in sections
        for key, value in section.items()
        if key not in inner
    }


def _with_channels(spec: ArraySpec, listed: list[Attributes], options: ReadOptions) -> ArraySpec:
    axis = spec.axis_named("C")
    if len(listed) != (1 if axis is None else spec.shape[axis]):
        return spec.leaving_out(*["display settings for other channels"] * bool(listed))
    channels = tuple(Channel(name=_label(c), color=_color(c), window=_window(c)) for c in listed)
    # The specification demands a colour and a window, so these stand for none.
    if all(each.color == _WHITE for each in channels):
        channels = tuple(each._replace(color=None) for each in channels)
    if all(each.window == _whole_range(spec.dtype) for each in channels):
        channels = tuple(each._replace(window=None) for each in channels)
    items = [
        {_CHANNEL + key: json.dumps(value) for key, value in each.items() if key != "window"}
        | {_WINDOW + key: json.dumps(value) for key, value in each.get("window", {}).items()}
        for each in listed
    ]
    found = {name: tuple(each.get(name) for each in items) for some in items for name in some}
    along = {name: v[0] if axis is None else Along((axis,), v) for name, v in found.items()}
    return FATES.account(spec._replace(channels=channels), along, options)


def arrange(spec: ArraySpec, note: Note) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Return the order in which the axes must be stored, and their names in that order."""
    rank = len(spec.shape)
    if spec.names is None and 2 <= rank <= len(_TYPES):
        names = list(_TYPES)[-rank:]
        note(f"the axes have no names, so OME-Zarr gets {','.join(names)}; --layout changes that")
    else:
        names = [_THEIRS.get(name or "", name or "?") for name in spec.names or ()]
    # One axis of another kind may take the place of the channels.
    places = [list(_TYPES).index(name if name in _TYPES else "c") for name in names]
    if len(set(places)) < rank or "?" in names or sum(place > 1 for place in places) < 2:
        raise ShapeError(
            f"OME-Zarr needs two or three of Z, H and W, and at most T and C besides, "
            f"which shape {spec.shape} with these names does not give",
            hint="name the axes with --layout, or write a plain .zarr store",
        )
    order = tuple(sorted(range(rank), key=places.__getitem__))
    return order, tuple(names[axis] for axis in order)


def attributes_for(
    stored: ArraySpec, names: tuple[str, ...], shapes: Sequence[Shape], version: str
) -> dict[str, Any]:
    """Return the attributes of the group, for levels of these shapes in the stored order."""
    rulers = [ruler if ruler and ruler.unit != PIXEL else None for ruler in stored.rulers]
    axes = [
        {"name": name}
        | ({"type": _TYPES[name]} if name in _TYPES else {})
        | ({"unit": coordinates.long_name(unit) or unit} if (unit := ruler and ruler.unit) else {})
        for name, ruler in zip(names, rulers, strict=True)
    ]
    # Viewers take no negative scale, so a flipped axis is measured the other way.
    origins = [ruler.origin * math.copysign(1, ruler.spacing) if ruler else 0.0 for ruler in rulers]
    scales = [abs(ruler.spacing) if ruler else 1.0 for ruler in rulers]
    datasets = [
        {"path": str(level), _CHANGES: _changes(scales, origins, stored.shape, shape)}
        for level, shape in enumerate(shapes)
    ]
    image: dict[str, Any] = {"axes": axes, "datasets": datasets}
    ome: dict[str, Any] = {"multiscales": [image]}
    attributes: dict[str, Any] = {}
    carried = FATES.carried(stored)
    count = stored.shape[names.index("c")] if "c" in names else 1
    channels = stored.channels if len(stored.channels or ()) == count else None
    omero: dict[str, Any] = {}
    is_told = any(each.name or each.color or each.window for each in channels or ())
    if is_told or any(name.startswith("omero/") for name in carried):
        shown = enumerate(channels or [Channel()] * count)
        omero["channels"] = [_shown(each, n, stored.dtype, carried) for n, each in shown]
        ome["omero"] = omero
    labels: dict[str, Any] = {}
    if holds_palette(stored):
        colors = enumerate(entries(stored.palette or b"").tolist())
        labels["colors"] = [{"label-value": value, "rgba": rgba} for value, rgba in colors]
    if labels or (stored.is_labels and stored.dtype.kind in "iu"):
        ome["image-label"] = labels
    sections = {"ome": ome, "multiscales": image, "omero": omero, "image-label": labels}
    for name, text in carried.items():
        section, _, key = name.partition("/")
        if name.startswith("omero/rdefs/"):
            omero.setdefault("rdefs", {})[key.removeprefix("rdefs/")] = json.loads(text)
        elif not (key and section in sections):
            attributes[name] = json.loads(text)
        elif not name.startswith(_CHANNEL):
            sections[section][key] = json.loads(text)
    return attributes | versioned(ome, version)


def holds_palette(spec: ArraySpec) -> bool:
    """Tell whether it has a palette that can be written, as the colours of a label image."""
    return spec.palette is not None and spec.dtype.kind in "iu"


def versioned(ome: dict[str, Any], version: str) -> dict[str, Any]:
    """Return OME's attributes where a version keeps them: under one key, or each with its own."""
    if version == VERSION:
        return {"ome": {"version": version, **ome}}
    for section in (*ome.get("multiscales", ()), *filter(None, [ome.get("omero")])):
        section["version"] = version
    if "image-label" in ome:
        ome["image-label"]["version"] = version
    return ome


def _changes(
    scales: list[float], origins: list[float], finest: Shape, shape: Shape
) -> list[dict[str, Any]]:
    """Place a level that covers the same extent as the finest, which has these coordinates."""
    steps = [old / new if new else 1 for old, new in zip(finest, shape, strict=True)]
    moved = zip(origins, scales, steps, strict=True)
    return [
        {"type": "scale", "scale": list(map(operator.mul, scales, steps))},
        {"type": "translation", "translation": [at + s * (n - 1) / 2 for at, s, n in moved]},
    ]


def _shown(channel: Channel, position: int, dtype: DType, carried: Attributes) -> dict[str, Any]:
    """Return a channel's entry of `omero`."""
    low, high = _whole_range(dtype)
    start, end = channel.window or (low, high)
    window = {"min": min(low, start), "max": max(high, end), "start": start, "end": end}
    shown: dict[str, Any] = {"color": channel.color or _WHITE, "window": window}
    if channel.name:
        shown["label"] = channel.name
    for name, value in carried.items():
        if name.startswith(_CHANNEL):
            text = value.entries[position] if isinstance(value, Along) else value
            if text and not name.startswith(_WINDOW):
                shown[name.removeprefix(_CHANNEL)] = json.loads(text)
            elif text and channel.window:
                window[name.removeprefix(_WINDOW)] = json.loads(text)
    return shown


def _whole_range(dtype: DType) -> tuple[float, float]:
    return integer_range(dtype) if dtype.kind in "iu" else (0, 1)


def _ome(attributes: Attributes) -> Attributes:
    nested = attributes.get("ome")
    return nested if isinstance(nested, dict) else attributes


def _image(attributes: Attributes) -> Attributes:
    images = _ome(attributes).get("multiscales")
    return images[0] if isinstance(images, list) and images else {}


def _label(channel: Attributes) -> str | None:
    """Return a channel's name, which some programs write as a number, such as a wavelength."""
    label = channel.get("label")
    if label and not isinstance(label, str | int | float):
        raise FormatError("its OME metadata has a channel's label that is not text")
    return str(label) if label else None


def _color(channel: Attributes) -> str | None:
    found = re.fullmatch("#?([0-9A-F]{6})", str(channel.get("color")).upper())
    return found[1] if found else None


def _window(channel: Attributes) -> tuple[float, float] | None:
    start, end = (channel.get("window", {}).get(key) for key in ("start", "end"))
    return None if start is None or end is None else (float(start), float(end))


def _names(axes: list[Attributes]) -> tuple[str, ...]:
    """Go by the usual names, or else by the kinds of axis, of which the last of space is x."""
    names = [_OURS.get(str(axis["name"]).lower()) for axis in axes]
    spare = [name for name in (SLICES, "H", "W") if name not in names]
    for position, axis in reversed(list(enumerate(axes))):
        if names[position] is None:
            kind, own = str(axis.get("type")), str(axis["name"])
            by_kind = spare.pop() if kind == "space" else {"time": "T", "channel": "C"}.get(kind)
            names[position] = by_kind or (own if own.isidentifier() else f"axis{position}")
    if len(set(names)) < len(names):
        raise FormatError("its OME metadata lists an axis twice")
    return tuple(map(str, names))


def _combined(changes: list[Attributes], rank: int) -> tuple[list[float], list[float]]:
    """Return the one scale and translation that these make in turn."""
    scales, origins = [1.0] * rank, [0.0] * rank
    for change in changes:
        if (kind := change["type"]) == "identity":
            continue
        numbers = list(map(float, change[kind])) if kind in ("scale", "translation") else []
        is_flat = kind == "scale" and 0 in numbers
        if len(numbers) != rank or is_flat or not math.isfinite(sum(numbers)):
            raise FormatError(f"its OME metadata has a {kind!r} that does not fit its {rank} axes")
        if kind == "scale":
            scales = [scale * number for scale, number in zip(scales, numbers, strict=True)]
            origins = [origin * number for origin, number in zip(origins, numbers, strict=True)]
        else:
            origins = [origin + number for origin, number in zip(origins, numbers, strict=True)]
    return scales, origins
