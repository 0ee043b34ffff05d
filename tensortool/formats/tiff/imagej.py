"""Translating between a spec and the description of an ImageJ stack."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPage

from tensortool.core.coordinates import SPACE, Ruler
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, Channel
from tensortool.formats.fit import Arrangement
from tensortool.formats.format import Holds, ReadOptions
from tensortool.formats.metadata import Fate
from tensortool.formats.tiff import fates, microscopy
from tensortool.formats.tiff.microscopy import along, entry_at, planes_of, ruler_of
from tensortool.steps.values import Pointwise

TYPES = ("uint8", "uint16", "int16", "float32")

_ORDER = "TZC"
# ImageJ holds a signed 16-bit value as an unsigned one that is this much greater.
_SIGNED_ZERO = 1 << 15
_STRAIGHT_LINE = 0  # its number among the functions of value calibration
_NO_UNIT = "Gray Value"
_COEFFICIENTS = ("c0", "c1", "c2", "c3", "c4", "c5")
_LUT_SHAPE = (3, 256)


def describe(spec: ArraySpec, file: TiffFile, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """Account for ImageJ's description and for its tag."""
    said = dict(file.imagej_metadata or {})
    lengths = [said.get(key, 1) for key in ("frames", "slices", "channels")]
    if spec.palette is None and page.colormap is not None:
        said.setdefault("LUTs", (page.colormap >> 8).astype(np.uint8))
    luts = [lut.tobytes() for lut in _entries(said.pop("LUTs", []))]
    colors = [_color_of(lut) for lut in luts]
    if not all(colors):
        said["LUTs"] = along(spec, "C", {(0, 0, c): lut for c, lut in enumerate(luts)})
    if "Labels" in said:
        said["Labels"] = _labels(spec, _entries(said["Labels"]), lengths)
    if isinstance(said.get("Properties"), dict):
        said["Properties"] = tuple(said["Properties"].items())

    # What must be taken from a number of ImageJ's to give one of the array.
    shift = _SIGNED_ZERO if spec.dtype == np.int16 else 0
    line = said.get("cf"), said.get("c0"), said.get("c1")
    calibration = {"unit": None if said.get("vunit") == _NO_UNIT else said.get("vunit")}
    if line == (_STRAIGHT_LINE, -_SIGNED_ZERO, 1) and spec.dtype == np.uint16 and not spec.nodata:
        said["signed"], shift = True, _SIGNED_ZERO
    if said.get("cf") == _STRAIGHT_LINE:
        scale = float(said.get("c1", 1))
        calibration |= {"scale": scale, "offset": float(said.get("c0", 0)) + shift * scale}
    elif "cf" in said:
        said["curve"] = tuple((key, said[key]) for key in ("cf", *_COEFFICIENTS) if key in said)
        calibration["unit"] = said.get("vunit", _NO_UNIT)
    calibration["unit"] = calibration["unit"] and str(calibration["unit"])

    limits = said.get("Ranges") or [said.get("min"), said.get("max")]
    windows = [
        None if low is None or high is None else (low - shift, high - shift)
        for low, high in zip(limits[::2], limits[1::2], strict=False)
    ]
    channels = [
        {"color": _at(colors, c), "window": _at(windows, c if "Ranges" in said else 0)}
        | calibration
        for c in range(lengths[-1] if page.samplesperpixel == 1 else 0)
    ]
    kept = (Fate.CARRIED, Fate.PRIVATE)
    for key in [key for key in said if fates.IMAGEJ.fate(key) in kept]:
        if said[key] is None or isinstance(said[key], list):
            del said[key]
            spec = spec.leaving_out(fates.IMAGEJ.title(key))
    spec = fates.IMAGEJ.account(spec, said, options)
    return microscopy.described(spec, microscopy.IMAGEJ, _rulers(spec, said, page), channels)


def _entries(value: Any) -> list[Any]:
    """tifffile gives a list of one as its entry."""
    return value if isinstance(value, list) else [value]


def _at(entries: list[Any], position: int) -> Any:
    return entries[position] if position < len(entries) else None


def _labels(spec: ArraySpec, labels: list[str], lengths: list[int]) -> Any:
    if spec.names and spec.names[:2] == ("N", "H"):  # it does not say what its planes are
        spec, lengths = spec._replace(names=("Z", *spec.names[1:])), [1, spec.shape[0], 1]
    places = itertools.product(*map(range, lengths))
    return along(spec, _ORDER, dict(zip(places, labels, strict=False)))


def _rulers(spec: ArraySpec, said: Mapping[str, Any], page: TiffPage) -> list[Ruler | None]:
    rulers = [ruler_of("t", said.get("finterval"), said.get("tunit", "s"))]
    if (unit := said.get("unit")) not in ("pixel", "pixels"):
        # Without a unit, a resolution of 1 is only the default of its tag.
        across, down = (
            1 / dots if dots and (unit or dots != 1) else None for dots in page.resolution
        )
        depth = said.get("spacing", 1 if unit and "Z" in (spec.names or ()) else None)
        for name, size in zip(SPACE, (across, down, depth), strict=True):
            if ruler := ruler_of(name, size, said.get(f"{name}unit", unit)):
                rulers.append(ruler._replace(edge=0 - said.get(f"{name}origin", 0) * ruler.spacing))
    return rulers


def _ramp(color: str) -> Array:
    """Return the colour table that runs from black to a colour."""
    levels = np.outer(list(bytes.fromhex(color)), np.arange(256)) / 255
    return np.rint(levels).astype(np.uint8)


def _color_of(lut: bytes) -> str | None:
    """Undo `_ramp`, or return None for a colour table of another kind."""
    table = np.frombuffer(lut, np.uint8).reshape(_LUT_SHAPE)
    color = table[:, -1].tobytes().hex().upper()
    return color if np.allclose(table, _ramp(color), rtol=0, atol=1) else None


@dataclass(frozen=True)
class _SwapSign(Pointwise):
    """Turns ImageJ's unsigned numbers into the signed ones that they stand for, or back."""

    dtype: str

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=np.dtype(self.dtype))

    def apply(self, values: Array, note: Note) -> Array:
        return (values.view(np.uint16) ^ np.uint16(_SIGNED_ZERO)).view(self.dtype)


def signing_steps(spec: ArraySpec) -> tuple[Pointwise, ...]:
    return (_SwapSign("int16"),) if "signed" in fates.IMAGEJ.carried(spec) else ()


def unsigning_steps(spec: ArraySpec) -> tuple[Pointwise, ...]:
    """Store a signed stack as its input was stored."""
    is_same = spec.dtype == np.int16 and spec.nodata is None
    return (_SwapSign("uint16"),) if is_same and signing_steps(spec) else ()


def fits(spec: ArraySpec, arrangement: Arrangement) -> bool:
    if arrangement.axes[-1] is None:
        return spec.dtype.name in TYPES
    return spec.dtype.name == "uint8" and spec.shape[-1] == 3 and spec.channels is None


def ordered(arrangement: Arrangement, letters: str) -> tuple[Arrangement, str]:
    """Put the axes of the frames, which have these letters, in ImageJ's order."""
    axes = dict(zip(letters, arrangement.axes, strict=False))
    letters = "".join(letter for letter in _ORDER if letter in axes)
    return Arrangement((*map(axes.get, letters), *arrangement.axes[-3:])), letters


def holds(spec: ArraySpec) -> Holds:
    """Return what ImageJ can say of this array, besides the size and the place of its samples."""
    held = Holds.TIME_STEP | Holds.CHANNEL_COLORS
    if all(channel.window for channel in spec.channels or ()):
        held |= Holds.DISPLAY_WINDOWS
    return held | Holds.BAND_SCALES if _calibration(spec) else held


def _calibration(spec: ArraySpec) -> Channel | None:
    """Return the one calibration of all channels, if ImageJ would apply it: not to floats."""
    found = {Channel(scale=c.scale, offset=c.offset, unit=c.unit) for c in spec.channels or ()}
    if len(found) > 1 or spec.dtype.kind == "f":
        return None
    return next(iter(found), Channel())


def settings(spec: ArraySpec, letters: str, is_signed: bool) -> dict[str, Any]:
    """Return tifffile's keywords for frames, H, W and C. The frames' axes have these letters."""
    metadata: dict[str, Any] = {"axes": letters + "YXS"}
    rulers = microscopy.stored_rulers(spec, letters)
    rulers = {name: microscopy.unflipped(ruler) for name, ruler in rulers.items()}
    for name, ruler in rulers.items():
        unit = _ascii(ruler.unit or "")
        if name == "t":
            metadata |= {"finterval": ruler.spacing} | ({"tunit": unit} if unit else {})
            continue
        if unit and metadata.setdefault("unit", unit) != unit:
            metadata[f"{name}unit"] = unit
        if ruler.edge:
            metadata[f"{name}origin"] = -ruler.edge / ruler.spacing
    if "z" in rulers:
        metadata["spacing"] = rulers["z"].spacing
    metadata |= _of_values(spec, letters, is_signed)
    luts = metadata.get("LUTs", ())
    # ImageJ looks for the table of a lone channel in TIFF's own tag. With 8 bits that is a palette.
    has_colormap = len(luts) == 1 and spec.dtype != np.uint8
    return {
        "imagej": True,
        "shape": spec.shape,  # with the samples, or tifffile takes a width of 1 for them
        "metadata": metadata,
        "resolution": tuple(1 / rulers[name].spacing if name in rulers else 1 for name in "xy"),
        "resolutionunit": "NONE",
        **({"colormap": luts[0].astype(np.uint16) * 257} if has_colormap else {}),
    }


def _of_values(spec: ArraySpec, letters: str, is_signed: bool) -> dict[str, Any]:
    """Return the keys that say what the values mean, and how they are shown."""
    said, channels = fates.IMAGEJ.carried(spec), spec.channels or ()
    shift = _SIGNED_ZERO if is_signed else 0
    is_shifted, curve = said.pop("signed", False) and is_signed, said.pop("curve", ())
    line = _calibration(spec) or Channel()
    if curve and line.unit:  # a step that changes what the values mean takes their unit away
        said |= dict(curve) | {"vunit": _ascii(line.unit)}
    elif line != Channel() or is_shifted:
        said |= {"cf": _STRAIGHT_LINE, "c0": line.offset - shift * line.scale, "c1": line.scale}
        said["vunit"] = _ascii(line.unit or _NO_UNIT)
    if channels and all(channel.window for channel in channels):
        limits = [limit + shift for channel in channels for limit in channel.window or ()]
        said |= {"min": limits[0], "max": limits[1]} | ({"Ranges": limits} if limits[2:] else {})
    if "LUTs" in said:
        luts = (entry_at(said["LUTs"], [c] * len(letters)) for c in range(len(channels) or 1))
        said["LUTs"] = [
            np.frombuffer(lut, np.uint8).reshape(_LUT_SHAPE) if lut else _ramp("FFFFFF")
            for lut in luts
        ]
    elif any(channel.color for channel in channels):
        said["LUTs"] = [_ramp(channel.color or "FFFFFF") for channel in channels]
    if "Labels" in said:
        said["Labels"] = [entry_at(said["Labels"], plane) or "" for plane in planes_of(spec)]
    if "Properties" in said:
        said["Properties"] = dict(said["Properties"])
    return said


def _ascii(unit: str) -> str:
    """Spell a unit for the description, which is ASCII. ImageJ reads "um" as micrometres."""
    spelt = unit.replace("µ", "u")
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in spelt)
