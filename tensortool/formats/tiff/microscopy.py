"""Translating between a spec and the descriptions of OME-TIFF, MetaMorph stacks and slides."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tifffile import RESUNIT, TiffFile, TiffPage

from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Ruler, ratio, unit_named
from tensortool.core.spec import ArraySpec, Channel
from tensortool.formats.fit import Arrangement
from tensortool.formats.format import Holds, ReadOptions
from tensortool.formats.metadata import Along, Fate
from tensortool.formats.tiff import fates
from tensortool.formats.tiff.tags import xml_text

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

OME, IMAGEJ = "ome-tiff", "imagej"
# A stack whose description, in tifffile's own form, names the axes and no more.
NAMED_STACK = "named-stack"

# The array's axis for each ruler, and OME's letter for it.
_AXES = {"x": "W", "y": "H", "z": "Z", "t": "T"}
_POSITION_TOLERANCE = 1e-3  # of a sample, for positions that were rounded
_MICRONS = "µm"  # OME's default
_PREFIX = "(?:[YZEPTGMkhdcmµnpfazy]|da)?"
_OME_LENGTHS = _PREFIX + "m|Å|thou|li|in|ft|yd|mi|ua|ly|pc|pt"
_OME_TIMES = _PREFIX + "s|min|h|d"
_WAVELENGTHS = ("ExcitationWavelength", "EmissionWavelength")


def describe_ome(spec: ArraySpec, file: TiffFile, series: int, options: ReadOptions) -> ArraySpec:
    """Account for what OME-XML says of a series."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(file.ome_metadata or "")
    images = root.findall("{*}Image")
    image = [each for each in images if each.find("{*}Pixels/{*}TiffData") is not None][series]
    for other in images:
        if other is not image:
            root.remove(other)
    (pixels,) = image.findall("{*}Pixels")
    planes = [plane.attrib for plane in pixels.findall("{*}Plane")]
    channels = [channel.attrib for channel in pixels.findall("{*}Channel")]
    rulers = [ruler_of("t", pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))]
    rulers += [_placed_ruler(name, pixels.attrib, planes) for name in SPACE]
    if not all(_lies_on(plane, rulers) for plane in planes):
        spec = spec.leaving_out("the positions of OME's planes")
    found = dict(_listed(root))
    if re.fullmatch(r"Image\d+", found.get("Image Name", "")):  # as tifffile numbers them
        del found["Image Name"]
    if bits := found.get("Pixels SignificantBits"):
        found["Pixels SignificantBits"] = spec.dtype.name, bits
    for name in [name for name in found if fates.OME.fate(name) is Fate.CARRIED]:
        element, _, attribute = name.partition(" ")
        if element == "Channel":
            entries = {(0, 0, c): each.get(attribute) for c, each in enumerate(channels)}
            found[name] = along(spec, "C", entries)
        elif element == "Plane":
            found[name] = along(spec, "TZC", {_place(p): p.get(attribute) for p in planes})
        if found[name] is None:
            del found[name]
            spec = spec.leaving_out(fates.OME.title(name))
    spec = fates.OME.account(spec, found, options)
    if not all(_nanometres(c, name) for c in channels for name in _WAVELENGTHS if name in c):
        spec = spec.leaving_out("a wavelength in an unknown unit")
    return described(spec, OME, rulers, [_channel_fields(each) for each in channels])


def along(spec: ArraySpec, letters: str, entries: Mapping[Any, Any]) -> Any:
    """Arrange entries, given by their T, Z and C, along those of these axes that the array has.

    Return None if it lacks one that they need, as it does when one frame is read.
    """
    names = spec.names or ()
    frames = names[: names.index("H")]
    axes = [axis for axis, name in enumerate(frames) if name in tuple(letters)]
    lengths = {names[axis]: spec.shape[axis] for axis in axes}
    limits = [lengths.get(letter, 1) for letter in "TZC"]
    if any(n >= limit for place in entries for n, limit in zip(place, limits, strict=True)):
        return None

    def nested(at: dict[str | None, int]) -> Any:
        if len(at) == len(axes):
            return entries.get(tuple(at.get(letter, 0) for letter in "TZC"))
        axis = axes[len(at)]
        return tuple(nested(at | {names[axis]: n}) for n in range(spec.shape[axis]))

    return Along(tuple(axes), nested({})) if axes else nested({})


def entry_at(value: Any, plane: Sequence[int]) -> Any:
    """Return a carried field's entry for the plane at this position of the frames' axes."""
    if not isinstance(value, Along):
        return value
    entry = value.entries
    for axis in value.axes:
        entry = entry[plane[axis] if axis < len(plane) else 0]
    return entry


def planes_of(spec: ArraySpec) -> list[tuple[int, ...]]:
    """Return the positions of the planes of frames, H, W and C, in the order of the file."""
    return list(itertools.product(*map(range, spec.shape[:-3])))


def _listed(element: "Element") -> Iterator[tuple[str, Any]]:
    """Give an element's name and text and, if it is one that is read, all that it holds."""
    name = element.tag.rpartition("}")[2]
    yield name, element.text or ""
    if fates.OME.fate(name) is Fate.CHANGED:
        yield from ((f"{name} {key.rpartition('}')[2]}", text) for key, text in element.items())
        for inner in element:
            yield from _listed(inner)


def _place(plane: Mapping[str, str]) -> tuple[int, ...]:
    return tuple(int(plane.get(f"The{letter}", 0)) for letter in "TZC")


def _position(plane: Mapping[str, str], ruler: Ruler) -> float | None:
    """Return a plane's lower edge in the ruler's unit, if OME-XML gives it in such a unit."""
    key = f"Position{ruler.name.upper()}"
    scale = ratio(_unit(plane.get(f"{key}Unit")), ruler.unit)
    return float(plane[key]) * scale if scale and key in plane else None


def _lower_edge(ruler: Ruler, index: int) -> float:
    return ruler.edge + ruler.spacing * index + min(ruler.spacing, 0)


def _placed_ruler(
    name: str, pixels: Mapping[str, str], planes: Sequence[Mapping[str, str]]
) -> Ruler | None:
    size = f"PhysicalSize{name.upper()}"
    ruler = ruler_of(name, pixels.get(size), pixels.get(f"{size}Unit", _MICRONS))
    if ruler is None or not planes:
        return ruler
    first, last = (_position(end(planes, key=lambda p: _place(p)[1]), ruler) for end in (min, max))
    if name == "z" and first is not None and last is not None and last < first:
        return ruler._replace(spacing=-ruler.spacing, edge=first + ruler.spacing)
    return ruler._replace(edge=first or 0.0)


def _lies_on(plane: Mapping[str, str], rulers: list[Ruler | None]) -> bool:
    """Tell whether the rulers put a plane where OME-XML does, so that an output keeps its place."""
    for name in SPACE:
        ruler = next((each for each in rulers if each and each.name == name), None)
        if ruler and (position := _position(plane, ruler)) is not None:
            expected = _lower_edge(ruler, _place(plane)[1] if name == "z" else 0)
            if abs(position - expected) > abs(ruler.spacing) * _POSITION_TOLERANCE:
                return False
        elif float(plane.get(f"Position{name.upper()}", 0)):
            return False
    return True


def _nanometres(channel: Mapping[str, str], name: str) -> float | None:
    scale = ratio(unit_named(channel.get(f"{name}Unit", "nm")), "nm")
    return round(float(channel[name]) * scale, 9) if scale and name in channel else None


def _channel_fields(channel: Mapping[str, str]) -> dict[str, Any]:
    wavelengths = tuple(_nanometres(channel, name) for name in _WAVELENGTHS)
    rgba = channel.get("Color")  # as a signed number of 32 bits
    return {
        "name": channel.get("Name"),
        "color": rgba and f"{int(rgba) >> 8 & 0xFFFFFF:06X}",
        "wavelengths": wavelengths if any(wavelengths) else None,
    }


def _channel_attributes(channel: Channel) -> dict[str, Any]:
    attributes: dict[str, Any] = dict(zip(_WAVELENGTHS, channel.wavelengths or (), strict=False))
    if channel.color:
        attributes["Color"] = int.from_bytes(bytes.fromhex(channel.color + "FF"), signed=True)
    return attributes | {"Name": channel.name and xml_text(channel.name)}


def describe_metamorph(spec: ArraySpec, file: TiffFile) -> ArraySpec:
    said: Mapping[str, Any] = file.stk_metadata or {}
    unit = said.get("CalibrationUnits")
    rulers = [ruler_of("z", next(iter(said.get("ZDistance", ())), None), unit)]
    if said.get("SpatialCalibration"):
        rulers += [ruler_of(name, said.get(f"{name.upper()}Calibration"), unit) for name in "xy"]
    return described(spec, OME, rulers, [])


def describe_slide(spec: ArraySpec, page: TiffPage) -> ArraySpec:
    """Read the microns per pixel from Aperio's description, or else from the resolution."""
    sizes: list[Any] = [None, None]
    if said := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        sizes = [said[1].replace(",", ".")] * 2
    elif page.resolutionunit == RESUNIT.CENTIMETER:
        sizes = [1e4 / dots if dots else None for dots in page.resolution]
    rulers = [ruler_of(name, size, _MICRONS) for name, size in zip("xy", sizes, strict=True)]
    return described(spec, OME, rulers, []) if any(rulers) else spec


def ome_holds(spec: ArraySpec, arrangement: Arrangement, letters: str) -> Holds:
    """Return what OME-XML can say of this array, besides the size and the place of its samples."""
    holds = Holds.NOTHING
    if arrangement.axes[-1] is None or spec.shape[-1] == 1:
        holds |= Holds.CHANNEL_NAMES | Holds.CHANNEL_COLORS | Holds.WAVELENGTHS
    arranged = spec.with_rulers_of(arrangement.axes)
    rulers = stored_rulers(arranged._replace(shape=arrangement.forwards(spec.shape, 1)), letters)
    if "t" not in rulers or _has_ome_time(rulers["t"]):
        holds |= Holds.TIME_STEP
    # The planes' positions show which way z runs.
    is_upright = all(ruler.spacing > 0 for name, ruler in rulers.items() if name in "xy")
    if is_upright and spec.coordinates and spec.coordinates.directions is None:
        holds |= Holds.ORIENTATION
    return holds


def _has_ome_time(ruler: Ruler) -> bool:
    return ruler.unit is None or bool(re.fullmatch(_OME_TIMES, ruler.unit))


def ome_settings(spec: ArraySpec, letters: str) -> dict[str, Any]:
    """Return tifffile's keywords for frames, H, W and C. The frames' axes have these letters."""
    metadata: dict[str, Any] = {"axes": _axes(spec, letters)}
    planes = planes_of(spec)
    of_planes: list[dict[str, Any]] = [{} for _ in planes]
    for name, ruler in stored_rulers(spec, letters).items():
        if name == "t":
            if _has_ome_time(ruler):
                metadata |= {"TimeIncrement": abs(ruler.spacing), "TimeIncrementUnit": ruler.unit}
            continue
        unit = "in" if ruler.unit == "inch" else ruler.unit or ""
        unit = unit if re.fullmatch(_OME_LENGTHS, unit) else "reference frame"
        size, position = f"PhysicalSize{name.upper()}", f"Position{name.upper()}"
        metadata |= {size: abs(ruler.spacing), f"{size}Unit": unit}
        axis, ruler = letters.find(name.upper()), ruler if name == "z" else unflipped(ruler)
        if ruler.edge or ruler.spacing < 0:
            for plane, attributes in zip(planes, of_planes, strict=True):
                edge = _lower_edge(ruler, plane[axis] if axis >= 0 else 0)
                attributes |= {position: edge, f"{position}Unit": unit}
    count = spec.shape[letters.index("C")] if "C" in letters else 1
    is_told = len(spec.channels or ()) == count and spec.shape[-1] == 1
    channels = (is_told and spec.channels) or [Channel()] * count
    of_channels = [_channel_attributes(channel) for channel in channels]
    for name, value in fates.OME.carried(spec).items():
        element, _, attribute = name.rpartition(" ")
        if element == "Plane":
            for plane, attributes in zip(planes, of_planes, strict=True):
                attributes[attribute] = entry_at(value, plane)
        elif element == "Channel":
            for number, attributes in enumerate(of_channels):
                attributes[attribute] = entry_at(value, [number] * len(letters))
        elif element == "Pixels":
            dtype, bits = value
            metadata[attribute] = bits if dtype == spec.dtype.name else None
        else:
            metadata[attribute] = value
    metadata |= {"Channel": of_channels, "Plane": of_planes if any(of_planes) else None}
    return {"ome": True, "metadata": metadata}


def named_stack_settings(spec: ArraySpec, letters: str) -> dict[str, Any]:
    return {"metadata": {"axes": _axes(spec, letters)}}


def _unit(name: object) -> str | None:
    return None if name in ("reference frame", PIXEL) else unit_named(name)


def ruler_of(name: str, size: Any, unit: object) -> Ruler | None:
    if size is None or not 0 < (size := abs(float(size))) < math.inf:
        return None
    return Ruler(name, size, -size / 2 if name == "t" else 0.0, _unit(unit))


def described(
    spec: ArraySpec, flavor: str, rulers: list[Ruler | None], channels: list[dict[str, Any]]
) -> ArraySpec:
    """Give a stack its rulers, and each of its channels the fields that have a value."""
    by_axis = {_AXES[ruler.name]: ruler for ruler in rulers if ruler}
    axis = spec.axis_named("C")
    count = 1 if axis is None else spec.shape[axis]
    told = [{field: value for field, value in each.items() if value} for each in channels]
    if len(told) != count:
        spec = spec.leaving_out(*["what it says of each channel"] * any(told))
        told = [] if axis == len(spec.shape) - 1 else [{}] * count
    if len(told) > 1 or any(told):
        known = spec.channels if len(spec.channels or ()) == count else None
        pairs = zip(known or [Channel()] * count, told, strict=True)
        spec = spec._replace(channels=tuple(each._replace(**fields) for each, fields in pairs))
    coordinates = Coordinates.of(spec.names or (), by_axis) if by_axis else spec.coordinates
    return spec._replace(coordinates=coordinates, storage=spec.storage._replace(flavor=flavor))


def _axes(spec: ArraySpec, letters: str) -> str:
    return letters + ("YXS" if spec.shape[-1] > 1 else "YX")


def stored_rulers(spec: ArraySpec, letters: str) -> dict[str, Ruler]:
    """Return the rulers by the name of what they measure in the file."""
    stored = dict(zip(letters.lower() + "yx", spec.rulers, strict=False))
    if spec.coordinates:
        stored = {ruler.name: ruler for ruler in spec.coordinates.dropped} | stored
    return {name: r for name in _AXES if (r := stored.get(name)) and r.unit != PIXEL}


def unflipped(ruler: Ruler) -> Ruler:
    """Measure an axis backwards if it is flipped, for a format whose sizes must be positive."""
    sign = math.copysign(1, ruler.spacing)
    return ruler._replace(spacing=ruler.spacing * sign, edge=ruler.edge * sign)
