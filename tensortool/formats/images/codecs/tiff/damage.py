"""Find what tifffile passes over, or only logs: loops, lost tags, a second file in a pipe."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from tifffile import TIFF, TiffFile, TiffPage

from tensortool.errors import FormatError
from tensortool.formats.images.codecs.tiff.channels import parse_items

# The tags that say what the samples are: TIFF's own, the ICC profile, GeoTIFF's, GDAL's, ImageJ's
# and MetaMorph's. A description may hold the axes.
_ESSENTIAL = {
    *(254, 256, 257, 258, 259, 262, 266, 270, 273, 274, 277, 278, 279, 284, 292, 317, 320),
    *(322, 323, 324, 325, 330, 338, 339, 347, 529, 530, 532, 34675),
    *(33550, 33922, 34264, 34735, 34736, 34737, 50844, 42112, 42113, 50838, 50839, 33628, 33629),
}
_GEO_KEYS, _IMAGEJ = 34735, 50839
_TIFF_MAGIC = rb"II[*+]\0|MM\0[*+]"
_OTHER_MAGIC = rb"\0*(\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0\xe1]|\x93NUMPY|GIF8[79]a|RIFF)"


def check_chain(file: BinaryIO) -> None:
    """Refuse pages that lead back to an earlier one, which tifffile would follow for ever."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(4)
    if header.startswith(b"II"):
        layout = TIFF.BIG_LE if b"+" in header else TIFF.CLASSIC_LE
    else:
        layout = TIFF.BIG_BE if b"+" in header else TIFF.CLASSIC_BE
    link = layout.offsetsize
    seen: set[int] = set()
    with contextlib.suppress(struct.error):  # a cut is found later
        while link < size:
            file.seek(link)
            (offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
            if not 0 < offset < size:
                break
            if offset in seen:
                raise ValueError(f"its pages form a loop after page {len(seen) - 1}")
            seen.add(offset)
            file.seek(offset)
            (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
            link = offset + layout.tagnosize + count * layout.tagsize
    file.seek(0)


def tag_codes(page: TiffPage) -> list[int]:
    """Return the numbers of all a page's tags, with those that tifffile could not read."""
    layout, handle = page.parent.tiff, page.parent.filehandle
    handle.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
    entries = handle.read(count * layout.tagsize)
    return [
        code for (code,) in struct.iter_unpack(f"{layout.byteorder}H{layout.tagsize - 2}x", entries)
    ]


def damaged_tags(page: TiffPage) -> Iterator[str]:
    """Name the tags without which the page would be misread, and that cannot be read."""
    lost = _ESSENTIAL.intersection(tag_codes(page)) - {tag.code for tag in page.tags.values()}
    yield from (TIFF.TAGS[code] for code in sorted(lost))
    if re.match(r"(?s)(<\?xml.*)?<(\w+:)?OME\s", page.description) and not page.is_ome:
        yield "OME-XML"
    if _IMAGEJ in page.tags and not isinstance(page.tags.valueof(_IMAGEJ), dict):
        yield "ImageJ metadata"
    if (keys := page.tags.valueof(_GEO_KEYS)) and len(keys) < 4 + 4 * sum(keys[3:4]):
        yield TIFF.TAGS[_GEO_KEYS]
    if parse_items(page) is None:
        yield "GDAL metadata"


def check_alone(file: TiffFile, data: bytes) -> None:
    """Refuse a pipe in which another file follows this one."""
    end = 0
    for page in (each.aspage() for each in file.pages):
        ends = [tag.valueoffset + tag.valuebytecount for tag in page.tags.values()]
        ends += map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        end = max(end, *ends)
    starts = (match.start() for match in re.compile(_TIFF_MAGIC).finditer(data, end))
    if re.compile(_OTHER_MAGIC).match(data, end) or any(_is_tiff(data, at) for at in starts):
        raise FormatError("it holds several pictures", hint="give each as a file of its own")


def _is_tiff(data: bytes, start: int) -> bool:
    """Tell a file from samples that happen to spell its first bytes."""
    try:
        with TiffFile(io.BytesIO(data), offset=start, size=len(data) - start) as file:
            return bool(file.pages.first.dataoffsets)
    except (ValueError, IndexError, struct.error):
        return False
