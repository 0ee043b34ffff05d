"""The table from magic bytes and suffixes to formats, and the names of those that are not read."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from tensortool.errors import FormatError, OptionError
from tensortool.system.streams import STANDARD_STREAM, Url, check_local

if TYPE_CHECKING:
    from tensortool.formats.format import Format

_MOST_LISTED = 8
MAGIC_LENGTH = 132
MAGIC = b"\x93NUMPY"
_TWO_PARTS = ".nii.gz"  # the one suffix that has them
_SEPARATORS = "/" + os.sep


class FileKind(NamedTuple):
    """A kind of file that is not read, but that an error or a note can name."""

    name: str
    suffixes: str
    magic: bytes | None = None


KINDS = (
    FileKind("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL "),
    FileKind("JPEG XR", ".jxr .wdp", rb"II\xbc"),
    FileKind(
        "camera raw",
        ".dng .cr2 .cr3 .crw .nef .arw .orf .raf .rw2 .pef .srw",
        rb"....ftypcrx |FUJIFILM|II(?:R[OS]|U\0)|II\x1a\0\0\0HEAP",
    ),
    FileKind("video", ".mp4 .mov .m4v .mkv .webm .avi", rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI "),
    FileKind("Photoshop", ".psd .psb", rb"8BPS"),
    FileKind("GIMP", ".xcf", rb"gimp xcf"),
    FileKind("Radiance HDR", ".hdr", rb"#\?(?:RADIANCE|RGBE)"),
    FileKind("QOI", ".qoi", rb"qoif"),
    FileKind("DDS", ".dds", rb"DDS "),
    FileKind("PAM", ".pam", rb"P7\s"),
    FileKind("Targa", ".tga"),
    FileKind("icon", ".ico .icns", rb"\0\0\x01\0[^\0]\0|icns"),
    FileKind("SVG", ".svg", rb"(?:<\?xml.*)?<svg"),
    FileKind("PDF", ".pdf", rb"%PDF"),
    FileKind("DICOM", ".dcm", rb".{128}DICM"),
    FileKind("NRRD", ".nrrd", rb"NRRD000"),
    FileKind("FITS", ".fits .fit", rb"SIMPLE  ="),
    FileKind("MATLAB", ".mat", rb"MATLAB "),
    FileKind("HDF5", ".h5 .hdf5", rb"\x89HDF"),
    FileKind("NetCDF", ".nc", rb"CDF[\x01\x02\x05]"),
    FileKind("pickle", ".pkl .pickle .pt .pth", rb"\x80[\x02-\x05]"),
    FileKind("compressed", ".gz .bz2 .xz .zst", rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd"),
)


def _kind_of_content(start: bytes) -> str | None:
    found = (kind for kind in KINDS if kind.magic and re.match(kind.magic, start, re.DOTALL))
    return next((kind.name for kind in found), None)


def describe_kinds(suffixes: Counter[str]) -> str:
    """Spell a count of files by suffix, as in `2 JPEG XL, 40 .txt`. Known kinds come first."""
    names = {suffix: kind.name for kind in KINDS for suffix in kind.suffixes.split()}
    counts: Counter[str] = Counter()
    for suffix, count in suffixes.items():
        counts[names.get(suffix.lower(), suffix.lower() or "with no suffix")] += count
    ranked = sorted(counts, key=lambda name: (name not in names.values(), -counts[name]))
    parts = [f"{counts[name]:,} {name}" for name in ranked[:_MOST_LISTED]]
    if others := sum(counts[name] for name in ranked[_MOST_LISTED:]):
        parts.append(f"{others:,} others")
    return ", ".join(parts)


class FormatEntry(NamedTuple):
    """A row of the table: how to recognise a format without importing it, and where it is."""

    name: str
    suffixes: tuple[str, ...]
    # A pattern for a file's first MAGIC_LENGTH bytes; None for a store.
    magic: bytes | None
    module: str
    # A store is a directory that is one input or output. Any of these files marks it as such.
    markers: tuple[str, ...] = ()
    # The optional dependencies that it needs.
    extra: str | None = None
    # For a format that is only read: the one that its files become in a directory job.
    written_as: str | None = None

    @functools.cache  # noqa: B019  # the rows live for ever
    def load(self) -> Format:
        """Import the format, and with it the libraries that it needs."""
        try:
            module = importlib.import_module(f"tensortool.formats.{self.module}")
        except ImportError as error:
            if self.extra is None:
                raise
            raise FormatError(
                f"the {self.name.upper()} format needs a library that cannot be imported: {error}",
                hint=f"run pip install '.[{self.extra}]' in tensortool's source folder",
            ) from error
        formats: dict[str, Format] = module.FORMATS
        return formats[self.name]


FORMATS = (
    FormatEntry("npy", (".npy",), rb"\x93NUMPY", "npy"),
    FormatEntry("npz", (".npz",), rb"PK\x03\x04|PK\x05\x06", "npz"),
    FormatEntry("png", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", "png"),
    FormatEntry("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", "jpeg"),
    FormatEntry("tiff", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", "tiff"),
    FormatEntry("webp", (".webp",), rb"RIFF....WEBP", "webp"),
    FormatEntry("avif", (".avif", ".avifs"), rb"....ftyp(....){0,8}avi[fs]", "avif"),
    FormatEntry("bmp", (".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0", "bmp"),
    FormatEntry("gif", (".gif",), rb"GIF8[79]a", "gif"),
    FormatEntry("pnm", (".pnm",), rb"P[1-6][\s#]", "pnm"),
    FormatEntry("pbm", (".pbm",), rb"P[14][\s#]", "pnm"),
    FormatEntry("pgm", (".pgm",), rb"P[25][\s#]", "pnm"),
    FormatEntry("ppm", (".ppm",), rb"P[36][\s#]", "pnm"),
    FormatEntry("pfm", (".pfm",), rb"P[Ff]\s", "pnm"),
    FormatEntry("jp2", (".jp2", ".jpf", ".jpx"), rb"\0\0\0\x0cjP  \r\n\x87\n", "jpeg2000"),
    FormatEntry("j2k", (".j2k", ".j2c"), rb"\xff\x4f\xff\x51", "jpeg2000"),
    FormatEntry(
        "heic",
        (".heic", ".heif", ".hif"),
        rb"....ftyp(....){0,8}(hei[cxms]|hev[cx])",
        "heic",
        extra="heic",
        written_as="png",
    ),
    FormatEntry("exr", (".exr",), rb"v/1\x01", "exr", extra="exr"),
    FormatEntry("nii", (".nii",), rb"\x5c\x01\0\0|\0\0\x01\x5c|\x1c\x02\0\0|\0\0\x02\x1c", "nifti"),
    FormatEntry("nii.gz", (".nii.gz",), rb"\x1f\x8b", "nifti"),
    FormatEntry(
        "safetensors", (".safetensors",), rb"....\0\0\0\0\{", "safetensors", written_as="npy"
    ),
    FormatEntry(
        "zarr",
        (".zarr",),
        None,
        "zarr",
        markers=("zarr.json", ".zarray", ".zgroup"),
        extra="zarr",
    ),
)
NPY = FORMATS[0]
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
FORMAT_NAMES = tuple(format.name for format in FORMATS if not format.written_as)


@functools.cache
def _pattern(magic: bytes) -> re.Pattern[bytes]:
    return re.compile(magic, re.DOTALL)


def format_of_content(start: bytes) -> FormatEntry:
    """Recognise a file by its first bytes."""
    for format in FORMATS:
        if format.magic and _pattern(format.magic).match(start):
            return format
    if not start:
        raise FormatError("it is empty")
    if re.match(rb"CDF[\1\2\5]|\x89HDF\r\n", start):
        raise FormatError(
            f"it is {'NetCDF' if start.startswith(b'CDF') else 'HDF5 or NetCDF'}, "
            "which the command does not read",
            hint="open it with xarray in Python, and resize it with tensortool.xarray",
        )
    hint = f"the formats are {', '.join(format.name for format in FORMATS)}"
    if kind := _kind_of_content(start):
        raise FormatError(f"its format is {kind}, which tensortool does not read", hint)
    raise FormatError(
        f"it is neither an array nor an image in a known format: it starts with {start[:16]!r}",
        hint,
    )


def format_of_store(path: str) -> FormatEntry | None:
    """Recognise a directory that can be opened as a store, by the files in it."""
    if path != STANDARD_STREAM and os.path.isdir(path):
        for format in FORMATS:
            if any(os.path.isfile(os.path.join(path, marker)) for marker in format.markers):
                return format
    return None


def is_store(path: str) -> bool:
    """Tell a directory that is one input or output from a folder of them.

    Zarr makes a group of any folder that it writes to. One that also holds pictures or arrays of
    other formats is still a folder, unless it is named like a store.
    """
    if format_of_store(path) is None:
        return False
    # An array is never a folder, and may have a million chunks to list.
    if format_of_suffix(path) or os.path.isfile(os.path.join(path, ".zarray")):
        return True
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        return not any(map(is_input_file, entries))
    return True


def is_input_file(entry: os.DirEntry[str]) -> bool:
    """Tell whether a file in a directory is named as one of a known format, and is not hidden."""
    return not entry.name.startswith(".") and bool(format_of_suffix(entry.name)) and entry.is_file()


def is_stored(path: str) -> bool:
    """Tell a file, a store or a URL from a pipe, a device, a plain directory or nothing."""
    if isinstance(path, Url):
        return True
    return path != STANDARD_STREAM and (os.path.isfile(path) or is_store(path))


def format_named(name: str) -> FormatEntry:
    """Look up a format by its name or any of its suffixes, in any letter case."""
    format = BY_SUFFIX.get("." + name.lower().lstrip("."))
    if format is None:
        raise OptionError(
            f"there is no format {name!r}", hint=f"choose from {', '.join(FORMAT_NAMES)}"
        )
    return format


def format_of_suffix(path: str) -> FormatEntry | None:
    """Recognise a file or a store by its name, in any letter case."""
    name = path.rstrip(_SEPARATORS).lower()
    format = BY_SUFFIX.get(_TWO_PARTS if name.endswith(_TWO_PARTS) else name[name.rfind(".") :])
    # Shells complete a store's name with a slash. After any other name it means a plain directory.
    return format if format and (format.markers or path[-1] not in _SEPARATORS) else None


def output_format(
    path: str, requested: str | None = None, fallback: str | None = None
) -> FormatEntry:
    """Choose what to write: `--format`, else by the suffix, else `fallback` or `.npy`."""
    check_local(path)
    format = _chosen_format(path, requested, fallback)
    if format.written_as:
        raise OptionError(
            f"{format.name.upper()} is read, but not written",
            hint=f"write .{format.written_as}, or another format",
        )
    return format


def _chosen_format(path: str, requested: str | None, fallback: str | None) -> FormatEntry:
    if requested is not None:
        return format_named(requested)
    if path == STANDARD_STREAM:
        return NPY
    if format := format_of_suffix(path):
        return format
    if fallback is not None:
        return format_named(format_named(fallback).written_as or fallback)
    if "." in os.path.basename(path):
        raise OptionError(
            f"the suffix of {path!r} names no format",
            hint=f"change it, or pass --format with one of {', '.join(FORMAT_NAMES)}",
        )
    return NPY


def index_map_format(path: str) -> FormatEntry:
    """Like `output_format`, but refuse the formats that cannot hold int64."""
    format = output_format(path)
    if not format.load().abilities.index_maps:
        raise OptionError(
            f"{format.name.upper()} would alter the int64 values of an index map",
            hint="give --indices a .npy, .npz or .tif file",
        )
    return format


def stem(path: str) -> str:
    """Return a path without its suffix, which may have two parts, as `.nii.gz` has."""
    has_two_parts = path.lower().endswith(_TWO_PARTS)
    return path[: -len(_TWO_PARTS)] if has_two_parts else os.path.splitext(path)[0]


class Sidecar(Enum):
    """A kind of file that lies beside a picture, and says more of it."""

    WORLD = auto()
    PRJ = auto()
    AUX = auto()  # GDAL's .aux.xml
    MASK = auto()
    STALE = auto()  # overviews
    UNKNOWN = auto()  # such as a camera model, which is not read


# What follows a picture's whole name, and what follows its stem, in either case.
_AFTER_NAME = {
    ".aux.xml": Sidecar.AUX,
    ".msk": Sidecar.MASK,
    **dict.fromkeys((".ovr", ".msk.ovr"), Sidecar.STALE),
    **dict.fromkeys((".aux", ".xml", ".vat.dbf"), Sidecar.UNKNOWN),
}
_AFTER_STEM = {
    ".wld": Sidecar.WORLD,
    ".prj": Sidecar.PRJ,
    ".rrd": Sidecar.STALE,
    **dict.fromkeys((".aux", ".imd", ".rpb", ".rpc", "_rpc.txt", ".tab"), Sidecar.UNKNOWN),
}
_ENDINGS = ("w", *_AFTER_NAME, *_AFTER_STEM)
# For more inputs from one folder, listing it once is quicker than asking after each one's files.
_MOST_LOOKED_UP = 8


def sidecar_names(name: str) -> dict[str, Sidecar]:
    """Return the names that a picture's sidecars may have, in GDAL's order of preference."""
    stem, suffix = os.path.splitext(name)
    if not suffix:
        return {}
    # For a.tif, the world files a.tfw and a.tifw.
    worlds = dict.fromkeys((f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w"), Sidecar.WORLD)
    return {
        start + spelt: kind
        for start, endings in ((stem, worlds | _AFTER_STEM), (name, _AFTER_NAME))
        for ending, kind in endings.items()
        for spelt in (ending.lower(), ending.upper())
    }


def may_have_value_sidecars(path: str, has_alpha: bool) -> bool:
    """Tell whether a sidecar may bear on a picture's values, with few of the slow look-ups.

    Alpha marks holes in a picture that any sidecar puts on a map.
    """
    endings = (each for end in (".aux.xml", ".msk") for each in (end, end.upper()))
    return has_alpha or any(os.access(path + ending, os.F_OK) for ending in endings)


def sidecars_of(path: str, listed: set[str] | None = None) -> tuple[str, ...]:
    """Return the names of a picture's sidecars, from those `listed` in its folder if given."""
    name = os.path.basename(path)
    kinds, folder = sidecar_names(name), path.removesuffix(name)
    found: dict[str, str] = {}
    for each in kinds:
        if each in listed if listed is not None else os.access(folder + each, os.F_OK):
            found.setdefault(each.lower(), each)  # some disks answer to both spellings
    # A .prj file with no world file is that of a shapefile.
    has_world = any(kinds[each] is Sidecar.WORLD for each in found.values())
    return tuple(each for each in found.values() if has_world or kinds[each] is not Sidecar.PRJ)


def find_sidecars(paths: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Return `sidecars_of` those paths that have any, listing each large folder once."""
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[os.path.dirname(path)].append(path)
    found: dict[str, tuple[str, ...]] = {}
    for folder, members in by_folder.items():
        listed = _listed_in(folder) if len(members) > _MOST_LOOKED_UP else None
        if listed is None or listed:
            found |= {path: names for path in members if (names := sidecars_of(path, listed))}
    return found


def possible_sidecars(names: Iterable[str]) -> set[str]:
    return {name for name in names if name.lower().endswith(_ENDINGS)}


def _listed_in(folder: str) -> set[str] | None:
    try:
        return possible_sidecars(os.listdir(folder or os.curdir))
    except FileNotFoundError:
        return set()
    except OSError:
        return None
