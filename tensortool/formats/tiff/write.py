"""Choosing the kind, the tags and the layout of a TIFF output."""

import functools
import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tifffile

from tensortool.core.axes import SLICES
from tensortool.core.coordinates import INCH
from tensortool.core.pipeline import EncodedSink, Sink, result_of
from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import (
    ALPHA,
    CMYK,
    LAB,
    OFFSET_LAB,
    PREMULTIPLIED,
    Array,
    ArraySpec,
    Channel,
)
from tensortool.errors import FormatError
from tensortool.formats.fit import Arrangement, Fitting, named_plane
from tensortool.formats.format import ON_A_MAP, Abilities, Holds, WriteOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.picture import encoding_errors
from tensortool.formats.tiff import fates, geo, imagej, microscopy, tags
from tensortool.formats.tiff.pages import SOFTWARE
from tensortool.formats.tiff.sinks import (
    CompressedSink,
    Compression,
    PagesSink,
    Settings,
    TiledSink,
    contiguous_sink,
)
from tensortool.formats.tiff.tags import RGB, usual_channels
from tensortool.steps.color import entries
from tensortool.steps.nodata import split, without_mask
from tensortool.system.output import Output
from tensortool.system.threads import workers_for

_BANDS = Holds.CHANNEL_NAMES | Holds.BAND_ROLES | Holds.BAND_SCALES | Holds.BAND_ITEMS
_PICTURE = _BANDS | Holds.NODATA | Holds.RESOLUTION
_STACK = Holds.NODATA | Holds.RESOLUTION | Holds.SPACING | Holds.POSITION
_LETTERS = {"T": "T", SLICES: "Z", "D": "Z", "C": "C"}
_OME_TYPES = (
    *imagej.TYPES,
    *("bool", "int8", "int32", "uint32", "float64", "complex64", "complex128"),
)

EXACT_AXES = "tensortool_axes"  # the key, in the description, that marks an array as not a picture

_MODELS = {CMYK: ("separated", 4), LAB: ("cielab", 3), OFFSET_LAB: ("icclab", 3)}
_MASK_SETTINGS: Settings = {
    "append": "force",
    "photometric": "mask",
    "subfiletype": 4,
    "compression": "zlib",
    "metadata": None,
}
_MOST_HELD_BYTES = 32 << 20
_MOST_SEGMENT_BYTES = 1 << 20
_TILE_SIDES = (256, 128, 64, 32, 16)  # the first is GDAL's default, and the last TIFF's least

ABILITIES = Abilities(
    dtypes=(
        *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    ),
    channels=range(1, 1 << 16),
    colors=(CMYK, LAB, OFFSET_LAB, PREMULTIPLIED),
    index_maps=True,
    masks=True,
    palette="opaque",
    frames="pages",
    holds=Holds.ICC_PROFILE | Holds.XMP | Holds.TEXT,
    settings=("compression",),
)


class Flavor(NamedTuple):
    """A kind of TIFF, such as GeoTIFF or ImageJ's, as chosen for one array."""

    name: str
    arrangement: Arrangement
    holds: Holds
    # Gives tifffile's keywords, for the spec of frames, H, W and C.
    settings: Callable[[ArraySpec], Settings]
    # The table of its own fields. Only a kind with none packs samples closer than whole bytes.
    table: Fates | None = None


def flavor_for(spec: ArraySpec, path: str, note: Note, has_levels: bool = False) -> Flavor:
    """Choose the kind of TIFF. Of the kinds of stack, only OME-TIFF can have levels."""
    spec = _with_matching_channels(without_mask(spec) or spec)
    coordinates, own = spec.coordinates, spec.storage.flavor
    is_geo = geo.keys_of(coordinates) is not None
    is_measured = coordinates is not None and not (is_geo or coordinates.is_resolution)
    is_named_ome = path.lower().endswith((".ome.tif", ".ome.tiff"))
    if has_levels and not is_geo and spec.dtype.name in _OME_TYPES:
        is_named_ome |= own is not None or bool(set(spec.names or ()) - set("HWC"))
    elif has_levels:
        own = None
    if is_named_ome and spec.dtype.name not in _OME_TYPES:
        raise FormatError(
            f"OME-TIFF cannot hold {spec.dtype}",
            hint="choose another --dtype, or write a plain .tif",
        )
    if ((own and not is_geo) or is_measured or is_named_ome) and (stack := _stack(spec)):
        arrangement, letters = stack
        # GDAL takes each plane for a file of its own, so channels that are planes are not bands.
        bands = Holds.BAND_ROLES if "C" in letters else _BANDS
        if not is_named_ome and own == microscopy.IMAGEJ and imagej.fits(spec, arrangement):
            arrangement, letters = imagej.ordered(arrangement, letters)
            of_stack = functools.partial(imagej.settings, is_signed=spec.dtype == np.int16)
            settings = _with(of_stack, letters, has_bands=False)
            return Flavor(
                "ImageJ", arrangement, _STACK | imagej.holds(spec), settings, fates.IMAGEJ
            )
        if not is_named_ome and own == microscopy.NAMED_STACK:
            settings = _with(microscopy.named_stack_settings, letters, "C" not in letters)
            return Flavor("TIFF", arrangement, bands | Holds.NODATA | Holds.RESOLUTION, settings)
        if spec.dtype.name in _OME_TYPES:
            if own == microscopy.IMAGEJ and not is_named_ome:
                note(
                    f"ImageJ's kind of TIFF cannot hold this {spec.dtype} result, so it is OME-TIFF"
                )
            holds = _STACK | bands | microscopy.ome_holds(spec, arrangement, letters)
            settings = _with(microscopy.ome_settings, letters, "C" not in letters)
            return Flavor("OME-TIFF", arrangement, holds, settings, fates.OME)
    arrangement = Arrangement.for_image(spec, note)
    if is_geo and set(arrangement.axes[-3:-1]) <= {a for a, r in enumerate(spec.rulers) if r}:
        return Flavor("GeoTIFF", arrangement, _PICTURE | ON_A_MAP, _geo_settings)
    return Flavor("TIFF", arrangement, _PICTURE, _picture_settings)


def _stack(spec: ArraySpec) -> tuple[Arrangement, str] | None:
    """Arrange the array as planes along T, Z and C, if it can be. Only a last C is interleaved."""
    if (plane := named_plane(spec)) is None or spec.names is None or not spec.size:
        return None
    last = len(spec.shape) - 1
    samples = last if spec.names[-3:] == ("H", "W", "C") else None
    frames = [axis for axis in range(last + 1) if axis not in (*plane, samples)]
    taken = [_LETTERS.get(spec.names[axis] or "") for axis in frames]
    spare = (letter for letter in "ZTC" if letter not in taken)
    letters = "".join(letter or next(spare, "") for letter in taken)
    if len(set(letters)) < len(frames):
        return None
    return Arrangement((*frames, *plane, samples)), letters


def _with(
    settings: Callable[[ArraySpec, str], Settings], letters: str, has_bands: bool
) -> Callable[[ArraySpec], Settings]:
    def of_stack(spec: ArraySpec) -> Settings:
        plane = spec if has_bands else spec._replace(channels=None)
        return _picture_settings(plane) | settings(spec, letters)

    return of_stack


def _picture_settings(spec: ArraySpec) -> Settings:
    settings: Settings = {"extratags": tags.tags_for(spec)}
    rows, columns = spec.rulers[-3:-1]
    if rows and columns and rows.unit == columns.unit == INCH:
        dots = 1 / abs(columns.spacing), 1 / abs(rows.spacing)
        settings |= {"resolution": dots, "resolutionunit": "INCH"}
    return settings


def _geo_settings(spec: ArraySpec) -> Settings:
    rows, columns = spec.rulers[-3:-1]
    assert spec.coordinates is not None
    assert rows is not None
    assert columns is not None
    settings = _picture_settings(spec._replace(coordinates=geo.in_print(spec.coordinates)))
    if "MinIsWhite" in fates.TAGS.carried(spec) and spec.shape[-1] == 1 and not spec.palette:
        settings["photometric"] = "miniswhite"
    settings["extratags"] += geo.tags_for(spec.coordinates, rows, columns)
    return settings


class Pages(NamedTuple):
    """An array as frames, H, W and C, with all that is needed to write those."""

    spec: ArraySpec
    settings: Settings
    compression: Compression | None
    fitting: Fitting
    # What the pixels hold where the file gets a mask, if it gets one.
    mask_value: float | None


def pages_for(spec: ArraySpec, flavor: Flavor, options: WriteOptions, note: Note) -> Pages:
    """Fit an array of any layout to a kind of TIFF, having refused or noted what is lost."""
    unmasked = without_mask(spec)
    mask_value = spec.nodata if unmasked else None
    spec = _with_matching_channels(unmasked or spec)
    with encoding_errors("tiff", spec.shape):
        bits = None if flavor.table or options.dtype else _packed_bits(spec)
        abilities = ABILITIES._replace(
            holds=ABILITIES.holds | flavor.holds,
            tables=(fates.TAGS, *filter(None, [flavor.table])),
            bits=(bits,) if bits else (),
        )
        fitting = Fitting(spec, flavor.arrangement, flavor.name, abilities, options, note)
        pages = _with_each_band_described(fitting.spec)
        if flavor.table is fates.IMAGEJ and (unsigning := imagej.unsigning_steps(pages)):
            fitting.steps += unsigning
            (pages,) = result_of(unsigning, (pages,))
        settings = _color_settings(pages) | flavor.settings(pages)
    return Pages(pages, settings, Compression.of(pages, options, bits), fitting, mask_value)


def picture_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    flavor = flavor_for(spec, output.path, note)
    pages, settings, compression, fitting, mask_value = pages_for(spec, flavor, options, note)

    def write_masked(pixels: Array) -> None:
        values, mask = split(pixels, mask_value or 0, pages.dtype)
        bare = settings | {"metadata": None, "software": SOFTWARE}
        _write_whole(output, values, bare, compression, mask)

    with encoding_errors("tiff", spec.shape):
        if mask_value is None:
            sink = _sink(output, pages, settings, compression, options)
        else:
            sink = EncodedSink(pages, write_masked)
    if fitting.expands_palette and sink.chunks == pages.shape:
        check_memory("the expanded result", pages.nbytes, options.max_memory)
    return PagesSink(sink, spec, flavor.arrangement, functools.partial(fitting.pixels, note=note))


def _packed_bits(spec: ArraySpec) -> int | None:
    """Return the depth of a picture that had one bit, or of a TIFF that had 9 to 15."""
    if spec.storage.is_bilevel and spec.dtype == np.uint8 and not (spec.nodata or spec.palette):
        return 1
    has_room = spec.dtype == np.uint16 and (spec.nodata or 0) < 1 << (spec.bits or 0)
    return spec.bits if has_room and "BitsPerSample" in fates.TAGS.carried(spec) else None


def _with_matching_channels(spec: ArraySpec) -> ArraySpec:
    """If other axes have become the channels, keep the packing that all the old ones shared."""
    axis = spec.axis_named("C")
    count = 1 if axis is None else spec.shape[axis]
    if not spec.channels or len(spec.channels) == count:
        return spec
    first = spec.channels[0]
    measure = Channel(scale=first.scale, offset=first.offset, unit=first.unit)
    is_shared = len({(c.scale, c.offset, c.unit) for c in spec.channels}) == 1
    is_shared &= measure != Channel()
    if any(channel._replace(role=measure.role) != measure for channel in spec.channels):
        spec = spec.leaving_out("what it says of each channel")
    return spec._replace(channels=(measure,) * count if is_shared else None)


def _with_each_band_described(pages: ArraySpec) -> ArraySpec:
    """What is said of an array with no channels holds for each band that is made of it."""
    if not pages.channels or pages.channels[1:] or pages.shape[-1] == 1:
        return pages
    return pages._replace(channels=pages.channels * pages.shape[-1])


def _color_settings(spec: ArraySpec) -> Settings:
    """Return the keywords that say what the samples of frames, H, W and C are."""
    color, channels = spec.color, spec.shape[-1]
    is_described = len(spec.channels or ()) == channels
    roles = [c.role for c in (is_described and spec.channels) or usual_channels(channels)]
    plain = ("rgb", 3) if tuple(roles[:3]) == RGB else ("minisblack", 1)
    photometric, base = _MODELS.get(color or "", plain)
    if channels < base:
        raise ValueError(f"{color} has {base} channels, not {channels}")
    settings: Settings = {
        "shape": spec.shape,
        "photometric": photometric,
        "planarconfig": "contig",
        "iccprofile": spec.icc_profile,
    }
    alpha = "assocalpha" if color == PREMULTIPLIED else "unassalpha"
    if color in _MODELS and channels == base + 1:
        settings["extrasamples"] = [alpha]
    elif channels > base:
        settings["extrasamples"] = [alpha if r == ALPHA else "unspecified" for r in roles[base:]]
    if spec.palette is not None:
        colors = entries(spec.palette, 256)[:, :3].T.astype(np.uint16) * 257
        settings |= {"photometric": "palette", "colormap": colors}
    if channels == 1:
        settings["shape"] = spec.shape[:-1]
        settings["extrasamples"] = []  # or tifffile takes a width of 1 for the channel
        settings["metadata"] = {"axes": "Q" * (len(spec.shape) - 3) + "YX"}  # pages are not rows
    return settings


def index_map_sink(output: Output, spec: ArraySpec, options: WriteOptions) -> Sink:
    """Return a sink that does not rearrange the array, so that it is read back in its shape."""
    rank = len(spec.shape)
    has_samples = rank > 2 and spec.shape[-1] > 1 and spec.axis_named("C") == rank - 1
    settings: Settings = {
        "shape": spec.shape,
        "photometric": "minisblack" if rank > 1 else None,
        "planarconfig": "contig" if has_samples else None,
        "metadata": {EXACT_AXES: spec.names or ()},
    }
    arrangement = _as_tifffile_stores(spec, has_samples)
    pages = ArraySpec(arrangement.forwards(spec.shape, 1), spec.dtype)
    with encoding_errors("tiff", spec.shape):
        if spec.size == 0:
            raise ValueError("it is empty")
        sink = _sink(output, pages, settings, Compression.of(pages, options, None), options)
        return PagesSink(sink, spec, arrangement, arrangement.view)


def _as_tifffile_stores(spec: ArraySpec, has_samples: bool) -> Arrangement:
    """A page is the last two axes before the samples, or before any last axes of length 1."""
    axes = list(range(len(spec.shape)))
    if has_samples:
        return Arrangement(tuple(axes))
    while len(axes) > 2 and spec.shape[axes[-1]] == 1:
        axes.pop()
    return Arrangement((*(None,) * (2 - len(axes)), *axes, None))


def _sink(
    output: Output,
    spec: ArraySpec,
    settings: Settings,
    compression: Compression | None,
    options: WriteOptions,
) -> Sink:
    """Hold a small file, or one for a pipe. Write any other as its parts arrive."""
    settings = settings | {"dtype": spec.dtype, "software": SOFTWARE}
    if not output.has_temporary or spec.nbytes <= min(_MOST_HELD_BYTES, options.max_memory // 4):
        settings["maxworkers"] = workers_for(spec.nbytes, options.threads)
        return EncodedSink(spec, lambda pixels: _write_whole(output, pixels, settings, compression))
    # The name of a temporary file must not make it OME-TIFF.
    settings.setdefault("ome", False)
    *_, height, width, channels = spec.shape
    segment_bytes = min(_MOST_SEGMENT_BYTES, options.max_memory // 16)
    pixels = segment_bytes // (channels * spec.dtype.itemsize)
    side = next((side for side in _TILE_SIDES if side * side <= pixels), _TILE_SIDES[-1])
    # Tiles on a small or a narrow page would be mostly padding, and ImageJ reads none.
    if height * width > pixels and min(height, width) >= side and "imagej" not in settings:
        settings["tile"] = (side, side)
        if compression is None:
            return TiledSink(output, spec, settings)
    elif compression:
        settings["rowsperstrip"] = min(math.ceil((pixels or 1) / width), height)
    else:
        return contiguous_sink(output, spec, settings)
    return CompressedSink(output, spec, settings, compression, options.threads)


def _write_whole(
    output: Output,
    pixels: Array,
    settings: Settings,
    compression: Compression | None,
    mask: Array | None = None,
) -> None:
    file, settings = io.BytesIO(), settings | (compression.settings if compression else {})
    if compression and compression.bits:
        *_, height, width, channels = pixels.shape
        rows = min(height, math.ceil(_MOST_SEGMENT_BYTES / (width * channels)))
        strips = (
            compression.encode(page[top : top + rows])
            for page in pixels.reshape(-1, height, width, channels)
            for top in range(0, height, rows)
        )
        settings |= {"dtype": pixels.dtype, "rowsperstrip": rows}
        tifffile.imwrite(file, strips, **settings)
        compression.declare(file)
    else:
        tifffile.imwrite(file, pixels.reshape(settings["shape"]), **settings)
    if mask is not None:
        file.seek(0)
        tifffile.imwrite(file, mask, **_MASK_SETTINGS)
    output.write_whole([file.getbuffer()])
