"""Working out which array a TIFF file's pages make up, and what its tags say of it."""

import functools
import io
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from tifffile import TIFF, TiffFile, TiffPage, TiffPageSeries

from tensortool.core.axes import check_names, looks_channels_last
from tensortool.core.coordinates import Coordinates, Placement
from tensortool.core.pipeline import DecodedSource, Input, Source, Step, result_of
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ITS_MASK, Array, ArraySpec
from tensortool.errors import LostPixelsError
from tensortool.formats.fit import UINT8
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import UNITS_PER_INCH
from tensortool.formats.picture import chosen_frames, decoding_errors, leaving_out, viewing_steps
from tensortool.formats.tiff import geo, microscopy, tags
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
    is_slide,
    is_smaller_copy,
    orientation,
    tag_codes,
)
from tensortool.formats.tiff.sinks import storage_of
from tensortool.formats.tiff.sources import (
    ExpandBesideAlpha,
    MaskedSource,
    decode_with_libtiff,
    intensity_steps,
    mask_of,
    needs_libtiff,
    pages_source,
    raw_source,
    seekable,
)
from tensortool.formats.tiff.tags import with_metadata
from tensortool.formats.tiff.write import EXACT_AXES
from tensortool.steps.nodata import has_room, with_mask
from tensortool.steps.shape import Reshape, Transpose
from tensortool.system.streams import Stream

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


def _unread_parts(pages: list[TiffPage], has_channel_names: bool) -> Iterator[str]:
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
        yield from tags.unread_items(page)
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
    spec = with_metadata(spec, tagged, options)
    if is_geotiff(tagged):
        plane = geo.read_coordinates(tagged)
        axes = map({"H": 0, "W": 1}.get, map(str, names))
        spec = _with_color_table(spec._replace(coordinates=plane.of_axes(axes)), page, options)
    elif kind == "ome" or (kind == "shaped" and file.is_ome):
        spec = microscopy.describe_ome(spec, file, found.number, options.in_place)
    elif kind == "imagej":
        spec = microscopy.describe_imagej(spec, file, found.base)
    elif is_slide(file):
        spec = microscopy.describe_slide(spec, tagged)
    elif kind == "stk":
        spec = microscopy.describe_metamorph(spec, file)
    elif set(names[: names.index("H")]) & set("TZC"):
        spec = spec._replace(storage=spec.storage._replace(flavor=microscopy.NAMED_STACK))
    steps = tagged.imagelength / page.imagelength, tagged.imagewidth / page.imagewidth
    return spec.moved({names.index(n): Placement(s) for n, s in zip("HW", steps, strict=True)})


def _with_color_table(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """Take a GeoTIFF's colour table as its palette, though GDAL has left the band marked grey."""
    if spec.palette is not None or (table := color_table(page)) is None:
        return spec
    # A blend of such values is still a blend of greys, as other readers of TIFF have it.
    is_wanted = options.copies_values or options.palette
    if is_wanted and page.samplesperpixel == 1 and spec.dtype.name == "uint8":
        return spec._replace(palette=table)
    return leaving_out(spec, "its colour table")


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
    if isinstance(handle, io.BytesIO):
        check_alone(file, handle.getvalue())
    if lost := next((name for page in pages for name in damaged_tags(page)), None):
        if not options.lenient:
            raise LostPixelsError(f"its {lost} tag is cut or cannot be read")
        note(Loss(f"a TIFF file is damaged, and is read without its {lost} tag"))
    may_have_mask = len(pages) < len(file.pages)
    described = file.shaped_metadata[0] if file.is_shaped and file.shaped_metadata else {}
    if EXACT_AXES in described:
        return _index_map(stream, pages, described, options)

    found = choose(file, pages, options, note)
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
    spec = _with_unread(spec, pages, options)

    if needs_libtiff(first):
        source: Source = DecodedSource(spec, functools.partial(_decode_whole, pages, spec))
        steps: tuple[Step, ...] = ()
    else:
        stored, steps = _as_stored(spec, first, len(frames))
        if has_all_pages:
            source = pages_source(stream, pages, stored, note if options.lenient else None)
        else:
            source = raw_source(stream, first, stored, skipped=frames.start)
    # In a GeoTIFF, values are data and not greys.
    recoloring = intensity_steps(first, spec)
    if recoloring and is_geotiff(found.base):
        recoloring = ()
    if spec.palette is not None and first.samplesperpixel > 1:
        recoloring = (ExpandBesideAlpha(axis=-1, channels=4, in_channels=2, palette=spec.palette),)
        (spec,) = result_of(recoloring, (spec,))
    if may_have_mask and (mask := mask_of(first)) is not None:
        is_plain = count == 1 and not recoloring and spec.palette is None and spec.nodata is None
        is_wanted = options.applies_mask and options.nodata is None
        if is_wanted and is_plain and has_room(spec.dtype):
            plane = pages_source(stream, [mask], ArraySpec(mask.shape, UINT8))
            spec, source = with_mask(spec), MaskedSource(source, plane)
        else:
            if is_wanted:
                note("its mask cannot be applied to such a picture, so masked pixels count as data")
            source.spec = leaving_out(source.spec, ITS_MASK)
    viewing = viewing_steps(spec, orientation(first), options, note)
    return Input(source, steps + recoloring + viewing, "tiff")


def _with_unread(spec: ArraySpec, pages: list[TiffPage], options: ReadOptions) -> ArraySpec:
    if not options.in_place:
        return spec
    has_names = any(channel.name for channel in spec.channels or ())
    return leaving_out(spec, *_unread_parts(pages, has_names))


def _decode_whole(pages: list[TiffPage], spec: ArraySpec) -> Array:
    with decoding_errors("tiff"):
        return decode_with_libtiff(pages).reshape(spec.shape)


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
    spec = _with_unread(spec, pages, options)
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
