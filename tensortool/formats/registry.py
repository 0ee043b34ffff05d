"""The one table from magic bytes and suffixes to the module that handles a format."""

import importlib
import re
from types import ModuleType
from typing import NamedTuple

from tensortool.errors import FormatError, OptionError
from tensortool.formats.options import STANDARD_STREAM


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    magic: bytes  # a pattern for the first MAGIC_LENGTH bytes
    module: str

    @property
    def is_image(self) -> bool:
        return self.module.startswith("images.")

    def load(self) -> ModuleType:
        return importlib.import_module(f"tensortool.formats.{self.module}")


MAGIC_LENGTH = 32
FORMATS = (
    Format("npy", (".npy",), rb"\x93NUMPY", "arrays.npy"),
    Format("npz", (".npz",), rb"PK\x03\x04|PK\x05\x06", "arrays.npz"),
    Format("png", (".png", ".apng"), rb"\x89PNG\r\n\x1a\n", "images.codecs.png"),
    Format(
        "jpeg", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), rb"\xff\xd8\xff", "images.codecs.jpeg"
    ),
    Format("tiff", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", "images.codecs.tiff"),
    Format("webp", (".webp",), rb"RIFF....WEBP", "images.codecs.webp"),
    Format("avif", (".avif", ".avifs"), rb"....ftyp(....)*avi[fs]", "images.codecs.avif"),
    Format("bmp", (".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0", "images.codecs.bmp"),
    Format("gif", (".gif",), rb"GIF8[79]a", "images.codecs.gif"),
    Format("pnm", (".pnm",), rb"P[1-6][\s#]", "images.codecs.pnm"),
    Format("pbm", (".pbm",), rb"P[14][\s#]", "images.codecs.pnm"),
    Format("pgm", (".pgm",), rb"P[25][\s#]", "images.codecs.pnm"),
    Format("ppm", (".ppm",), rb"P[36][\s#]", "images.codecs.pnm"),
    Format("pfm", (".pfm",), rb"P[Ff]\s", "images.codecs.pnm"),
    Format("jp2", (".jp2", ".jpf", ".jpx"), rb"\0\0\0\x0cjP  \r\n\x87\n", "images.codecs.jpeg2000"),
    Format("j2k", (".j2k", ".j2c"), rb"\xff\x4f\xff\x51", "images.codecs.jpeg2000"),
)
NPY = FORMATS[0]
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
FORMAT_NAMES = tuple(format.name for format in FORMATS)


def format_of_content(start: bytes) -> Format:
    """Recognise a file by its first bytes."""
    for format in FORMATS:
        if re.match(format.magic, start, re.DOTALL):
            return format
    if not start:
        raise FormatError("it is empty")
    raise FormatError(
        f"it is neither an array nor an image in a known format: it starts with {start[:16]!r}",
        hint=f"the formats are {', '.join(FORMAT_NAMES)}",
    )


def format_named(name: str) -> Format:
    """Look up a format by its name or any of its suffixes, in any letter case."""
    format = BY_SUFFIX.get("." + name.lower().lstrip("."))
    if format is None:
        raise OptionError(
            f"there is no format {name!r}", hint=f"choose from {', '.join(FORMAT_NAMES)}"
        )
    return format


def format_of_suffix(path: str) -> Format | None:
    return BY_SUFFIX.get(_suffix(path).lower())


def output_format(path: str, requested: str | None = None, fallback: str | None = None) -> Format:
    """Choose what to write: `--format`, else by the suffix, else `fallback` or `.npy`."""
    if requested is not None:
        return format_named(requested)
    if path == STANDARD_STREAM:
        return NPY
    if format := format_of_suffix(path):
        return format
    if fallback is not None:
        return format_named(fallback)
    if _suffix(path):
        raise OptionError(
            f"the suffix of {path!r} names no format",
            hint=f"change it, or pass --format with one of {', '.join(FORMAT_NAMES)}",
        )
    return NPY


def index_map_format(path: str, requested: str | None = None) -> Format:
    """Like `output_format`, but refuse the formats that cannot hold int64."""
    format = output_format(path, requested)
    if format.name not in ("npy", "npz", "tiff"):
        raise OptionError(
            f"{format.name.upper()} would alter the int64 values of an index map",
            hint="give --indices a .npy, .npz or .tif file",
        )
    return format


def _suffix(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return dot + ending if dot else ""
