"""Translating between coordinates and the tags of GeoTIFF, also where a JP2 file holds them."""

import io
import re
from typing import Any

import numpy as np
import tifffile
from tifffile import TiffPage

from tensortool.core.coordinates import INCH, PIXEL, Coordinates, Ruler
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.tiff.systems import NUMBERS_TAG, TEXT_TAG, GeoKeys

# As `tifffile.imwrite` takes them: number, type, count, value, and whether on the first page only.
Tag = tuple[int, str | int, int, Any, bool]

_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC = 33550, 33922, 34264, 50844
_KEYS = 34735
# Where an RPC model has the offset, the scale and the two polynomials of lines and of samples.
_RPC_PARTS = {"y": (2, 7, slice(12, 52)), "x": (3, 8, slice(52, 92))}
_RPC_LENGTH = 92
_MEND = "keep the one that is right, as gdal_edit does"


def is_geotiff(page: TiffPage) -> bool:
    return any(tag in page.tags for tag in (_SCALE, _TIE_POINTS, _TRANSFORMATION, _KEYS, _RPC))


def has_damaged_keys(page: TiffPage) -> bool:
    """Tell whether the directory of keys is cut short, or holds what is no 16-bit number."""
    if _KEYS not in page.tags:
        return False
    keys = _numbers(page, _KEYS)
    is_cut = len(keys) < 4 + 4 * sum(keys[3:4])
    return bool(keys) and (is_cut or not all(0 <= key <= 0xFFFF for key in keys))


def keys_of(coordinates: Coordinates | None) -> GeoKeys | None:
    """Return the keys of coordinates that are a map's, and otherwise None."""
    keys = coordinates and coordinates.tag("geo_keys")
    return None if keys is None else GeoKeys(*keys)


def on_map(affine: np.ndarray | None, keys: GeoKeys, **tags: Any) -> Coordinates:
    """Describe rows and columns by the matrix that takes a column and a row to a pixel's corner.

    Without one, the rulers count pixels.
    """
    coordinates = Coordinates((Ruler("x", 1.0, 0.0, PIXEL), Ruler("y", 1.0, 0.0, PIXEL)))
    if affine is not None:
        coordinates = Coordinates.of_affine(affine, keys.unit)
    tags = {"geo_keys": tuple(keys), **tags}
    return coordinates._replace(system=keys.system, tags=tuple(tags.items())).of_axes((1, 0))


def affine_of(coordinates: Coordinates, rows: Ruler, columns: Ruler) -> np.ndarray | None:
    """Return the matrix from a column and a row to a pixel's corner, if the map has one."""
    if columns.unit == PIXEL:
        return None
    affine = np.diag([0.0, 0, 1])
    for position, ruler in enumerate((columns, rows)):
        affine["xy".index(ruler.name), [position, 2]] = ruler.spacing, ruler.edge
    affine[:2] = coordinates.rotation()[:2, :2] @ affine[:2]
    return affine


def placed(plane: Coordinates, spec: ArraySpec) -> ArraySpec:
    """Put a picture on a map. It remembers its size in print, which a resize does not change."""
    if (old := spec.coordinates) and old.is_resolution:
        pairs = ((plane.ruler(name), old.ruler(name)) for name in "xy")
        inches = tuple((a.name, abs(b.spacing / a.spacing)) for a, b in pairs if a and b)
        plane = plane._replace(tags=(*plane.tags, ("inches", inches)))
    axes = map({"H": 0, "W": 1}.get, map(str, spec.names or ()))
    return spec._replace(coordinates=plane.of_axes(axes))


def in_print(coordinates: Coordinates) -> Coordinates | None:
    """Return the resolution that `placed` has kept, as the coordinates of a plain picture."""
    if not (inches := dict(coordinates.tag("inches", ()))):
        return None
    return Coordinates(
        tuple(
            Ruler(r.name, abs(r.spacing) * inches[r.name], 0.0, INCH) if r else None
            for r in coordinates.rulers
        )
    )


def read_coordinates(page: TiffPage) -> Coordinates:
    """Return the coordinates of a page's rows and columns."""
    directory = () if has_damaged_keys(page) else tuple(map(int, _numbers(page, _KEYS)))
    text = page.tags.valueof(TEXT_TAG, "")
    text = text.decode("latin1") if isinstance(text, bytes) else text
    keys = GeoKeys(directory, _numbers(page, NUMBERS_TAG), text)
    if len(ties := _numbers(page, _TIE_POINTS)) % 6:
        raise FormatError(f"its ModelTiepoint tag has {len(ties)} numbers, not six for each point")
    points = np.reshape(ties, (-1, 6))
    tags: dict[str, Any] = {}
    if (affine := _affine(page, points)) is not None:
        affine[:2, 2] -= affine[:2, :2] @ (keys.centre, keys.centre)
        tags["heights"] = (*_numbers(page, _SCALE), 0, 0, 0)[2], points[0, 5].item() if ties else 0
    else:
        points[:, :2] += keys.centre
        tags["tie_points"] = tuple(points.ravel().tolist())
    try:
        coordinates = on_map(affine, keys, **tags)
    except ValueError:
        raise FormatError("its GeoTIFF tags give the pixels no size") from None
    if rpc := list(_numbers(page, _RPC)):
        if len(rpc) != _RPC_LENGTH:
            raise FormatError(f"its RPC tag has {len(rpc)} numbers, not {_RPC_LENGTH}")
        return with_camera(coordinates, rpc)
    return coordinates


def with_camera(plane: Coordinates, rpc: list[float]) -> Coordinates:
    """Add an RPC model, converted from lines and samples to the rulers' readings."""
    for ruler in filter(None, plane.rulers):
        offset, scale, _ = _RPC_PARTS[ruler.name]
        rpc[offset] = ruler.origin + ruler.spacing * rpc[offset]
        rpc[scale] *= ruler.spacing
    return plane._replace(tags=tuple((dict(plane.tags) | {"rpc": tuple(rpc)}).items()))


def tags_for(coordinates: Coordinates, rows: Ruler, columns: Ruler) -> list[Tag]:
    keys = GeoKeys(*coordinates.tag("geo_keys"))
    (directory, numbers, text), centre = keys, keys.centre
    doubles = {NUMBERS_TAG: numbers, _RPC: camera_of(coordinates, rows, columns)}
    if (affine := affine_of(coordinates, rows, columns)) is None:
        points = np.reshape(coordinates.tag("tie_points", ()), (-1, 6))
        readings = dict(zip("xy", points[:, :2].T.copy(), strict=True))
        for position, ruler in enumerate((columns, rows)):
            points[:, position] = (readings[ruler.name] - ruler.edge) / ruler.spacing - centre
        doubles[_TIE_POINTS] = points.ravel().tolist()
    else:
        affine[:2, 2] += affine[:2, :2] @ (centre, centre)
        (across, shear_x, x), (shear_y, down, y) = affine[:2].tolist()
        if across > 0 > down and shear_x == shear_y == 0:
            height_scale, height = coordinates.tag("heights", (0, 0))
            doubles |= {_SCALE: (across, -down, height_scale), _TIE_POINTS: (0, 0, 0, x, y, height)}
        else:
            with_heights = np.insert(np.insert(affine, 2, 0, 0), 2, 0, 1)
            doubles[_TRANSFORMATION] = with_heights.ravel().tolist()
    tags: list[Tag] = [(tag, "d", len(each), each, False) for tag, each in doubles.items() if each]
    if directory:
        tags.append((_KEYS, "H", len(directory), directory, False))
    if text:
        tags.append((TEXT_TAG, "s", 0, text.encode(), False))
    return tags


def read_embedded(data: bytes) -> Coordinates | None:
    """Return the coordinates in a GeoTIFF that a file of another format holds for their sake."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        return read_coordinates(file.pages.first) if is_geotiff(file.pages.first) else None


def embedded(coordinates: Coordinates, rows: Ruler, columns: Ruler) -> bytes:
    """Return a GeoTIFF of one pixel, for a file of another format to hold its coordinates in."""
    file, tags = io.BytesIO(), tags_for(coordinates, rows, columns)
    tifffile.imwrite(file, np.zeros((1, 1), np.uint8), metadata=None, extratags=tags)
    return file.getvalue()


def read_gml(data: bytes) -> Coordinates | None:
    """Return the coordinates of the RectifiedGrid in some GML, if its system has an EPSG code."""
    text = data.decode(errors="replace").partition("RectifiedGrid ")[2]
    origin = re.findall(r"<(?:\w+:)?(?:pos|coordinates)\b[^>]*>([^<]+)<", text)[:1]
    steps = re.findall(r"<(?:\w+:)?offsetVector\b[^>]*>([^<]+)<", text)[:2]
    code = re.search(r'srsName="[^"]*EPSG[^"]*?(\d+)"', text)
    if not (code and origin and len(steps) == 2):
        return None
    affine = np.array([each.replace(",", " ").split()[:2] for each in steps + origin], float).T
    if abs(affine[1, 0]) > abs(affine[0, 0]):  # the system puts latitude or northing first
        affine = affine[::-1]
    affine[:, 2] -= affine[:, :2] @ (0.5, 0.5)
    return on_map(np.vstack([affine, (0, 0, 1)]), GeoKeys.of_text(f"EPSG:{code[1]}"))


def _numbers(page: TiffPage, tag: int) -> tuple[float, ...]:
    return tuple(np.ravel(page.tags.valueof(tag, ())).astype(float).tolist())


def _affine(page: TiffPage, points: np.ndarray) -> np.ndarray | None:
    """Return the matrix from a column and a row to the world, if the tags give one."""
    scaled = transformed = None
    if len(scale := _numbers(page, _SCALE)) >= 2 and len(points):
        # By the standard, a negative scale turns the map over. GDAL takes it for a slip.
        (column, row, _, x, y, _), (across, down) = points[0], (scale[0], -abs(scale[1]))
        scaled = np.array([[across, 0, x - column * across], [0, down, y - row * down], [0, 0, 1]])
        reached = points[:, :2] * (across, down) + scaled[:2, 2]
        if (abs(reached - points[:, 3:5]) > np.abs(scale[:2])).any():
            raise FormatError("its tie points contradict its pixel scale", hint=_MEND)
    if matrix := _numbers(page, _TRANSFORMATION):
        if len(matrix) != 16:
            raise FormatError(f"its ModelTransformation tag has {len(matrix)} numbers, not 16")
        transformed = np.reshape(matrix, (4, 4))[np.ix_((0, 1, 3), (0, 1, 3))]
        if scaled is not None and not np.allclose(scaled, transformed, 1e-9, 1e-12):
            raise FormatError(
                "its ModelTransformation tag contradicts its pixel scale and tie point", hint=_MEND
            )
    return transformed if scaled is None else scaled


def camera_of(coordinates: Coordinates, rows: Ruler, columns: Ruler) -> list[float]:
    """Return the numbers of the RPC tag, which give lines and samples; none without a model."""
    if (readings := coordinates.tag("rpc")) is None:
        return []
    rpc = list(readings)
    for name, ruler in (("y", rows), ("x", columns)):
        offset, scale, polynomials = _RPC_PARTS[name]
        own_offset, own_scale, own_polynomials = _RPC_PARTS[ruler.name]
        rpc[offset] = (readings[own_offset] - ruler.origin) / ruler.spacing
        rpc[scale] = readings[own_scale] / ruler.spacing
        rpc[polynomials] = readings[own_polynomials]
    return rpc
