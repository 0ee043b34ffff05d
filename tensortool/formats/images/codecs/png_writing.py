"""Write PNG with libdeflate, which takes under half of libpng's time for the same size."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import imagecodecs
import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images import palette
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.formats.images.codecs.png_tags import tag_chunks
from tensortool.formats.images.picture import Encoded
from tensortool.formats.options import WriteOptions

_COLOR_TYPES = {1: png.GREY, 2: png.GREY_ALPHA, 3: png.RGB, 4: png.RGB_ALPHA}
_FAST_LEVEL = 1
_UP_FILTER = 2
_CHUNK_SIZE = 1 << 20  # some readers refuse much larger chunks
_MAX_DELAY_TERM = 0xFFFF
_WORKING_COPIES = 4  # of a picture, while libdeflate compresses it whole

_Chunks = Iterator[tuple[bytes, bytes | memoryview]]
_Parts = Iterator[bytes | memoryview]


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    level = _FAST_LEVEL if options.compression is None else options.compression
    has_room = _WORKING_COPIES * frames.nbytes <= options.max_memory
    deflate = functools.partial(_deflate if has_room else _deflate_in_bands, level=level)
    chunks = [*_description(frames, spec), *_pixels(frames, spec, deflate)]
    return [png.join(chunks)] if has_room else png.file_parts(chunks)


def _description(frames: Array, spec: ArraySpec) -> _Chunks:
    count, height, width, channels = frames.shape
    color_type = _COLOR_TYPES[channels] if spec.palette is None else png.INDEXED
    yield b"IHDR", png.HEADER.pack(width, height, 8 * frames.itemsize, color_type, 0, 0, 0)
    if spec.icc_profile or spec.color_tags or spec.coordinates or spec.metadata:
        yield from tag_chunks(spec)
    if spec.palette is not None:
        entries = palette.entries(spec.palette, int(frames.max()) + 1)
        yield b"PLTE", entries[:, :3].tobytes()
        if alpha := entries[:, 3].tobytes().rstrip(b"\xff"):
            yield b"tRNS", alpha
    if count > 1:
        yield b"acTL", png.ANIMATION.pack(count, spec.plays)


def _pixels(frames: Array, spec: ArraySpec, deflate: Callable[[Array], _Parts]) -> _Chunks:
    sequence = itertools.count()
    for number, frame in enumerate(frames):
        if spec.durations:
            height, width, _ = frame.shape
            delay = _delay(spec.durations[number])
            yield b"fcTL", png.FRAME.pack(next(sequence), width, height, 0, 0, *delay, 0, 0)
        for part in filter(None, deflate(frame)):
            yield (b"fdAT", next(sequence).to_bytes(4) + part) if number else (b"IDAT", part)


def _deflate(frame: Array, level: int) -> _Parts:
    rows: Any = _filtered(frame)  # its annotations leave out arrays, which it takes
    compressed = memoryview(imagecodecs.deflate_encode(rows, level))
    for start in range(0, len(compressed), _CHUNK_SIZE):
        yield compressed[start : start + _CHUNK_SIZE]


def _deflate_in_bands(frame: Array, level: int) -> _Parts:
    """This is slower, but makes no copy of the frame."""
    compressor, height = zlib.compressobj(level), max(1, _CHUNK_SIZE // frame[0].nbytes)
    for top in range(0, len(frame), height):
        above = min(top, 1)  # the filter needs the row before
        yield compressor.compress(_filtered(frame[top - above : top + height])[above:].data)
    yield compressor.flush()


def _filtered(frame: Array) -> Array:
    """Return each row as its difference from the row above, after a byte that says so."""
    big_endian = np.ascontiguousarray(frame, frame.dtype.newbyteorder(">"))
    rows = big_endian.reshape(len(frame), -1).view(np.uint8)
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = _UP_FILTER
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    return filtered


def _delay(milliseconds: float) -> tuple[int, int]:
    """Return a duration in seconds, as a ratio of two 16-bit numbers."""
    from fractions import Fraction

    seconds = min(milliseconds / 1000, _MAX_DELAY_TERM)
    ratio = Fraction(seconds).limit_denominator(int(_MAX_DELAY_TERM / max(seconds, 1)))
    return ratio.numerator, ratio.denominator
