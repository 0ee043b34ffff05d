"""Translating between a spec and the descriptions of OME-TIFF, ImageJ and MetaMorph stacks."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from tifffile import RESUNIT, TiffFile, TiffPage

from tensortool.core.coordinates import (
    PIXEL,
    SPACE,
    Coordinates,
    Ruler,
    long_name,
    ratio,
    unit_named,
)
from tensortool.core.spec import ArraySpec, Channel
from tensortool.formats.picture import leaving_out
from tensortool.formats.tiff.tags import xml_text

OME, IMAGEJ = "ome-tiff", "imagej"
# A stack whose description, in tifffile's own form, names the axes and no more.
NAMED_STACK = "named-stack"

# The array's axis for each ruler, and OME's letter for it.
_AXES = {"x": "W", "y": "H", "z": "Z", "t": "T"}
_POSITION_TOLERANCE = 1e-3  # of a sample, for positions that were rounded
_MICRONS = "µm"  # OME's default
_OTHER_OME_PARTS = ("Instrument", "ROI", "StructuredAnnotations", "Experimenter", "Plate")


def describe_ome(spec: ArraySpec, file: TiffFile, series: int, in_place: bool) -> ArraySpec:
    """Add what OME-XML says of a series: its spacing, its position and its channels' names."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(file.ome_metadata or "")
    images = root.findall("{*}Image/{*}Pixels")
    pixels = [image for image in images if image.find("{*}TiffData") is not None][series]
    planes = pixels.findall("{*}Plane")
    first = min(planes, key=lambda plane: int(plane.get("TheZ", 0))).attrib if planes else {}
    rulers = [_ruler("t", pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))]
    for name, axis in zip(SPACE, "XYZ", strict=True):
        unit = pixels.get(f"PhysicalSize{axis}Unit", _MICRONS)
        if ruler := _ruler(name, pixels.get(f"PhysicalSize{axis}"), unit):
            scale = ratio(unit_named(first.get(f"Position{axis}Unit")), ruler.unit)
            rulers.append(
                ruler._replace(edge=float(first.get(f"Position{axis}", 0)) * (scale or 0))
            )
    if in_place and not all(_lies_on(plane.attrib, rulers) for plane in planes):
        spec = leaving_out(spec, "the positions of OME's planes")
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    if any(root.find(f"{{*}}{part}") is not None for part in _OTHER_OME_PARTS):
        spec = leaving_out(spec, "OME's record of the experiment")
    return _described(spec, OME, rulers, names)


def describe_imagej(spec: ArraySpec, file: TiffFile, page: TiffPage) -> ArraySpec:
    said: Mapping[str, Any] = file.imagej_metadata or {}
    rulers = [_ruler("t", said.get("finterval"), said.get("tunit", "s"))]
    if (unit := said.get("unit")) not in ("pixel", "pixels"):
        # Without a unit, a resolution of 1 is only the default of its tag.
        across, down = (
            1 / dots if dots and (unit or dots != 1) else None for dots in page.resolution
        )
        depth = said.get("spacing", 1 if unit and "Z" in (spec.names or ()) else None)
        for name, size in zip(SPACE, (across, down, depth), strict=True):
            if ruler := _ruler(name, size, said.get(f"{name}unit", unit)):
                rulers.append(ruler._replace(edge=0 - said.get(f"{name}origin", 0) * ruler.spacing))
    labels, count = said.get("Labels"), said.get("channels", 1)
    # Labels are of planes. They name the channels if they repeat with those.
    is_periodic = isinstance(labels, list) and labels[count:] == labels[:-count]
    if {"LUTs", "ROI", "Overlays"} & set(said):
        spec = leaving_out(spec, "ImageJ's colour tables and overlays")
    return _described(spec, IMAGEJ, rulers, labels[:count] if labels and is_periodic else [])


def describe_metamorph(spec: ArraySpec, file: TiffFile) -> ArraySpec:
    said: Mapping[str, Any] = file.stk_metadata or {}
    unit = said.get("CalibrationUnits")
    rulers = [_ruler("z", next(iter(said.get("ZDistance", ())), None), unit)]
    if said.get("SpatialCalibration"):
        rulers += [_ruler(name, said.get(f"{name.upper()}Calibration"), unit) for name in "xy"]
    return _described(spec, OME, rulers, [])


def describe_slide(spec: ArraySpec, page: TiffPage) -> ArraySpec:
    """Read the microns per pixel from Aperio's description, or else from the resolution."""
    sizes: list[Any] = [None, None]
    if said := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        sizes = [said[1].replace(",", ".")] * 2
    elif page.resolutionunit == RESUNIT.CENTIMETER:
        sizes = [1e4 / dots if dots else None for dots in page.resolution]
    rulers = [_ruler(name, size, _MICRONS) for name, size in zip("xy", sizes, strict=True)]
    return _described(spec, OME, rulers, []) if any(rulers) else spec


def ome_settings(spec: ArraySpec, letters: str) -> dict[str, Any]:
    """Return tifffile's keywords for frames, H, W and C. The frames' axes have these letters."""
    metadata: dict[str, Any] = {"axes": _axes(spec, letters)}
    planes = list(itertools.product(*map(range, spec.shape[:-3])))
    for name, ruler in _rulers(spec, letters).items():
        key = "TimeIncrement" if name == "t" else f"PhysicalSize{name.upper()}"
        unit = {"inch": "in"}.get(ruler.unit or "", ruler.unit)
        if not long_name(ruler.unit):
            unit = None if name == "t" else "reference frame"
        metadata |= {key: abs(ruler.spacing)} | ({f"{key}Unit": unit} if unit else {})
        if name != "t" and (edge := _edge(ruler)):
            axis = letters.find(name.upper())
            edges = [edge + (axis >= 0 and plane[axis]) * abs(ruler.spacing) for plane in planes]
            position = f"Position{name.upper()}"
            metadata.setdefault("Plane", {}).update(
                {position: edges, f"{position}Unit": [unit] * len(planes)}
            )
    if spec.shape[-1] == 1 and any(channel.name for channel in spec.channels or ()):
        metadata["Channel"] = [
            {"Name": xml_text(c.name)} if c.name else {} for c in spec.channels or ()
        ]
    return {"ome": True, "metadata": metadata}


def imagej_settings(spec: ArraySpec, letters: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": letters + "YXS"}
    rulers = _rulers(spec, letters)
    for name, ruler in rulers.items():
        # The description is ASCII, and ImageJ reads "um" as micrometres.
        unit = (ruler.unit or "").replace("µ", "u").encode("ascii", "ignore").decode()
        if name == "t":
            metadata |= {"finterval": abs(ruler.spacing)} | ({"tunit": unit} if unit else {})
            continue
        if unit and metadata.setdefault("unit", unit) != unit:
            metadata[f"{name}unit"] = unit
        if edge := _edge(ruler):
            metadata[f"{name}origin"] = -edge / abs(ruler.spacing)
    if "z" in rulers:
        metadata["spacing"] = abs(rulers["z"].spacing)
    if spec.shape[-1] == 1 and any(channel.name for channel in spec.channels or ()):
        names = [xml_text(channel.name or "") for channel in spec.channels or ()]
        metadata["Labels"] = names * (math.prod(spec.shape[:-3]) // len(names))
    dots = tuple(1 / abs(rulers[name].spacing) if name in rulers else 1 for name in "xy")
    return {
        "imagej": True,
        "shape": spec.shape,  # with the samples, or tifffile takes a width of 1 for them
        "metadata": metadata,
        "resolution": dots,
        "resolutionunit": "NONE",
    }


def named_stack_settings(spec: ArraySpec, letters: str) -> dict[str, Any]:
    return {"metadata": {"axes": _axes(spec, letters)}}


def _lies_on(plane: Mapping[str, str], rulers: list[Ruler | None]) -> bool:
    """Tell whether the rulers put a plane where OME-XML does, so that an output keeps its place."""
    for name, axis in zip(SPACE, "XYZ", strict=True):
        if (position := plane.get(f"Position{axis}")) is None:
            continue
        ruler = next((each for each in rulers if each and each.name == name), None)
        scale = ruler and ratio(unit_named(plane.get(f"Position{axis}Unit")), ruler.unit)
        if ruler and scale:
            expected = ruler.edge + ruler.spacing * (axis == "Z") * int(plane.get("TheZ", 0))
            if abs(float(position) * scale - expected) > ruler.spacing * _POSITION_TOLERANCE:
                return False
        elif float(position):
            return False
    return True


def _ruler(name: str, size: Any, unit: object) -> Ruler | None:
    if size is None or not 0 < (size := abs(float(size))) < math.inf:
        return None
    unit = None if unit in ("reference frame", PIXEL) else unit_named(unit)
    return Ruler(name, size, -size / 2 if name == "t" else 0.0, unit)


def _described(
    spec: ArraySpec, flavor: str, rulers: list[Ruler | None], names: list[str | None]
) -> ArraySpec:
    by_axis = {_AXES[ruler.name]: ruler for ruler in rulers if ruler}
    axis = spec.axis_named("C")
    count = 1 if axis is None else spec.shape[axis]
    if axis != len(spec.shape) - 1 and len(names) != count:
        names = [None] * count
    if len(names) == count and (count > 1 or any(names)):
        spec = spec._replace(channels=tuple(Channel(name=name or None) for name in names))
    coordinates = Coordinates.of(spec.names or (), by_axis) if by_axis else spec.coordinates
    return spec._replace(coordinates=coordinates, storage=spec.storage._replace(flavor=flavor))


def _axes(spec: ArraySpec, letters: str) -> str:
    return letters + ("YXS" if spec.shape[-1] > 1 else "YX")


def _rulers(spec: ArraySpec, letters: str) -> dict[str, Ruler]:
    """Return the rulers by the name of what they measure in the file."""
    stored = dict(zip(letters.lower() + "yx", spec.rulers, strict=False))
    if spec.coordinates:
        stored = {ruler.name: ruler for ruler in spec.coordinates.dropped} | stored
    return {name: r for name in _AXES if (r := stored.get(name)) and r.unit != PIXEL}


def _edge(ruler: Ruler) -> float:
    """Return where an axis starts, measured backwards if it is flipped: sizes must be positive."""
    return ruler.edge * math.copysign(1, ruler.spacing)
