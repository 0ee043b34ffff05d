"""JPEG, through simplejpeg, which alone among the libraries reports damaged data."""

import contextlib
import io
import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import CMYK, Array, ArraySpec, Metadata
from tensortool.formats.fit import UINT8, UINT16
from tensortool.formats.format import METADATA, Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import EXIF_PREFIX, Exif, Fates
from tensortool.formats.picture import (
    ASPECT,
    GAIN_MAP,
    MOTION,
    OTHER_PICTURES,
    PADDING,
    TRAILER,
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    partial_bits,
    picture_spec,
    resolution_of,
    tagged,
    tolerate,
    whole_dots,
)

START, END = b"\xff\xd8", b"\xff\xd9"
APP0, APP1, APP2, APP13, ADOBE, COMMENT, SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE, 0xDA
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
MAX_CONTENT = 0xFFFF - 2
_LONG = 16 << 10  # pairs of bytes

# A marker that has a length, or else the end. Other bytes before it are stray.
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
# In coded data, 0xFF is followed by zero, by the number of a restart or by more padding.
_AFTER_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")

_JFIF, _ICC, _PICTURES = b"JFIF\0", b"ICC_PROFILE\0", b"MPF\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_DENSITY = struct.Struct(">7xBHH")  # in JFIF: the unit, and dots across and down
_UNITS_PER_INCH = {1: 1.0, 2: 2.54}
_MOST_DOTS = 0xFFFF
_ICC_PART_SIZE = MAX_CONTENT - len(_ICC) - 2
_GAIN_MAP_SIGNS = (b"urn:iso:std:iso:ts:21496", b"hdrgm:", b"HDRGainMap")
_COMMENT = "Comment"
_PICTURE_LIST, _PREVIEW_CLASS = 0xB002, 1  # in the Multi-Picture Format, CIPA DC-007
_PHOTOSHOP = b"Photoshop 3.0\0"
_IDENTIFIER = re.compile(rb"[\0-\x1f]?([A-Za-z][\w .:/-]{2,39})(?:[\0-\x1f]|\Z)")
# Segments by their identifiers. `_read_tags` takes out those that the spec stands for.
FATES = Fates(
    "jpeg",
    "segment",
    private=("IPTC", "Meta", "META", "RMETA", "GoPro", "ssuniqueid", "Qualcomm Camera Attributes"),
    stale=("JFXX", "FPXR", "AROT", "AVI1", "Adobe*", "Ducky"),  # previews, and how it was coded
    titles={"IPTC": "IPTC", "http://ns.adobe.com/xmp/extension/": "extended XMP"},
)
_SAMSUNG_END = b"SEFT"
_SAMSUNG_PLAIN_SIZE = 1024  # a trailer with the time and the camera's mode, but no attachment

_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DEFAULT_QUALITY = 95
_FULL_CHROMA_QUALITY = 90  # from here up, colour is not subsampled
_FRAME = struct.Struct(">BHHB")  # depth, height, width and channels

_PROGRESSIVE, _ARITHMETIC = 2, 8  # in the low bits of a frame's marker
_EVERY_COEFFICIENT = b"\0\x3f\0"  # how a sequential scan's header ends
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
_DAMAGE = ("Corrupt JPEG data", "Premature end", "Inconsistent progression")
_RESTART = rb"\xff+[\xd0-\xd7]"
_FILLER = b"\xa5" * 8
_SLACK = 8  # bytes that some cameras leave after the last block
_ZEROS_BEFORE_RESTART = rb"(?<!\0)\0{%d,}+(?=%s)" % (_SLACK, _RESTART)


class Segment(NamedTuple):
    marker: int
    content: bytes
    coded: bytes = b""

    def to_bytes(self) -> bytes:
        length = (len(self.content) + 2).to_bytes(2)
        return bytes((0xFF, self.marker)) + length + self.content + self.coded


def _first_segments(data: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """Return the marker and content of the segments before the first scan, and its position."""
    found: list[tuple[int, bytes]] = []
    position = len(START)
    while match := _MARKER.search(data, position):
        start = match.end()
        marker = data[start - 1]
        if marker == SCAN:
            return found, match.start()
        position = start + int.from_bytes(data[start : start + 2])
        if marker >= APP0 or marker in FRAMES:  # not the coding tables
            found.append((marker, data[start + 2 : position]))
    raise ValueError("it is truncated")


def _end_of_picture(data: bytes, position: int) -> int:
    """Return the position after the next end marker, or the length if there is none."""
    if (count := (len(data) - position - 3) // 2) > _LONG and data.endswith(END):
        # Nearly always it is the only one, which NumPy sees faster than the search.
        pairs = (np.frombuffer(data, "<u2", count, position + odd) for odd in (0, 1))
        if not any(int.from_bytes(END, "little") in each for each in pairs):
            return len(data)
    while match := _MARKER.search(data, position):
        if match[0] == END:
            return match.end()
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
    return len(data)


def _split(data: bytes) -> Iterator[Segment]:
    """Yield all whole segments of the first picture, and then its end if it has one."""
    position = len(START)
    while match := _MARKER.search(data, position):
        marker, start = match[1][0], match.end()
        if match[0] == END:
            yield Segment(marker, b"")
            return
        end = position = start + int.from_bytes(data[start : start + 2])
        if end > len(data):
            return
        if marker == SCAN:
            after = _AFTER_SCAN.search(data, end)
            position = after.start() if after else len(data)
        yield Segment(marker, data[start + 2 : end], data[end:position])


class Listed(NamedTuple):
    """One of the pictures that a file declares."""

    start: int
    end: int
    is_preview: bool


def _listed_pictures(segments: list[tuple[int, bytes]], data: bytes) -> list[Listed]:
    """Return the pictures after the first, as an MPO file or a camera's JPEG lists them."""
    for _, content in segments:
        if content.startswith(_PICTURES):
            index = content[len(_PICTURES) :]
            entries, origin = Exif(index).bytes_of(_PICTURE_LIST), data.index(index)
            layout = "<3I4x" if index.startswith(b"II") else ">3I4x"
            found = struct.iter_unpack(layout, entries[16 : len(entries) // 16 * 16])
            return [
                Listed(origin + start, origin + start + size, kind >> 16 & 0xFF == _PREVIEW_CLASS)
                for kind, size, start in found
            ]
    return []


def _trailers(segments: list[tuple[int, bytes]], data: bytes, end: int) -> tuple[bytes, bytes]:
    """Return the attachments that follow the pictures, and the bytes that nothing declares."""
    xmp = b"".join(content for _, content in segments if content.startswith(_XMP))
    declared = end + sum(map(int, re.findall(rb'Item:Length="(\d{1,10})"', xmp)))  # by Google
    for start, stop, _ in _listed_pictures(segments, data):
        if data.startswith(START, start):  # an editor may leave the list, but not the picture
            end = max(end, stop)
    attached, rest = data[end:declared], data[max(end, declared) :]
    before, mark, after = rest.partition(_SAMSUNG_END)
    # Samsung's blocks begin with two zeros, unlike a picture that has such a trailer of its own.
    if mark and b"SEFH" in before[-_SAMSUNG_PLAIN_SIZE:] and before.startswith(bytes(2)):
        return attached if len(before) < _SAMSUNG_PLAIN_SIZE else attached + before, after
    return attached, rest


def _read_tags(
    picture: Header,
    segments: list[tuple[int, bytes]],
    data: bytes,
    options: ReadOptions,
    note: Note,
) -> Header:
    block = xmp = resolution = None
    spec, profile_parts, text, resources = picture.spec, [], [], b""
    found: dict[str, bytes] = {}
    for marker, content in segments:
        if marker < APP0:
            continue
        if content.startswith(_JFIF):
            unit, x, y = _DENSITY.unpack_from(content.ljust(_DENSITY.size, b"\0"))
            if scale := _UNITS_PER_INCH.get(unit):
                resolution = x * scale, y * scale
            elif x != y and x and y:
                spec = spec.leaving_out(ASPECT)
        elif content.startswith(EXIF_PREFIX) and block in (None, content):
            block = content
        elif content.startswith(_XMP) and xmp in (None, content[len(_XMP) :]):
            xmp = content[len(_XMP) :]
        elif content.startswith(_ICC):
            profile_parts.append(content[len(_ICC) :])
        elif content.startswith(_PICTURES):
            if any(sign in data for sign in _GAIN_MAP_SIGNS):
                spec = spec.leaving_out(GAIN_MAP)
            elif not all(each.is_preview for each in _listed_pictures(segments, data)):
                spec = spec.leaving_out(OTHER_PICTURES)
        elif content.startswith(_PHOTOSHOP):
            resources += content[len(_PHOTOSHOP) :]
        elif marker == COMMENT:
            text.append((_COMMENT, content.decode(errors="surrogateescape")))
        elif content.strip(b"\0"):
            named = _IDENTIFIER.match(content)
            name = named[1].decode() if named else f"APP{marker - APP0}"
            found[name] = found.get(name, b"") + Segment(marker, content).to_bytes()
    if resources:
        from tensortool.formats import photoshop

        spec, parts = photoshop.descriptions(spec, resources, MAX_CONTENT - len(_PHOTOSHOP))
        if parts:
            found["IPTC"] = b"".join(Segment(APP13, _PHOTOSHOP + p).to_bytes() for p in parts)
    if found:
        spec = FATES.account(spec, found, options)
    if profile_parts or spec is not picture.spec:
        picture = picture._replace(spec=spec._replace(icc_profile=_profile(profile_parts, note)))
    return tagged(picture, Metadata(block, xmp, tuple(text)), options, resolution)


def _with_tags(data: bytes, spec: ArraySpec, note: Note) -> bytes:
    """Add a spec's tags to what an encoder has made."""
    if not (spec.coordinates or spec.icc_profile or spec.metadata or spec.fields):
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
    carried = FATES.carried(spec).values()
    return b"".join([START, *map(Segment.to_bytes, segments), *carried, memoryview(data)[rest:]])


def _tag_segments(spec: ArraySpec) -> Iterator[tuple[str, Segment]]:
    block, xmp, text = spec.metadata or Metadata()
    if block:
        yield "EXIF", Segment(APP1, EXIF_PREFIX + block)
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


def _with_drafts(picture: Header, data: bytes) -> Header:
    """Give a picture a way to be decoded smaller."""

    def draft(spec: ArraySpec, divisor: int) -> Header:
        height, width, *channels = spec.shape
        # The decoder rounds up. Dropping a sample that is mostly padding keeps the proportions.
        rows, columns = ((length + divisor // 2) // divisor for length in (height, width))
        return picture._replace(
            spec=spec._replace(shape=(rows, columns, *channels)),
            decode=lambda: _decode_draft(picture, data, divisor)[:rows, :columns],
        )

    return picture._replace(draft=draft) if picture.spec.dtype == UINT8 else picture


def _decode_draft(picture: Header, data: bytes, divisor: int) -> Array:
    height, width = (-(-length // divisor) for length in picture.spec.shape[:2])
    channels = math.prod(picture.spec.shape[2:])
    with contextlib.suppress(ValueError):
        pixels = _decode_strictly(channels, data, height, width)
        if pixels.shape[:2] == (height, width):
            return pixels
    # A file that is odd or damaged is judged as it is without a draft.
    from PIL import Image

    planes = np.moveaxis(np.atleast_3d(picture.decode()), -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).reduce(divisor)) for plane in planes])


def _check_inks(spec: ArraySpec) -> None:
    if spec.color == CMYK and spec.shape[-1] != 4:
        raise ValueError(f"CMYK has four channels here, not {spec.shape[-1]}")


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    segments, scan = _first_segments(data)
    end = _end_of_picture(data, scan)
    attached, rest = _trailers(segments, data, end) if end < len(data) else (b"", b"")
    later = [] if options.frame is None else _listed_pictures(segments, data)
    if options.frame:
        chosen_frames(1 + len(later), options.frame)
        data = data[later[options.frame - 1].start :]
        segments, _ = _first_segments(data)
    frames = [content for marker, content in segments if marker in FRAMES]
    if not frames:
        raise ValueError("it lacks its header")
    bits, height, width, channels = _FRAME.unpack_from(frames[0])
    if channels not in _COLOR_SPACES or not 8 <= bits <= 16:
        raise ValueError(f"it has {channels} channels of {bits} bits")
    spec = picture_spec(1, height, width, channels, UINT8 if bits == 8 else UINT16)
    if channels == 4 or bits > 8:
        spec = spec._replace(color=CMYK if channels == 4 else None, bits=partial_bits(bits))
    picture = Header(
        spec,
        lambda: _decode(data, channels, options, note),
        rest=lambda: rest,
        frame_count=1 + len(later),
    )
    picture = _read_tags(picture, segments, data, options, note)
    if attached.strip(PADDING) and MOTION not in picture.spec.left_out:
        part = MOTION if b"MotionPhoto_Data" in attached else TRAILER
        picture = picture._replace(spec=picture.spec.leaving_out(part))
    return _with_drafts(picture, data)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    pixels = np.ascontiguousarray(frames[0])
    channels = pixels.shape[-1]
    quality = options.quality or _DEFAULT_QUALITY
    if spec.color == CMYK:
        return [_with_tags(_encode_inks(pixels, quality), spec, note)]
    subsampling = "Gray" if channels == 1 else "444" if quality >= _FULL_CHROMA_QUALITY else "420"
    data = simplejpeg.encode_jpeg(pixels, quality, _COLOR_SPACES[channels], subsampling, False)
    return [_with_tags(data, spec, note)]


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
        return _salvage(data, str(error), channels, options, note)


def _decode_strictly(channels: int, data: bytes, height: int = 0, width: int = 0) -> Array:
    """Refuse a file that libjpeg complains of. With a height and a width, it may shrink to them."""
    pixels: Array = simplejpeg.decode_jpeg(
        data, _COLOR_SPACES[channels], min_height=height, min_width=width, strict=True
    )
    # Adobe's programs, and so all others, store ink inverted.
    return np.invert(pixels, out=pixels) if channels == 4 else pixels


def _salvage(
    data: bytes,
    complaint: str,
    channels: int,
    options: ReadOptions,
    note: Note,
) -> Array:
    """Decode a file that libjpeg complains of, if it is only untidy and has lost no pixels.

    libjpeg tells only its first complaint, and a harmless one hides the rest. So the file is
    rebuilt with nothing harmless to complain of, and is tried again.
    """
    segments = list(_split(data))
    has_end = segments[-1].marker == END[1]
    frame = next(segment for segment in segments if segment.marker in FRAMES)
    segments = [tidy for segment in segments if (tidy := _tidied(segment, frame))]
    if not (has_end or _has_every_scan(segments, frame)):
        tolerate("it is truncated", "JPEG", options, note)
        return _decode_tolerantly(segments, frame)
    try:
        pixels = _decode_strictly(channels, _join(segments))
    except ValueError as error:
        pixels = _decode_tolerantly(segments, frame)
        trimmed = [_without_padding(segment) for segment in segments]
        if trimmed != segments and np.array_equal(pixels, _decode_tolerantly(trimmed, frame)):
            return _salvage(_join(trimmed), str(error), channels, options, note)
        if damage := _damage(str(error), segments, frame, pixels):
            tolerate(damage if has_end else "it is truncated", "JPEG", options, note)
            return pixels
        complaint += str(error)
    if "extraneous" in complaint:
        note("a JPEG file has stray bytes between its parts, so it may be damaged")
    if not has_end:
        note("a JPEG file lacks its end marker, but all its pixels are there")
    return pixels


def _tidied(segment: Segment, frame: Segment) -> Segment | None:
    """Keep only what bears on the pixels, and set what libjpeg ignores to what it expects."""
    marker, content, coded = segment
    if marker == SCAN:
        is_sequential = frame.marker & 3 < _PROGRESSIVE
        content = content[:-3] + _EVERY_COEFFICIENT if is_sequential else content
        return Segment(marker, content, coded.rstrip(b"\xff"))
    if marker == APP0 and content.startswith(_PLAIN_JFIF[:5]):  # it implies YCbCr
        return Segment(marker, _PLAIN_JFIF)
    is_needed = marker == ADOBE or (marker < APP0 and marker != END[1])
    return segment if is_needed else None


def _without_padding(segment: Segment) -> Segment:
    """Shorten the zeros with which some encoders fill up an interval. The first may be data."""
    return segment._replace(coded=re.sub(_ZEROS_BEFORE_RESTART, bytes(3), segment.coded))


def _has_every_scan(segments: list[Segment], frame: Segment) -> bool:
    """Tell whether the scans, if each is whole, give every bit of every component."""
    if frame.marker & _ARITHMETIC:  # such a scan may end anywhere, so a cut cannot be seen
        return False
    finished = set()
    for marker, content, _ in segments:
        if marker == SCAN:
            is_progressive = frame.marker & 3 == _PROGRESSIVE
            first, last, bits = content[-3:] if is_progressive else _EVERY_COEFFICIENT
            if bits & 15 == 0:
                finished |= {(c, k) for c in content[1:-3:2] for k in range(first, last + 1)}
    return len(finished) >= 64 * len(set(frame.content[6::3]))


def _damage(complaint: str, segments: list[Segment], frame: Segment, pixels: Array) -> str | None:
    """Return what shows that pixels are lost, if anything does."""
    if stray := re.search(r"(\d+) extraneous bytes before marker 0x(..)", complaint):
        if stray[2] == END[1:].hex():  # nothing follows, so no complaint is hidden
            return None
        if int(stray[1]) > _SLACK and 0xD0 <= int(stray[2], 16) <= 0xD7:
            return complaint
    elif complaint.startswith(_DAMAGE):
        return complaint
    for segment in segments:
        restarts = [marker[-1] for marker in re.findall(_RESTART, segment.coded)]
        if any(marker % 8 != count % 8 for count, marker in enumerate(restarts)):
            return "a part of its data is missing"
    if frame.marker & _ARITHMETIC:
        return None
    # A decoder that had all the data it needed never looks at what follows it.
    padded = [s._replace(coded=_with_filler(s.coded)) if s.marker == SCAN else s for s in segments]
    is_whole = np.array_equal(pixels, _decode_tolerantly(padded, frame))
    return None if is_whole else "its data ends before its pixels do"


def _with_filler(coded: bytes) -> bytes:
    return re.sub(_RESTART, lambda marker: _FILLER + marker[0], coded) + _FILLER


def _decode_tolerantly(segments: list[Segment], frame: Segment) -> Array:
    """These libraries make no complaints, and take what simplejpeg does not."""
    if frame.content[0] != 8:
        import imagecodecs

        return imagecodecs.jpeg8_decode(_join(segments))
    from PIL import JpegImagePlugin  # it takes any sampling factors

    return np.asarray(JpegImagePlugin.JpegImageFile(io.BytesIO(_join(segments))))


def _join(segments: list[Segment]) -> bytes:
    return b"".join([START, *map(Segment.to_bytes, segments), END])


_ABILITIES = Abilities(
    channels=(1, 3),
    colors=(CMYK,),
    holds=Holds.RESOLUTION | Holds.ICC_PROFILE | METADATA,
    tables=(FATES,),
    settings=("quality",),
    max_side=65500,
    check=_check_inks,
)
FORMATS: dict[str, Format] = {"jpeg": PictureFormat("jpeg", _ABILITIES, header, encode, END)}
