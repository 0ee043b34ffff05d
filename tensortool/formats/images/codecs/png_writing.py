"""Write PNG with libdeflate, which takes under half of libpng's time for the same size.

ISA-L is faster still, but its bytes differ between x86-64 and ARM.
"""

import itertools
import zlib
from collections.abc import Sequence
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
_WORKING_COPIES = 4  # of a picture, while it is compressed whole


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    level = _FAST_LEVEL if options.compression is None else options.compression
    has_room = _WORKING_COPIES * frames.nbytes <= options.max_memory
    compress, chunks = _compress if has_room else _compress_in_bands, _description(frames, spec)
    sequence = itertools.count()
    for number, frame in enumerate(frames):
        if spec.durations:
            height, width, _ = frame.shape
            delay = _delay(spec.durations[number])
            control = png.FRAME.pack(next(sequence), width, height, 0, 0, *delay, 0, 0)
            chunks.append((b"fcTL", control))
        for part in compress(frame, level):
            chunks.append(
                (b"fdAT", next(sequence).to_bytes(4) + part) if number else (b"IDAT", part)
            )
    return [png.join(chunks)] if has_room else png.file_parts(chunks)


def _description(frames: Array, spec: ArraySpec) -> list[tuple[bytes, bytes | memoryview]]:
    """Return the chunks that come before the pixels."""
    count, height, width, channels = frames.shape
    color_type = _COLOR_TYPES[channels] if spec.palette is None else png.INDEXED
    header = png.HEADER.pack(width, height, 8 * frames.itemsize, color_type, 0, 0, 0)
    chunks: list[tuple[bytes, bytes | memoryview]] = [(b"IHDR", header)]
    if spec.icc_profile or spec.color_tags or spec.coordinates or spec.metadata:
        chunks += tag_chunks(spec)
    if spec.palette is not None:
        entries = palette.entries(spec.palette, int(frames.max()) + 1)
        chunks.append((b"PLTE", entries[:, :3].tobytes()))
        if alpha := entries[:, 3].tobytes().rstrip(b"\xff"):
            chunks.append((b"tRNS", alpha))
    if count > 1:
        chunks.append((b"acTL", png.ANIMATION.pack(count, spec.plays)))
    return chunks


def _compress(frame: Array, level: int) -> Sequence[bytes | memoryview]:
    rows: Any = _filtered(frame).ravel().data  # imagecodecs' annotations leave out memory views
    data = memoryview(imagecodecs.deflate_encode(rows, level))
    return [data[start : start + _CHUNK_SIZE] for start in range(0, len(data), _CHUNK_SIZE)]


def _compress_in_bands(frame: Array, level: int) -> Sequence[bytes | memoryview]:
    """This is slower, but makes no copy of the frame."""
    compressor = zlib.compressobj(level)
    height, parts = max(1, _CHUNK_SIZE // frame[0].nbytes), []
    for top in range(0, len(frame), height):
        above = min(top, 1)  # the filter needs the row before
        parts.append(compressor.compress(_filtered(frame[top - above : top + height])[above:].data))
    return [*filter(None, parts), compressor.flush()]


def _filtered(frame: Array) -> Array:
    """Return each row as its difference from the row above, after a byte that says so."""
    if frame.itemsize > 1:
        frame = np.ascontiguousarray(frame, ">u2").view(np.uint8)
    rows = frame.reshape(len(frame), -1)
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
