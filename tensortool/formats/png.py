"""PNG and animated PNG, decoded by libpng, which keeps 16 bits where Pillow does not."""

import contextlib
import functools
import itertools
import struct
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from isal.isal_zlib import crc32

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, ColorTags, Metadata
from tensortool.formats import animation
from tensortool.formats.fit import UINT8, UINT16
from tensortool.formats.format import TAGS, Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.picture import (
    ASPECT,
    GAIN_MAP,
    INCHES_PER_METRE,
    LIGHT_LEVELS,
    OTHER_PICTURES,
    SRGB,
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    has_one_bit,
    per_inch,
    picture_spec,
    resolution_of,
    tagged,
    tolerate,
    whole_dots,
    with_one_bit,
)
from tensortool.steps import color

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")  # width, height, depth, colour type, and three methods
ANIMATION = struct.Struct(">II")  # frames, plays
FRAME = struct.Struct(">5I2H2B")  # sequence, size, position, delay as a ratio, disposal, blending
GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
_CHUNK_START = struct.Struct(">I4s")  # the length of its content, and its kind
_END = b"\0\0\0\0IEND\xaeB`\x82"
_CODED = (b"IDAT", b"fdAT")
PIXEL_KINDS = frozenset((b"IHDR", b"PLTE", b"tRNS", b"acTL", b"fcTL", *_CODED))

Chunk = tuple[bytes, memoryview]  # its kind, and its content

_LAYOUTS = {b"gAMA": ">I", b"cHRM": ">8I", b"cICP": ">4B", b"pHYs": ">IIB"}
_ONE = 100_000  # in gAMA and cHRM
_MOST = 2**31 - 1
_TEXT_KINDS = (b"tEXt", b"zTXt", b"iTXt")
_XMP = "XML:com.adobe.xmp"
# ImageMagick's way, from before the eXIf chunk.
_TEXT_EXIF, _TEXT_XMP = "Raw profile type exif", "Raw profile type xmp"
_MAX_INFLATED = 1 << 26
FATES = Fates(
    "png",
    "chunk",
    changed=[
        *(kind.decode() for kind in (*PIXEL_KINDS, *_LAYOUTS, *_TEXT_KINDS)),
        *("iCCP", "sRGB", "eXIf"),
    ],
    # These tell of the old pixels or of how they were stored, or only advise a viewer.
    stale=("bKGD", "hIST", "iDOT", "orNT", "sBIT", "sPLT", "tIME", "vpAg"),
    titles={"cLLI": LIGHT_LEVELS, "mDCV": LIGHT_LEVELS, "gmAP": GAIN_MAP, "gdAT": GAIN_MAP},
)

_COLOR_TYPES = {1: GREY, 2: GREY_ALPHA, 3: RGB, 4: RGB_ALPHA}
_FAST_LEVEL = 1
_UP_FILTER = 2
_CHUNK_SIZE = 1 << 20  # some readers refuse much larger chunks
_MAX_DELAY_TERM = 0xFFFF
_WORKING_COPIES = 4  # of a picture, while it is compressed whole

_MAX_SIDE = 1_000_000  # libpng's own limit, which imagecodecs does not lift

_DEPTHS = {GREY: (1, 2, 4, 8, 16), INDEXED: (1, 2, 4, 8)}  # the other types: 8 and 16
# Some of imagecodecs' messages are read from freed memory, and so are not even text.
_DECODING_ERRORS = (imagecodecs.PngError, UnicodeDecodeError)

_ABILITIES = Abilities(
    dtypes=("uint8", "uint16"),
    palette="any",
    frames="animation",
    holds=Holds.RESOLUTION | TAGS,
    settings=("compression",),
    max_side=_MAX_SIDE,
)


class Contents(NamedTuple):
    """The chunks before IEND, and what was wrong with them."""

    chunks: list[Chunk]
    # The kinds that failed their checksums. Those that bear on the pixels are still in `chunks`.
    damaged: list[bytes]
    end: int | None  # the position after IEND, if the file gets that far


def split(data: bytes) -> Contents:
    """Take a file apart. Pixel data that is cut short is kept, for the decoder to judge."""
    view, position, size = memoryview(data), len(SIGNATURE), len(data)
    chunks: list[Chunk] = []
    damaged: list[bytes] = []
    while (start := position + _CHUNK_START.size) <= size:
        length, kind = _CHUNK_START.unpack_from(data, position)
        if kind == b"IEND":
            end = position + len(_END)
            return Contents(chunks, damaged, end if end <= size else None)
        end = start + length
        content, position = view[start:end], end + 4
        if position > size:
            return Contents([*chunks, (kind, content)] if kind in _CODED else chunks, damaged, None)
        if crc32(content, crc32(kind)) != int.from_bytes(data[end:position]):
            damaged.append(kind)
            if kind not in PIXEL_KINDS:
                continue
        chunks.append((kind, content))
    return Contents(chunks, damaged, None)


def join(chunks: list[tuple[bytes, bytes | memoryview]]) -> bytes:
    return b"".join(_file_parts(chunks))


def _file_parts(chunks: list[tuple[bytes, bytes | memoryview]]) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = [SIGNATURE]
    for kind, content in chunks:
        checksum = crc32(content, crc32(kind))
        parts += _CHUNK_START.pack(len(content), kind), content, checksum.to_bytes(4)
    return [*parts, _END]


def _read_tags(picture: Header, chunks: list[Chunk], options: ReadOptions, note: Note) -> Header:
    named = dict(chunks)
    numbers = {
        kind: struct.unpack(layout, named[kind])
        for kind, layout in _LAYOUTS.items()
        if len(named.get(kind, b"")) == struct.calcsize(layout)
    }
    spec = picture.spec._replace(
        icc_profile=_profile(named[b"iCCP"], note) if b"iCCP" in named else None,
        color_tags=_color_tags(numbers, b"sRGB" in named),
    )
    spec = FATES.account(spec, {kind.decode("latin1"): None for kind in named}, options)
    x, y, is_metric = numbers.get(b"pHYs", (0, 0, 0))
    if x != y and not is_metric:
        spec = spec.leaving_out(ASPECT)
    if numbers.get(b"cICP", (1,))[-1] == 0:
        spec = spec.leaving_out("the tag of a narrow range")
    picture = picture._replace(spec=spec)
    metadata = _metadata(chunks, bytes(named.get(b"eXIf", b"")))
    return tagged(picture, metadata, options, per_inch(x, y) if is_metric else None)


def _tag_chunks(spec: ArraySpec) -> Iterator[tuple[bytes, bytes]]:
    cicp, gamma, chromaticities = spec.color_tags or ColorTags()
    if cicp == SRGB and not spec.icc_profile:
        yield b"sRGB", b"\0"
    elif cicp:
        yield b"cICP", bytes([*cicp, 0, 1])  # RGB, in the full range
    if spec.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(spec.icc_profile)
    for kind, values in ((b"gAMA", gamma and (gamma,)), (b"cHRM", chromaticities)):
        if values:
            yield kind, struct.pack(_LAYOUTS[kind], *(round(v * _ONE) % 2**32 for v in values))
    if resolution := resolution_of(spec):
        dots = (whole_dots(each * INCHES_PER_METRE, _MOST) for each in resolution)
        yield b"pHYs", struct.pack(_LAYOUTS[b"pHYs"], *dots, 1)
    block, xmp, text = spec.metadata or Metadata()
    if block:
        yield b"eXIf", block
    if xmp:
        yield _text_chunk(_XMP, xmp)
    for keyword, words in text:
        yield _text_chunk(keyword, words.encode(errors="surrogateescape"))


def _text_chunk(keyword: str, words: bytes) -> tuple[bytes, bytes]:
    start = keyword.encode("latin1", "replace")[:79] + b"\0"
    if words.isascii() and keyword != _XMP:  # more programs read this kind
        return b"tEXt", start + words
    return b"iTXt", start + bytes(4) + words


def _color_tags(numbers: dict[bytes, tuple[int, ...]], is_srgb: bool) -> ColorTags | None:
    gamma, corners = ([n / _ONE for n in numbers.get(kind, ())] for kind in (b"gAMA", b"cHRM"))
    cicp = numbers.get(b"cICP", SRGB if is_srgb else None)
    found = ColorTags(
        (cicp[0], cicp[1]) if cicp else None, sum(gamma) or None, tuple(corners) or None
    )
    return found if any(found) else None


def _profile(content: memoryview, note: Note) -> bytes | None:
    profile = _inflate(bytes(content).partition(b"\0")[2][1:], _MAX_INFLATED)
    if not profile:
        note(Loss("the ICC profile of a PNG file is damaged, so it is dropped"))
    return profile or None


def _metadata(chunks: list[Chunk], block: bytes) -> Metadata:
    xmp, text = None, []
    for keyword, words in _texts(chunks):
        if keyword == _XMP:
            xmp = words.encode(errors="surrogateescape")
        elif keyword == _TEXT_EXIF:
            block = block or _raw_profile(words)
        elif keyword == _TEXT_XMP:
            xmp = xmp or _raw_profile(words)
        elif keyword and words:
            text.append((keyword, words))
    return Metadata(block, xmp, tuple(text))


def _raw_profile(words: str) -> bytes:
    """Decode the digits that follow its name and length. A damaged one counts as absent."""
    try:
        return bytes.fromhex("".join(words.split(None, 2)[2:]))
    except ValueError:
        return b""


def _texts(chunks: list[Chunk]) -> Iterator[tuple[str, str]]:
    room = _MAX_INFLATED
    for kind, content in chunks:
        if kind in _TEXT_KINDS and room > 0:
            keyword, _, words = bytes(content).partition(b"\0")
            if kind == b"zTXt":
                words = _inflate(words[1:], room)
            elif kind == b"iTXt":  # two flags, a language and a translated keyword come first
                is_compressed, words = words[:1] == b"\1", words[2:].split(b"\0", 2)[-1]
                words = _inflate(words, room) if is_compressed else words
            # A chunk that fails may have used all the room, and many such would take long.
            room -= len(words) or 1000 * len(content)
            encoding = "utf8" if kind == b"iTXt" else "latin1"
            yield keyword.decode("latin1"), words.decode(encoding, "surrogateescape")


def _inflate(compressed: bytes, room: int) -> bytes:
    """Return nothing if the data is damaged, or too long."""
    inflater = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        inflated = inflater.decompress(compressed, room)
    return inflated if inflater.eof else b""


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    level = _FAST_LEVEL if options.compression is None else options.compression
    has_room = _WORKING_COPIES * frames.nbytes <= options.max_memory
    has_two_colors = spec.palette and len(spec.palette) == 2 * len("RGBA") and frames.max() < 2
    depth = 1 if has_two_colors or has_one_bit(frames, spec) else 8 * frames.itemsize
    compress = _compress if has_room else _compress_in_bands
    chunks = _description(frames, spec, depth)
    sequence = itertools.count()
    for number, frame in enumerate(frames):
        if spec.durations:
            height, width, _ = frame.shape
            delay = _delay(spec.durations[number])
            control = FRAME.pack(next(sequence), width, height, 0, 0, *delay, 0, 0)
            chunks.append((b"fcTL", control))
        for part in compress(np.packbits(frame, axis=1) if depth == 1 else frame, level):
            chunks.append(
                (b"fdAT", next(sequence).to_bytes(4) + part) if number else (b"IDAT", part)
            )
    return [join(chunks)] if has_room else _file_parts(chunks)


def _description(
    frames: Array, spec: ArraySpec, depth: int
) -> list[tuple[bytes, bytes | memoryview]]:
    """Return the chunks that come before the pixels."""
    count, height, width, channels = frames.shape
    color_type = _COLOR_TYPES[channels] if spec.palette is None else INDEXED
    header = HEADER.pack(width, height, depth, color_type, 0, 0, 0)
    chunks: list[tuple[bytes, bytes | memoryview]] = [(b"IHDR", header)]
    if spec.icc_profile or spec.color_tags or spec.coordinates or spec.metadata:
        chunks += _tag_chunks(spec)
    if spec.palette is not None:
        entries = color.entries(spec.palette, int(frames.max()) + 1)
        chunks.append((b"PLTE", entries[:, :3].tobytes()))
        if alpha := entries[:, 3].tobytes().rstrip(b"\xff"):
            chunks.append((b"tRNS", alpha))
    if count > 1:
        chunks.append((b"acTL", ANIMATION.pack(count, spec.plays)))
    return chunks


def _compress(frame: Array, level: int) -> Sequence[bytes | memoryview]:
    """ISA-L is faster still than libdeflate, but its bytes differ between x86-64 and ARM."""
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


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    file = _File(data, options, note)
    chosen = chosen_frames(len(file.frames) or 1, options.frame)
    spec = picture_spec(len(chosen), file.height, file.width, file.channels, file.dtype)
    if file.palette is not None:
        spec = spec._replace(palette=file.palette)
    if len(chosen) > 1:
        durations = tuple(frame.duration for frame in file.frames)
        spec = spec._replace(durations=durations, plays=file.plays)
    if file.depth == file.channels == 1 and file.palette is None:
        spec = with_one_bit(spec)
    if file.frames and file.has_separate_still:
        spec = spec.leaving_out(OTHER_PICTURES)
    picture = Header(
        spec, lambda: file.decode(chosen), rest=file.rest, frame_count=len(file.frames) or 1
    )
    return _read_tags(picture, file.chunks, options, note) if file.has_tags else picture


class _File:
    def __init__(self, data: bytes, options: ReadOptions, note: Note) -> None:
        self._data, self._options, self._note = data, options, note
        self.chunks, damaged, self._end = split(data)
        self._has_end = self._end is not None
        self._named = dict(self.chunks)
        self.has_tags = not PIXEL_KINDS.issuperset(self._named)
        if not (self._has_end or b"IDAT" in self._named):
            raise ValueError("it is truncated")
        for kind in damaged:
            name = ascii(kind)[1:]
            if kind in PIXEL_KINDS:
                self._tolerate(f"its {name} chunk fails its checksum")
            else:
                note(Loss(f"the {name} chunk of a PNG file fails its checksum, so it is dropped"))
        if b"IDAT" not in self._named or self.chunks[0][0] != b"IHDR":
            raise ValueError("it lacks its header or its pixels")
        self._header = HEADER.unpack(self._named[b"IHDR"])
        self.width, self.height, self.depth, color_type = self._header[:4]
        if color_type not in CHANNELS or self.depth not in _DEPTHS.get(color_type, (8, 16)):
            raise ValueError(f"there is no colour type {color_type} of {self.depth} bits")
        self.dtype = UINT16 if self.depth == 16 else UINT8
        self.frames, self.plays = self._animation()
        self.palette = None
        self.channels = CHANNELS[color_type]
        has_gaps = bool(self.frames) and animation.shows_background(
            self.frames, self.height, self.width
        )
        if color_type == INDEXED and not has_gaps and self._frames_keep_indices():
            if b"PLTE" not in self._named:
                raise ValueError("it lacks its palette")
            self.palette = color.pack(*(bytes(self._named.get(k, b"")) for k in (b"PLTE", b"tRNS")))
        elif color_type in (GREY, RGB, INDEXED):
            self.channels = (1 if color_type == GREY else 3) + (b"tRNS" in self._named)
        self._stored_channels = self.channels
        if has_gaps and self.channels in (1, 3):
            self.channels += 1

    @property
    def has_separate_still(self) -> bool:
        """Whether an animation has a picture of its own for programs that cannot play it."""
        return next(kind for kind, _ in self.chunks if kind in (b"IDAT", b"fcTL")) == b"IDAT"

    def rest(self) -> bytes:
        return self._data[self._end :] if self._has_end else b""

    def decode(self, chosen: range) -> Array:
        if max(self.width, self.height) > _MAX_SIDE:
            raise ValueError(f"libpng reads at most {_MAX_SIDE} pixels a side")
        pixels = self._decode_frames(chosen) if self.frames else self._decode_still()
        if not (self._has_end or self._options.lenient):
            self._note("a PNG file lacks its end marker, but all its pixels are there")
        return pixels

    def _decode_still(self) -> Array:
        if self.palette is None:
            try:
                return imagecodecs.png_decode(self._data)
            except _DECODING_ERRORS:
                pass  # the fault may lie in a chunk that the pixels do not need
        data = [content for kind, content in self.chunks if kind == b"IDAT"]
        return self._decode_part(self.width, self.height, data)

    def _decode_frames(self, chosen: range) -> Array:
        canvas = np.zeros((self.height, self.width, self.channels), self.dtype)
        shown = animation.play(self.frames, canvas, self._options)
        stack = np.empty((len(chosen), *canvas.shape), self.dtype)
        for target, picture in zip(stack, islice(shown, chosen.start, None), strict=False):
            target[...] = picture
        return stack

    def _decode_part(self, width: int, height: int, data: list[memoryview]) -> Array:
        """Hand libpng a file of its own for these pixels.

        It always applies a palette, so indices are shown to it as levels of grey.
        """
        as_indices = self.palette is not None
        color_type = GREY if as_indices else self._header[3]
        header = HEADER.pack(width, height, self.depth, color_type, *self._header[4:])
        colors = [c for c in self.chunks if c[0] in (b"PLTE", b"tRNS") and not as_indices]
        file = join([(b"IHDR", header), *colors, *((b"IDAT", part) for part in data)])
        pixels = np.zeros(picture_spec(1, height, width, self._stored_channels).shape, self.dtype)
        try:
            imagecodecs.png_decode(file, out=pixels)
        except _DECODING_ERRORS:
            self._tolerate("its image data is broken" if self._has_end else "it is truncated")
        return pixels >> (8 - self.depth) if as_indices else pixels

    def _tolerate(self, damage: str) -> None:
        tolerate(damage, "PNG", self._options, self._note)

    def _animation(self) -> tuple[list[animation.Frame], int]:
        if b"acTL" not in self._named:
            return [], 0
        frames = self._find_frames()
        declared, plays = ANIMATION.unpack(self._named[b"acTL"])
        if declared != len(frames):
            self._tolerate(f"it declares {declared} frames, but holds {len(frames)}")
        return frames, plays

    def _find_frames(self) -> list[animation.Frame]:
        """Group the chunks by frame. A still picture before the first frame is not one of them."""
        frames = []
        data: list[memoryview] = []
        for kind, content in self.chunks:
            if kind == b"fcTL":
                _, width, height, left, top, ticks, rate, disposal, blends = FRAME.unpack(content)
                data, duration = [], 1000 * ticks / (rate or 100)
                decode = functools.partial(self._decode_part, width, height, data)
                frames.append(
                    animation.Frame(width, height, left, top, duration, disposal, blends, decode)
                )
            elif kind in (b"IDAT", b"fdAT"):
                data.append(content if kind == b"IDAT" else content[4:])
        return frames

    def _frames_keep_indices(self) -> bool:
        """Tell whether frames only overwrite each other. Clearing and blending make new colours."""
        has_alpha = b"tRNS" in self._named
        return not any(frame.disposal or (frame.blends and has_alpha) for frame in self.frames)


FORMATS: dict[str, Format] = {"png": PictureFormat("png", _ABILITIES, header, encode, _END)}
