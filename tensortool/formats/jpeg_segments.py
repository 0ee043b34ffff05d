"""JPEG's container: segments that each begin with a marker, and coded data after each scan's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
APP0, APP1, APP2, APP13, ADOBE, COMMENT, SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE, 0xDA
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
MAX_CONTENT = 0xFFFF - 2

# A marker that has a length, or else the end. Other bytes before it are stray.
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
# In coded data, 0xFF is followed by zero, by the number of a restart or by more padding.
_AFTER_SCAN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")


class Segment(NamedTuple):
    marker: int
    content: bytes
    coded: bytes = b""

    def to_bytes(self) -> bytes:
        length = (len(self.content) + 2).to_bytes(2)
        return bytes((0xFF, self.marker)) + length + self.content + self.coded


def read_header(data: bytes) -> list[tuple[int, bytes]]:
    """Return the marker and content of each segment before the first scan, except coding tables."""
    found: list[tuple[int, bytes]] = []
    position = len(START)
    while match := _MARKER.search(data, position):
        start = match.end()
        marker = data[start - 1]
        if marker == SCAN:
            return found
        position = start + int.from_bytes(data[start : start + 2])
        if marker >= APP0 or marker in FRAMES:
            found.append((marker, data[start + 2 : position]))
    raise ValueError("it is truncated")


def end_of_picture(data: bytes) -> int:
    """Return the position after the first picture's end marker, or the length if it has none."""
    position = len(START)
    while match := _MARKER.search(data, position):
        if match[0] == END:
            return match.end()
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
    return len(data)


def split(data: bytes) -> Iterator[Segment]:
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
