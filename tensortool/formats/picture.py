"""What image formats share: from a stored picture and its tags to an input."""

import functools
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Coordinates
from tensortool.core.pipeline import DecodedSource, Input, Source, Step
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import Array, ArraySpec, ColorTags, DType, Metadata
from tensortool.errors import FormatError, LostPixelsError, library_errors
from tensortool.formats.exif import Exif
from tensortool.formats.metadata import Meaning, metadata_kinds
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import FORMATS, NPY, Format
from tensortool.steps.color import ExpandPalette
from tensortool.system.streams import Stream

UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)
_LOGGERS = [logging.getLogger(name) for name in ("imagecodecs", "tifffile")]
_NO_OUTPUT = logging.NullHandler()
Encoded = Sequence[bytes | bytearray | memoryview]


class Picture(NamedTuple):
    """An image as it is stored: not turned upright, and with any palette not applied.

    `spec.names` names every axis, and H and W are last but for C.
    """

    spec: ArraySpec
    decode: Callable[[], Array]  # axes of length 1 may be missing or extra
    orientation: int = 1
    draft: Callable[[int], "Picture"] | None = None  # as in `Input`
    rest: Callable[[], bytes] = bytes  # finds the bytes that follow the picture's end


class BandedPicture(NamedTuple):
    """The same for an image that can be read in parts. The steps make `spec` of the source."""

    spec: ArraySpec
    source: Source
    steps: tuple[Step, ...] = ()
    orientation: int = 1


class Abilities(NamedTuple):
    """What a format can hold."""

    dtypes: tuple[str, ...] = ("uint8",)
    channels: Sequence[int] = (1, 2, 3, 4)
    colors: tuple[str, ...] = ()  # besides grey and RGB
    palette: Literal["opaque", "one transparent", "any"] | None = None
    frames: Literal["pages", "animation"] | None = None
    meaning: Meaning = Meaning.NOTHING
    bits: Sequence[int] = ()  # the depths between 8 and 16 that it can record
    settings: tuple[str, ...] = ()  # which of quality and compression it takes
    max_side: int = 2**31 - 1
    check: Callable[[ArraySpec], None] = ignore  # refuses what these fields cannot express


class _codec_call(library_errors):
    """Also keeps Python from printing what a library logs, if the program has no handler for it."""

    def __enter__(self) -> None:
        # `addHandler` adds a handler only once, and each thread must take away its own entry.
        for logger in _LOGGERS:
            logger.handlers.append(_NO_OUTPUT)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for logger in _LOGGERS:
            if _NO_OUTPUT in logger.handlers:
                logger.handlers.remove(_NO_OUTPUT)
        super().__exit__(kind, error, traceback)


@functools.cache
def decoding_errors(format_name: str) -> AbstractContextManager[None]:
    return _codec_call(f"the {format_name.upper()} file is damaged or unsupported")


def encoding_errors(format_name: str, shape: Shape) -> AbstractContextManager[None]:
    return _codec_call(f"cannot encode shape {shape} as {format_name.upper()}")


def tolerate(damage: str, format_name: str, options: ReadOptions, note: Note) -> None:
    """Refuse a picture that has lost pixels, unless the user asked for what is left of it."""
    if not options.lenient:
        raise LostPixelsError(damage)
    article = "an" if format_name[0] in "AEIOU" else "a"
    note(f"{article} {format_name} file is damaged, and only a part of its pixels may be right")


def picture_spec(
    frames: int, height: int, width: int, channels: int, dtype: DType = UINT8
) -> ArraySpec:
    """Describe an image, and name its axes. A lone frame or channel gets no axis."""
    first, end = int(frames == 1), 3 if channels == 1 else 4
    shape, names = (frames, height, width, channels), ("N", "H", "W", "C")
    return ArraySpec(shape[first:end], dtype, names[first:end])


def chosen_frames(count: int, frame: int | None) -> range:
    if frame is None:
        return range(count)
    if not 0 <= frame < count:
        raise FormatError(
            f"it has no frame {frame}",
            hint=f"--frame takes 0 to {count - 1} here" if count > 1 else "its only frame is 0",
        )
    return range(frame, frame + 1)


def scale_to_uint8(samples: Array, maximum: int) -> Array:
    """Stretch samples of under 8 bits, from 0 to `maximum`, to the full range."""
    levels = np.rint(np.arange(maximum + 1) * 255 / maximum).astype(np.uint8)
    return levels[samples.view(np.uint8)]


def partial_bits(bits: int) -> int | None:
    """Return what `ArraySpec.bits` is for unsigned samples of this depth."""
    return bits if 8 < bits < 16 else None


GAIN_MAP = "an HDR gain map"
MOTION = "the video of a motion photo"
LIGHT_LEVELS = "HDR light levels"
OTHER_PICTURES = "further pictures"
ASPECT = "the aspect ratio of its pixels"
INCHES_PER_METRE = 1 / 0.0254
SRGB = (1, 13)
UNSPECIFIED = 2  # of primaries, or of a transfer function

# Properties that tell of the old pixels, or of attachments that are not carried.
_STALE_XMP = (
    rb"(?:tiff:(?:Orientation|Image(?:Width|Length)|[XY]Resolution|ResolutionUnit)"
    rb"|exif:Pixel[XY]Dimension|x[am]p:Thumbnails|xmpNote:HasExtendedXMP|hdrgm:\w+"
    rb"|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*)"
)
_STALE_XMP_ATTRIBUTE = rb"\s" + _STALE_XMP + rb"""\s*=\s*(?:"[^"]*"|'[^']*')"""
_STALE_XMP_ELEMENT = rb"(?s)<(" + _STALE_XMP + rb")(?:\s[^<>]*)?(?:/>|>.*?</\1>)"


def tagged(
    picture: Picture,
    metadata: Metadata,
    options: ReadOptions,
    resolution: tuple[float, float] | None = None,
) -> Picture:
    """Add a file's orientation, resolution and metadata. `resolution` outranks the EXIF's."""
    spec, orientation = picture.spec, picture.orientation
    if not (resolution or any(metadata)):
        return picture
    block, xmp, text = metadata
    if block:
        exif = Exif(block)
        orientation, resolution = exif.orientation, resolution or exif.resolution
        if not exif.is_descriptive:
            block = None
        elif options.keep_metadata:
            block = exif.without_stale()
    if resolution and all(0 < dots < math.inf for dots in resolution):
        spec = spec._replace(coordinates=Coordinates.of_resolution(spec.names or (), *resolution))
    spec = with_metadata(spec, Metadata(block or None, xmp or None, text), options)
    return picture._replace(spec=spec, orientation=orientation)


def with_metadata(spec: ArraySpec, metadata: Metadata, options: ReadOptions) -> ArraySpec:
    """Keep the metadata if the user asked for that, and otherwise record that it is left out."""
    xmp = metadata.xmp
    if xmp and re.search(rb"Camera:(?:MotionPhoto|MicroVideo)\W{1,3}1", xmp):
        spec = leaving_out(spec, MOTION)
    if not (options.keep_metadata and any(metadata)):
        return leaving_out(spec, *metadata_kinds(metadata))
    return spec._replace(metadata=metadata._replace(xmp=xmp and _without_stale(xmp)))


def leaving_out(spec: ArraySpec, *parts: str) -> ArraySpec:
    """Record parts of the file that are not read."""
    return spec._replace(left_out=tuple(dict.fromkeys(spec.left_out + parts))) if parts else spec


def unread(kind: str, names: Iterable[str | bytes]) -> list[str]:
    """Name chunks, boxes or attributes for `leaving_out`. Their names may hold any bytes."""
    return [f"the {kind} {ascii(name).removeprefix('b')}" for name in names]


def cicp_tags(primaries: int, transfer: int) -> ColorTags | None:
    """Return CICP numbers as colour tags, or None for those that encoders write by default."""
    is_default = primaries in (SRGB[0], UNSPECIFIED) and transfer in (SRGB[1], UNSPECIFIED)
    return None if is_default else ColorTags(cicp=(primaries, transfer))


def resolution_of(spec: ArraySpec) -> tuple[float, float] | None:
    """Return the dots per inch, across and down, of a spec whose axes end with H, W and C."""
    if spec.coordinates is None or not spec.coordinates.is_resolution:
        return None
    down, across = spec.coordinates.rulers[-3:-1]
    if not (down and across and down.spacing and across.spacing):
        return None
    return 1 / abs(across.spacing), 1 / abs(down.spacing)


def per_inch(x: float, y: float) -> tuple[float, float]:
    """Convert whole dots per metre. 11,811 is the nearest to 300 dpi, and so means just that."""

    def convert(dots: float) -> float:
        nearest = round(dots / INCHES_PER_METRE)
        is_whole = abs(nearest * INCHES_PER_METRE - dots) < 1
        return nearest if is_whole and nearest else dots / INCHES_PER_METRE

    return convert(x), convert(y)


def whole_dots(dots: float, most: int) -> int:
    return max(1, round(min(dots, most)))


def _without_stale(xmp: bytes) -> bytes:
    return re.sub(_STALE_XMP_ELEMENT, b"", re.sub(_STALE_XMP_ATTRIBUTE, b"", xmp))


_PADDING = b"\0\xff \t\r\n"
_OPENING_LENGTH = 8


def open_image(format: Format, stream: Stream, options: ReadOptions, note: Note) -> Input:
    """Read an image's headers. Its pixels wait until the source is read."""
    codec, opening = format.load(), stream.peek(_OPENING_LENGTH)
    with decoding_errors(format.name):
        picture: Picture | BandedPicture = codec.open_picture(stream, options, note)
        spec = picture.spec
        if min(spec.shape, default=1) < 1:  # this also trips over a length that is no number
            raise ValueError("it has no pixels")
        if isinstance(picture, Picture) and (stream.path is None or options.in_place):
            picture = _accounting_for_rest(picture, opening, options)
    return _as_input(picture, format, options, note)


def _accounting_for_rest(picture: Picture, opening: bytes, options: ReadOptions) -> Picture:
    """Refuse a pipe that goes on with another picture, and list what replacing a file drops."""
    rest = picture.rest()
    if options.in_place:
        others = [OTHER_PICTURES] if options.frame is not None else []
        trailer = ["the bytes after its end"] if rest.strip(_PADDING) else []
        return picture._replace(spec=leaving_out(picture.spec, *others, *trailer))
    # A picture from the same program opens alike, and so is found behind any trailer.
    if rest and (opening in rest or _begins_picture(rest)):
        raise FormatError(
            "it holds several pictures, one after another",
            hint="save them as files and name their folder, or pipe them as .npy arrays",
        )
    return picture


def _begins_picture(data: bytes) -> bool:
    """Tell whether a picture or an array follows, after any padding."""
    magics = [each.magic for each in FORMATS if each.magic and (each.is_image or each is NPY)]
    return bool(re.match(b"(?s)[%s]*?(?:%s)" % (_PADDING, b"|".join(magics)), data))


def _as_input(
    picture: Picture | BandedPicture, format: Format, options: ReadOptions, note: Note
) -> Input:
    spec = picture.spec
    if isinstance(picture, BandedPicture):
        source, steps = picture.source, picture.steps
    else:
        source, steps = DecodedSource(spec, lambda: _decode(picture, format)), ()
    if picture.orientation != 1 and not options.ignore_orientation:
        from tensortool.steps.frame import upright

        steps += upright(spec, picture.orientation)
    if spec.palette is not None and not _keeps_palette(options, note):
        steps += (ExpandPalette.of(spec.palette, len(spec.shape)),)
    if isinstance(picture, BandedPicture) or (shrink := picture.draft) is None:
        return Input(source, steps, format.name)

    def draft(divisor: int) -> Input:
        return _as_input(shrink(divisor), format, options, note)

    return Input(source, steps, format.name, draft=draft)


def _decode(picture: Picture, format: Format) -> Array:
    shape, dtype = picture.spec.shape, picture.spec.dtype
    with decoding_errors(format.name):
        pixels = picture.decode()
        if pixels.shape == shape and pixels.dtype == dtype:
            return pixels
        lengths = tuple([length for length in shape if length != 1])
        if pixels.squeeze().shape != lengths or pixels.dtype != dtype:
            raise ValueError(
                f"its header declares {shape} of {dtype}, "
                f"but it holds {pixels.shape} of {pixels.dtype}"
            )
    return pixels.reshape(shape)


def _keeps_palette(options: ReadOptions, note: Note) -> bool:
    if options.palette is not None:
        return options.palette == "keep"
    if not options.copies_values:
        note("the palette is expanded to colour; --labels or --palette keep takes its indices")
    return options.copies_values
