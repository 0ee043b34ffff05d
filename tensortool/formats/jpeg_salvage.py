"""Judge a JPEG that libjpeg complains of: is it only untidy, or has it lost pixels?

libjpeg tells only its first complaint, and a harmless one hides the rest. So the file is rebuilt
with nothing harmless to complain of, and is tried again.
"""

import io
import re
from collections.abc import Callable

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats import jpeg_segments as jpeg
from tensortool.formats.jpeg_segments import Segment
from tensortool.formats.options import ReadOptions
from tensortool.formats.picture import tolerate

_PROGRESSIVE, _ARITHMETIC = 2, 8  # in the low bits of a frame's marker
_EVERY_COEFFICIENT = b"\0\x3f\0"  # how a sequential scan's header ends
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
_DAMAGE = ("Corrupt JPEG data", "Premature end", "Inconsistent progression")
_RESTART = rb"\xff+[\xd0-\xd7]"
_FILLER = b"\xa5" * 8
_SLACK = 8  # bytes that some cameras leave after the last block
_ZEROS_BEFORE_RESTART = rb"(?<!\0)\0{%d,}+(?=%s)" % (_SLACK, _RESTART)


def salvage(
    data: bytes,
    complaint: str,
    decode_strictly: Callable[[bytes], Array],
    options: ReadOptions,
    note: Note,
) -> Array:
    segments = list(jpeg.split(data))
    has_end = segments[-1].marker == jpeg.END[1]
    frame = next(segment for segment in segments if segment.marker in jpeg.FRAMES)
    segments = [tidy for segment in segments if (tidy := _tidied(segment, frame))]
    if not (has_end or _has_every_scan(segments, frame)):
        tolerate("it is truncated", "JPEG", options, note)
        return _decode_tolerantly(segments, frame)
    try:
        pixels = decode_strictly(_join(segments))
    except ValueError as error:
        pixels = _decode_tolerantly(segments, frame)
        trimmed = [_without_padding(segment) for segment in segments]
        if trimmed != segments and np.array_equal(pixels, _decode_tolerantly(trimmed, frame)):
            return salvage(_join(trimmed), str(error), decode_strictly, options, note)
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
    if marker == jpeg.SCAN:
        is_sequential = frame.marker & 3 < _PROGRESSIVE
        content = content[:-3] + _EVERY_COEFFICIENT if is_sequential else content
        return Segment(marker, content, coded.rstrip(b"\xff"))
    if marker == jpeg.APP0 and content.startswith(_PLAIN_JFIF[:5]):  # it implies YCbCr
        return Segment(marker, _PLAIN_JFIF)
    is_needed = marker == jpeg.ADOBE or (marker < jpeg.APP0 and marker != jpeg.END[1])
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
        if marker == jpeg.SCAN:
            is_progressive = frame.marker & 3 == _PROGRESSIVE
            first, last, bits = content[-3:] if is_progressive else _EVERY_COEFFICIENT
            if bits & 15 == 0:
                finished |= {(c, k) for c in content[1:-3:2] for k in range(first, last + 1)}
    return len(finished) >= 64 * len(set(frame.content[6::3]))


def _damage(complaint: str, segments: list[Segment], frame: Segment, pixels: Array) -> str | None:
    """Return what shows that pixels are lost, if anything does."""
    if stray := re.search(r"(\d+) extraneous bytes before marker 0x(..)", complaint):
        if stray[2] == jpeg.END[1:].hex():  # nothing follows, so no complaint is hidden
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
    padded = [
        s._replace(coded=_with_filler(s.coded)) if s.marker == jpeg.SCAN else s for s in segments
    ]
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
    return b"".join([jpeg.START, *map(Segment.to_bytes, segments), jpeg.END])
