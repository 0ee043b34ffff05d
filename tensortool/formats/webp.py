"""WebP, still or animated. It is written losslessly unless a quality is given."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

# The plugin's class applies the calling program's size limit, so its decoder is used directly.
from PIL import Image, _webp

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.formats import animation, pillow
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.picture import (
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    picture_spec,
    tagged,
)
from tensortool.system.streams import Stream

_FAST_LEVEL = 1
_CODED = (b"ALPH", b"VP8 ", b"VP8L")
FATES = Fates(
    "webp",
    "chunk",
    changed=("ALPH", "VP8 ", "VP8L", "VP8X", "ANIM", "ANMF", "ICCP", "EXIF", "XMP "),
)
_FLAGS = {b"ANIM": 0x02, b"XMP ": 0x04, b"EXIF": 0x08, b"ICCP": 0x20}  # in VP8X
_HAS_ALPHA = 0x10
_SIDE_BITS = 0x3FFF
_NO_BLENDING = b"\2"
_MAX_DURATION, _MAX_PLAYS = 0xFFFFFF, 0xFFFF

_ABILITIES = Abilities(
    channels=(3, 4),
    frames="animation",
    holds=Holds.ICC_PROFILE | Holds.EXIF | Holds.XMP,
    settings=("quality", "compression"),
    max_side=16383,
)


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    end = 8 + int.from_bytes(data[4:8], "little")
    if data[12:16] == b"VP8X":  # the decoder makes room for the canvas at once
        width, height = _canvas(data)
        check_memory("a frame", 4 * width * height, options.max_memory)
    decoder = _webp.WebPAnimDecoder(data)
    (width, height), plays, _, count, mode = decoder.get_info()
    chosen, channels = chosen_frames(count, options.frame), 4 if mode == "RGBA" else 3
    if count > 1:
        spec = picture_spec(len(chosen), height, width, 4)._replace(plays=plays)
        picture = animation.stacked(_play(decoder, count), chosen, spec, options)
        if channels == 3 and animation.is_opaque(picture):
            picture = animation.with_channels(picture, 3)
    else:

        def decode() -> Array:
            decoder.reset()
            pixels, _ = decoder.get_next()
            return np.asarray(
                Image.frombytes(mode[:channels], (width, height), pixels, "raw", mode)
            )

        picture = Header(picture_spec(1, height, width, channels), decode)
    spec = picture.spec._replace(icc_profile=decoder.get_chunk("ICCP"))
    kinds = (kind.decode("latin1") for kind, _ in _chunks(memoryview(data)[:end]))
    spec = FATES.account(spec, dict.fromkeys(kinds), options)
    metadata = Metadata(decoder.get_chunk("EXIF"), decoder.get_chunk("XMP "))
    picture = picture._replace(spec=spec, rest=lambda: data[end:], frame_count=count)
    return tagged(picture, metadata, options)


def _canvas(data: bytes) -> tuple[int, int]:
    """Return the width and the height in a VP8X chunk."""
    return 1 + int.from_bytes(data[24:27], "little"), 1 + int.from_bytes(data[27:30], "little")


def _play(decoder: Any, count: int) -> Iterator[tuple[Array, float]]:
    start = 0
    for _ in range(count):
        rgba, end = decoder.get_next()
        yield np.frombuffer(rgba, np.uint8), float(end - start)
        start = end


def _chunks(data: bytes | memoryview) -> Iterator[tuple[bytes, bytes | memoryview]]:
    position = 12
    while (start := position + 8) <= len(data):
        kind, size = struct.unpack_from("<4sI", data, position)
        yield kind, data[start : start + size]
        position = start + size + size % 2


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    level = _FAST_LEVEL if options.compression is None else options.compression
    if options.quality is None:  # libwebp then takes its quality as the effort to spend
        settings = {"lossless": True, "quality": 11 * level, "method": (2 * level + 1) // 3}
    else:
        settings = {"quality": options.quality}
    from PIL import WebPImagePlugin  # noqa: F401  # or saving would import every plugin

    def encode_still(frame: Array, **attached: Any) -> Encoded:
        exact = options.quality is None  # keeps the colour of transparent pixels
        return pillow.save([pillow.to_image(frame)], "WEBP", exact=exact, **settings, **attached)

    if len(frames) > 1:
        return [_join((bytes(encode_still(frame)[0]) for frame in frames), spec)]
    return encode_still(frames[0], icc_profile=spec.icc_profile, **pillow.metadata_settings(spec))


def _join(stills: Iterable[bytes], spec: ArraySpec) -> bytes:
    """Make an animation of whole frames. libwebp's own encoder would merge those that are equal."""
    height, width, channels = spec.shape[-3:]
    size = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    block, xmp, _ = spec.metadata or Metadata()
    timing = struct.pack("<4xH", min(spec.plays, _MAX_PLAYS))
    parts = [(b"ICCP", spec.icc_profile), (b"ANIM", timing)]
    for still, duration in zip(stills, pillow.whole_durations(spec), strict=True):
        header = bytes(6) + size + min(duration, _MAX_DURATION).to_bytes(3, "little") + _NO_BLENDING
        coded = b"".join(_chunk(*each) for each in _chunks(still) if each[0] in _CODED)
        parts.append((b"ANMF", header + coded))
    chunks = [(kind, part) for kind, part in [*parts, (b"EXIF", block), (b"XMP ", xmp)] if part]
    flags = sum(_FLAGS.get(kind, 0) for kind, _ in chunks) + _HAS_ALPHA * (channels == 4)
    chunks.insert(0, (b"VP8X", flags.to_bytes(4, "little") + size))
    return _chunk(b"RIFF", b"WEBP" + b"".join(_chunk(*each) for each in chunks))


def _chunk(kind: bytes, content: bytes | memoryview) -> bytes:
    return kind + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)


class _WebP(PictureFormat):
    """libwebp parses only whole files, so the size of a still picture is read here."""

    def whole_spec(self, stream: Stream) -> ArraySpec:
        start = stream.peek(30)
        kind, is_complete = start[12:16], 8 + int.from_bytes(start[4:8], "little") == stream.size
        if not is_complete or len(start) < 30 or (kind == b"VP8X" and start[20] & _FLAGS[b"ANIM"]):
            return super().whole_spec(stream)
        has_alpha = False
        if kind == b"VP8X":
            (width, height), has_alpha = _canvas(start), bool(start[20] & _HAS_ALPHA)
        elif kind == b"VP8L":  # 14 bits for each side less one, and then the flag
            bits = int.from_bytes(start[21:25], "little")
            width, height = 1 + (bits & _SIDE_BITS), 1 + (bits >> 14 & _SIDE_BITS)
            has_alpha = bool(bits >> 28 & 1)
        else:
            width, height = (side & _SIDE_BITS for side in struct.unpack_from("<2H", start, 26))
        return picture_spec(1, height, width, 3 + has_alpha)


FORMATS: dict[str, Format] = {"webp": _WebP("webp", _ABILITIES, header, encode)}
