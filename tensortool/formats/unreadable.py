"""Formats that tensortool knows of and cannot read, so that a message can name them."""

import re
from collections import Counter
from typing import NamedTuple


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
