"""The segments in which a JPEG keeps its profile, resolution, metadata and attachments."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ArraySpec, Metadata
from tensortool.formats.images import exif, tags
from tensortool.formats.images.codecs import jpeg_segments as jpeg
from tensortool.formats.images.codecs.jpeg_segments import Segment
from tensortool.formats.images.picture import Picture
from tensortool.formats.options import ReadOptions

_JFIF, _ICC, _PICTURES = b"JFIF\0", b"ICC_PROFILE\0", b"MPF\0"
_XMP, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_DENSITY = struct.Struct(">7xBHH")  # in JFIF: the unit, and dots across and down
_UNITS_PER_INCH = {1: 1.0, 2: 2.54}
_MOST_DOTS = 0xFFFF
_ICC_PART_SIZE = jpeg.MAX_CONTENT - len(_ICC) - 2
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
    end = jpeg.end_of_picture(data)
    if not options.in_place:  # Google's cameras list theirs in XMP, and they are not carried
        xmp = b"".join(content for _, content in header if content.startswith(_XMP))
        end += sum(map(int, re.findall(rb'Item:Length="(\d{1,10})"', xmp)))
    for start, stop, _ in listed_pictures(header, data):
        if data.startswith(jpeg.START, start):  # an editor may leave the list, but not the picture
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
        if marker < jpeg.APP0:
            continue
        if content.startswith(_JFIF) and len(content) >= _DENSITY.size:
            unit, x, y = _DENSITY.unpack_from(content)
            if scale := _UNITS_PER_INCH.get(unit):
                resolution = x * scale, y * scale
            elif x != y and x and y:
                left_out.append(tags.ASPECT)
        elif content.startswith(exif.PREFIX):
            block = block or content
        elif content.startswith(_XMP):
            xmp = content[len(_XMP) :]
        elif content.startswith(_ICC):
            profile_parts.append(content[len(_ICC) :])
        elif content.startswith(_PICTURES):
            if any(sign in data for sign in _GAIN_MAP_SIGNS):
                left_out.append(tags.GAIN_MAP)
            elif not all(each.is_preview for each in listed_pictures(header, data)):
                left_out.append(tags.OTHER_PICTURES)
        elif content.startswith(_MORE_XMP):
            left_out.append("extended XMP")
        elif marker == jpeg.APP13:
            left_out.append("IPTC")
        elif marker == jpeg.COMMENT:
            text.append((_COMMENT, content.decode(errors="surrogateescape")))
        elif options.in_place and content.strip(b"\0") and not content.startswith(_STALE):
            left_out.append(f"an APP{marker - jpeg.APP0} segment")
    if data.endswith(_SAMSUNG_END) and b"MotionPhoto_Data" in data:  # Samsung's trailer
        left_out.append(tags.MOTION)
    if profile_parts or left_out:
        spec = picture.spec._replace(icc_profile=_profile(profile_parts, note))
        picture = picture._replace(spec=tags.leaving_out(spec, *left_out))
    return tags.tagged(picture, Metadata(block, xmp, tuple(text)), options, resolution)


def with_tags(data: bytes, spec: ArraySpec, note: Note) -> bytes:
    """Add a spec's tags to what an encoder has made."""
    if not (spec.coordinates or spec.icc_profile or spec.metadata):
        return data
    segments, rest = [], len(jpeg.START)
    if data[6:11] == _JFIF:
        rest += 2 + int.from_bytes(data[4:6])
        segments.append(Segment(jpeg.APP0, data[6:rest]))
    if resolution := tags.resolution_of(spec):
        dots = [tags.whole_dots(each, _MOST_DOTS).to_bytes(2) for each in resolution]
        segments = [Segment(jpeg.APP0, _JFIF + b"\1\1\1" + b"".join(dots) + b"\0\0")]
    for kind, segment in _tag_segments(spec):
        if len(segment.content) <= jpeg.MAX_CONTENT:
            segments.append(segment)
        else:
            note(Loss(f"JPEG cannot hold over 64 KiB of {kind}, so it is dropped"))
    return b"".join([jpeg.START, *map(Segment.to_bytes, segments), memoryview(data)[rest:]])


def _tag_segments(spec: ArraySpec) -> Iterator[tuple[str, Segment]]:
    block, xmp, text = spec.metadata or Metadata()
    if block:
        yield "EXIF", Segment(jpeg.APP1, exif.PREFIX + block)
    if xmp:
        yield "XMP", Segment(jpeg.APP1, _XMP + xmp)
    profile = spec.icc_profile or b""
    starts = range(0, len(profile), _ICC_PART_SIZE)
    for number, start in enumerate(starts, 1):
        part = bytes([number, len(starts)]) + profile[start : start + _ICC_PART_SIZE]
        yield "profile", Segment(jpeg.APP2, _ICC + part)
    for keyword, words in text:
        comment = words if keyword == _COMMENT else f"{keyword}: {words}"
        yield "text", Segment(jpeg.COMMENT, comment.encode(errors="surrogateescape"))


def _profile(parts: list[bytes], note: Note) -> bytes | None:
    """Join the parts, which each begin with their number and the count."""
    parts = sorted(parts)
    if parts and parts[0][1:2] != bytes([len(parts) % 256]):
        note(Loss("the ICC profile of a JPEG file is damaged, so it is dropped"))
        return None
    return b"".join([part[2:] for part in parts]) or None
