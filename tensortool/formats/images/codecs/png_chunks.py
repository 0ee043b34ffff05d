"""PNG's container: a signature, then chunks that each carry a checksum."""

import struct
import zlib
from typing import NamedTuple

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")  # width, height, depth, colour type, and three methods
ANIMATION = struct.Struct(">II")  # frames, plays
FRAME = struct.Struct(">5I2H2B")  # sequence, size, position, delay as a ratio, disposal, blending
GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}
_CODED = (b"IDAT", b"fdAT")
PIXEL_KINDS = frozenset((b"IHDR", b"PLTE", b"tRNS", b"acTL", b"fcTL", *_CODED))

Chunk = tuple[bytes, memoryview]  # its kind, and its content


class Contents(NamedTuple):
    """The chunks before IEND, and what was wrong with them."""

    chunks: list[Chunk]
    # The kinds that failed their checksums. Those that bear on the pixels are still in `chunks`.
    damaged: list[bytes]
    has_end: bool


def split(data: bytes) -> Contents:
    """Take a file apart. Pixel data that is cut short is kept, for the decoder to judge."""
    view, position = memoryview(data), len(SIGNATURE)
    chunks: list[Chunk] = []
    damaged: list[bytes] = []
    while (kind := data[position + 4 : position + 8]) != b"IEND":
        end = position + 8 + int.from_bytes(view[position : position + 4])
        chunk = kind, view[position + 8 : end]
        if end + 4 > len(data):
            return Contents([*chunks, chunk] if kind in _CODED else chunks, damaged, False)
        is_sound = zlib.crc32(view[position + 4 : end]) == int.from_bytes(view[end : end + 4])
        if not is_sound:
            damaged.append(kind)
        if is_sound or kind in PIXEL_KINDS:
            chunks.append(chunk)
        position = end + 4
    return Contents(chunks, damaged, position + 12 <= len(data))


def join(chunks: list[tuple[bytes, bytes | memoryview]]) -> bytes:
    return b"".join(file_parts(chunks))


def file_parts(chunks: list[tuple[bytes, bytes | memoryview]]) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = [SIGNATURE]
    for kind, content in [*chunks, (b"IEND", b"")]:
        checksum = zlib.crc32(content, zlib.crc32(kind))
        parts += [len(content).to_bytes(4), kind, content, checksum.to_bytes(4)]
    return parts
