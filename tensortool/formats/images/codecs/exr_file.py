"""Reading an OpenEXR file: the library, and those parts of the layout that it does not tell."""

import contextlib
import io
import struct
import sys
import threading
from typing import Any

import numpy as np
import OpenEXR

from tensortool.core.spec import Array, DType

_DTYPES = tuple(map(np.dtype, ("uint32", "float16", "float32")))  # by the file's number
_CHANNEL_SIZE = 16  # after its name: the type, a flag and the sampling
_MULTIPART = 0x10  # in the second byte of the version
_ROWS_PER_CHUNK = (1, 16, 32, 256)  # the compression decides
_STDOUT_LOCK = threading.Lock()


class ExrFile:
    """The first part of a file, and the headers of all."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            parts = OpenEXR.File(io.BytesIO(data), header_only=True).parts
        except RuntimeError as error:
            raise ValueError("its header cannot be read") from error
        self.headers: list[dict[str, Any]] = [dict(part.header) for part in parts]
        self._is_multipart = bool(data[5] & _MULTIPART)
        self._attributes, self._table = self._locate_attributes(8)
        for _ in parts[1:]:
            _, self._table = self._locate_attributes(self._table)
        self._table += self._is_multipart  # an empty header ends the list

    def dtypes(self) -> dict[str, DType]:
        """Return each channel's type, which the library tells only once it has the pixels."""
        found, position = {}, self._attributes[b"channels"]
        while self._data[position]:
            name, position = self._text(position)
            found[name.decode()] = _DTYPES[self._data[position]]
            position += _CHANNEL_SIZE
        return found

    def planes(self) -> dict[str, Array]:
        offsets = [0] if self._is_multipart else self._offsets()
        # The library finds the chunks that the table leaves at zero.
        if all(offsets) and self._end_of(max(offsets, default=0)) > len(self._data):
            raise OSError("it is truncated")
        return _read_planes(self._data)

    def planes_before_cut(self) -> tuple[int, dict[str, Array]]:
        """Return the first row and the planes of the chunks that a truncated file still has."""
        offsets, header = self._offsets(), self.headers[0]
        whole = [n for n, offset in enumerate(offsets) if self._end_of(offset) <= len(self._data)]
        if self._is_multipart or "tiles" in header or len(whole) in (0, len(offsets)):
            raise ValueError("no part of its pixels can be decoded")
        (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
        rows = next(n for n in _ROWS_PER_CHUNK if n * len(offsets) > bottom - top)
        first, last = top + rows * whole[0], min(top + rows * (whole[-1] + 1) - 1, bottom)
        patched = bytearray(self._data)
        struct.pack_into("<4i", patched, self._attributes[b"dataWindow"], left, first, right, last)
        struct.pack_into(f"<{len(whole)}Q", patched, self._table, *(offsets[n] for n in whole))
        return first - top, _read_planes(bytes(patched))

    def rest(self) -> bytes:
        """Return the bytes after the last chunk."""
        return self._data[self._end_of(max(self._offsets(), default=0)) :]

    def _text(self, position: int) -> tuple[bytes, int]:
        end = self._data.index(0, position)
        return self._data[position:end], end + 1

    def _number(self, position: int, size: int = 4) -> int:
        return int.from_bytes(self._data[position : position + size], "little")

    def _locate_attributes(self, position: int) -> tuple[dict[bytes, int], int]:
        """Return the position of each value in one header, and that of the header's end."""
        found = {}
        while self._data[position]:
            name, position = self._text(position)
            _, position = self._text(position)  # its type
            found[name] = position + 4
            position += 4 + self._number(position)
        return found, position + 1

    def _offsets(self) -> list[int]:
        """Return the table of chunks, which ends where the first of them begins."""
        offsets, position, end = [], self._table, len(self._data)
        while position < end:
            offsets.append(self._number(position, 8))
            position, end = position + 8, min(end, offsets[-1])
        return offsets

    def _end_of(self, chunk: int) -> int:
        """A chunk holds its part's number, its place, its size and then its data."""
        if not 0 < chunk < len(self._data):
            return len(self._data) + 1
        header = self.headers[self._number(chunk) if self._is_multipart else 0]
        size_at = chunk + 4 * self._is_multipart + (16 if "tiles" in header else 4)
        return size_at + 4 + self._number(size_at)


class _Complaints:
    """Stands in for standard output, and keeps what one thread prints. Others pass through."""

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.get_ident()
        self.text = ""

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stdout.write(text)
        self.text += text
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)


def _read_planes(data: bytes) -> dict[str, Array]:
    # Of a part that it cannot decode, the library only prints a line, and goes on with the next.
    with _STDOUT_LOCK, contextlib.redirect_stdout(_Complaints()) as complaints:
        file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
    if not file.parts or file.parts[0].part_index or "part 0 " in complaints.text:
        raise OSError(complaints.text.partition(" - ")[2].strip() or "its pixels cannot be read")
    return {name: channel.pixels for name, channel in file.channels().items()}
