"""The table from magic bytes and suffixes to formats, and the names of those that are not read.

The module of an array format has `open_arrays`, `create_sink` and the `SETTINGS` that it takes.
That of a store also has `open_output`. Image formats are codecs, and share the machinery in
`images.decoding` and `images.encoding`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

from tensortool.core.resources import Note
from tensortool.errors import FormatError, OptionError
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.system.output import Output
from tensortool.system.streams import STANDARD_STREAM, Stream

if TYPE_CHECKING:
    from tensortool.core.pipeline import Input, Sink
    from tensortool.core.spec import ArraySpec


class FileKind(NamedTuple):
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
_MOST_LISTED = 8


def kind_of_content(start: bytes) -> str | None:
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


class Format(NamedTuple):
    """How to recognise a format, what it can hold, and the way to its sources and sinks."""

    name: str
    suffixes: tuple[str, ...]
    # A pattern for a file's first MAGIC_LENGTH bytes; None for a store.
    magic: bytes | None
    module: str
    # Whether it keeps int64 values of any shape exactly.
    holds_index_maps: bool = False
    # Whether it can mark holes with a mask, beside the values.
    holds_masks: bool = False
    # A store is a directory that is one input or output. Any of these files marks it as such.
    markers: tuple[str, ...] = ()
    # The optional dependencies that it needs.
    extra: str | None = None
    # For a format that is only read: the one that its files become in a mirrored tree.
    written_as: str | None = None

    @property
    def is_image(self) -> bool:
        return self.module not in ("npy", "npz", "nifti", "safetensors", "zarr")

    def load(self) -> ModuleType:
        """Import the format's module, and with it the libraries that it needs."""
        try:
            return _module(self.module)
        except ImportError as error:
            if self.extra is None:
                raise
            raise FormatError(
                f"the {self.name.upper()} format needs a library that cannot be imported: {error}",
                hint=f"run pip install '.[{self.extra}]' in tensortool's source folder",
            ) from error

    def open(self, stream: Stream | str, options: ReadOptions, note: Note) -> Iterator[Input]:
        """Give the arrays in a stream or, for a store, at a path."""
        if self.is_image:
            return iter([_module("picture").open_image(self, stream, options, note)])
        if options.frame is not None:
            note("--frame picks a frame of an image, and leaves arrays whole")
        return cast("Iterator[Input]", self.load().open_arrays(stream, options, note))

    def open_output(self, path: str | os.PathLike[str]) -> Output:
        """Begin the file or store that `create` fills, and that the caller then commits."""
        return cast(Output, self.load().open_output(path)) if self.markers else Output(path)

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        """Return the sink for an array, or refuse one that the format cannot hold."""
        if self.is_image:
            encoding = _module("fit")
            return cast("Sink", encoding.create_sink(self, output, spec, options, note))
        options.note_idle_settings(self.name, self.load().SETTINGS, note)
        return self.create_exact(output, spec, options, note)

    def channel_axis(self, spec: ArraySpec, note: Note) -> int | None:
        """Return the axis that an output takes for channels. An image format may guess."""
        if not self.is_image:
            return spec.axis_named("C")
        return cast("int | None", _module("fit").channel_axis(spec, note))

    def default_dtype(self) -> str:
        """Return the type of shaded values, unless the user names one."""
        return str(_module("fit").default_dtype(self)) if self.is_image else "uint8"

    def create_exact(
        self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note
    ) -> Sink:
        """Return a sink that keeps the shape and values as they are, as an index map needs."""
        module = self.load()
        create = module.create_exact_sink if self.is_image else module.create_sink
        return cast("Sink", create(output, spec, options, note))


MAGIC_LENGTH = 132
MAGIC = b"\x93NUMPY"
FORMATS = (
    Format("npy", (".npy",), rb"\x93NUMPY", "npy", holds_index_maps=True),
    Format("npz", (".npz",), rb"PK\x03\x04|PK\x05\x06", "npz", holds_index_maps=True),
    Format("png", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", "png"),
    Format("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", "jpeg"),
    Format(
        "tiff",
        (".tif", ".tiff"),
        rb"II[*+]\0|MM\0[*+]",
        "tiff",
        holds_index_maps=True,
        holds_masks=True,
    ),
    Format("webp", (".webp",), rb"RIFF....WEBP", "webp"),
    Format("avif", (".avif", ".avifs"), rb"....ftyp(....){0,8}avi[fs]", "avif"),
    Format("bmp", (".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0", "bmp"),
    Format("gif", (".gif",), rb"GIF8[79]a", "gif"),
    Format("pnm", (".pnm",), rb"P[1-6][\s#]", "pnm"),
    Format("pbm", (".pbm",), rb"P[14][\s#]", "pnm"),
    Format("pgm", (".pgm",), rb"P[25][\s#]", "pnm"),
    Format("ppm", (".ppm",), rb"P[36][\s#]", "pnm"),
    Format("pfm", (".pfm",), rb"P[Ff]\s", "pnm"),
    Format("jp2", (".jp2", ".jpf", ".jpx"), rb"\0\0\0\x0cjP  \r\n\x87\n", "jpeg2000"),
    Format("j2k", (".j2k", ".j2c"), rb"\xff\x4f\xff\x51", "jpeg2000"),
    Format(
        "heic",
        (".heic", ".heif", ".hif"),
        rb"....ftyp(....){0,8}(hei[cxms]|hev[cx])",
        "heic",
        extra="heic",
        written_as="png",
    ),
    Format("exr", (".exr",), rb"v/1\x01", "exr", extra="exr"),
    Format(
        "nii",
        (".nii",),
        rb"\x5c\x01\0\0|\0\0\x01\x5c|\x1c\x02\0\0|\0\0\x02\x1c",
        "nifti",
    ),
    Format("nii.gz", (".nii.gz",), rb"\x1f\x8b", "nifti"),
    Format(
        "safetensors",
        (".safetensors",),
        rb"....\0\0\0\0\{",
        "safetensors",
        written_as="npy",
    ),
    Format(
        "zarr",
        (".zarr",),
        None,
        "zarr",
        holds_index_maps=True,
        markers=("zarr.json", ".zarray", ".zgroup"),
        extra="zarr",
    ),
)
NPY = FORMATS[0]
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
FORMAT_NAMES = tuple(format.name for format in FORMATS if not format.written_as)
_TWO_PARTS = ".nii.gz"  # the one suffix that has them
_SEPARATORS = "/" + os.sep


@functools.cache
def _pattern(magic: bytes) -> re.Pattern[bytes]:
    return re.compile(magic, re.DOTALL)


def format_of_content(start: bytes) -> Format:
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
    if kind := kind_of_content(start):
        raise FormatError(f"its format is {kind}, which tensortool does not read", hint)
    raise FormatError(
        f"it is neither an array nor an image in a known format: it starts with {start[:16]!r}",
        hint,
    )


def format_of_store(path: str) -> Format | None:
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
    """Tell a file or a store from a pipe, a device, a plain directory or nothing."""
    return path != STANDARD_STREAM and (os.path.isfile(path) or is_store(path))


def format_named(name: str) -> Format:
    """Look up a format by its name or any of its suffixes, in any letter case."""
    format = BY_SUFFIX.get("." + name.lower().lstrip("."))
    if format is None:
        raise OptionError(
            f"there is no format {name!r}", hint=f"choose from {', '.join(FORMAT_NAMES)}"
        )
    return format


def format_of_suffix(path: str) -> Format | None:
    name = path.rstrip(_SEPARATORS).lower()
    format = BY_SUFFIX.get(_TWO_PARTS if name.endswith(_TWO_PARTS) else name[name.rfind(".") :])
    # Shells complete a store's name with a slash. After any other name it means a plain directory.
    return format if format and (format.markers or path[-1] not in _SEPARATORS) else None


def output_format(path: str, requested: str | None = None, fallback: str | None = None) -> Format:
    """Choose what to write: `--format`, else by the suffix, else `fallback` or `.npy`."""
    format = _chosen_format(path, requested, fallback)
    if format.written_as:
        raise OptionError(
            f"{format.name.upper()} is read, but not written",
            hint=f"write .{format.written_as}, or another format",
        )
    return format


def _chosen_format(path: str, requested: str | None, fallback: str | None) -> Format:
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


def index_map_format(path: str) -> Format:
    """Like `output_format`, but refuse the formats that cannot hold int64."""
    format = output_format(path)
    if not format.holds_index_maps:
        raise OptionError(
            f"{format.name.upper()} would alter the int64 values of an index map",
            hint="give --indices a .npy, .npz or .tif file",
        )
    return format


@functools.cache
def _module(name: str) -> ModuleType:
    return importlib.import_module(f"tensortool.formats.{name}")


def stem(path: str) -> str:
    """Return a path without its suffix, which may have two parts, as `.nii.gz` has."""
    has_two_parts = path.lower().endswith(_TWO_PARTS)
    return path[: -len(_TWO_PARTS)] if has_two_parts else os.path.splitext(path)[0]
