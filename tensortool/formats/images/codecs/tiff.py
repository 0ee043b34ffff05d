"""TIFF pictures and stacks of any depth, through tifffile."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.images import palette
from tensortool.formats.images.arranging import MAX_CHANNELS
from tensortool.formats.images.codecs.tiff_writing import EXACT_AXES
from tensortool.formats.images.codecs.tiff_writing import encode as encode
from tensortool.formats.images.codecs.tiff_writing import write as write
from tensortool.formats.images.picture import (
    UINT8,
    Abilities,
    Picture,
    chosen_frames,
    layout,
    partial_bits,
    scale_to_uint8,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.metadata import CMYK, LAB, OFFSET_LAB, PREMULTIPLIED, Metadata
from tensortool.formats.options import ReadOptions

ABILITIES = {
    "tiff": Abilities(
        dtypes=(
            *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
            *("float16", "float32", "float64", "complex64", "complex128"),
        ),
        channels=range(1, 1 << 16),
        colors=(CMYK, LAB, OFFSET_LAB, PREMULTIPLIED),
        palette="opaque",
        frames="pages",
        icc_profile=True,
        settings=("compression",),
    )
}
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
_LEAST_SIDE = 16  # of something that is plainly a picture


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    file = TiffFile(stream.rest_as_file(options.max_memory), name="input")
    pages = _full_pages(file)
    described = file.shaped_metadata[0] if file.is_shaped and file.shaped_metadata else {}
    if EXACT_AXES in described:
        return _exact(file, described)
    picture = _stack(file, pages, options)
    if _pages_are_rows(picture, described):
        note("its pages are read as the rows of one picture, H,W,C; --layout NHW makes them frames")
        return picture._replace(metadata=picture.metadata._replace(axes=("H", "W", "C")))
    return picture


def _pages_are_rows(picture: Picture, described: dict[str, Any]) -> bool:
    """Spot an H,W,C array, such as a flow field, that `tifffile.imwrite` took for a grey stack."""
    is_grey_stack = picture.metadata.axes == ("N", "H", "W") and picture.metadata.palette is None
    if not is_grey_stack or tuple(described.get("shape", ())) != picture.shape:
        return False
    if "axes" in described:
        return described["axes"] in ("YXC", "YXS")
    return min(picture.shape[:2]) >= _LEAST_SIDE and picture.shape[2] <= MAX_CHANNELS


def _full_pages(file: TiffFile) -> list[TiffPage]:
    """Return the pages that are not thumbnails or masks, all of them within the file."""
    pages = [page.aspage() for page in file.pages]
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    if not pages or any(handle.read(file.tiff.offsetsize)):
        raise ValueError(f"it is truncated after {len(pages)} pages")
    if pages[0].is_reduced and pages[0].subifds:
        raise ValueError("it is a camera's raw file, whose only page is a thumbnail")
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages


def _exact(file: TiffFile, described: dict[str, Any]) -> Picture:
    """Describe an index map, whose shape is recorded in it."""
    series = file.series[0]
    axes = tuple(map(str, described[EXACT_AXES]))
    shape = tuple(map(int, described["shape"]))
    metadata = Metadata(axes=axes if len(axes) == len(shape) else None)
    return Picture(shape, series.dtype, metadata, series.asarray)


def _stack(file: TiffFile, pages: list[TiffPage], options: ReadOptions) -> Picture:
    # A very large ImageJ stack has one page, and the other frames follow its pixels.
    series = file.series[0] if file.is_imagej or file.is_shaped else None
    count = len(pages)
    if series is not None and series.is_truncated:
        count = series.size // pages[0].size
    if count < (file.imagej_metadata or {}).get("images", 0):
        raise ValueError("it is truncated: it holds fewer images than it declares")
    numbers = chosen_frames(count, options.frame)
    chosen = [pages[number] for number in numbers] if count == len(pages) else pages
    first = chosen[0]
    _check_alike(chosen)
    _check_readable(chosen, file.filehandle.size)
    planes, depth, height, width, samples = first.shaped
    shape, axes = layout(len(numbers) * depth, height, width, planes * samples)

    def decode() -> Array:
        if series is not None and count != len(pages):
            check_memory("the stack", series.nbytes, options.max_memory)
            stored = series.asarray().reshape(count, *first.shaped)[numbers.start : numbers.stop]
        else:
            stored = np.empty((len(chosen), *first.shaped), first.dtype)
            for page, target in zip(chosen, stored, strict=True):
                page.asarray(out=target)
        return _levels(np.moveaxis(stored, 1, -1).reshape(shape), first).reshape(shape)

    if series is not None and len(numbers) > 1 and series.size == math.prod(shape):
        shape, axes = _with_frame_axes(shape, axes, series)
    dtype = UINT8 if first.bitspersample == 1 else np.dtype(first.dtype)
    orientation = int(first.tags.valueof("Orientation", 1))
    return Picture(shape, dtype, _metadata(first, axes), decode, orientation)


def _with_frame_axes(
    shape: tuple[int, ...], axes: tuple[str, ...], series: tifffile.TiffPageSeries
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Split the axis of frames into those that a hyperstack declares."""
    lengths = [length for length in series.shape if length > 1]
    for rank in range(2, len(lengths) + 1):
        if math.prod(lengths[:rank]) == shape[0]:
            names = (f"N{number}" for number in range(1, rank + 1))
            return (*lengths[:rank], *shape[1:]), (*names, *axes[1:])
    return shape, axes


def _check_readable(pages: list[TiffPage], file_size: int) -> None:
    first = pages[0]
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=file_size + 1) > file_size or len(page.dataoffsets) < math.prod(
            page.chunked
        ):
            raise ValueError("it is truncated")
    if first.dtype is None:
        raise ValueError(f"it has samples of {first.bitspersample} bits")
    # Only the JPEG decoder turns YCbCr into RGB.
    is_jpeg = first.compression == COMPRESSION.JPEG and first.shaped[0] == 1
    if first.photometric not in _COLORS and not (
        first.photometric == PHOTOMETRIC.YCBCR and is_jpeg
    ):
        raise ValueError(f"its colours are {getattr(first.photometric, 'name', 'unknown')}")
    if first.photometric == PHOTOMETRIC.PALETTE and first.samplesperpixel > 1:
        raise ValueError("it has both a palette and further channels")


def _check_alike(pages: list[TiffPage]) -> None:
    shared: dict[str, Callable[[TiffPage], object]] = {
        "size": lambda page: page.shape,
        "type": lambda page: f"{page.dtype} of {page.bitspersample} bits",
        "colour model": lambda page: getattr(page.photometric, "name", page.photometric),
        "orientation": lambda page: int(page.tags.valueof("Orientation", 1)),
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


def _levels(samples: Array, page: TiffPage) -> Array:
    """Make 0 black, and stretch depths under 8 bits. Signed and float samples are left alone."""
    if samples.dtype.kind not in "bu":
        return samples
    if samples.dtype.kind == "b":
        samples = samples.astype(np.uint8)
    if page.photometric == PHOTOMETRIC.PALETTE or not isinstance(page.bitspersample, int):
        return samples
    maximum = (1 << page.bitspersample) - 1
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        grey = samples[..., 0] if page.samplesperpixel > 1 else samples
        np.subtract(maximum, grey, out=grey)
    return scale_to_uint8(samples, maximum) if maximum < 255 else samples


def _metadata(page: TiffPage, axes: tuple[str, ...]) -> Metadata:
    color = _COLORS.get(page.photometric)
    if color is None and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        color = PREMULTIPLIED
    is_unsigned = page.dtype is not None and page.dtype.kind == "u"
    has_one_depth = isinstance(page.bitspersample, int)
    bits = partial_bits(page.bitspersample) if is_unsigned and has_one_depth else None
    return Metadata(
        axes=axes, color=color, palette=_palette(page), bits=bits, icc_profile=page.iccprofile
    )


def _palette(page: TiffPage) -> bytes | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    colors: Array = page.colormap.T
    if colors.max() > 255:  # it should be 16-bit, but some programs write 8
        colors = colors >> 8
    return palette.pack(colors.astype(np.uint8).tobytes())
