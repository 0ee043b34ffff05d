"""The chunks in which a PNG keeps its colour tags, resolution and metadata."""

import contextlib
import struct
import zlib
from collections.abc import Iterator

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ArraySpec, ColorTags, Metadata
from tensortool.formats.images import tags
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.formats.images.picture import Picture
from tensortool.formats.options import ReadOptions

_LAYOUTS = {b"gAMA": ">I", b"cHRM": ">8I", b"cICP": ">4B", b"pHYs": ">IIB"}
_ONE = 100_000  # in gAMA and cHRM
_MOST = 2**31 - 1
_TEXT_KINDS = (b"tEXt", b"zTXt", b"iTXt")
_XMP = "XML:com.adobe.xmp"
_TEXT_EXIF = "Raw profile type exif"  # ImageMagick's way, from before the eXIf chunk
_MAX_INFLATED = 1 << 26
_LEFT_OUT = {b"cLLI": tags.LIGHT_LEVELS, b"mDCV": tags.LIGHT_LEVELS, b"gmAP": tags.GAIN_MAP}
_READ = {*png.PIXEL_KINDS, *_LAYOUTS, *_TEXT_KINDS, *_LEFT_OUT, b"iCCP", b"sRGB", b"eXIf"}
# These tell of the old pixels or of how they were stored, or only advise a viewer.
_STALE = {b"bKGD", b"hIST", b"iDOT", b"orNT", b"sBIT", b"sPLT", b"tIME", b"vpAg"}


def read_tags(
    picture: Picture, chunks: list[png.Chunk], options: ReadOptions, note: Note
) -> Picture:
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
    left_out = [part for kind, part in _LEFT_OUT.items() if kind in named]
    if options.in_place:
        left_out += tags.unread("chunk", sorted(named.keys() - _READ - _STALE))
    x, y, is_metric = numbers.get(b"pHYs", (0, 0, 0))
    if x != y and not is_metric:
        left_out.append(tags.ASPECT)
    if numbers.get(b"cICP", (1,))[-1] == 0:
        left_out.append("the tag of a narrow range")
    picture = picture._replace(spec=tags.leaving_out(spec, *left_out))
    metadata = _metadata(chunks, bytes(named.get(b"eXIf", b"")))
    return tags.tagged(picture, metadata, options, tags.per_inch(x, y) if is_metric else None)


def tag_chunks(spec: ArraySpec) -> Iterator[tuple[bytes, bytes]]:
    cicp, gamma, chromaticities = spec.color_tags or ColorTags()
    if cicp == tags.SRGB and not spec.icc_profile:
        yield b"sRGB", b"\0"
    elif cicp:
        yield b"cICP", bytes([*cicp, 0, 1])  # RGB, in the full range
    if spec.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(spec.icc_profile)
    for kind, values in ((b"gAMA", gamma and (gamma,)), (b"cHRM", chromaticities)):
        if values:
            yield kind, struct.pack(_LAYOUTS[kind], *(round(v * _ONE) % 2**32 for v in values))
    if resolution := tags.resolution_of(spec):
        dots = (tags.whole_dots(each * tags.INCHES_PER_METRE, _MOST) for each in resolution)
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
    cicp = numbers.get(b"cICP", tags.SRGB if is_srgb else None)
    found = ColorTags(
        (cicp[0], cicp[1]) if cicp else None, sum(gamma) or None, tuple(corners) or None
    )
    return found if any(found) else None


def _profile(content: memoryview, note: Note) -> bytes | None:
    profile = _inflate(bytes(content).partition(b"\0")[2][1:], _MAX_INFLATED)
    if not profile:
        note(Loss("the ICC profile of a PNG file is damaged, so it is dropped"))
    return profile or None


def _metadata(chunks: list[png.Chunk], block: bytes) -> Metadata:
    xmp, text = None, []
    for keyword, words in _texts(chunks):
        if keyword == _XMP:
            xmp = words.encode(errors="surrogateescape")
        elif keyword == _TEXT_EXIF:
            with contextlib.suppress(ValueError):  # damaged EXIF counts as absent
                block = block or bytes.fromhex("".join(words.split(None, 2)[2:]))
        elif keyword and words:
            text.append((keyword, words))
    return Metadata(block, xmp, tuple(text))


def _texts(chunks: list[png.Chunk]) -> Iterator[tuple[str, str]]:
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
