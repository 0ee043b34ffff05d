"""PNG's container: a signature, then chunks that each carry a checksum."""

import struct
from typing import NamedTuple

from isal.isal_zlib import crc32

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
    return b"".join(file_parts(chunks))


def file_parts(chunks: list[tuple[bytes, bytes | memoryview]]) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = [SIGNATURE]
    for kind, content in chunks:
        checksum = crc32(content, crc32(kind))
        parts += _CHUNK_START.pack(len(content), kind), content, checksum.to_bytes(4)
    return [*parts, _END]
