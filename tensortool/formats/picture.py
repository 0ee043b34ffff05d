"""What formats of pictures share, and the adapter that makes a `Format` of a codec.

A codec of whole pictures has two functions. `header` takes a file's bytes, and returns a `Header`
whose `decode` gives the pixels. `encode` takes frames that fit the codec's `Abilities`.
"""

import contextlib
import functools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Coordinates
from tensortool.core.pipeline import DecodedSource, EncodedSink, Input, Sink, Step
from tensortool.core.resources import Note, check_memory, ignore
from tensortool.core.spec import PREMULTIPLIED, Array, ArraySpec, ColorTags, DType, Metadata
from tensortool.errors import FormatError, LostPixelsError, library_errors
from tensortool.formats.fit import UINT8, Arrangement, Fitting, picture_shape
from tensortool.formats.format import AS_STORED, Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Along, Exif, Fates, metadata_kinds
from tensortool.formats.registry import FORMATS, NPY
from tensortool.steps.color import ExpandPalette, alpha_axis
from tensortool.system.output import Output
from tensortool.system.streams import Stream

_LOGGERS = [logging.getLogger(name) for name in ("imagecodecs", "tifffile")]
_NO_OUTPUT = logging.NullHandler()
Encoded = Sequence[bytes | bytearray | memoryview]

GAIN_MAP = "an HDR gain map"
MOTION = "the video of a motion photo"
LIGHT_LEVELS = "HDR light levels"
OTHER_PICTURES = "further pictures"
ASPECT = "the aspect ratio of its pixels"
TRAILER = "the bytes after its end"
INCHES_PER_METRE = 1 / 0.0254
SRGB = (1, 13)
UNSPECIFIED = 2  # of primaries, or of a transfer function

# Which channel is alpha, where the file's format says that the colours are not multiplied by it.
STRAIGHT_ALPHA = Fates("alpha", "mark", carried=["straight"], titles={"straight": ""})

PADDING = b"\0\xff \t\r\n"
_OPENING_LENGTH = 8
_HEADER_BYTES = 16 << 10  # all but large profiles and metadata


class Header(NamedTuple):
    """A picture as it is stored, not turned upright and with no palette applied, and its decoder.

    `spec.names` names every axis, and H and W are last but for C.
    """

    spec: ArraySpec
    decode: Callable[[], Array]  # axes of length 1 may be missing or extra
    orientation: int = 1
    draft: Callable[[ArraySpec, int], "Header"] | None = None  # as in `Input`, given `spec`
    rest: Callable[[], bytes] = bytes  # finds the bytes that follow the picture's end
    frame_count: int = 1  # in the file, of which --frame may have picked one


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
    """Return a context in which any error of a library means that the file cannot be read."""
    return _codec_call(f"the {format_name.upper()} file is damaged or unsupported")


@functools.lru_cache(maxsize=16)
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
    """Return the numbers of the frames to read: all, or the one of --frame."""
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


def tagged(
    picture: Header,
    metadata: Metadata,
    options: ReadOptions,
    resolution: tuple[float, float] | None = None,
) -> Header:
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
    if not any(metadata):
        return spec
    xmp = metadata.xmp
    if xmp and re.search(rb"Camera:(?:MotionPhoto|MicroVideo)\W{1,3}1", xmp):
        spec = spec.leaving_out(MOTION)
    if not options.keep_metadata:
        return spec.leaving_out(*metadata_kinds(metadata))
    from tensortool.formats.xmp import without_stale

    return spec._replace(metadata=without_stale(metadata))


@functools.lru_cache(maxsize=16)
def with_straight_alpha(spec: ArraySpec, options: ReadOptions) -> ArraySpec:
    """Mark the alpha channel, if there is one and the spec does not say that it is applied."""
    if spec.color or not spec.names or (axis := alpha_axis(spec)) is None:
        return spec
    marks = Along((axis,), (*(False,) * (spec.shape[axis] - 1), True))
    return STRAIGHT_ALPHA.account(spec, {"straight": marks}, options)


def with_one_bit(spec: ArraySpec) -> ArraySpec:
    """Record that a file has one bit a pixel, for the output to have if values are only copied."""
    return spec._replace(storage=spec.storage._replace(is_bilevel=True))


def has_one_bit(frames: Array, spec: ArraySpec) -> bool:
    """Tell whether a result is from a file of one bit a pixel, and still fits in that."""
    if not (spec.storage.is_bilevel and frames.shape[-1] == 1 and frames.dtype == UINT8):
        return False
    return bool(((frames == 0) | (frames == 255)).all())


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


class PictureFormat(Format):
    """The format of a codec that decodes and encodes whole pictures.

    `ending` is how every whole file ends, if that can spare a resumed job the decoding.
    """

    def __init__(
        self,
        name: str,
        abilities: Abilities,
        header: Callable[[bytes, ReadOptions, Note], Header],
        encode: Callable[[Array, ArraySpec, WriteOptions, Note], Encoded],
        ending: bytes | None = None,
    ) -> None:
        self.name, self.abilities = name, abilities
        self._header, self._encode, self._ending = header, encode, ending

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        with decoding_errors(self.name):
            data = stream.read_rest(options.max_memory)
            header = self._header(data, options, note)
            if min(header.spec.shape) < 1:
                raise ValueError("it has no pixels")
            if options.frame:
                chosen_frames(header.frame_count, options.frame)
            spec, rest = header.spec, header.rest()
            if rest.strip(PADDING):
                if stream.path is None:
                    _check_alone(rest, data[:_OPENING_LENGTH])
                spec = spec if MOTION in spec.left_out else spec.leaving_out(TRAILER)
            if options.in_place and options.frame is not None and header.frame_count > 1:
                spec = spec.leaving_out(OTHER_PICTURES)
            if spec.shape[-1] in (2, 4) and PREMULTIPLIED not in self.abilities.colors:
                spec = with_straight_alpha(spec, options)
            if spec is not header.spec:
                header = header._replace(spec=spec)
        return iter([self._input(header, options, note)])

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        fitting, notes = _fit(self, spec, options)
        for text in notes:
            note(text)

        def encode(values: Array) -> None:
            with encoding_errors(self.name, spec.shape):
                pixels = fitting.pixels(values, note)
                frames = pixels.reshape(-1, *pixels.shape[-3:])
                output.write_whole(self._encode(frames, fitting.spec, options, note))

        return EncodedSink(spec, encode)

    def whole_spec(self, stream: Stream) -> ArraySpec:
        if self._ending is None or stream.size is None:
            return super().whole_spec(stream)
        start, end = stream.peek(_HEADER_BYTES), memoryview(bytearray(len(self._ending)))
        is_short = len(start) == stream.size
        if not is_short:
            stream.read_at(stream.size - len(end), end)
        if not (start if is_short else bytes(end)).endswith(self._ending):
            raise FormatError("it is truncated")
        # The start will do, unless the codec finds fault with it, as with a cut animation.
        faults: list[str] = []
        with contextlib.suppress(FormatError), decoding_errors(self.name):
            spec = self._header(start, AS_STORED, faults.append).spec
            if not faults:
                return spec
        return next(self.open(stream, AS_STORED, ignore)).spec

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        fitted = _fit(self, result, options)[0].spec
        *frames, height, width, channels = picture_shape(found)
        # Encoders choose by the values whether to keep alpha, or to use a palette.
        return (
            (height, width, found.dtype) == (*fitted.shape[-3:-1], fitted.dtype)
            and math.prod(frames) == math.prod(fitted.shape[:-3])
            and ((channels > 2) == (fitted.shape[-1] > 2) or self.abilities.quantizes)
        )

    def _input(self, header: Header, options: ReadOptions, note: Note) -> Input:
        source = DecodedSource(header.spec, lambda: self._decode(header))
        steps = viewing_steps(header.spec, header.orientation, options, note)
        if (shrink := header.draft) is None:
            return Input(source, steps, self.name)
        return Input(
            source,
            steps,
            self.name,
            draft=lambda divisor: self._input(shrink(header.spec, divisor), options, note),
        )

    def _decode(self, header: Header) -> Array:
        shape, dtype = header.spec.shape, header.spec.dtype
        with decoding_errors(self.name):
            pixels = header.decode()
            if pixels.shape == shape and pixels.dtype == dtype:
                return pixels
            lengths = tuple([length for length in shape if length != 1])
            if pixels.squeeze().shape != lengths or pixels.dtype != dtype:
                raise ValueError(
                    f"its header declares {shape} of {dtype}, "
                    f"but it holds {pixels.shape} of {pixels.dtype}"
                )
        return pixels.reshape(shape)


def viewing_steps(
    spec: ArraySpec, orientation: int, options: ReadOptions, note: Note
) -> tuple[Step, ...]:
    """Return the steps that turn a stored picture upright and expand its palette, as asked."""
    steps: tuple[Step, ...] = ()
    if orientation != 1 and not options.ignore_orientation:
        from tensortool.steps.frame import upright

        steps += upright(spec, orientation)
    if spec.palette is not None and not _keeps_palette(options, note):
        steps += (ExpandPalette.of(spec.palette, len(spec.shape)),)
    return steps


def _keeps_palette(options: ReadOptions, note: Note) -> bool:
    if options.palette is not None:
        return options.palette == "keep"
    if not options.copies_values:
        note("the palette is expanded to colour; --labels or --palette keep takes its indices")
    return options.copies_values


def _check_alone(rest: bytes, opening: bytes) -> None:
    """Refuse a pipe in which another picture or array follows the first, after any padding."""
    following = (
        entry
        for entry in FORMATS
        if entry.magic and re.match(b"(?s)[%s]*?(?:%s)" % (PADDING, entry.magic), rest)
    )
    # A picture from the same program opens alike, and so is found behind any trailer.
    if opening in rest or any(e is NPY or not e.load().abilities.arrays for e in following):
        raise FormatError(
            "it holds several pictures, one after another",
            hint="save them as files and name their folder, or pipe them as .npy arrays",
        )


@functools.lru_cache(maxsize=16)
def _fit(
    format: PictureFormat, spec: ArraySpec, options: WriteOptions
) -> tuple[Fitting, list[str]]:
    """Decide how a format stores every array of this spec, and what is to be said of that."""
    abilities = format.abilities
    holds_colors = Holds.CHANNEL_NAMES not in abilities.holds
    if holds_colors and spec.storage.flavor and spec.names and spec.names[-2:] == ("H", "W"):
        # A microscope's channels are pictures of their own, and not red, green and blue.
        spec = spec._replace(names=tuple(None if name == "C" else name for name in spec.names))
    notes: list[str] = []
    arrangement = Arrangement.for_image(spec, notes.append)
    with encoding_errors(format.name, spec.shape):
        fitting = Fitting(spec, arrangement, format.name.upper(), abilities, options, notes.append)
    if fitting.expands_palette:
        check_memory("the expanded result", fitting.spec.nbytes, options.max_memory)
    return fitting, notes
