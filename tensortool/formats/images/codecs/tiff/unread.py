"""List what a TIFF holds that is neither read nor carried, so that it is not replaced and lost."""

from collections.abc import Iterator

from tifffile import TIFF, TiffFile, TiffPage

from tensortool.formats.images.codecs.tiff import channels
from tensortool.formats.images.codecs.tiff.damage import tag_codes
from tensortool.formats.images.codecs.tiff.series import all_pages, is_smaller_copy

_LAYOUT_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 292, 293, 297, 317),
    *(322, 323, 324, 325, 330, 332, 338, 339, 347, 529, 530, 531, 532, 32997, 32998, 50674),
    *range(512, 522),
}
_STALE_TAGS = {280, 281, 305, 326, 327, 328, 340, 341}  # extremes, software, a fax's bad lines
_CARRIED_TAGS = {
    *(282, 283, 296, 320, 34675, 50838, 50839),
    *(33550, 33922, 34264, 34735, 34736, 34737, 50844, 42112, 42113),
}
# An output has these on its first page only.
_TEXT_TAGS = {269, 270, 271, 272, 306, 315, 700, 33432}
_KNOWN_TAGS = _LAYOUT_TAGS | _STALE_TAGS | _CARRIED_TAGS | _TEXT_TAGS
_SHAPED_KEYS = {"shape", "axes", "truncated", "tensortool_axes"}
_IMAGEJ_KEYS = {
    *("ImageJ", "images", "channels", "slices", "frames", "hyperstack", "mode", "loop", "Labels"),
    *("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "xorigin", "yorigin", "zorigin"),
    *("min", "max", "Ranges"),
}
# The elements of OME-XML that are read, and how the names of their known attributes begin.
_OME_PARTS = {
    "OME": ("UUID", "Creator", "{"),
    "Image": ("ID",),
    "Pixels": (
        *("ID", "DimensionOrder", "Type", "Size", "PhysicalSize", "TimeIncrement"),
        *("BigEndian", "Interleaved", "SignificantBits"),
    ),
    "Channel": ("ID", "Name", "SamplesPerPixel"),
    "LightPath": (),
    "TiffData": ("IFD", "First", "PlaneCount"),
    "UUID": ("FileName",),
    "Plane": ("The", "Position"),
}


def unread_parts(pages: list[TiffPage], has_channel_names: bool) -> Iterator[str]:
    """Name what the file holds besides these pages and the tags that an output gets."""
    first, offsets = pages[0], {page.offset for page in pages}
    file = first.parent
    for page in all_pages(file):
        is_overview = page.is_reduced and is_smaller_copy(page, first)
        if not (page.offset in offsets or is_overview or (page.is_mask and len(pages) == 1)):
            yield "its other pages"
    for page in pages:
        for code in tag_codes(page):
            is_own = code in _TEXT_TAGS and page is not first
            if code not in _KNOWN_TAGS or (is_own and _has_own_text(page, first, code)):
                yield f"its tag {TIFF.TAGS.get(code, str(code))}"
        if page.description1 and not page.is_shaped:
            yield "its second description"
        yield from channels.unread_items(page)
    for described in file.shaped_metadata or ():
        yield from (f"{key!r} of its description" for key in described if key not in _SHAPED_KEYS)
    said = file.imagej_metadata or {}
    yield from (f"ImageJ's {key!r}" for key in said if key not in _IMAGEJ_KEYS)
    if "Labels" in said and not has_channel_names:
        yield "ImageJ's slice labels"
    if file.is_ome:
        yield from _unread_ome(file)


def _has_own_text(page: TiffPage, first: TiffPage, code: int) -> bool:
    is_shape = code == 270 and page.is_shaped
    return not is_shape and page.tags.valueof(code) != first.tags.valueof(code)


def _unread_ome(file: TiffFile) -> Iterator[str]:
    from xml.etree import ElementTree

    for element in ElementTree.fromstring(file.ome_metadata or "").iter():
        name = element.tag.rpartition("}")[2]
        if name not in _OME_PARTS:
            yield f"OME's {name}"
            continue
        for key, value in element.items():
            is_default_name = (name, key, value) == ("Image", "Name", "Image0")
            if not (key.startswith(_OME_PARTS[name]) or is_default_name):
                yield f"OME's {name} {key}"
