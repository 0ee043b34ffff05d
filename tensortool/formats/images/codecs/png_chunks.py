"""PNG's container: a signature, then chunks that each carry a checksum."""

import struct
import zlib
from collections.abc import Iterator

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")  # width, height, depth, colour type, and three methods
ANIMATION = struct.Struct(">II")  # frames, plays
FRAME = struct.Struct(">5I2H2B")  # sequence, size, position, delay as a ratio, disposal, blending
GREY, RGB, INDEXED, GREY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, INDEXED: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}

Chunk = tuple[bytes, memoryview]  # its kind, and its content


def split(data: bytes) -> Iterator[Chunk]:
    """Yield the chunks before IEND, refusing any that is cut short or fails its checksum."""
    view, position = memoryview(data), len(SIGNATURE)
    while True:
        end = position + 8 + int.from_bytes(view[position : position + 4])
        if end + 4 > len(data):
            raise ValueError("it is truncated")
        kind = data[position + 4 : position + 8]
        if kind == b"IEND":
            return
        if zlib.crc32(view[position + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError(f"its {ascii(kind)[1:]} chunk fails its checksum")
        yield kind, view[position + 8 : end]
        position = end + 4


def join(chunks: list[tuple[bytes, bytes | memoryview]]) -> bytes:
    parts: list[bytes | memoryview] = [SIGNATURE]
    for kind, content in [*chunks, (b"IEND", b"")]:
        checksum = zlib.crc32(content, zlib.crc32(kind))
        parts += [len(content).to_bytes(4), kind, content, checksum.to_bytes(4)]
    return b"".join(parts)
