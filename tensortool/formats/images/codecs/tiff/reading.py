"""Work out which array a TIFF file's pages make up: a picture, a stack or an index map."""

import functools
import io
import math
import os
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from tensortool.core.axes import check_names
from tensortool.core.pipeline import Source, Step, result_of
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ITS_MASK, Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.images import tags
from tensortool.formats.images.codecs.tiff import damage
from tensortool.formats.images.codecs.tiff import pages as tiff_pages
from tensortool.formats.images.codecs.tiff.colors import (
    ExpandBesideAlpha,
    decode_with_libtiff,
    needs_libtiff,
)
from tensortool.formats.images.codecs.tiff.describing import with_meaning
from tensortool.formats.images.codecs.tiff.geo import is_geotiff
from tensortool.formats.images.codecs.tiff.intensities import intensity_steps
from tensortool.formats.images.codecs.tiff.masks import MaskedSource, mask_of
from tensortool.formats.images.codecs.tiff.series import choose
from tensortool.formats.images.codecs.tiff.sources import pages_source, raw_source, seekable
from tensortool.formats.images.codecs.tiff.unread import unread_parts
from tensortool.formats.images.codecs.tiff.writing import EXACT_AXES
from tensortool.formats.images.picture import UINT8, BandedPicture, chosen_frames, decoding_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.masks import has_room, with_holes
from tensortool.formats.options import ReadOptions
from tensortool.formats.source import DecodedSource, LostPixelsError
from tensortool.ops.axis_options import looks_channels_last
from tensortool.ops.reshape import Reshape
from tensortool.ops.transpose import Transpose


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> BandedPicture:
    # DICOM begins with 128 free bytes, which may be the header of a TIFF, whole or not.
    is_dicom = stream.peek(132)[128:] == b"DICM"
    try:
        return _open(stream, options, note)
    except (ValueError, IndexError) as error:
        if is_dicom:
            raise FormatError("its format is DICOM, which tensortool does not read") from error
        raise


def _open(stream: Stream, options: ReadOptions, note: Note) -> BandedPicture:
    # An OME-TIFF may refer to itself by name. Its other files are never opened.
    name = os.path.basename(stream.path or "input")
    handle, stream = seekable(stream, options.max_memory)
    damage.check_chain(handle)
    file = TiffFile(handle, name=name, _multifile=False, is_mmstack=False)
    file.filehandle.set_lock(True)
    pages = tiff_pages.full_pages(file)
    if isinstance(handle, io.BytesIO):
        damage.check_alone(file, handle.getvalue())
    if lost := next((name for page in pages for name in damage.damaged_tags(page)), None):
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
    tiff_pages.check_alike(pages)
    tiff_pages.check_readable(pages, options.lenient)
    first = pages[0]

    spec = tiff_pages.describe(first, len(frames))
    if found.series is not None and len(frames) > 1 and found.series.size == spec.size:
        spec = _with_frame_axes(spec, found.series)
    if _pages_are_rows(spec, described):
        note("its pages are read as the rows of one picture, H,W,C; --layout NHW makes them frames")
        spec = spec._replace(names=("H", "W", "C"))
    spec = with_meaning(spec, found, first, options)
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
    recoloring = () if is_geotiff(found.base) else intensity_steps(first, spec)
    if spec.palette is not None and first.samplesperpixel > 1:
        recoloring = (ExpandBesideAlpha(axis=-1, channels=4, in_channels=2, palette=spec.palette),)
        (spec,) = result_of(recoloring, (spec,))
    if may_have_mask and (mask := mask_of(first)) is not None:
        is_plain = count == 1 and not recoloring and spec.palette is None and spec.nodata is None
        is_wanted = options.applies_mask and options.nodata is None
        if is_wanted and is_plain and has_room(spec.dtype):
            plane = pages_source(stream, [mask], ArraySpec(mask.shape, UINT8))
            spec, source = with_holes(spec), MaskedSource(source, plane)
        else:
            if is_wanted:
                note("its mask cannot be applied to such a picture, so masked pixels count as data")
            source.spec = tags.leaving_out(source.spec, ITS_MASK)
    return BandedPicture(spec, source, steps + recoloring, tiff_pages.orientation(first))


def _with_unread(spec: ArraySpec, pages: list[TiffPage], options: ReadOptions) -> ArraySpec:
    if not options.in_place:
        return spec
    has_names = any(channel.name for channel in spec.channels or ())
    return tags.leaving_out(spec, *unread_parts(pages, has_names))


def _decode_whole(pages: list[TiffPage], spec: ArraySpec) -> Array:
    with decoding_errors("tiff"):
        return decode_with_libtiff(pages).reshape(spec.shape)


def _index_map(
    stream: Stream, pages: list[TiffPage], described: dict[str, Any], options: ReadOptions
) -> BandedPicture:
    """Open an array whose exact shape is recorded in the file."""
    tiff_pages.check_alike(pages)
    tiff_pages.check_readable(pages)
    shape = tuple(map(int, described["shape"]))
    names = tuple(None if name is None else str(name) for name in described[EXACT_AXES])
    check_names(names)
    spec = ArraySpec(shape, np.dtype(pages[0].dtype), names if len(names) == len(shape) else None)
    spec = _with_unread(spec, pages, options)
    return BandedPicture(spec, pages_source(stream, pages, spec))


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
