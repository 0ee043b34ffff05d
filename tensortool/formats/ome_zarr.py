"""Translating between a spec and OME-Zarr's attributes: 0.1 to 0.5 are read, and 0.5 written."""

import math
from collections.abc import Mapping
from typing import Any

from tensortool.core import coordinates
from tensortool.core.axes import SLICES
from tensortool.core.coordinates import PIXEL, Coordinates, Ruler
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ArraySpec, Channel, Storage
from tensortool.errors import FormatError, ShapeError
from tensortool.formats.format import Holds

FLAVOR = "ome-zarr"
SUFFIX = ".ome.zarr"
LEVEL = "0"  # the one that is written
HOLDS = Holds.RESOLUTION | Holds.SPACING | Holds.POSITION | Holds.TIME_STEP
HOLDS |= Holds.CHANNEL_NAMES | Holds.NODATA

Attributes = Mapping[str, Any]

_CHANGES = "coordinateTransformations"
# What lies under the key "ome" since version 0.5.
_OME_KEYS = ("multiscales", "omero", "image-label")
# In the order that the specification demands.
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_OURS = {"t": "T", "c": "C", "z": SLICES, "y": "H", "x": "W"}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()} | {"D": "z", "N": "z"}


def levels(attributes: Attributes) -> list[str]:
    """Return the paths of an image's levels, the finest first; none if the group is no image."""
    return [str(level["path"]) for level in _image(attributes).get("datasets", ())]


def describe(spec: ArraySpec, attributes: Attributes, path: str) -> ArraySpec:
    """Add what an image's group says of its level at `path`."""
    image, rank = _image(attributes), len(spec.shape)
    axes = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", _TYPES)]
    if len(axes) != rank:
        raise FormatError(f"its OME metadata lists {len(axes)} axes, but level {path} has {rank}")
    names = _names(axes)
    level = image["datasets"][levels(attributes).index(path)]
    changes = [*level.get(_CHANGES, ()), *image.get(_CHANGES, ())]
    rulers = []
    for axis, (name, scale, origin) in enumerate(
        zip(names, *_combined(changes, rank), strict=True)
    ):
        unit = coordinates.unit_named(axes[axis].get("unit"))
        is_measured = changes and name in ("T", SLICES, "H", "W")
        is_default = name == "T" and (scale, origin, unit) == (1, 0, None)
        ruler = Ruler.centred(_THEIRS.get(name, name), scale, origin, unit)
        rulers.append(ruler if is_measured and not is_default else None)
    listed = _ome(attributes).get("omero", {}).get("channels", ())
    channels = tuple(Channel(name=_label(each)) for each in listed)
    count = spec.shape[names.index("C")] if "C" in names else 1
    return spec._replace(
        names=names,
        coordinates=Coordinates(tuple(rulers)) if any(rulers) else None,
        channels=channels if len(channels) == count else None,
        storage=Storage(FLAVOR),
    )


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


def attributes_for(stored: ArraySpec, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the attributes of the group, for an array that is in the stored order."""
    rulers = [ruler if ruler and ruler.unit != PIXEL else None for ruler in stored.rulers]
    axes = [
        {"name": name}
        | ({"type": _TYPES[name]} if name in _TYPES else {})
        | ({"unit": unit} if (unit := ruler and coordinates.long_name(ruler.unit)) else {})
        for name, ruler in zip(names, rulers, strict=True)
    ]
    # Viewers take no negative scale, so a flipped axis is measured the other way.
    origins = [ruler.origin * math.copysign(1, ruler.spacing) if ruler else 0.0 for ruler in rulers]
    changes = [
        {"type": "scale", "scale": [abs(ruler.spacing) if ruler else 1.0 for ruler in rulers]},
        {"type": "translation", "translation": origins},
    ]
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": [{"path": LEVEL, _CHANGES: changes}]}],
    }
    if any(channel.name for channel in stored.channels or ()):
        top = 1 if stored.dtype.kind not in "iu" else 256**stored.dtype.itemsize - 1
        window = {"min": 0, "max": top, "start": 0, "end": top}
        labels = (channel.name or "" for channel in stored.channels or ())
        shown = [{"label": label, "color": "FFFFFF", "window": window} for label in labels]
        ome["omero"] = {"channels": shown}
    return {"ome": ome}


def with_others(
    attributes: Attributes, old: Attributes, channels: int, note: Note
) -> dict[str, Any]:
    """Add to an image's attributes all that the image it replaces had, but for its geometry."""
    is_nested = _ome(old) is not old
    outer = {key: old[key] for key in old if is_nested or key not in _OME_KEYS}
    inner = {key: value for key, value in _ome(old).items() if is_nested or key in _OME_KEYS}
    if len(inner["multiscales"]) > 1:
        note(Loss("its OME metadata describes further images, which are left out"))
    if len(inner.get("omero", {}).get("channels", ())) not in (0, channels):
        note(Loss("its display settings do not fit another number of channels"))
    image = {key: value for key, value in _image(old).items() if key not in ("version", _CHANGES)}
    ours = {
        "version": attributes["ome"]["version"],
        "multiscales": [{**image, **_image(attributes)}],
    }
    return outer | {"ome": attributes["ome"] | inner | ours}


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


def _names(axes: list[Attributes]) -> tuple[str, ...]:
    """Go by the usual names, or else by the kinds of axis, of which the last of space is x."""
    names = [_OURS.get(str(axis["name"]).lower()) for axis in axes]
    spare = [name for name in (SLICES, "H", "W") if name not in names]
    for position, axis in reversed(list(enumerate(axes))):
        if names[position] is None:
            kind, own = axis.get("type"), str(axis["name"])
            by_kind = (
                spare.pop() if kind == "space" else {"time": "T", "channel": "C"}.get(str(kind))
            )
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
        if (
            len(numbers) != rank
            or not math.isfinite(sum(numbers))
            or (kind == "scale" and 0 in numbers)
        ):
            raise FormatError(f"its OME metadata has a {kind!r} that does not fit its {rank} axes")
        if kind == "scale":
            scales = [scale * number for scale, number in zip(scales, numbers, strict=True)]
            origins = [origin * number for origin, number in zip(origins, numbers, strict=True)]
        else:
            origins = [origin + number for origin, number in zip(origins, numbers, strict=True)]
    return scales, origins
