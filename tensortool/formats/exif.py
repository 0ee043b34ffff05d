"""The few EXIF tags that describe the pixels, which are read, and which a resize makes stale.

Blocks are edited in place. Pillow would rebuild them, and so break the offsets in maker notes.
"""

import struct

PREFIX = b"Exif\0\0"
# EXIF shares these with TIFF: the tags of text, by PNG's keywords, and the units of resolution.
TEXT_TAGS = {"Make": 271, "Source": 272, "DateTime": 306, "Author": 315, "Copyright": 33432}
UNITS_PER_INCH = {2: 1.0, 3: 2.54}
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_SIZE = 12
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF's number for the type
_ASCII, _RATIONAL = 2, 5
_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 0x112, 0x11A, 0x11B, 0x128
_PHOTO_DIRECTORY, _CAPTURE_DATE = 0x8769, 0x9003
_THUMBNAIL_SPANS = ((0x201, 0x202), (0x111, 0x117))  # start and length, as JPEG or as a strip
_STALE = frozenset(
    (
        *(_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT),
        *(0x100, 0x101, 0xA002, 0xA003),  # the size
        *(0x9214, 0xA214),  # where the subject is
        *(0xA20E, 0xA20F, 0xA210),  # pixels for each unit of the sensor
        0x213,  # where chroma samples lie
    )
)


class Exif:
    """Reads and edits one EXIF block. Like viewers, it takes whatever is damaged as absent."""

    def __init__(self, block: bytes) -> None:
        self._data = block.removeprefix(PREFIX)
        self._order = _BYTE_ORDERS.get(self._data[:2], "")
        self._start = self._read("I", 4) if self._order else 0
        self._main = self._directory(self._start)

    @property
    def orientation(self) -> int:
        return int(self._number(self._main, _ORIENTATION)) or 1

    @property
    def resolution(self) -> tuple[float, float]:
        """Dots per inch, across and down; 0 where it is not given."""
        scale = UNITS_PER_INCH.get(int(self._number(self._main, _RESOLUTION_UNIT)) or 2, 0)
        x, y = (self._number(self._main, tag) for tag in (_X_RESOLUTION, _Y_RESOLUTION))
        return x * scale, y * scale

    @property
    def is_descriptive(self) -> bool:
        """Whether it holds anything but what goes stale."""
        return not _STALE.issuperset(self._main)

    def as_text(self) -> dict[str, str]:
        """Return who took the picture, when and with what, for a format that holds only text."""
        found = {keyword: self._text(self._main, tag) for keyword, tag in TEXT_TAGS.items()}
        photo = self._directory(int(self._number(self._main, _PHOTO_DIRECTORY)))
        found["DateTime"] = self._text(photo, _CAPTURE_DATE) or found["DateTime"]
        return {key: text.decode(errors="replace") for key, text in found.items() if text}

    def bytes_of(self, tag: int) -> bytes:
        """Return the value of a tag of the first directory, whose type is bytes."""
        return self._bytes(self._main[tag]) if tag in self._main else b""

    def without_stale(self) -> bytes:
        """Return the block without the size, orientation, resolution and thumbnail."""
        data = bytearray(self._data)
        for start in (self._start, int(self._number(self._main, _PHOTO_DIRECTORY))):
            if entries := self._directory(start):
                kept = [self._data[at : at + _ENTRY_SIZE] for at in self._fresh(entries)]
                table = struct.pack(self._order + "H", len(kept)) + b"".join(kept)
                # The zeros also cut the link to the next directory, which is the thumbnail's.
                room = len(data[start : self._end_of(start) + 4])
                data[start : start + room] = table.ljust(room, b"\0")
        thumbnail = self._directory(self._read("I", self._end_of(self._start)))
        for span in _THUMBNAIL_SPANS:
            start, length = (int(self._number(thumbnail, tag)) for tag in span)
            if start > self._start and length > 0:
                is_last = start + length >= len(data)
                data[start : start + length] = b"" if is_last else bytes(length)
        return bytes(data)

    @staticmethod
    def _fresh(entries: dict[int, int]) -> list[int]:
        return [position for tag, position in entries.items() if tag not in _STALE]

    def _directory(self, start: int) -> dict[int, int]:
        """Return the position of each tag's entry."""
        if start <= 0:
            return {}
        end = min(self._end_of(start), len(self._data) - _ENTRY_SIZE + 1)
        return {self._read("H", at): at for at in range(start + 2, end, _ENTRY_SIZE)}

    def _end_of(self, directory: int) -> int:
        return directory + 2 + _ENTRY_SIZE * self._read("H", directory)

    def _number(self, entries: dict[int, int], tag: int) -> float:
        if tag not in entries:
            return 0
        kind, value = self._read("H", entries[tag] + 2), entries[tag] + 8
        if kind == _RATIONAL:
            ratio = self._read("I", value)
            denominator = self._read("I", ratio + 4)
            return denominator and self._read("I", ratio) / denominator
        return self._read(_INTEGERS[kind], value) if kind in _INTEGERS else 0

    def _text(self, entries: dict[int, int], tag: int) -> bytes:
        if tag not in entries or self._read("H", entries[tag] + 2) != _ASCII:
            return b""
        return self._bytes(entries[tag]).rstrip(b"\0")

    def _bytes(self, entry: int) -> bytes:
        length, value = self._read("I", entry + 4), entry + 8
        start = value if length <= 4 else self._read("I", value)
        return self._data[start : start + length]

    def _read(self, kind: str, position: int) -> int:
        try:
            return int(struct.unpack_from(self._order + kind, self._data, position)[0])
        except struct.error:
            return 0
