"""What a TIFF's tags and GDAL's say of its bands, its no-data value and its origin."""

import math
import re
from collections.abc import Iterator
from typing import Any

from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from tensortool.core.spec import ALPHA, ArraySpec, Channel, Metadata
from tensortool.formats import picture
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import TEXT_TAGS
from tensortool.formats.tiff.geo import Tag

RGB = ("red", "green", "blue")

_METADATA, _NODATA = 42112, 42113
_STORAGE_DOMAINS = ("IMAGE_STRUCTURE", "rio_overview")
# The roles that channels are taken to have when nothing is said.
_USUAL = {2: (None, ALPHA), 3: RGB, 4: (*RGB, ALPHA)}
# For each of GDAL's roles of an item, the field of a `Channel` and the item's name.
_FIELDS = {
    "colorinterp": ("role", "COLORINTERP"),
    "description": ("name", "DESCRIPTION"),
    "scale": ("scale", "SCALE"),
    "offset": ("offset", "OFFSET"),
    "unittype": ("unit", "UNITTYPE"),
}

# By PNG's keywords where it has one. Any other text becomes an item of GDAL's.
_TEXT = {"Title": 269, **TEXT_TAGS}
_XMP = 700
_NOT_CARRIED = {34665: "a TIFF's EXIF", 34853: "a TIFF's GPS tags", 33723: "IPTC"}


def read_nodata(page: TiffPage) -> float | None:
    text = str(page.tags.valueof(_NODATA, "")).strip().replace(",", ".")
    if not text:
        return None
    if text.lstrip("-").isdigit():
        return int(text)
    try:
        value = float(text.replace("1.#INF", "inf").replace("1.#QNAN", "nan"))
    except ValueError:
        raise ValueError(f"its no-data value, {text!r}, is not a number") from None
    return math.nan if math.isnan(value) else value


def read_channels(page: TiffPage) -> tuple[Channel, ...] | None:
    """Return a page's channels, unless they are just what their number implies."""
    count = page.samplesperpixel
    roles: list[str | None] = [None] * count
    if is_plain := page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        roles[:3] = RGB[:count] if page.photometric == PHOTOMETRIC.RGB else roles[:3]
        for position, kind in enumerate(page.extrasamples, count - len(page.extrasamples)):
            roles[position] = None if kind == EXTRASAMPLE.UNSPECIFIED else ALPHA
    usual = usual_channels(count)
    channels = list(map(Channel, roles) if is_plain and page.extrasamples else usual)
    for item in _items(page):
        if item.get("role") in _FIELDS and 0 <= (band := int(item.get("sample", -1))) < count:
            field, _ = _FIELDS[item.get("role")]
            channels[band] = channels[band]._replace(**{field: _value(field, item.text or "")})
    return None if tuple(channels) == usual else tuple(channels)


def read_text(page: TiffPage) -> tuple[tuple[str, str], ...]:
    """Return GDAL's items about the whole file. Its statistics are about bands, and go stale."""
    items = (item for item in _items(page) if set(item.keys()) == {"name"})
    return tuple((item.get("name"), item.text or "") for item in items)


def unread_items(page: TiffPage) -> Iterator[str]:
    """Name GDAL's items that are not read, but for those that tell of the old pixels' storage."""
    for item in _items(page):
        name = item.get("name", "")
        is_read = set(item.keys()) == {"name"} or item.get("role") in _FIELDS
        is_stale = name.startswith("STATISTICS_") or item.get("domain") in _STORAGE_DOMAINS
        if not (is_read or is_stale):
            yield f"GDAL's item {name!r}"


def xml_text(text: str) -> str:
    """Replace the characters that XML cannot hold, even escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def usual_channels(count: int) -> tuple[Channel, ...]:
    return tuple(map(Channel, _USUAL.get(count, (None,) * count)))


def band_tags(spec: ArraySpec, text: tuple[tuple[str, str], ...]) -> list[Tag]:
    """Return GDAL's tags for what TIFF's own do not say."""
    tags: list[Tag] = []
    if spec.nodata is not None:
        tags.append((_NODATA, "s", 0, str(spec.nodata), False))
    items = [({"name": xml_text(name)}, value) for name, value in text]
    channels = spec.channels or ()
    implied = (ALPHA, *RGB) if tuple(c.role for c in channels[:3]) == RGB else (ALPHA,)
    for band, channel in enumerate(channels):
        for role, (field, name) in _FIELDS.items():
            value = getattr(channel, field)
            if value != getattr(Channel(), field) and not (field == "role" and value in implied):
                items.append(({"name": name, "sample": str(band), "role": role}, str(value)))
    if items:
        from xml.etree import ElementTree
        from xml.sax.saxutils import escape

        root = ElementTree.Element("GDALMetadata")
        for attributes, value in items:
            # GDAL escapes a value once more than XML needs.
            ElementTree.SubElement(root, "Item", attributes).text = escape(xml_text(value))
        tags.append((_METADATA, "s", 0, ElementTree.tostring(root, "utf-8"), False))
    return tags


def _items(page: TiffPage) -> list[Any]:
    return parse_items(page) or []


def parse_items(page: TiffPage) -> list[Any] | None:
    """Return the XML elements of GDAL's items, or None if they are damaged."""
    if not (text := page.tags.valueof(_METADATA)):
        return []
    from xml.etree import ElementTree
    from xml.sax.saxutils import unescape

    # GDAL writes any character, whether or not XML allows it.
    text = xml_text(text.decode(errors="replace") if isinstance(text, bytes) else text)
    try:
        items = ElementTree.fromstring(text).findall("Item")
    except ElementTree.ParseError:
        return None
    for item in items:
        item.text = unescape(item.text or "", {"&quot;": '"'})
    return items


def _value(field: str, text: str) -> Any:
    if field in ("scale", "offset"):
        return float(text)
    if field == "role":
        return None if text.lower() in ("undefined", "gray", "palette") else text.lower()
    return text or None


def with_metadata(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """Add a page's text and XMP if the user asked for them, and list what is not read."""
    found = {keyword: page.tags.valueof(tag) for keyword, tag in _TEXT.items()}
    if not (page.is_shaped or page.is_ome or page.is_imagej):
        found["Description"] = page.description
    text = tuple((key, each) for key, each in found.items() if each and isinstance(each, str))
    xmp = page.tags.valueof(_XMP)
    metadata = Metadata(None, xmp if isinstance(xmp, bytes) else None, text + read_text(page))
    spec = picture.leaving_out(
        spec, *(name for tag, name in _NOT_CARRIED.items() if tag in page.tags)
    )
    return picture.with_metadata(spec, metadata, options)


def tags_for(spec: ArraySpec) -> list[Tag]:
    """Return the tags of a spec's metadata, and those of its bands, which share GDAL's."""
    _, xmp, text = spec.metadata or Metadata()
    own: list[Tag] = [(_XMP, "B", len(xmp), xmp, True)] if xmp else []
    for keyword, value in dict(text).items():
        if keyword in _TEXT:
            own.append((_TEXT[keyword], "s", 0, value.encode(errors="surrogateescape"), True))
    return own + band_tags(spec, tuple(item for item in text if item[0] not in _TEXT))
