"""JPEG, through simplejpeg, which alone among the libraries reports damaged data."""

import contextlib
import functools
import io
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import CMYK, Array, ArraySpec, Metadata
from tensortool.formats import exif
from tensortool.formats.jpeg_segments import (
    APP0,
    APP1,
    APP2,
    APP13,
    COMMENT,
    FRAMES,
    MAX_CONTENT,
    START,
    Segment,
    end_of_picture,
    read_header,
)
from tensortool.formats.metadata import METADATA, Meaning
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.picture import (
    ASPECT,
    GAIN_MAP,
    MOTION,
    OTHER_PICTURES,
    UINT8,
    UINT16,
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    leaving_out,
    partial_bits,
    picture_spec,
    resolution_of,
    tagged,
    whole_dots,
)
from tensortool.system.streams import Stream

_JFIF, _ICC, _PICTURES = b"JFIF\0", b"ICC_PROFILE\0", b"MPF\0"
_XMP, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_DENSITY = struct.Struct(">7xBHH")  # in JFIF: the unit, and dots across and down
_UNITS_PER_INCH = {1: 1.0, 2: 2.54}
_MOST_DOTS = 0xFFFF
_ICC_PART_SIZE = MAX_CONTENT - len(_ICC) - 2
_GAIN_MAP_SIGNS = (b"urn:iso:std:iso:ts:21496", b"hdrgm:", b"HDRGainMap")
_COMMENT = "Comment"
_PICTURE_LIST, _PREVIEW_CLASS = 0xB002, 1  # in the Multi-Picture Format, CIPA DC-007
# Segments that hold previews, or tell of how the old pixels were coded.
_STALE = (b"JFXX\0", b"FPXR\0", b"AROT\0", b"AVI1", b"Adobe", b"Ducky")
_SAMSUNG_END = b"SEFT"
_SAMSUNG_PLAIN_SIZE = 1024  # a trailer with the time and the camera's mode, but no attachment


class Listed(NamedTuple):
    """One of the pictures that a file declares."""

    start: int
    end: int
    is_preview: bool


def listed_pictures(header: list[tuple[int, bytes]], data: bytes) -> list[Listed]:
    """Return the pictures after the first, as an MPO file or a camera's JPEG lists them."""
    for _, content in header:
        if content.startswith(_PICTURES):
            index = content[len(_PICTURES) :]
            entries, origin = exif.Exif(index).bytes_of(_PICTURE_LIST), data.index(index)
            layout = "<3I4x" if index.startswith(b"II") else ">3I4x"
            found = struct.iter_unpack(layout, entries[16 : len(entries) // 16 * 16])
            return [
                Listed(origin + start, origin + start + size, kind >> 16 & 0xFF == _PREVIEW_CLASS)
                for kind, size, start in found
            ]
    return []


def rest_after(header: list[tuple[int, bytes]], data: bytes, options: ReadOptions) -> bytes:
    """Return what follows the first picture and the attachments that it declares."""
    end = end_of_picture(data)
    if not options.in_place:  # Google's cameras list theirs in XMP, and they are not carried
        xmp = b"".join(content for _, content in header if content.startswith(_XMP))
        end += sum(map(int, re.findall(rb'Item:Length="(\d{1,10})"', xmp)))
    for start, stop, _ in listed_pictures(header, data):
        if data.startswith(START, start):  # an editor may leave the list, but not the picture
            end = max(end, stop)
    before, mark, after = data[end:].partition(_SAMSUNG_END)
    is_samsung = mark and b"SEFH" in before[-_SAMSUNG_PLAIN_SIZE:]
    is_plain = len(before) < _SAMSUNG_PLAIN_SIZE
    # Its blocks begin with two zeros, unlike a picture that has such a trailer of its own.
    if is_samsung and before.startswith(bytes(2)) and (is_plain or not options.in_place):
        return after
    return data[end:]


def read_tags(
    picture: Picture, header: list[tuple[int, bytes]], data: bytes, options: ReadOptions, note: Note
) -> Picture:
    block = xmp = resolution = None
    profile_parts, text, left_out = [], [], []
    for marker, content in header:
        if marker < APP0:
            continue
        if content.startswith(_JFIF) and len(content) >= _DENSITY.size:
            unit, x, y = _DENSITY.unpack_from(content)
            if scale := _UNITS_PER_INCH.get(unit):
                resolution = x * scale, y * scale
            elif x != y and x and y:
                left_out.append(ASPECT)
        elif content.startswith(exif.PREFIX):
            block = block or content
        elif content.startswith(_XMP):
            xmp = content[len(_XMP) :]
        elif content.startswith(_ICC):
            profile_parts.append(content[len(_ICC) :])
        elif content.startswith(_PICTURES):
            if any(sign in data for sign in _GAIN_MAP_SIGNS):
                left_out.append(GAIN_MAP)
            elif not all(each.is_preview for each in listed_pictures(header, data)):
                left_out.append(OTHER_PICTURES)
        elif content.startswith(_MORE_XMP):
            left_out.append("extended XMP")
        elif marker == APP13:
            left_out.append("IPTC")
        elif marker == COMMENT:
            text.append((_COMMENT, content.decode(errors="surrogateescape")))
        elif options.in_place and content.strip(b"\0") and not content.startswith(_STALE):
            left_out.append(f"an APP{marker - APP0} segment")
    if data.endswith(_SAMSUNG_END) and b"MotionPhoto_Data" in data:  # Samsung's trailer
        left_out.append(MOTION)
    if profile_parts or left_out:
        spec = picture.spec._replace(icc_profile=_profile(profile_parts, note))
        picture = picture._replace(spec=leaving_out(spec, *left_out))
    return tagged(picture, Metadata(block, xmp, tuple(text)), options, resolution)


def with_tags(data: bytes, spec: ArraySpec, note: Note) -> bytes:
    """Add a spec's tags to what an encoder has made."""
    if not (spec.coordinates or spec.icc_profile or spec.metadata):
        return data
    segments, rest = [], len(START)
    if data[6:11] == _JFIF:
        rest += 2 + int.from_bytes(data[4:6])
        segments.append(Segment(APP0, data[6:rest]))
    if resolution := resolution_of(spec):
        dots = [whole_dots(each, _MOST_DOTS).to_bytes(2) for each in resolution]
        segments = [Segment(APP0, _JFIF + b"\1\1\1" + b"".join(dots) + b"\0\0")]
    for kind, segment in _tag_segments(spec):
        if len(segment.content) <= MAX_CONTENT:
            segments.append(segment)
        else:
            note(Loss(f"JPEG cannot hold over 64 KiB of {kind}, so it is dropped"))
    return b"".join([START, *map(Segment.to_bytes, segments), memoryview(data)[rest:]])


def _tag_segments(spec: ArraySpec) -> Iterator[tuple[str, Segment]]:
    block, xmp, text = spec.metadata or Metadata()
    if block:
        yield "EXIF", Segment(APP1, exif.PREFIX + block)
    if xmp:
        yield "XMP", Segment(APP1, _XMP + xmp)
    profile = spec.icc_profile or b""
    starts = range(0, len(profile), _ICC_PART_SIZE)
    for number, start in enumerate(starts, 1):
        part = bytes([number, len(starts)]) + profile[start : start + _ICC_PART_SIZE]
        yield "profile", Segment(APP2, _ICC + part)
    for keyword, words in text:
        comment = words if keyword == _COMMENT else f"{keyword}: {words}"
        yield "text", Segment(COMMENT, comment.encode(errors="surrogateescape"))


def _profile(parts: list[bytes], note: Note) -> bytes | None:
    """Join the parts, which each begin with their number and the count."""
    parts = sorted(parts)
    if parts and parts[0][1:2] != bytes([len(parts) % 256]):
        note(Loss("the ICC profile of a JPEG file is damaged, so it is dropped"))
        return None
    return b"".join([part[2:] for part in parts]) or None


# Decodes at the smallest scale that has this height and width, and refuses whatever is odd.
DecodeAt = Callable[[int, int], Array]


def with_drafts(picture: Picture, decode_at: DecodeAt) -> Picture:
    """Give a picture a way to be decoded smaller."""

    def draft(divisor: int) -> Picture:
        height, width, *channels = picture.spec.shape
        # The decoder rounds up. Dropping a sample that is mostly padding keeps the proportions.
        rows, columns = ((length + divisor // 2) // divisor for length in (height, width))
        return picture._replace(
            spec=picture.spec._replace(shape=(rows, columns, *channels)),
            decode=lambda: _decode_draft(picture, decode_at, divisor)[:rows, :columns],
        )

    return picture._replace(draft=draft) if picture.spec.dtype == UINT8 else picture


def _decode_draft(picture: Picture, decode_at: DecodeAt, divisor: int) -> Array:
    height, width = (-(-length // divisor) for length in picture.spec.shape[:2])
    with contextlib.suppress(ValueError):
        if (pixels := decode_at(height, width)).shape[:2] == (height, width):
            return pixels
    # A file that is odd or damaged is judged as it is without a draft.
    from PIL import Image

    planes = np.moveaxis(np.atleast_3d(picture.decode()), -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).reduce(divisor)) for plane in planes])


def _check_inks(spec: ArraySpec) -> None:
    if spec.color == CMYK and spec.shape[-1] != 4:
        raise ValueError(f"CMYK has four channels here, not {spec.shape[-1]}")


ABILITIES = {
    "jpeg": Abilities(
        channels=(1, 3),
        colors=(CMYK,),
        meaning=Meaning.RESOLUTION | Meaning.ICC_PROFILE | METADATA,
        settings=("quality",),
        max_side=65500,
        check=_check_inks,
    )
}
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DEFAULT_QUALITY = 95
_FULL_CHROMA_QUALITY = 90  # from here up, colour is not subsampled
_FRAME = struct.Struct(">BHHB")  # depth, height, width and channels


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    header = read_header(data)
    rest = functools.partial(rest_after, header, data, options)
    if options.frame:
        later = listed_pictures(header, data)
        chosen_frames(1 + len(later), options.frame)
        data = data[later[options.frame - 1].start :]
        header = read_header(data)
    frames = [content for marker, content in header if marker in FRAMES]
    if not frames:
        raise ValueError("it lacks its header")
    bits, height, width, channels = _FRAME.unpack_from(frames[0])
    if channels not in _COLOR_SPACES or not 8 <= bits <= 16:
        raise ValueError(f"it has {channels} channels of {bits} bits")
    spec = picture_spec(1, height, width, channels, UINT8 if bits == 8 else UINT16)
    if channels == 4 or bits > 8:
        spec = spec._replace(color=CMYK if channels == 4 else None, bits=partial_bits(bits))
    picture = Picture(spec, lambda: _decode(data, channels, options, note), rest=rest)
    picture = read_tags(picture, header, data, options, note)
    return with_drafts(picture, functools.partial(_decode_strictly, channels, data))


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    pixels = np.ascontiguousarray(frames[0])
    channels = pixels.shape[-1]
    quality = options.quality or _DEFAULT_QUALITY
    if spec.color == CMYK:
        return [with_tags(_encode_inks(pixels, quality), spec, note)]
    subsampling = "Gray" if channels == 1 else "444" if quality >= _FULL_CHROMA_QUALITY else "420"
    data = simplejpeg.encode_jpeg(pixels, quality, _COLOR_SPACES[channels], subsampling, False)
    return [with_tags(data, spec, note)]


def _encode_inks(pixels: Array, quality: int) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes()).save(
        file, "JPEG", quality=quality
    )
    return file.getvalue()


def _decode(data: bytes, channels: int, options: ReadOptions, note: Note) -> Array:
    try:
        return _decode_strictly(channels, data)
    except ValueError as error:
        from tensortool.formats.jpeg_salvage import salvage

        decode = functools.partial(_decode_strictly, channels)
        return salvage(data, str(error), decode, options, note)


def _decode_strictly(channels: int, data: bytes, height: int = 0, width: int = 0) -> Array:
    """Refuse a file that libjpeg complains of. With a height and a width, it may shrink to them."""
    pixels: Array = simplejpeg.decode_jpeg(
        data, _COLOR_SPACES[channels], min_height=height, min_width=width, strict=True
    )
    # Adobe's programs, and so all others, store ink inverted.
    return np.invert(pixels, out=pixels) if channels == 4 else pixels
