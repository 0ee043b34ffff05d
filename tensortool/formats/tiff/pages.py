"""Finding the pages of a TIFF file to read, and refusing those that would be misread."""

import contextlib
import io
import math
import operator
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, LAB, OFFSET_LAB, PREMULTIPLIED, Array, ArraySpec
from tensortool.errors import FormatError, LostPixelsError
from tensortool.formats.fit import UINT8
from tensortool.formats.format import ReadOptions
from tensortool.formats.picture import PADDING, partial_bits, picture_spec
from tensortool.formats.tiff.geo import has_damaged_keys
from tensortool.formats.tiff.segments import needs_libtiff
from tensortool.formats.tiff.tags import parse_items
from tensortool.steps.color import pack
from tensortool.system.streams import CHUNK

SOFTWARE = "tensortool"  # as our outputs name their maker
# The tags that say what the samples are: TIFF's own, the ICC profile, GeoTIFF's, GDAL's, ImageJ's
# and MetaMorph's. A description may hold the axes.
_ESSENTIAL = {
    *(254, 256, 257, 258, 259, 262, 266, 270, 273, 274, 277, 278, 279, 284, 292, 317, 320),
    *(322, 323, 324, 325, 330, 338, 339, 347, 529, 530, 532, 34675),
    *(33550, 33922, 34264, 34735, 34736, 34737, 50844, 42112, 42113, 50838, 50839, 33628, 33629),
}
_COLOR_MAP, _GEO_KEYS, _IMAGEJ = 320, 34735, 50839
# Tags that only point at a record, such as EXIF. They are named as left out, with all of that.
_RECORDS = set(TIFF.TAG_READERS) - {_COLOR_MAP, _IMAGEJ}
_COG_TRAILER_BYTES = 4  # GDAL repeats the end of each tile
_TIFF_MAGIC = rb"II[*+]\0|MM\0[*+]"
_OTHER_MAGIC = rb"\0*(\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0\xe1]|\x93NUMPY|GIF8[79]a|RIFF)"

_COLORS: dict[int, str | None] = {
    PHOTOMETRIC.MINISWHITE: None,
    PHOTOMETRIC.MINISBLACK: None,
    PHOTOMETRIC.RGB: None,
    PHOTOMETRIC.PALETTE: None,
    PHOTOMETRIC.MASK: None,
    PHOTOMETRIC.SEPARATED: CMYK,
    PHOTOMETRIC.CIELAB: LAB,
    PHOTOMETRIC.ICCLAB: OFFSET_LAB,
}

_ONE_PAGE = "--frame reads one page of this file as it is"
_MAGNIFICATION = 65421  # Hamamatsu's tag, which is negative for a photograph of the glass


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


def check_last_directory(handle: BinaryIO) -> None:
    """Refuse an output of ours that is cut in its last directory, which may follow its pixels."""
    handle.seek(0)
    with TiffFile(handle, name="output") as file:
        last = file.pages[-1].aspage()
        is_cut = _directory_end(last) > file.filehandle.size or len(last.tags) < len(
            tag_codes(last)
        )
        if is_cut and file.pages.first.software == SOFTWARE:
            raise ValueError("it is truncated")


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
    if re.match(r"(?s)(<\?xml.*)?<(\w+:)?OME\s+[\w:]+=(?!.*</(\w+:)?OME>)", page.description):
        yield "OME-XML"
    if _IMAGEJ in page.tags and not isinstance(page.tags.valueof(_IMAGEJ), dict):
        yield "ImageJ metadata"
    if has_damaged_keys(page):
        yield TIFF.TAGS[_GEO_KEYS]
    if parse_items(page) is None:
        yield "GDAL metadata"


def check_alone(file: TiffFile, data: bytes) -> None:
    """Refuse a pipe in which another file follows this one."""
    end, _ = _end_of(file)
    starts = (match.start() for match in re.compile(_TIFF_MAGIC).finditer(data, end))
    if re.compile(_OTHER_MAGIC).match(data, end) or any(_is_tiff(data, at) for at in starts):
        raise FormatError("it holds several pictures", hint="give each as a file of its own")


def has_trailer(file: TiffFile) -> bool:
    """Tell whether more than padding follows all that the file refers to."""
    handle, (end, is_known) = file.filehandle, _end_of(file)
    if not is_known or end >= handle.size:
        return False
    handle.seek(end + _COG_TRAILER_BYTES * bool(file.gdal_structural_metadata))
    return any(chunk.strip(PADDING) for chunk in iter(lambda: handle.read(CHUNK), b""))


def _end_of(file: TiffFile) -> tuple[int, bool]:
    """Return where the pages end, and False if a record of unknown length goes on from there."""
    ends, size = [], file.filehandle.size
    for page in _with_subifds(reversed(file.pages)):  # in most files the last page settles it
        pixels = max(map(operator.add, page.dataoffsets, page.databytecounts), default=0)
        if pixels >= size or (directory := _directory_end(page)) >= size:
            return size, True
        values = ((t.valueoffset + t.valuebytecount, t.code not in _RECORDS) for t in page.tags)
        ends.append(max((pixels, True), (directory, True), *values))
        if ends[-1][0] >= size:
            return size, True
    if file.is_imagej or file.is_shaped or file.is_stk:
        # The later frames of such a stack may follow the first, with no pages of their own.
        stacks = (each for each in file.series if each.is_truncated)
        ends += [(each.keyframe.dataoffsets[0] + each.nbytes, True) for each in stacks]
    return max(ends)


def _directory_end(page: TiffPage) -> int:
    """Return where a page's directory ends.

    Those that tifffile puts behind the pixels of a stack each end with a copy of the values that do
    not fit in the tags. Nothing points at that copy, so reading does not miss it.
    """
    layout, sizes = page.parent.tiff, (tag.valuebytecount for tag in page.tags)
    end = page.offset + layout.tagnosize + len(tag_codes(page)) * layout.tagsize + layout.offsetsize
    has_copy = page.index and page.is_final and page.offset > page.dataoffsets[0]
    return end + sum(size for size in sizes if size > layout.offsetsize) if has_copy else end


def _is_tiff(data: bytes, start: int) -> bool:
    """Tell a file from samples that happen to spell its first bytes."""
    try:
        with TiffFile(io.BytesIO(data), offset=start, size=len(data) - start) as file:
            return bool(file.pages.first.dataoffsets)
    except (ValueError, IndexError, struct.error):
        return False


def full_pages(file: TiffFile) -> list[TiffPage]:
    """Return the pages that are not thumbnails or masks, all of them within the file."""
    pages = [page.aspage() for page in file.pages]
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    if not pages or any(handle.read(file.tiff.offsetsize)):
        raise ValueError(f"it is truncated after {len(pages)} pages")
    if pages[0].is_reduced and pages[0].subifds:
        raise ValueError("it is a camera's raw file, whose only page is a thumbnail")
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages


def check_alike(pages: list[TiffPage]) -> None:
    """Refuse pages that cannot be the frames of one array."""
    if len(pages) == 1:
        return
    shared: dict[str, Callable[[TiffPage], object]] = {
        "size": lambda page: page.shape,
        "type": lambda page: f"{page.dtype} of {page.bitspersample} bits",
        "colour model": lambda page: getattr(page.photometric, "name", page.photometric),
        "orientation": orientation,
        "palette": _palette,
    }
    for name, value_of in shared.items():
        expected = value_of(pages[0])
        for number, page in enumerate(pages):
            if (value := value_of(page)) != expected:
                detail = "" if name == "palette" else f": {expected} and {value}"
                raise FormatError(
                    f"pages 0 and {number} differ in {name}{detail}", hint="pick one with --frame"
                )


def check_readable(pages: list[TiffPage], lenient: bool = False) -> None:
    """Refuse pages that are cut short, or whose samples or colours cannot be decoded."""
    first = pages[0]
    file_size = first.parent.filehandle.size
    for page in pages:
        offsets, sizes = page.dataoffsets, page.databytecounts
        end = max(map(operator.add, offsets, sizes), default=file_size + 1)
        if len(offsets) < math.prod(page.chunked):
            raise ValueError("it is truncated")
        if end > file_size and not lenient:
            raise LostPixelsError("it is truncated")
    if first.dtype is None:
        raise ValueError(f"it has samples of {first.bitspersample} bits")
    is_jpeg = first.compression == COMPRESSION.JPEG and first.shaped[0] == 1
    if first.photometric not in _COLORS and not (
        first.photometric == PHOTOMETRIC.YCBCR and (is_jpeg or needs_libtiff(first))
    ):
        raise ValueError(f"its colours are {getattr(first.photometric, 'name', 'unknown')}")
    has_only_alpha = first.samplesperpixel == 2 and first.bitspersample == 8
    is_indexed = first.photometric == PHOTOMETRIC.PALETTE
    if is_indexed and first.samplesperpixel > 1 and not has_only_alpha:
        raise ValueError("it has both a palette and further channels")
    if min(first.shaped) < 1:
        raise ValueError("it has no pixels")


def describe(page: TiffPage, count: int) -> ArraySpec:
    """Return the spec of `count` pages like this one."""
    planes, depth, height, width, samples = page.shaped
    dtype = UINT8 if page.bitspersample == 1 else np.dtype(page.dtype)
    color = _COLORS.get(page.photometric)
    if color is None and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        color = PREMULTIPLIED
    has_one_depth = isinstance(page.bitspersample, int)
    bits = partial_bits(page.bitspersample) if dtype.kind == "u" and has_one_depth else None
    return picture_spec(count * depth, height, width, planes * samples, dtype)._replace(
        color=color, palette=_palette(page), bits=bits, icc_profile=page.iccprofile
    )


def orientation(page: TiffPage) -> int:
    value = page.tags.valueof("Orientation", 1)
    return int.from_bytes(value[:1]) if isinstance(value, bytes) else int(value)


def _palette(page: TiffPage) -> bytes | None:
    return color_table(page) if page.photometric == PHOTOMETRIC.PALETTE else None


def color_table(page: TiffPage) -> bytes | None:
    if page.colormap is None:
        return None
    colors: Array = page.colormap.T
    if colors.max() > 255:  # it should be 16-bit, but some programs write 8
        colors = colors >> 8
    return pack(colors.astype(np.uint8).tobytes())


class ChosenPages(NamedTuple):
    pages: list[TiffPage]
    # The page whose tags describe them: the first of the finest level.
    base: TiffPage
    # What the file declares that they make up, and its number among those.
    series: TiffPageSeries | None = None
    number: int = 0


def choose(file: TiffFile, pages: list[TiffPage], options: ReadOptions, note: Note) -> ChosenPages:
    """Choose by --key and --frame among `pages`, which are not flagged as thumbnails or masks."""
    declared = _declared_series(file, options)
    if options.frame is not None and options.key is None:
        # Frames count the file's pages, whatever they belong to.
        return ChosenPages(pages, pages[0], declared[0] if len(declared) == 1 else None)
    if len(declared) > 1 or (file.is_ome and declared):
        number, level = _parse_key(declared, options.key)
        levels = declared[number].levels
        base, series = _pages_of(levels[0]), levels[_checked(level, len(levels))]
        return ChosenPages(_pages_of(series) if level else base, base[0], series, number)
    if is_slide(file) and (planes := _slide_levels(file)):
        if not (key := options.key or "0").isdigit():
            raise FormatError(f"it has no level {key!r}", hint=_ONE_PAGE)
        return ChosenPages(planes[_checked(int(key), len(planes))], planes[0][0])
    pages = _without_thumbnails(pages, note)
    if (key := options.key or "").isdigit() and len(pages) == 1 and _overviews(pages[0]):
        overviews = [*pages, *_overviews(pages[0])]
        return ChosenPages([overviews[_checked(int(key), len(overviews))]], pages[0])
    return ChosenPages(pages, pages[0], declared[0] if declared else None)


def level_keys(file: TiffFile, found: ChosenPages) -> list[str]:
    """Return the keys by which `choose` finds the coarser levels of what it has found."""
    declared = _declared_series(file, ReadOptions())
    if found.series and (len(declared) > 1 or file.is_ome):
        return [f"{found.number}/{level}" for level in range(1, len(found.series.levels))]
    if is_slide(file):
        return [str(level) for level in range(1, len(_slide_levels(file)))]
    count = len(_overviews(found.base)) if len(found.pages) == 1 else 0
    return [str(level + 1) for level in range(count)]


def _declared_series(file: TiffFile, options: ReadOptions) -> list[TiffPageSeries]:
    if not (file.is_ome or file.is_imagej or file.is_shaped or file.is_stk):
        return []
    series = file.series
    if file.is_ome and series[0].kind not in ("ome", "imagej", "shaped"):
        if options.frame is not None:
            return []
        _refuse_ome(file.ome_metadata or "")
    # A stack that was written a page at a time declares each page by itself.
    if series[0].kind == "shaped" and len(series) > 1 and all(map(_is_one_page, series)):
        is_alike = len({each.shape for each in series}) == 1
        return series if options.key and not is_alike else []
    return series if series[0].kind in ("ome", "shaped") else series[:1]


def _is_one_page(series: TiffPageSeries) -> bool:
    return series.size == series.keyframe.size


def _refuse_ome(description: str) -> None:
    if "BinaryOnly" in description or "<UUID" in description:
        raise FormatError(
            "it is one of a set of OME-TIFF files, and holds only a part of the image",
            hint=f"join the set first, as bfconvert does; {_ONE_PAGE}",
        )
    raise FormatError("its OME-XML is damaged, or contradicts its pages", hint=_ONE_PAGE)


def _parse_key(series: list[TiffPageSeries], key: str | None) -> tuple[int, int]:
    """Return the series and the level. A lone number is the level, if there is one series."""
    if len(series) == 1:
        match = re.fullmatch(r"(?:0/)?(\d+)", key or "")
        return 0, int(match[1]) if match and len(series[0].levels) > 1 else 0
    numbers = {each.name: number for number, each in enumerate(series) if each.name}
    numbers |= {str(number): number for number in range(len(series))}
    if key in numbers:
        return numbers[key], 0
    name, _, level = (key or "").rpartition("/")
    if name in numbers and level.isdigit():
        return numbers[name], int(level)
    listed = (
        f"{number} ({each.name!r}, {each.shape})" if each.name else f"{number} {each.shape}"
        for number, each in enumerate(series[:20])
    )
    raise FormatError(
        f"it holds {len(series)} series" if key is None else f"it holds no series {key!r}",
        hint=f"pick one with --key: {', '.join(listed)}",
    )


def _checked(level: int, count: int) -> int:
    if level >= count:
        raise FormatError(f"it has no level {level}", hint=f"--key takes 0 to {count - 1} here")
    return level


def _pages_of(series: TiffPageSeries) -> list[TiffPage]:
    if series.is_truncated:
        return [series.keyframe]
    pages = [page.aspage() for page in series if page is not None]
    if len(pages) < len(series):
        raise FormatError(
            f"its description declares {len(series)} planes, but it holds {len(pages)} of them",
            hint=_ONE_PAGE,
        )
    return pages


def is_slide(file: TiffFile) -> bool:
    first = file.pages.first
    is_scanned = first.is_svs or first.is_qpi or first.is_philips
    return (first.is_ndpi or (is_scanned and first.is_tiled)) and not file.is_ome


def _slide_levels(file: TiffFile) -> list[list[TiffPage]]:
    """Return the planes of each level, finest first, without the thumbnail, label and macro."""
    levels: dict[int, list[TiffPage]] = {}
    for page in all_pages(file):
        is_level = page.tags.valueof(_MAGNIFICATION, 0) > 0 if page.is_ndpi else page.is_tiled
        if is_level and not _is_photograph(page):
            levels.setdefault(page.imagewidth, []).append(page)
    return [levels[width] for width in sorted(levels, reverse=True)]


def _is_photograph(page: TiffPage) -> bool:
    """Tell whether a page shows a slide's label or its glass."""
    return bool(re.search(r"(?im)^(label|macro)\b", page.description))


def all_pages(file: TiffFile) -> list[TiffPage]:
    """Return the file's pages, each followed by those in its SubIFDs."""
    return list(_with_subifds(file.pages))


def _with_subifds(pages: Iterable[Any]) -> Iterator[TiffPage]:
    for page in (each.aspage() for each in pages):
        yield from (each.aspage() for each in (page, *(page.pages or ())))


def is_smaller_copy(page: TiffPage, full: TiffPage) -> bool:
    """Tell whether a page has the proportions of a larger one, each side rounded."""
    across, down = page.imagewidth * full.imagelength, page.imagelength * full.imagewidth
    is_similar = abs(across - down) <= full.imagewidth + full.imagelength
    return is_similar and page.size < full.size and not _is_photograph(page)


def _overviews(full: TiffPage) -> list[TiffPage]:
    copies = [p for p in all_pages(full.parent) if is_smaller_copy(p, full) and not p.is_mask]
    return sorted(copies, key=lambda page: -page.imagewidth)


def _without_thumbnails(pages: list[TiffPage], note: Note) -> list[TiffPage]:
    """Leave out last pages that are plainly small copies of the first, though no flag says so."""
    first, *others = pages

    def is_thumbnail(page: TiffPage) -> bool:
        scale = page.imagewidth / max(first.imagewidth, 1)
        return scale <= 0.5 and abs(page.imagelength - scale * first.imagelength) <= 1

    if not others or not all(map(is_thumbnail, others)):
        return pages
    note("the small pages after the first are taken for thumbnails; --frame reads one of them")
    return [first]
