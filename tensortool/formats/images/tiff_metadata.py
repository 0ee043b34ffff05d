"""The tags in which a TIFF keeps XMP and text. tifffile cannot write an EXIF directory."""

from typing import Any

from tifffile import TiffPage

from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, Metadata
from tensortool.formats.images import tags
from tensortool.formats.images.exif import Exif
from tensortool.formats.options import ReadOptions

_DATE, _XMP, _EXIF, _GPS, _IPTC = 306, 700, 34665, 34853, 33723
_KEYWORDS = {269: "Title", 271: "Make", 272: "Model", _DATE: "Creation Time"}
_KEYWORDS |= {315: "Author", 33432: "Copyright"}
_UNREAD = {_EXIF: "TIFF's EXIF directory", _GPS: "the GPS position", _IPTC: "IPTC"}


def with_metadata(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    found = {keyword: page.tags.valueof(code) for code, keyword in _KEYWORDS.items()}
    photo, xmp = page.tags.valueof(_EXIF), page.tags.valueof(_XMP)
    if isinstance(photo, dict) and "DateTimeOriginal" in photo:
        found[_KEYWORDS[_DATE]] = photo["DateTimeOriginal"]
    text = tuple((key, words) for key, words in found.items() if words and isinstance(words, str))
    metadata = Metadata(xmp=xmp if isinstance(xmp, bytes) else None, text=text)
    spec = tags.leaving_out(spec, *(part for code, part in _UNREAD.items() if code in page.tags))
    return tags.with_metadata(spec, metadata, options)


def metadata_tags(spec: ArraySpec, note: Note) -> list[tuple[Any, ...]]:
    """Return tifffile's `extratags` for a spec's metadata."""
    block, xmp, text = spec.metadata or Metadata()
    given = {keyword: words.encode(errors="surrogateescape") for keyword, words in text}
    values = {code: given.pop(keyword, b"") for code, keyword in _KEYWORDS.items()}
    if given:
        note(f"TIFF has no tag for the input's {', '.join(map(repr, given))}, so that is dropped")
    if block:
        note("TIFF keeps only the date, camera, author and copyright of the EXIF")
        exif = Exif(block)
        values = {code: words or exif.text(code) for code, words in values.items()}
        values[_DATE] = exif.capture_date or values[_DATE]
    extra = [(code, "s", 0, words, True) for code, words in values.items() if words]
    return [*extra, (_XMP, "B", len(xmp), xmp, True)] if xmp else extra
