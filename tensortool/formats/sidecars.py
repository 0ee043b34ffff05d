"""The files beside a picture that belong to it: world files, .prj, and GDAL's .aux.xml and .msk.

`registry.sidecars_of` finds them by their names, so that a picture with none never comes here.
Where they and the picture disagree, GDAL's order decides.
"""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree

import numpy as np

from tensortool.core.coordinates import PIXEL, Ruler
from tensortool.core.pipeline import Input, Source
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import ArraySpec, Channel, nodata_of
from tensortool.errors import FileError, FormatError, TensorToolError
from tensortool.formats.fit import Arrangement
from tensortool.formats.format import AS_STORED, ON_A_MAP, Holds, ReadOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.registry import BY_SUFFIX, FormatEntry, Sidecar, format_named, sidecar_names
from tensortool.formats.tiff import geo, tags
from tensortool.formats.tiff.sources import masked
from tensortool.formats.tiff.systems import GeoKeys
from tensortool.formats.tiff.tags import Item
from tensortool.steps.values import Pointwise
from tensortool.system.output import Output
from tensortool.system.streams import Stream, open_stream

# The parts of an .aux.xml file. Those of metadata have their fates among GDAL's items.
_AUX = Fates(
    "aux",
    ".aux.xml element",
    changed=[
        *("SRS", "GeoTransform", "Metadata", "PAMRasterBand", "NoDataValue"),
        *("Description", "UnitType", "Scale", "Offset", "ColorInterp"),
    ],
    stale=["Histograms"],
)
_ROLES = {
    "Description": "description",
    "UnitType": "unittype",
    "Scale": "scale",
    "Offset": "offset",
    "ColorInterp": "colorinterp",
}
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?"
_GDAL_READS_WORLD_FILE = ("png", "jpeg", "tiff", "gif", "bmp")
_SHAPEFILE = ".shp"  # which has a .prj too
_MOST_TEXT_BYTES = 64 << 20


def with_sidecars(
    input: Input, path: str, names: Sequence[str], options: ReadOptions, note: Note
) -> Input:
    """Add what the sidecars of these names say to a picture, and name those that are not read."""
    folder, kinds = os.path.dirname(path), sidecar_names(os.path.basename(path))
    paths: dict[Sidecar, str] = {}
    for name in names:
        paths.setdefault(kinds[name], os.path.join(folder, name))
    unread = [name for name in names if kinds[name] is Sidecar.UNKNOWN]
    source, spec = input.source, input.source.spec
    if not _is_whole_picture(spec, options):
        unread, paths = [name for name in names if kinds[name] is not Sidecar.STALE], {}
    # By their endings, so that a folder of such pictures gets one note.
    stem = os.path.splitext(os.path.basename(path))[0]
    spec = spec.leaving_out(*(f"its {name.removeprefix(stem)} file" for name in unread))
    affine = system = prj = None
    if Sidecar.WORLD in paths:
        with _naming(paths[Sidecar.WORLD]):
            affine = _read_world(_text(paths[Sidecar.WORLD]))
    keys, inner = geo.keys_of(spec.coordinates), _affine_of(spec, ("H", "W"))
    if Sidecar.PRJ in paths:
        with _naming(paths[Sidecar.PRJ]):
            prj = _text(paths[Sidecar.PRJ])
            system = None if keys and keys.system else _checked_system(prj)
    if inner is not None:
        affine = None
    if Sidecar.AUX in paths:
        with _naming(paths[Sidecar.AUX]):
            root = _read_xml(_text(paths[Sidecar.AUX]))
            spec = _with_bands(spec, root, options)
            system = _checked_system(root.findtext("SRS", "")) or system
            # Of a PNG file alone, GDAL prefers the world file.
            text = root.findtext("GeoTransform")
            if text and (affine is None or input.format != "png"):
                affine = _matrix(np.reshape(_numbers(text), (2, 3))[:, (1, 2, 0)])
    if affine is not None or system:
        spec = _placed(spec, inner if affine is None else affine, system)
    if prj and spec.coordinates:  # a resize does not change it, so an output gets a copy
        coordinates = spec.coordinates._replace(tags=(*spec.coordinates.tags, ("prj", prj)))
        spec = spec._replace(coordinates=coordinates)
    is_told = spec != source.spec or Sidecar.WORLD in paths  # many an .aux.xml has only statistics
    if is_told:
        had = tuple(kind.name for kind in paths)
        source.spec = spec._replace(storage=spec.storage._replace(sidecars=had))
    if Sidecar.MASK in paths:
        with _naming(paths[Sidecar.MASK]):
            mask = _read_mask(paths[Sidecar.MASK], input)
        source = masked(source, mask, options, note)
    steps = tags.nodata_steps(source.spec) + input.steps
    if is_told or Sidecar.MASK in paths:
        input = input._replace(draft=None, levels=None)
    return input._replace(source=source, steps=steps)


def _is_whole_picture(spec: ArraySpec, options: ReadOptions) -> bool:
    """Tell whether an array is what sidecars describe: no smaller level, and no microscope's."""
    coordinates = spec.coordinates
    is_free = not coordinates or coordinates.is_resolution or geo.keys_of(coordinates) is not None
    return is_free and options.key in (None, "0") and {"H", "W"} <= set(spec.names or ())


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Report whatever is wrong with a sidecar under its own name."""
    try:
        yield
    except (ValueError, OSError, ElementTree.ParseError, TensorToolError) as error:
        raise FormatError(
            f"its sidecar {os.path.basename(path)} is damaged or unsupported: {error}",
            hint="correct that file, or move it away",
        ) from error


def _text(path: str) -> str:
    with open_stream(path) as stream:
        data = stream.read_rest(_MOST_TEXT_BYTES)
    if b"\0" in data:
        raise ValueError("it holds NUL bytes; if it is UTF-16, save it as UTF-8")
    return data.decode("utf-8-sig").strip()


def _numbers(text: str) -> list[float]:
    """Read the six numbers of a transform. A comma is a decimal one, unless they are a list."""
    words = text.replace(", ", " ").split() if len(text.split()) > 1 else text.split(",")
    words = [word.removesuffix(",") for word in words]
    if bad := [word for word in words if not re.fullmatch(_NUMBER, word)]:
        raise ValueError(f"{bad[0][:40]!r} is not a number")
    if len(words) != 6:
        raise ValueError(f"a transform has 6 numbers, not {len(words)}")
    if any("," in word for word in words) and any("." in word for word in words):
        raise ValueError("its numbers have both commas and points, so a comma is ambiguous")
    return [float(re.sub("[dD]", "e", word.replace(",", "."))) for word in words]


def _matrix(rows: np.ndarray) -> np.ndarray:
    matrix = np.vstack([rows, (0, 0, 1)])
    geo.on_map(matrix, GeoKeys())  # refuses one that gives the pixels no size
    return matrix


def _read_world(text: str) -> np.ndarray:
    """Parse a world file, which lists its matrix by columns, for the first pixel's centre."""
    matrix = _matrix(np.reshape(_numbers(text), (3, 2)).T)
    matrix[:2, 2] -= matrix[:2, :2] @ (0.5, 0.5)
    return matrix


def _world_text(affine: np.ndarray) -> str:
    numbers = (*affine[:2, :2].T.flat, *(affine[:2] @ (0.5, 0.5, 1)))
    return "".join(f"{np.format_float_positional(n + 0.0, trim='0')}\n" for n in numbers)


def _checked_system(text: str) -> str | None:
    return text.strip() if text.strip() and GeoKeys.of_text(text.strip()) else None


def _placed(spec: ArraySpec, affine: np.ndarray | None, system: str | None) -> ArraySpec:
    """Give a picture a transform or a reference system, and keep what else its own tags say."""
    old = spec.coordinates
    keys = GeoKeys.of_text(system) if system else geo.keys_of(old) or GeoKeys()
    kept = {name: value for name, value in (old.tags if old else ()) if name != "geo_keys"}
    if affine is not None and kept.pop("tie_points", None):
        spec = spec.leaving_out("its control points")
    plane = geo.on_map(affine, keys, **kept, wkt=system, is_beside=geo.keys_of(old) is None)
    if old and "rpc" in kept and (rows := old.ruler("y")) and (columns := old.ruler("x")):
        plane = geo.with_camera(plane, geo.camera_of(old, rows, columns))
    return geo.placed(plane, spec)


def _affine_of(spec: ArraySpec, plane: Iterable[str | int | None]) -> np.ndarray | None:
    """Return the transform of the rows and columns along these axes, if they are on a map."""
    rulers: list[Ruler] = []
    for label in plane:
        axis = spec.axis_named(label) if isinstance(label, str) else label
        if axis is None or (ruler := spec.rulers[axis]) is None or ruler.unit == PIXEL:
            return None
        rulers.append(ruler)
    if spec.coordinates is None or geo.keys_of(spec.coordinates) is None:
        return None
    return geo.affine_of(spec.coordinates, *rulers)


def _read_xml(text: str) -> ElementTree.Element:
    root = ElementTree.fromstring(text or "<PAMDataset/>")
    if root.tag != "PAMDataset":
        raise ValueError("it is not GDAL's PAMDataset")
    return root


def _with_bands(spec: ArraySpec, root: ElementTree.Element, options: ReadOptions) -> ArraySpec:
    """Account for all of an .aux.xml file but its coordinates."""
    items, bands = list(_items(root, None)), root.findall("PAMRasterBand")
    for band in bands:
        items += _items(band, int(band.get("band", 1)) - 1)
    axis = spec.axis_named("C")
    count = 1 if axis is None else spec.shape[axis]
    spec = tags.with_items(spec, items, count, options)
    markers = [tags.parse_nodata(band.findtext("NoDataValue", "")) for band in bands]
    if len(given := {marker for marker in markers if marker is not None}) > 1:
        if options.nodata is None:
            raise ValueError("its bands differ in their no-data values; give one with --nodata")
    elif given:
        spec = spec._replace(nodata=given.pop())
    parts = {part.tag: None for parent in (root, *bands) for part in parent}
    return _AUX.account(spec, parts, options)


def _items(parent: ElementTree.Element, band: int | None) -> Iterator[Item]:
    for part in parent:
        if part.tag in _ROLES:
            yield Item(part.tag, (part.text or "").strip(), band, role=_ROLES[part.tag])
        elif part.tag == "Metadata":
            for item in part:
                name = item.get("key", item.tag.rpartition("}")[2])
                yield Item(name, item.text or "", band, part.get("domain", ""))


def _read_mask(path: str, picture: Input) -> Source | None:
    """Return the mask of all bands, or None if each band has its own or the colours are changed."""
    with open(path, "rb") as file:
        stream = Stream(io.BytesIO(file.read()))
    mask = next(format_named("tiff").load().open(stream, AS_STORED, ignore)).source
    sizes = dict(zip(picture.source.spec.names or (), picture.source.spec.shape, strict=True))
    own = dict(zip(mask.spec.names or (), mask.spec.shape, strict=False))
    if (own.get("H"), own.get("W")) != (sizes["H"], sizes["W"]):
        raise ValueError("it is of another size than the picture")
    recolors = any(isinstance(step, Pointwise) for step in picture.steps)
    return mask if len(own) == 2 and not recolors else None


def own_sidecars(path: str, names: Sequence[str]) -> tuple[str, ...]:
    """Leave out those of a picture's sidecars that another file of the same stem has too."""
    folder, name = os.path.split(path)
    if not (names and _may_have_sidecars(name)):
        return ()
    stem, suffix = os.path.splitext(name)
    others = (
        stem + spelt
        for other in (*BY_SUFFIX, _SHAPEFILE)
        for spelt in (other, other.upper())
        if other != suffix.lower() and os.path.isfile(os.path.join(folder, stem + spelt))
    )
    shared = set().union(*map(sidecar_names, filter(_may_have_sidecars, others)))
    return tuple(name for name in names if name not in shared)


def _may_have_sidecars(name: str) -> bool:
    format = BY_SUFFIX.get(os.path.splitext(name)[1].lower())
    with contextlib.suppress(FormatError):  # its library is not installed
        return format is None or not format.load().abilities.arrays
    return True


def are_written(path: str, spec: ArraySpec, format: FormatEntry, found: Iterable[str]) -> bool:
    """Tell whether the sidecars `found` beside an output include all that it needs."""
    kinds = sidecar_names(os.path.basename(path))
    return _planned(path, spec, format)[1].keys() - {Sidecar.PRJ} <= set(map(kinds.get, found))


def _planned(
    path: str, spec: ArraySpec, format: FormatEntry
) -> tuple[ArraySpec, dict[Sidecar, str]]:
    """Return the spec of what the picture itself must hold, and the text of each sidecar."""
    kinds = set(sidecar_names(os.path.basename(path)).values())
    if not kinds or format.load().abilities.arrays:
        return spec, {}
    had, texts = spec.storage.sidecars, {}
    *_, rows, columns, bands = Arrangement.for_image(spec, ignore).axes
    affine, coordinates = _affine_of(spec, (rows, columns)), spec.coordinates
    keys = geo.keys_of(coordinates)
    if coordinates and affine is not None and Sidecar.WORLD.name in had:
        texts[Sidecar.WORLD] = _world_text(affine)
        if prj := coordinates.tag("prj"):
            texts[Sidecar.PRJ] = prj
    # TIFF has tags for all the rest. But GeoTIFF's would make a scan's white the number 1.
    if format.name == "tiff" and not (spec.storage.is_bilevel and spec.bit_value > 1):
        return spec, texts

    root, holds = ElementTree.Element("PAMDataset"), format.load().abilities.holds
    if coordinates and keys is not None and affine is not None and ON_A_MAP not in holds:
        code = coordinates.system if (coordinates.system or "").startswith("EPSG:") else None
        if system := coordinates.tag("wkt") or keys.wkt or code:
            ElementTree.SubElement(root, "SRS").text = system
        elif coordinates.system:
            spec = spec.leaving_out("its reference system")
        if Sidecar.WORLD not in texts or format.name not in _GDAL_READS_WORLD_FILE:
            numbers = affine[:2, (2, 0, 1)].ravel().tolist()
            ElementTree.SubElement(root, "GeoTransform").text = ", ".join(map(repr, numbers))
        spec = spec.leaving_out(*["its camera model"] * bool(coordinates.tag("rpc")))
        spec = spec._replace(coordinates=geo.in_print(coordinates))
    count = 1 if bands is None else spec.shape[bands]
    channels = spec.channels or ()
    channels = channels if len(channels) == count and Holds.CHANNEL_NAMES not in holds else ()
    root.extend(_band_elements(channels, count, nodata_of(spec)))
    spec = spec._replace(nodata=None)
    if channels:
        shown = tuple(Channel(c.role, color=c.color, window=c.window) for c in channels)
        spec = spec._replace(channels=shown)
    if len(root):
        ElementTree.indent(root)
        texts[Sidecar.AUX] = ElementTree.tostring(root, "unicode") + "\n"
    return spec, texts


def _band_elements(
    channels: tuple[Channel, ...], count: int, nodata: float | None
) -> list[ElementTree.Element]:
    bands = [ElementTree.Element("PAMRasterBand", band=str(n + 1)) for n in range(count)]
    for band in bands if nodata is not None else ():
        ElementTree.SubElement(band, "NoDataValue").text = str(nodata)
    elements = {role: tag for tag, role in _ROLES.items()}
    for name, text, number, domain, role in tags.band_items(channels):
        band = bands[number or 0]
        if role:
            element = ElementTree.SubElement(band, elements[role])
        else:
            group = band.find(f"Metadata[@domain='{domain}']")
            if group is None:
                group = ElementTree.SubElement(band, "Metadata", domain=domain)
            element = ElementTree.SubElement(group, "MDI", key=tags.xml_text(name))
        element.text = tags.xml_text(text)
    return [band for band in bands if len(band)]


def write_sidecars(output: Output, spec: ArraySpec, format: FormatEntry) -> ArraySpec:
    """Give an output the sidecars of a picture that came with some, and return the rest of it."""
    if not output.has_temporary:
        return spec
    spec, texts = _planned(output.path, spec, format)
    folder, name = os.path.split(output.path)
    for kind, text in texts.items():
        paths = [os.path.join(folder, n) for n, k in sidecar_names(name).items() if k is kind]
        # One that is replaced keeps its name.
        path = next((each for each in paths if each in output.stale_sidecars), paths[0])
        if path in output.stale_sidecars or not os.path.lexists(path):
            output.add_sidecar(path, text.encode())
        elif kind is not Sidecar.PRJ:  # the picture or its .aux.xml has the system too
            raise FileError(f"{path} belongs to another file", hint="name another output")
    return spec
