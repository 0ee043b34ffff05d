"""Noticing the files in which GIS programs keep a raster's coordinates, beside the raster."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from tensortool.core.resources import Note

_GDAL_SUFFIX = ".aux.xml"
# Such a file often holds only statistics, which are no loss. These elements come before them.
_GDAL_COORDINATES = rb"<(?:GeoTransform|SRS|GCPList)\b"
_GDAL_HEAD_BYTES = 1 << 16
_ENDINGS = ("w", "W", ".wld", ".WLD", _GDAL_SUFFIX)
# For more inputs from one folder, listing it once is quicker than asking after each one's files.
_MOST_LOOKED_UP = 8


def note_sidecars(paths: Iterable[str], note: Note) -> None:
    """Say, once for all these inputs, that the coordinates in the files beside them are lost."""
    by_folder = collections.defaultdict(list)
    for folder, name in map(os.path.split, paths):
        by_folder[folder].append(name)
    found = [path for each in by_folder.items() for path in _sidecars(*each)]
    if found:
        more = f" and {len(found) - 1:,} more such files" if found[1:] else ""
        note(
            f"the coordinates in {found[0]}{more} are not read; "
            "gdal_translate puts them inside a GeoTIFF"
        )


def _sidecars(folder: str, names: list[str]) -> Iterator[str]:
    candidates: Iterable[str] = (each for name in names for each in _names_beside(name))
    if len(names) > _MOST_LOOKED_UP:
        with contextlib.suppress(OSError):
            listed = {name for name in os.listdir(folder or os.curdir) if name.endswith(_ENDINGS)}
            candidates = filter(listed.__contains__, candidates) if listed else ()
    paths = (os.path.join(folder, name) for name in dict.fromkeys(candidates))
    return filter(_holds_coordinates, paths)


def _names_beside(name: str) -> Iterator[str]:
    """For `a.tif`, give the world files `a.tfw`, `a.tifw` and `a.wld`, and GDAL's own."""
    stem, suffix = os.path.splitext(name)
    if suffix:
        for ending in (f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld"):
            yield from (stem + ending.lower(), stem + ending.upper())
        yield name + _GDAL_SUFFIX


def _holds_coordinates(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    if path.endswith(_GDAL_SUFFIX):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return bool(re.search(_GDAL_COORDINATES, file.read(_GDAL_HEAD_BYTES)))
    return True
