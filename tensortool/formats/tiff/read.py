"""Working out which array a TIFF file's pages make up, and what its tags say of it."""

import contextlib
import functools
import io
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from tensortool.core.axes import check_names, looks_channels_last
from tensortool.core.coordinates import Coordinates, Placement
from tensortool.core.pipeline import DecodedSource, Draft, Input, Source, Step, result_of
from tensortool.core.resources import Loss, Note, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError, LostPixelsError
from tensortool.formats.fit import UINT8
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import UNITS_PER_INCH, Fate
from tensortool.formats.picture import (
    TRAILER,
    chosen_frames,
    decoding_errors,
    viewing_steps,
    with_one_bit,
    with_straight_alpha,
)
from tensortool.formats.tiff import fates, geo, imagej, microscopy, tags
from tensortool.formats.tiff.geo import is_geotiff
from tensortool.formats.tiff.pages import (
    ChosenPages,
    all_pages,
    check_alike,
    check_alone,
    check_chain,
    check_readable,
    choose,
    color_table,
    damaged_tags,
    describe,
    full_pages,
    has_trailer,
    is_slide,
    is_smaller_copy,
    level_keys,
    orientation,
    tag_codes,
)
from tensortool.formats.tiff.segments import decode_with_libtiff, needs_libtiff
from tensortool.formats.tiff.sinks import storage_of
from tensortool.formats.tiff.sources import mask_of, masked, pages_source, raw_source, seekable
from tensortool.formats.tiff.write import EXACT_AXES
from tensortool.steps.shape import Reshape, Transpose
from tensortool.system.streams import Stream

_DESCRIPTION, _SUBIFDS = 270, 330
_TEXT = {*fates.TEXT_TAGS, TIFF.TAGS["PageName"], TIFF.TAGS["GDAL_METADATA"]}


def _accounted(spec: ArraySpec, pages: list[TiffPage], options: ReadOptions) -> ArraySpec:
    """Account for the tags of these pages, for their description, and for the rest of the file."""
    first, file = pages[0], pages[0].parent
    found: dict[str, Any] = {}
    codes = set(tag_codes(first)).union(*(page.tags.keys() for page in pages[1:]))
    for code in sorted(codes):
        name, tag = TIFF.TAGS.get(code, str(code)), first.tags.get(code)
        if fates.TAGS.fate(name) not in (Fate.CARRIED, Fate.PRIVATE):
            found[name] = None
        elif tag is None or not isinstance(tag.value, str | bytes | int | tuple):
            spec = spec.leaving_out(fates.TAGS.title(name))
        elif name != "BitsPerSample" or spec.bits:
            found[name] = int(tag.dtype), tag.count, tag.value
    if first.photometric == PHOTOMETRIC.MINISWHITE and geo.keys_of(spec.coordinates) is not None:
        found["MinIsWhite"] = True
    spec = fates.TAGS.account(spec, found, options)
    described = {key: None for each in file.shaped_metadata or () for key in each}
    spec = fates.DESCRIPTION.account(spec, described, options)
    if any(page.description1 and not page.is_shaped for page in pages):
        spec = spec.leaving_out("its second description")
    if any(_has_own_text(page, first, code) for code in codes & _TEXT for page in pages[1:]):
        spec = spec.leaving_out("the text of its later pages")
    # Whoever picks a page knows that there are others.
    is_picked = (options.key, options.frame) != (None, None) and not options.in_place
    has_more = len(pages) < len(file.pages) or _SUBIFDS in codes
    if has_more and not is_picked and _has_other_pages(pages, options):
        spec = spec.leaving_out("its other pages")
    return spec.leaving_out(TRAILER) if has_trailer(file) else spec


def _has_own_text(page: TiffPage, first: TiffPage, code: int) -> bool:
    """Tell whether a page has text that the first has not. An output has only the first's."""
    is_text = code in page.tags and not (code == _DESCRIPTION and page.is_shaped)
    return is_text and page.tags.valueof(code) != first.tags.valueof(code)


def _has_other_pages(pages: list[TiffPage], options: ReadOptions) -> bool:
    """Tell whether the file has more than these pages, their overviews and their masks."""
    offsets = {page.offset for page in pages}
    return any(
        not (is_smaller_copy(page, pages[0]) and (page.is_reduced or not options.in_place))
        for page in all_pages(pages[0].parent)
        if page.offset not in offsets and not page.is_mask
    )


def _with_tags(
    spec: ArraySpec, found: ChosenPages, page: TiffPage, options: ReadOptions
) -> ArraySpec:
    """Describe pages like `page`. A coarser level takes its tags from the finest."""
    base = found.base
    inherits = base not in found.pages or (
        page is not base and not is_geotiff(page) and is_geotiff(base)
    )
    tagged = base if inherits else page
    file, names, kind = page.parent, spec.names or (), found.series and found.series.kind
    spec = spec._replace(
        nodata=tags.read_nodata(tagged),
        channels=tags.read_channels(tagged),
        coordinates=_resolution(tagged, names),
        storage=storage_of(page),
    )
    spec = tags.with_metadata(spec, tagged, options)
    if is_geotiff(tagged):
        spec = _with_color_table(geo.placed(geo.read_coordinates(tagged), spec), page, options)
    elif kind == "ome" or (kind == "shaped" and file.is_ome):
        spec = microscopy.describe_ome(spec, file, found.number, options)
    elif kind == "imagej":
        spec = imagej.describe(spec, file, found.base, options)
    elif is_slide(file):
        spec = microscopy.describe_slide(spec, tagged)
    elif kind == "stk":
        spec = microscopy.describe_metamorph(spec, file)
    elif set(names[: names.index("H")]) & set("TZC"):
        spec = spec._replace(storage=spec.storage._replace(flavor=microscopy.NAMED_STACK))
    if "ColorMap" in page.tags and not spec.palette and (is_geotiff(tagged) or kind != "imagej"):
        spec = spec.leaving_out("its colour table")
    if is_geotiff(tagged) and (file.is_ome or file.is_imagej):
        spec = spec.leaving_out("its description as a stack")
    steps = tagged.imagelength / page.imagelength, tagged.imagewidth / page.imagewidth
    return spec.moved({names.index(n): Placement(s) for n, s in zip("HW", steps, strict=True)})


def _with_color_table(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """A GeoTIFF's colour table makes its values classes, even if GDAL has left the band grey."""
    if page.samplesperpixel > 1 or (table := color_table(page)) is None:
        return spec
    palette = table if spec.dtype == UINT8 else spec.palette
    return spec._replace(palette=palette, is_labels=options.palette != "expand")


def _resolution(page: TiffPage, names: tuple[str | None, ...]) -> Coordinates | None:
    if not ("XResolution" in page.tags and "YResolution" in page.tags):
        return None
    try:
        across, down = (dots * UNITS_PER_INCH[page.resolutionunit] for dots in page.resolution)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):  # no unit, or a damaged tag
        return None
    # Many programs write 1 for "not known".
    is_known = (across, down) != (1, 1) and 0 < across * down < math.inf
    return Coordinates.of_resolution(names, across, down) if is_known else None


def open_pages(stream: Stream, options: ReadOptions, note: Note) -> Input:
    """Find the array that the options ask for, with its pixels unread."""
    # An OME-TIFF may refer to itself by name. Its other files are never opened.
    name = os.path.basename(stream.path or "input")
    handle, stream = seekable(stream, options.max_memory)
    check_chain(handle)
    file = TiffFile(handle, name=name, _multifile=False, is_mmstack=False)
    file.filehandle.set_lock(True)
    pages = full_pages(file)
    # tifffile knows OME-XML by its last letters, but XML may end with a comment.
    pages[0].description = re.sub(r"(?s)(?<=OME>)\s*<!--.*-->\s*$", "", pages[0].description)
    if isinstance(handle, io.BytesIO):
        check_alone(file, handle.getvalue())
    if lost := next((name for page in pages for name in damaged_tags(page)), None):
        if not options.lenient:
            raise LostPixelsError(f"its {lost} tag is cut or cannot be read")
        note(Loss(f"a TIFF file is damaged, and is read without its {lost} tag"))
    described = file.shaped_metadata[0] if file.is_shaped and file.shaped_metadata else {}
    if EXACT_AXES in described:
        return _index_map(stream, pages, described, options)
    found = choose(file, pages, options, note)
    input = _open_chosen(stream, found, len(pages) < len(file.pages), described, options, note)
    if not stream.path or options.frame is not None or found.base not in found.pages:
        return input

    def levels() -> Iterator[Draft | None]:
        for key in level_keys(file, found):
            # A level that cannot be read is not needed.
            with contextlib.suppress(FormatError), decoding_errors("tiff"):
                level = choose(file, pages, options._replace(key=key), ignore)
                opened = _open_chosen(stream, level, True, described, options, ignore)
                yield Draft.of_level(key, opened.spec, input.spec)

    return input._replace(levels=levels)


def _open_chosen(
    stream: Stream,
    found: ChosenPages,
    may_have_mask: bool,
    described: dict[str, Any],
    options: ReadOptions,
    note: Note,
) -> Input:
    file = found.base.parent
    count = _frame_count(file, found.pages, found.series)
    frames = chosen_frames(count, options.frame)
    has_all_pages = count == len(found.pages)
    pages = found.pages[frames.start : frames.stop] if has_all_pages else found.pages
    check_alike(pages)
    check_readable(pages, options.lenient)
    first = pages[0]

    spec = describe(first, len(frames))
    if found.series is not None and len(frames) > 1 and found.series.size == spec.size:
        spec = _with_frame_axes(spec, found.series)
    if _pages_are_rows(spec, described):
        note("its pages are read as the rows of one picture, H,W,C; --layout NHW makes them frames")
        spec = spec._replace(names=("H", "W", "C"))
    spec = _with_tags(spec, found, first, options)
    spec = _accounted(spec, pages, options)
    if first.bitspersample == first.samplesperpixel == 1 and spec.palette is None:
        spec = with_one_bit(spec)
    if first.extrasamples:
        spec = with_straight_alpha(spec, options)

    if needs_libtiff(first):
        decode = functools.partial(decode_with_libtiff, pages, spec.shape)
        source: Source = DecodedSource(spec, decode)
        steps: tuple[Step, ...] = ()
    else:
        stored, steps = _as_stored(spec, first, len(frames))
        if has_all_pages:
            source = pages_source(stream, pages, stored, note if options.lenient else None)
        else:
            source = raw_source(stream, first, stored, skipped=frames.start)
    # In a GeoTIFF, values are data and not greys.
    recoloring = () if is_geotiff(found.base) else tags.intensity_steps(first, spec)
    if spec.palette is not None and first.samplesperpixel > 1:
        recoloring = (tags.ExpandBesideAlpha(-1, channels=4, in_channels=2, palette=spec.palette),)
        (spec,) = result_of(recoloring, (spec,))
    if may_have_mask and (mask := mask_of(first)) is not None:
        plane = pages_source(stream, [mask], ArraySpec(mask.shape, UINT8))
        source = masked(source, plane if count == 1 and not recoloring else None, options, note)
    recoloring += tags.nodata_steps(spec) + imagej.signing_steps(spec)
    if spec.is_labels:
        options = options._replace(palette="keep")
    viewing = viewing_steps(spec, orientation(first), options, note)
    return Input(source, steps + recoloring + viewing, "tiff")


def _index_map(
    stream: Stream, pages: list[TiffPage], described: dict[str, Any], options: ReadOptions
) -> Input:
    """Open an array whose exact shape is recorded in the file."""
    check_alike(pages)
    check_readable(pages)
    shape = tuple(map(int, described["shape"]))
    names = tuple(None if name is None else str(name) for name in described[EXACT_AXES])
    check_names(names)
    spec = ArraySpec(shape, np.dtype(pages[0].dtype), names if len(names) == len(shape) else None)
    spec = _accounted(spec, pages, options)
    return Input(pages_source(stream, pages, spec), format="tiff")


def _frame_count(file: TiffFile, pages: list[TiffPage], series: TiffPageSeries | None) -> int:
    count = len(pages)
    # A MetaMorph or a very large ImageJ stack has one page, and the other frames follow its pixels.
    if series is not None and series.is_truncated and series.size > count * pages[0].size:
        if not pages[0].is_final:
            raise ValueError("its planes are compressed, and have no pages of their own")
        count = series.size // pages[0].size
    if not file.is_ome and count < (file.imagej_metadata or {}).get("images", 0):
        raise ValueError("it is truncated: it holds fewer images than it declares")
    return count


def _with_frame_axes(spec: ArraySpec, series: TiffPageSeries) -> ArraySpec:
    """Split the axis of frames into those that a stack declares, under their own names."""
    assert spec.names is not None
    axes = [(n, letter) for n, letter in zip(series.shape, series.axes, strict=True) if n > 1]
    for rank in range(1, len(axes) + 1):
        lengths, names = zip(*axes[:rank], strict=True)
        if math.prod(lengths) == spec.shape[0]:
            if len(set(names) & (set("TZC") - set(spec.names))) < rank:
                names = ("N",) if rank == 1 else tuple(f"N{n + 1}" for n in range(rank))
            return spec._replace(shape=(*lengths, *spec.shape[1:]), names=(*names, *spec.names[1:]))
    return spec


def _pages_are_rows(spec: ArraySpec, described: dict[str, Any]) -> bool:
    """Spot an H,W,C array, such as a flow field, that `tifffile.imwrite` took for a grey stack."""
    is_grey_stack = spec.names == ("N", "H", "W") and spec.palette is None
    if not is_grey_stack or tuple(described.get("shape", ())) != spec.shape:
        return False
    if "axes" in described:
        return described["axes"] in ("YXC", "YXS")
    return looks_channels_last(spec.shape)


def _as_stored(spec: ArraySpec, page: TiffPage, count: int) -> tuple[ArraySpec, tuple[Step, ...]]:
    """Return the array in the order of the file, and the steps that lead back to `spec`."""
    planes, depth = page.shaped[:2]
    steps: tuple[Step, ...] = ()
    if depth > 1:  # each page is a volume, whose slices count as frames
        rank = len(spec.shape) - 2 - (page.samplesperpixel > 1)
        if spec.shape[rank - 1] != depth:
            steps = (Reshape(0, (count, depth), spec.shape[:rank], spec.names),)
            spec = spec._replace(shape=(count, depth, *spec.shape[rank:]), names=None)
    if planes > 1:  # each page holds one channel after another
        *axes, channel = range(len(spec.shape))
        page_start = channel - 2 - (depth > 1)
        order = (*axes[:page_start], channel, *axes[page_start:])
        (spec,) = Transpose(order).result((spec,))
        steps = (Transpose(tuple(map(order.index, range(len(order))))), *steps)
    return spec, steps
