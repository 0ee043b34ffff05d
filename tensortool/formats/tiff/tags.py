"""What a TIFF's tags and GDAL's items say of its samples, its bands and its authorship."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ALPHA, Array, ArraySpec, Channel, Metadata, nodata_of
from tensortool.formats import picture
from tensortool.formats.cf import MarkHoles
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import TEXT_TAGS, Fate
from tensortool.formats.tiff import fates
from tensortool.formats.tiff.geo import Tag, is_geotiff
from tensortool.steps import color
from tensortool.steps.values import Pixelwise, Pointwise, Recolor

RGB = ("red", "green", "blue")

_METADATA, _NODATA = 42112, 42113
# The one other domain whose items a band keeps. It has the wavelengths.
_IMAGERY = "IMAGERY"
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
_NEARLY = 0.999  # of the largest float, as 3.4e38 is


class Item(NamedTuple):
    """One of GDAL's items of metadata, from a TIFF tag or from an .aux.xml file."""

    name: str
    text: str
    band: int | None = None  # counted from 0
    domain: str = ""
    role: str = ""


def read_nodata(page: TiffPage) -> float | None:
    return parse_nodata(str(page.tags.valueof(_NODATA, "")))


def parse_nodata(text: str) -> float | None:
    text = text.strip().replace(",", ".")
    if not text:
        return None
    if text.lstrip("-").isdigit():
        return int(text)
    try:
        value = float(text.replace("1.#INF", "inf").replace("1.#QNAN", "nan"))
    except ValueError:
        raise ValueError(f"its no-data value, {text!r}, is not a number") from None
    return math.nan if math.isnan(value) else value


def nodata_steps(spec: ArraySpec) -> tuple[Step, ...]:
    """As GDAL does, take a rounded spelling of the most extreme float for that float as well."""
    if spec.dtype.kind != "f" or (nodata := nodata_of(spec)) is None:
        return ()
    extreme = np.finfo(spec.dtype).max
    is_rounded = _NEARLY * extreme < abs(spec.dtype.type(nodata)) < extreme
    return (MarkHoles(nodata, (math.copysign(extreme, nodata),)),) if is_rounded else ()


@dataclass(frozen=True)
class ExpandBesideAlpha(Recolor):
    """Replaces pixels of an index and alpha with red, green, blue and alpha."""

    palette: bytes

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(palette=None)

    def apply(self, values: Array, note: Note) -> Array:
        return np.concatenate([color.expand(values[..., 0], self.palette), values[..., 1:]], -1)


def intensity_steps(page: TiffPage, spec: ArraySpec) -> tuple[Step, ...]:
    """Return the steps for a picture of such pages. Signed and float samples are left alone."""
    is_intensity = spec.dtype.kind == "u" and page.photometric != PHOTOMETRIC.PALETTE
    if not is_intensity or not isinstance(page.bitspersample, int):
        return ()
    maximum = (1 << page.bitspersample) - 1
    stretching = (_Stretch(maximum),) if maximum < 255 else ()
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return stretching
    if page.samplesperpixel == 1:
        return _Invert(maximum), *stretching
    return _InvertFirstChannel(len(spec.shape) - 1, page.samplesperpixel, maximum), *stretching


@dataclass(frozen=True)
class _Invert(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return self.maximum - values


@dataclass(frozen=True)
class _InvertFirstChannel(Pixelwise):
    """Inverts grey, but not alpha or the other channels that follow it."""

    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        inverted = values.copy()
        np.subtract(self.maximum, values[..., 0], out=inverted[..., 0])
        return inverted


@dataclass(frozen=True)
class _Stretch(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return picture.scale_to_uint8(values, self.maximum)


def read_channels(page: TiffPage) -> tuple[Channel, ...] | None:
    """Return a page's channels, unless they are just what their number implies."""
    count = page.samplesperpixel
    roles: list[str | None] = [None] * count
    if is_plain := page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        roles[:3] = RGB[:count] if page.photometric == PHOTOMETRIC.RGB else roles[:3]
        for position, kind in enumerate(page.extrasamples, count - len(page.extrasamples)):
            roles[position] = None if kind == EXTRASAMPLE.UNSPECIFIED else ALPHA
    channels = tuple(map(Channel, roles))
    # A raster's bands are not taken for colours and alpha by their number alone.
    is_told = is_plain and (page.extrasamples or is_geotiff(page))
    return channels if is_told and channels != usual_channels(count) else None


def with_items(
    spec: ArraySpec, items: Iterable[Item], count: int, options: ReadOptions
) -> ArraySpec:
    """Account for GDAL's items about a picture of `count` bands."""
    usual = usual_channels(count)
    channels, text = list(spec.channels or usual), {}
    found: dict[str, None] = {}
    for name, value, band, domain, role in items:
        if band is not None and domain == _IMAGERY:
            name, domain = f"{domain}:{name}", ""
        key = role or (f"{domain}:{name}" if domain else name)
        fate = fates.GDAL.fate(key)
        if fate is Fate.STALE or (fate is Fate.UNKNOWN and (role or domain)):
            found[key] = None
        elif band is None:
            text[name] = value
        elif band not in range(len(channels)):
            found[f"{name} of band {band + 1}"] = None
        elif role:
            field, _ = _FIELDS[role]
            channels[band] = channels[band]._replace(**{field: _value(field, value)})
        else:
            pairs = dict(channels[band].items) | {name: value}
            channels[band] = channels[band]._replace(items=tuple(pairs.items()))
    spec = spec._replace(channels=None if tuple(channels) == usual else tuple(channels))
    if text:
        known = spec.metadata or Metadata()
        metadata = known._replace(text=tuple((dict(known.text) | text).items()))
        spec = picture.with_metadata(spec, metadata, options)
    return fates.GDAL.account(spec, found, options)


def band_items(channels: tuple[Channel, ...]) -> Iterator[Item]:
    """Undo `with_items` for the bands, leaving out the roles that a picture's layout tells."""
    implied = (ALPHA, *RGB) if tuple(c.role for c in channels[:3]) == RGB else (ALPHA,)
    for band, channel in enumerate(channels):
        for role, (field, name) in _FIELDS.items():
            value = getattr(channel, field)
            if value != getattr(Channel(), field) and not (field == "role" and value in implied):
                yield Item(name, str(value), band, role=role)
        for name, value in channel.items:
            bare = name.removeprefix(f"{_IMAGERY}:")
            yield Item(bare, value, band, "" if bare == name else _IMAGERY)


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
    items = [*(Item(*pair) for pair in text), *band_items(spec.channels or ())]
    if items:
        from xml.etree import ElementTree
        from xml.sax.saxutils import escape

        root = ElementTree.Element("GDALMetadata")
        for name, value, band, domain, role in items:
            given = {"sample": "" if band is None else str(band), "domain": domain, "role": role}
            attributes = {"name": xml_text(name), **{k: v for k, v in given.items() if v}}
            # GDAL escapes a value once more than XML needs.
            ElementTree.SubElement(root, "Item", attributes).text = escape(xml_text(value))
        tags.append((_METADATA, "s", 0, ElementTree.tostring(root, "utf-8"), False))
    return tags


def parse_items(page: TiffPage) -> list[Item] | None:
    """Return GDAL's items, or None if they are damaged."""
    if not (text := page.tags.valueof(_METADATA)):
        return []
    from xml.etree import ElementTree
    from xml.sax.saxutils import unescape

    # GDAL writes any character, whether or not XML allows it.
    text = xml_text(text.decode(errors="replace") if isinstance(text, bytes) else text)
    try:
        return [
            Item(
                element.get("name", ""),
                unescape(element.text or "", {"&quot;": '"'}),
                int(element.attrib["sample"]) if "sample" in element.attrib else None,
                element.get("domain", ""),
                element.get("role", ""),
            )
            for element in ElementTree.fromstring(text).findall("Item")
        ]
    except (ElementTree.ParseError, ValueError):
        return None


def _value(field: str, text: str) -> Any:
    if field in ("scale", "offset"):
        return float(text.replace(",", "."))
    if field == "role":
        return None if text.lower() in ("undefined", "gray", "palette") else text.lower()
    return text or None


def with_metadata(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """Add a page's text and XMP if the user asked for them, and GDAL's items."""
    found = {keyword: page.tags.valueof(tag) for keyword, tag in _TEXT.items()}
    if not (page.is_shaped or page.is_ome or page.is_imagej):
        found["Description"] = page.description
    text = tuple((key, each) for key, each in found.items() if each and isinstance(each, str))
    xmp = page.tags.valueof(_XMP)
    metadata = Metadata(None, xmp if isinstance(xmp, bytes) else None, text)
    spec = picture.with_metadata(spec, metadata, options)
    return with_items(spec, parse_items(page) or (), page.samplesperpixel, options)


def tags_for(spec: ArraySpec) -> list[Tag]:
    """Return the tags of a spec's metadata, and those of its bands, which share GDAL's."""
    _, xmp, text = spec.metadata or Metadata()
    own: list[Tag] = [(_XMP, "B", len(xmp), xmp, True)] if xmp else []
    for keyword, value in dict(text).items():
        if keyword in _TEXT:
            own.append((_TEXT[keyword], "s", 0, value.encode(errors="surrogateescape"), True))
    for name, carried in fates.TAGS.carried(spec).items():
        if name not in ("BitsPerSample", "MinIsWhite"):  # these are written with the samples
            kind, count, value = carried
            data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
            own.append((TIFF.TAGS[name], kind, count, data, True))
    return own + band_tags(spec, tuple(item for item in text if item[0] not in _TEXT))
