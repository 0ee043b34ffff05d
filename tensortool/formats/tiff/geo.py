"""Translating between coordinates and the tags of GeoTIFF."""

import zlib
from typing import Any

import numpy as np
from tifffile import TiffPage

from tensortool.core.coordinates import PIXEL, Coordinates, Ruler
from tensortool.errors import FormatError

# As `tifffile.imwrite` takes them: number, type, count, value, and whether on the first page only.
Tag = tuple[int, str, int, Any, bool]

_SCALE, _TIE_POINTS, _TRANSFORMATION, _RPC = 33550, 33922, 34264, 50844
_KEYS, _KEY_NUMBERS, _KEY_TEXT = 34735, 34736, 34737
_MODEL_KEY, _RASTER_KEY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _UNIT_KEY = 1024, 1025, 2048, 3072, 3076
_GEOGRAPHIC, _PIXEL_IS_POINT, _USER_DEFINED = 2, 2, 32767
_UNITS = {9001: "m", 9002: "ft", 9003: "US survey foot", 9036: "km"}
# UTM and Web Mercator, whose unit a file need not repeat.
_IN_METRES = (*range(32601, 32761), 3857)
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


def read_coordinates(page: TiffPage) -> Coordinates:
    """Return the coordinates of a page's rows and columns."""
    directory = () if has_damaged_keys(page) else tuple(map(int, _numbers(page, _KEYS)))
    numbers = _numbers(page, _KEY_NUMBERS)
    text = page.tags.valueof(_KEY_TEXT, "")
    geo_keys = directory, numbers, text.decode("latin1") if isinstance(text, bytes) else text
    keys = _keys(directory, numbers)
    if len(ties := _numbers(page, _TIE_POINTS)) % 6:
        raise FormatError(f"its ModelTiepoint tag has {len(ties)} numbers, not six for each point")
    points = np.reshape(ties, (-1, 6))
    tags: dict[str, Any] = {"geo_keys": geo_keys}
    centre = _centre(keys)
    if (affine := _affine(page, points)) is not None:
        affine[:2, 2] -= affine[:2, :2] @ (centre, centre)
        try:
            coordinates = Coordinates.of_affine(affine, _unit(keys))
        except ValueError:
            raise FormatError("its GeoTIFF tags give the pixels no size") from None
        heights = (*_numbers(page, _SCALE), 0, 0, 0)[2], points[0, 5].item() if ties else 0
        tags["heights"] = heights
    else:
        coordinates = Coordinates((Ruler("x", 1.0, 0.0, PIXEL), Ruler("y", 1.0, 0.0, PIXEL)))
        points[:, :2] += centre
        tags["tie_points"] = tuple(points.ravel().tolist())
    if rpc := list(_numbers(page, _RPC)):
        if len(rpc) != _RPC_LENGTH:
            raise FormatError(f"its RPC tag has {len(rpc)} numbers, not {_RPC_LENGTH}")
        for ruler in filter(None, coordinates.rulers):
            offset, scale, _ = _RPC_PARTS[ruler.name]
            rpc[offset] = ruler.origin + ruler.spacing * rpc[offset]
            rpc[scale] *= ruler.spacing
        tags["rpc"] = tuple(rpc)
    return coordinates._replace(system=_system(keys), tags=tuple(tags.items())).of_axes((1, 0))


def tags_for(coordinates: Coordinates, rows: Ruler, columns: Ruler) -> list[Tag]:
    directory, numbers, text = coordinates.tag("geo_keys")
    centre = _centre(_keys(directory, numbers))
    doubles = {_KEY_NUMBERS: numbers, _RPC: _rpc(coordinates.tag("rpc"), rows, columns)}
    if columns.unit == PIXEL:
        points = np.reshape(coordinates.tag("tie_points"), (-1, 6))
        readings = dict(zip("xy", points[:, :2].T.copy(), strict=True))
        for position, ruler in enumerate((columns, rows)):
            points[:, position] = (readings[ruler.name] - ruler.edge) / ruler.spacing - centre
        doubles[_TIE_POINTS] = points.ravel().tolist()
    else:
        affine = np.diag([0.0, 0, 0, 1])
        for position, ruler in enumerate((columns, rows)):
            start = ruler.edge + centre * ruler.spacing
            affine["xy".index(ruler.name), [position, 3]] = ruler.spacing, start
        affine[:3] = coordinates.rotation() @ affine[:3]
        (across, shear_x, _, x), (shear_y, down, _, y) = affine[:2].tolist()
        if across > 0 > down and shear_x == shear_y == 0:
            height_scale, height = coordinates.tag("heights")
            doubles |= {_SCALE: (across, -down, height_scale), _TIE_POINTS: (0, 0, 0, x, y, height)}
        else:
            doubles[_TRANSFORMATION] = affine.ravel().tolist()
    tags: list[Tag] = [(tag, "d", len(each), each, False) for tag, each in doubles.items() if each]
    if directory:
        tags.append((_KEYS, "H", len(directory), directory, False))
    if text:
        tags.append((_KEY_TEXT, "s", 0, text.encode(), False))
    return tags


def _numbers(page: TiffPage, tag: int) -> tuple[float, ...]:
    return tuple(np.ravel(page.tags.valueof(tag, ())).astype(float).tolist())


def _keys(directory: tuple[int, ...], numbers: tuple[float, ...]) -> dict[int, Any]:
    """Return the keys that hold numbers. Those that hold text only repeat them in words."""
    entries = zip(*(directory[4 + field :: 4] for field in range(4)), strict=False)
    return {
        key: value if home == 0 else numbers[value : value + count]
        for key, home, count, value in entries
        if key and home != _KEY_TEXT
    }


def _centre(keys: dict[int, Any]) -> float:
    """Return how far from its pixel's corner a whole raster coordinate lies."""
    return 0.5 if keys.get(_RASTER_KEY) == _PIXEL_IS_POINT else 0.0


def _affine(page: TiffPage, points: np.ndarray) -> np.ndarray | None:
    """Return the matrix from a column and a row to the world, if the tags give one."""
    scaled = transformed = None
    if len(scale := _numbers(page, _SCALE)) >= 2 and len(points):
        (column, row, _, x, y, _), (across, down) = points[0], (scale[0], -scale[1])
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


def _system(keys: dict[int, Any]) -> str | None:
    code = keys.get(_PROJECTED_KEY) or keys.get(_GEOGRAPHIC_KEY)
    if code not in (None, _USER_DEFINED):
        return f"EPSG:{code}"
    defining = sorted(item for item in keys.items() if item[0] >= _GEOGRAPHIC_KEY)
    return f"user-defined ({zlib.crc32(repr(defining).encode()):08x})" if defining else None


def _unit(keys: dict[int, Any]) -> str | None:
    if keys.get(_MODEL_KEY) == _GEOGRAPHIC:
        return "degree"
    return "m" if keys.get(_PROJECTED_KEY) in _IN_METRES else _UNITS.get(keys.get(_UNIT_KEY, 0))


def _rpc(readings: tuple[float, ...] | None, rows: Ruler, columns: Ruler) -> list[float]:
    """Turn a model that gives the rulers' readings into one that gives lines and samples."""
    if readings is None:
        return []
    rpc = list(readings)
    for (offset, scale, polynomials), ruler in zip(
        _RPC_PARTS.values(), (rows, columns), strict=True
    ):
        own_offset, own_scale, own_polynomials = _RPC_PARTS[ruler.name]
        rpc[offset] = (readings[own_offset] - ruler.origin) / ruler.spacing
        rpc[scale] = readings[own_scale] / ruler.spacing
        rpc[polynomials] = readings[own_polynomials]
    return rpc
