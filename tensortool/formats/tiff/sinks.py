"""Compressing and storing the strips or tiles of a TIFF output, which may come in any order.

tifffile writes the structure. The file's bytes do not depend on the order of the parts.
"""

import io
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, PREDICTOR, TIFF, TiffPage

from tensortool.core import boxes
from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.spec import Array, ArraySpec, Storage
from tensortool.formats.fit import Arrangement
from tensortool.formats.format import WriteOptions
from tensortool.formats.picture import encoding_errors
from tensortool.formats.raw import BEST_DEFLATE_RATIO, RawSink, deflate
from tensortool.formats.tiff.pages import all_pages
from tensortool.system import native
from tensortool.system.output import Output, write_errors
from tensortool.system.threads import for_each, workers_for

# Any other is lossy, or cannot hold every result, and so becomes deflate.
_KEPT = (COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD, COMPRESSION.LZMA)

# Keywords of `tifffile.imwrite`, with the shape and type among them.
Settings = dict[str, Any]

_MOST_CLASSIC_BYTES = 1 << 32  # what the offsets of a file that is not BigTIFF can reach
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"
_ALIGNMENT = 4096  # of the first tile, so that tiles fill whole blocks of the disk


def storage_of(page: TiffPage) -> Storage:
    """Return the compression that an output of this page gets, unless another is asked for."""
    if page.compression == COMPRESSION.NONE:
        return Storage()
    kind = page.compression if page.compression in _KEPT else COMPRESSION.ADOBE_DEFLATE
    return Storage(compression=int(kind), has_predictor=page.predictor != PREDICTOR.NONE)


class Compression(NamedTuple):
    kind: int
    level: int | None = None
    predictor: int = PREDICTOR.NONE
    # Of each sample, where samples are packed closer than whole bytes.
    bits: int | None = None

    @classmethod
    def of(cls, spec: ArraySpec, options: WriteOptions, bits: int | None) -> "Compression | None":
        """Choose deflate for `--compression`, or else the input's own kind, or None for none."""
        level, dtype = options.compression, spec.dtype
        kind = COMPRESSION.ADOBE_DEFLATE if level else spec.storage.compression
        if kind is None or level == 0:
            return cls(COMPRESSION.NONE, bits=bits) if bits else None
        if bits:
            return cls(kind, level, bits=bits)
        if spec.storage.has_predictor and dtype in (np.float32, np.float64):
            return cls(kind, level, PREDICTOR.FLOATINGPOINT)
        if spec.storage.has_predictor and dtype.kind in "iu" and dtype.itemsize <= 4:
            return cls(kind, level, PREDICTOR.HORIZONTAL)
        return cls(kind, level)

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords for tifffile."""
        if self.bits:  # it takes packed segments only as compressed ones; `declare` corrects that
            return {"compression": COMPRESSION.ADOBE_DEFLATE}
        level = {"compressionargs": {"level": self.level}} if self.level else {}
        return {"compression": self.kind, "predictor": self.predictor, **level}

    def encode(self, segment: Array) -> bytes:
        """Compress contiguous rows, columns and samples."""
        if self.predictor != PREDICTOR.NONE:
            segment = TIFF.PREDICTORS[self.predictor](segment, axis=-2)
        rows = segment.reshape(len(segment), -1)  # PackBits keeps rows apart
        rows = _packed(rows, self.bits) if self.bits else rows.view(np.uint8)
        if self.level == 1:
            return _quickly_deflated(rows.reshape(-1).data)
        level = {"level": self.level} if self.level else {}
        return bytes(TIFF.COMPRESSORS[self.kind](rows, **level))

    def declare(self, file: BinaryIO) -> None:
        """Correct the tags of a file whose segments are packed."""
        if self.bits:
            file.seek(0)
            with tifffile.TiffFile(file, name="output") as written:
                for page in (each for each in all_pages(written) if not each.is_mask):
                    page.tags["BitsPerSample"].overwrite((self.bits,) * page.samplesperpixel)
                    page.tags["Compression"].overwrite(self.kind)


def _quickly_deflated(data: memoryview) -> bytes:
    """Return a zlib stream by ISA-L: twice as fast as libdeflate's level 1, and 3% larger."""
    from isal.isal_zlib import adler32

    return b"".join([_ZLIB_HEADER, deflate(data, None), _LAST_BLOCK, adler32(data).to_bytes(4)])


def _packed(rows: Array, bits: int) -> Array:
    """Keep the low `bits` of each sample, highest first. Each row begins a new byte."""
    if bits == 1:
        return np.packbits(rows, axis=-1)
    digits = np.unpackbits(rows.astype(">u2")[..., None].view(np.uint8), axis=-1)
    return np.packbits(digits[..., -bits:].reshape(len(rows), -1), axis=-1)


class PagesSink(Sink):
    """Hands each box of an array to a sink of frames, H, W and C, as `to_pixels` arranges it."""

    def __init__(
        self,
        sink: Sink,
        spec: ArraySpec,
        arrangement: Arrangement,
        to_pixels: Callable[[Array], Array],
    ) -> None:
        self._sink, self._shape = sink, spec.shape
        self._arrangement, self._to_pixels = arrangement, to_pixels
        *lengths, channels = arrangement.forwards(spec.shape, 1)
        block = sink.chunks[:-1] if sink.chunks else (1,) * len(lengths)
        self.chunks = arrangement.backwards((*block, channels), len(spec.shape))
        self.is_concurrent = sink.is_concurrent

    def write(self, box: Box, values: Array) -> None:
        sides = self._arrangement.forwards(box, slice(0, 1))
        with encoding_errors("tiff", self._shape):
            pixels = self._to_pixels(values)
            self._sink.write((*sides[:-1], slice(0, pixels.shape[-1])), pixels)

    def finish(self) -> None:
        with encoding_errors("tiff", self._shape):
            self._sink.finish()


def contiguous_sink(output: Output, spec: ArraySpec, settings: Settings) -> Sink:
    """Return a sink for uncompressed pages that follow each other, as the values of an array do."""
    path, page_count = output.share(), math.prod(spec.shape[:-3])
    output.reserve(spec.nbytes)  # to fail before the tags of any page are written
    bigtiff = needs_bigtiff(spec, spec.nbytes, page_count)
    with write_errors(output.path), _emptied(path) as file:
        # Given no data, tifffile leaves a hole between the first page's tags and the others'.
        hole = tifffile.imwrite(file, bigtiff=bigtiff, returnoffset=True, **settings)
        assert hole is not None
        file.seek(0)
        header = file.read(hole[0])
    return RawSink(output, spec, header=header)


def _emptied(path: str) -> BinaryIO:
    """Open an output's temporary for tifffile, in a way that lets Ctrl-C remove it."""
    file = open(path, "r+b", opener=native.open_descriptor)  # noqa: SIM115
    file.truncate()
    return file


class _SegmentSink(Sink):
    """Cuts boxes into strips or tiles, which are numbered in the order of the file."""

    chunks: boxes.Shape

    def __init__(
        self, output: Output, spec: ArraySpec, segment: tuple[int, int], settings: Settings
    ) -> None:
        *frames, _, _, channels = spec.shape
        self.chunks = (*(1,) * len(frames), *segment, channels)
        self._output, self._spec, self._settings = output, spec, settings
        self._grid = [-(-n // chunk) for n, chunk in zip(spec.shape, self.chunks, strict=True)]
        self._count = math.prod(self._grid)

    def _segment(self, chunk: Box, box: Box, values: Array) -> tuple[int, Array]:
        """Return the number and the pixels of the segment that is one chunk of a box."""
        place = [side.start // length for side, length in zip(chunk, self.chunks, strict=True)]
        part = values[boxes.relative(chunk, box)]
        if "tile" in self._settings and part.shape != self.chunks:  # only a strip may be short
            padded = np.zeros(self.chunks, self._spec.dtype)
            padded[boxes.whole(part.shape)] = part
            part = padded
        pixels = np.ascontiguousarray(part, self._spec.dtype).reshape(part.shape[-3:])
        return int(np.ravel_multi_index(place, self._grid)), pixels


class TiledSink(_SegmentSink):
    """Uncompressed tiles. They are all of one size, so each one's place is known from the start."""

    def __init__(
        self, output: Output, spec: ArraySpec, segment: tuple[int, int], settings: Settings
    ) -> None:
        super().__init__(output, spec, segment, settings)
        self._tile_bytes = math.prod(self.chunks) * spec.dtype.itemsize
        size = self._count * self._tile_bytes
        output.reserve(size)
        header = self._make_header(needs_bigtiff(spec, size, self._count))
        self._start = len(header)
        output.write(header)

    def write(self, box: Box, values: Array) -> None:
        for chunk in boxes.cover(box, self.chunks):
            number, pixels = self._segment(chunk, box, values)
            data = pixels.reshape(-1).view(np.uint8).data
            self._output.write_at(self._start + number * self._tile_bytes, data)

    def _make_header(self, bigtiff: bool) -> bytes:
        """Have tifffile write a file of empty tiles, and point those at what will follow it."""
        header = io.BytesIO()
        empty_tiles = itertools.repeat(b"", self._count)
        tifffile.imwrite(header, empty_tiles, bigtiff=bigtiff, **self._settings)
        header.write(bytes(-header.seek(0, os.SEEK_END) % _ALIGNMENT))
        offsets = itertools.count(header.tell(), self._tile_bytes)
        per_page = math.prod(self._grid[-3:])
        header.seek(0)
        with tifffile.TiffFile(header) as file:
            for page in file.pages:
                tags = page.aspage().tags
                tags["TileOffsets"].overwrite(list(itertools.islice(offsets, per_page)))
                tags["TileByteCounts"].overwrite([self._tile_bytes] * per_page)
        return header.getvalue()


class CompressedSink(_SegmentSink):
    """Compressed strips or tiles.

    A segment's place depends on the sizes of all those before it. So they wait in a nameless file
    beside the output, until the last has come.
    """

    def __init__(
        self,
        output: Output,
        spec: ArraySpec,
        segment: tuple[int, int],
        settings: Settings,
        compression: Compression,
        threads: int | None,
    ) -> None:
        super().__init__(output, spec, segment, settings)
        self._compression, self._threads = compression, threads
        output.reserve(spec.nbytes // BEST_DEFLATE_RATIO)  # to refuse a hopeless result at once
        self._path = output.share()
        self._spool = output.spool()
        self._spool_lock = threading.Lock()
        # Where in the spool each segment starts, and its size.
        self._extents = np.zeros((self._count, 2), np.int64)

    def write(self, box: Box, values: Array) -> None:
        def compress(chunk: Box) -> None:
            number, pixels = self._segment(chunk, box, values)
            data = self._compression.encode(pixels)
            with self._spool_lock, write_errors(self._output.path):
                self._extents[number] = self._spool.tell(), len(data)
                self._spool.write(data)

        for_each(compress, boxes.cover(box, self.chunks), workers_for(values.nbytes, self._threads))

    def finish(self) -> None:
        with write_errors(self._output.path), _emptied(self._path) as file:
            bigtiff = needs_bigtiff(self._spec, self._spool.tell(), self._count)
            settings = self._settings | self._compression.settings
            tifffile.imwrite(file, self._spooled(), bigtiff=bigtiff, **settings)
            self._compression.declare(file)
        self._spool.close()

    def _spooled(self) -> Iterator[bytes]:
        for start, size in self._extents:
            self._spool.seek(start)
            yield self._spool.read(size)


def needs_bigtiff(spec: ArraySpec, data_bytes: int, segment_count: int) -> bool:
    """Tell whether the file may pass 4 GiB, allowing generously for its tags."""
    per_page = 4096 + len(spec.icc_profile or b"")
    tag_bytes = math.prod(spec.shape[:-3]) * per_page + 16 * segment_count + _ALIGNMENT
    return data_bytes + tag_bytes >= _MOST_CLASSIC_BYTES
