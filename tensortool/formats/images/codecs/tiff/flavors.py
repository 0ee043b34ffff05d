"""Choose what kind of TIFF an array becomes: a picture, a GeoTIFF, an OME-TIFF or ImageJ's."""

from collections.abc import Callable
from typing import NamedTuple

from tensortool.core.axes import SLICES
from tensortool.core.coordinates import INCH
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.images.arranging import Arrangement, named_plane
from tensortool.formats.images.codecs.tiff import geo, metadata, microscopy
from tensortool.formats.images.codecs.tiff.sinks import Settings
from tensortool.formats.meaning import TAGS, Meaning

_BANDS = Meaning.NO_DATA_VALUE | Meaning.CHANNEL_NAMES | Meaning.BAND_ROLES | Meaning.BAND_SCALES
_STACK = _BANDS | Meaning.RESOLUTION | Meaning.SPACING | Meaning.POSITION | Meaning.TIME_STEP
_LETTERS = {"T": "T", SLICES: "Z", "D": "Z", "C": "C"}
_IMAGEJ_ORDER = "TZC"
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_OME_TYPES = (
    *_IMAGEJ_TYPES,
    "bool",
    "int8",
    "int32",
    "uint32",
    "float64",
    "complex64",
    "complex128",
)


class Flavor(NamedTuple):
    name: str
    arrangement: Arrangement
    holds: Meaning
    # Gives tifffile's keywords, for the spec of frames, H, W and C.
    settings: Callable[[ArraySpec], Settings]


def flavor_for(spec: ArraySpec, path: str, note: Note) -> Flavor:
    coordinates, own = spec.coordinates, spec.storage.flavor
    is_geo = coordinates is not None and coordinates.tag("geo_keys") is not None
    is_measured = coordinates is not None and not (is_geo or coordinates.is_resolution)
    is_named_ome = path.lower().endswith((".ome.tif", ".ome.tiff"))
    if is_named_ome and spec.dtype.name not in _OME_TYPES:
        raise FormatError(
            f"OME-TIFF cannot hold {spec.dtype}",
            hint="choose another --dtype, or write a plain .tif",
        )
    if (own or is_measured or is_named_ome) and (stack := _stack(spec)):
        arrangement, letters = stack
        if not is_named_ome and own == microscopy.IMAGEJ and _fits_imagej(spec, arrangement):
            frames = sorted(zip(letters, arrangement.axes, strict=False), key=_imagej_place)
            ordered = "".join(letter for letter, _ in frames)
            arrangement = Arrangement((*(axis for _, axis in frames), *arrangement.axes[-3:]))
            return Flavor("ImageJ", arrangement, _STACK, _with(microscopy.imagej_settings, ordered))
        if not is_named_ome and own == microscopy.NAMED_STACK:
            settings = _with(microscopy.named_stack_settings, letters)
            return Flavor("TIFF", arrangement, _BANDS | Meaning.RESOLUTION, settings)
        if spec.dtype.name in _OME_TYPES:
            if own == microscopy.IMAGEJ and not is_named_ome:
                note(
                    f"ImageJ's kind of TIFF cannot hold this {spec.dtype} result, so it is OME-TIFF"
                )
            return Flavor("OME-TIFF", arrangement, _STACK, _with(microscopy.ome_settings, letters))
    arrangement = Arrangement.for_image(spec, note)
    if is_geo and set(arrangement.axes[-3:-1]) <= {a for a, r in enumerate(spec.rulers) if r}:
        return Flavor("GeoTIFF", arrangement, ~TAGS, _geo_settings)
    return Flavor("TIFF", arrangement, _BANDS | Meaning.RESOLUTION, _picture_settings)


def _stack(spec: ArraySpec) -> tuple[Arrangement, str] | None:
    """Arrange the array as planes along T, Z and C, if it can be. Only a last C is interleaved."""
    if (plane := named_plane(spec)) is None or spec.names is None or not spec.size:
        return None
    last = len(spec.shape) - 1
    samples = last if spec.names[-3:] == ("H", "W", "C") else None
    frames = [axis for axis in range(last + 1) if axis not in (*plane, samples)]
    taken = [_LETTERS.get(spec.names[axis] or "") for axis in frames]
    spare = (letter for letter in "ZTC" if letter not in taken)
    letters = "".join(letter or next(spare, "") for letter in taken)
    if len(set(letters)) < len(frames):
        return None
    return Arrangement((*frames, *plane, samples)), letters


def _imagej_place(frame: tuple[str, int | None]) -> int:
    return _IMAGEJ_ORDER.index(frame[0])


def _fits_imagej(spec: ArraySpec, arrangement: Arrangement) -> bool:
    if arrangement.axes[-1] is None:
        return spec.dtype.name in _IMAGEJ_TYPES
    return spec.dtype.name == "uint8" and spec.shape[-1] == 3 and spec.channels is None


def _with(
    settings: Callable[[ArraySpec, str], Settings], letters: str
) -> Callable[[ArraySpec], Settings]:
    def of_stack(spec: ArraySpec) -> Settings:
        # GDAL takes each plane for a file of its own, so channels that are planes are not bands.
        plane = spec._replace(channels=None) if "C" in letters else spec
        return _picture_settings(plane) | settings(spec, letters)

    return of_stack


def _picture_settings(spec: ArraySpec) -> Settings:
    settings: Settings = {"extratags": metadata.tags_for(spec)}
    rows, columns = spec.rulers[-3:-1]
    if rows and columns and rows.unit == columns.unit == INCH:
        dots = 1 / abs(columns.spacing), 1 / abs(rows.spacing)
        settings |= {"resolution": dots, "resolutionunit": "INCH"}
    return settings


def _geo_settings(spec: ArraySpec) -> Settings:
    rows, columns = spec.rulers[-3:-1]
    assert spec.coordinates is not None
    assert rows is not None
    assert columns is not None
    return {"extratags": geo.tags_for(spec.coordinates, rows, columns) + metadata.tags_for(spec)}
