"""What a format's module tells the others: about one file, and about the format."""

import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Source, Step
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import FormatError
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions
from tensortool.formats.source import LostPixelsError, library_errors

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
