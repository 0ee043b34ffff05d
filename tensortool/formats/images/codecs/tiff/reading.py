"""Work out which array a TIFF file's pages make up: a picture, a stack or an index map."""

import math
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.formats.images.arranging import MAX_CHANNELS
from tensortool.formats.images.codecs.tiff import pages as tiff_pages
from tensortool.formats.images.codecs.tiff.levels import level_steps
from tensortool.formats.images.codecs.tiff.sources import pages_source, raw_source, seekable
from tensortool.formats.images.codecs.tiff.writing import EXACT_AXES
from tensortool.formats.images.picture import BandedPicture, chosen_frames
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions
from tensortool.ops.reshape import Reshape
from tensortool.ops.transpose import Transpose

_LEAST_SIDE = 16  # of something that is plainly a picture


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> BandedPicture:
    handle, stream = seekable(stream, options.max_memory)
    file = TiffFile(handle, name="input")
    file.filehandle.set_lock(True)
    pages = tiff_pages.full_pages(file)
    described = file.shaped_metadata[0] if file.is_shaped and file.shaped_metadata else {}
    if EXACT_AXES in described:
        return _index_map(stream, pages, described)

    series = file.series[0] if file.is_imagej or file.is_shaped else None
    count = _frame_count(file, pages, series)
    chosen = chosen_frames(count, options.frame)
    has_all_pages = count == len(pages)
    if has_all_pages:
        pages = pages[chosen.start : chosen.stop]
    tiff_pages.check_alike(pages)
    tiff_pages.check_readable(pages)
    first = pages[0]

    spec = tiff_pages.describe(first, len(chosen))
    if series is not None and len(chosen) > 1 and series.size == spec.size:
        spec = _with_frame_axes(spec, series)
    if _pages_are_rows(spec, described):
        note("its pages are read as the rows of one picture, H,W,C; --layout NHW makes them frames")
        spec = spec._replace(names=("H", "W", "C"))

    stored, steps = _as_stored(spec, first, len(chosen))
    if has_all_pages:
        source = pages_source(stream, pages, stored)
    else:
        source = raw_source(stream, first, stored, skipped=chosen.start)
    steps += level_steps(first, spec)
    return BandedPicture(spec, source, steps, tiff_pages.orientation(first))


def _index_map(stream: Stream, pages: list[TiffPage], described: dict[str, Any]) -> BandedPicture:
    """Open an array whose exact shape is recorded in the file."""
    tiff_pages.check_alike(pages)
    tiff_pages.check_readable(pages)
    shape = tuple(map(int, described["shape"]))
    names = tuple(None if name is None else str(name) for name in described[EXACT_AXES])
    spec = ArraySpec(shape, np.dtype(pages[0].dtype), names if len(names) == len(shape) else None)
    return BandedPicture(spec, pages_source(stream, pages, spec))


def _frame_count(file: TiffFile, pages: list[TiffPage], series: TiffPageSeries | None) -> int:
    count = len(pages)
    # A very large ImageJ stack has one page, and the other frames follow its pixels.
    if series is not None and series.is_truncated and pages[0].is_final:
        count = series.size // pages[0].size
    if count < (file.imagej_metadata or {}).get("images", 0):
        raise ValueError("it is truncated: it holds fewer images than it declares")
    return count


def _with_frame_axes(spec: ArraySpec, series: TiffPageSeries) -> ArraySpec:
    """Split the axis of frames into those that a hyperstack declares."""
    assert spec.names is not None
    lengths = [length for length in series.shape if length > 1]
    for rank in range(2, len(lengths) + 1):
        if math.prod(lengths[:rank]) == spec.shape[0]:
            names = (f"N{number}" for number in range(1, rank + 1))
            return spec._replace(
                shape=(*lengths[:rank], *spec.shape[1:]), names=(*names, *spec.names[1:])
            )
    return spec


def _pages_are_rows(spec: ArraySpec, described: dict[str, Any]) -> bool:
    """Spot an H,W,C array, such as a flow field, that `tifffile.imwrite` took for a grey stack."""
    is_grey_stack = spec.names == ("N", "H", "W") and spec.palette is None
    if not is_grey_stack or tuple(described.get("shape", ())) != spec.shape:
        return False
    if "axes" in described:
        return described["axes"] in ("YXC", "YXS")
    return min(spec.shape[:2]) >= _LEAST_SIDE and spec.shape[2] <= MAX_CHANNELS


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
