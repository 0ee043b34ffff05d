"""A TIFF's descriptive metadata: its tags of text, GDAL's items, and XMP."""

from tifffile import TiffPage

from tensortool.core.spec import ArraySpec, Metadata
from tensortool.formats.images import tags
from tensortool.formats.images.codecs.tiff import channels
from tensortool.formats.images.codecs.tiff.geo import Tag
from tensortool.formats.images.exif import TEXT_TAGS
from tensortool.formats.options import ReadOptions

# By PNG's keywords where it has one. Any other text becomes an item of GDAL's.
_TEXT = {"Title": 269, **TEXT_TAGS}
_XMP = 700
_NOT_CARRIED = {34665: "a TIFF's EXIF", 34853: "a TIFF's GPS tags", 33723: "IPTC"}


def with_metadata(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    found = {keyword: page.tags.valueof(tag) for keyword, tag in _TEXT.items()}
    if not (page.is_shaped or page.is_ome or page.is_imagej):
        found["Description"] = page.description
    text = tuple((key, each) for key, each in found.items() if each and isinstance(each, str))
    xmp = page.tags.valueof(_XMP)
    metadata = Metadata(
        None, xmp if isinstance(xmp, bytes) else None, text + channels.read_text(page)
    )
    spec = tags.leaving_out(spec, *(name for tag, name in _NOT_CARRIED.items() if tag in page.tags))
    return tags.with_metadata(spec, metadata, options)


def tags_for(spec: ArraySpec) -> list[Tag]:
    """Return the tags of a spec's metadata, and those of its bands, which share GDAL's."""
    _, xmp, text = spec.metadata or Metadata()
    own: list[Tag] = [(_XMP, "B", len(xmp), xmp, True)] if xmp else []
    for keyword, value in dict(text).items():
        if keyword in _TEXT:
            own.append((_TEXT[keyword], "s", 0, value.encode(errors="surrogateescape"), True))
    return own + channels.tags_for(spec, tuple(item for item in text if item[0] not in _TEXT))
