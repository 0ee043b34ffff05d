"""Choose the pages to read: a file may hold several series, each at several levels of detail."""

import re
from typing import NamedTuple

from tifffile import TiffFile, TiffPage, TiffPageSeries

from tensortool.core.resources import Note
from tensortool.errors import FormatError
from tensortool.formats.options import ReadOptions

_ONE_PAGE = "--frame reads one page of this file as it is"
_MAGNIFICATION = 65421  # Hamamatsu's tag, which is negative for a photograph of the glass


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
    if (
        options.key
        and options.key.isdigit()
        and len(pages) == 1
        and (others := _overviews(pages[0]))
    ):
        level = _checked(int(options.key), len(others) + 1)
        return ChosenPages([[*pages, *others][level]], pages[0])
    return ChosenPages(pages, pages[0], declared[0] if declared else None)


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
    pages = (page.aspage() for page in file.pages)
    return [each.aspage() for page in pages for each in (page, *(page.pages or ()))]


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
