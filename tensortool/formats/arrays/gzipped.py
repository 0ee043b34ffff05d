"""Values in C order inside a gzip file: inflated as they are read, and deflated on all cores."""

import struct
import zlib
from typing import Any, BinaryIO, cast

import numpy as np
from isal import igzip, isal_zlib

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.spec import Array, ArraySpec
from tensortool.core.threads import for_each, workers_for
from tensortool.formats.arrays.common import BEST_DEFLATE_RATIO
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import WriteOptions

MAGIC = b"\x1f\x8b"
# Deflated, with no name, no time and no known system.
_HEADER = MAGIC + b"\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"
_PIECE_BYTES = 512 << 10
# Several times as fast as zlib's fastest level, and about as small.
_ISAL_LEVEL = 2
# If its first block is long, ISA-L hashes an address in place of some of the first bytes, and now
# and then the same data gives other bytes on another run. A short first block avoids that code.
_FIRST_BLOCK = 16


def inflated(stream: Stream) -> Stream:
    """Return what a gzip stream holds, as a pipe. Its checksum is tested at its end."""
    file: BinaryIO = cast(Any, igzip.IGzipFile)(fileobj=_Reader(stream), mode="rb")
    return Stream(file)


class _Reader:
    """A stream as the file that the library expects, with the bytes that have been peeked at."""

    def __init__(self, stream: Stream) -> None:
        self.read, self.readinto = stream.read, stream.read_into


class GzipSink(Sink):
    """Writes a header and the values. Pieces are deflated apart, and join into one stream."""

    in_order = True

    def __init__(
        self, output: Output, spec: ArraySpec, header: bytes, options: WriteOptions
    ) -> None:
        output.check_room(spec.nbytes // (1 if options.compression == 0 else BEST_DEFLATE_RATIO))
        self._output, self._dtype, self._options = output, spec.dtype, options
        # It waits for the first values, so that a job that is refused sends nothing down a pipe.
        self._unwritten = _HEADER + deflate(memoryview(header), options.compression)
        self._checksum, self._size = isal_zlib.crc32(header), len(header)

    def write(self, box: Box, values: Array) -> None:
        data = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data
        pieces = dict.fromkeys(range(0, len(data), _PIECE_BYTES), b"")

        def deflate_piece(start: int) -> None:
            pieces[start] = deflate(data[start : start + _PIECE_BYTES], self._options.compression)

        for_each(deflate_piece, list(pieces), workers_for(len(data), self._options.threads))
        self._checksum, self._size = isal_zlib.crc32(data, self._checksum), self._size + len(data)
        self._send(*pieces.values())

    def finish(self) -> None:
        self._send(_LAST_BLOCK + struct.pack("<II", self._checksum, self._size % (1 << 32)))

    def _send(self, *parts: bytes) -> None:
        for part in (self._unwritten, *parts):
            self._output.write(part)
        self._unwritten = b""


def deflate(data: memoryview, level: int | None) -> bytes:
    """Return bare blocks that others may follow: zlib's at a given level, or else ISA-L's."""
    library, level = (isal_zlib, _ISAL_LEVEL) if level is None else (zlib, level)
    compressor = library.compressobj(level, wbits=-15)
    return b"".join(
        compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH)
        for part in (data[:_FIRST_BLOCK], data[_FIRST_BLOCK:])
    )
