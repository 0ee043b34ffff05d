"""Compressing and storing the strips or tiles of a TIFF output, which may come in any order.

tifffile writes the structure. The file's bytes do not depend on the order of the parts.
"""

import io
import itertools
import math
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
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
    packed = imagecodecs.packints_encode(rows, bits, runlen=rows.shape[-1])
    return np.frombuffer(packed, np.uint8).reshape(len(rows), -1)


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


class SegmentSink(Sink):
    """Cuts boxes of frames, H, W and C into strips or tiles. Only a strip may be short."""

    chunks: boxes.Shape
    # What a tile holds beyond the picture.
    padding: float = 0

    def __init__(
        self, shape: boxes.Shape, segment: boxes.Shape, is_tiled: bool, threads: int | None
    ) -> None:
        self.chunks = (*(1,) * len(shape[:-3]), *segment, shape[-1])
        self.grid = tuple(-(-n // chunk) for n, chunk in zip(shape, self.chunks, strict=True))
        self.count, self._is_tiled, self._threads = math.prod(self.grid), is_tiled, threads

    @abstractmethod
    def store(self, number: int, pixels: Array) -> None:
        """Take the contiguous rows, columns and samples of a segment, from any thread."""

    def write(self, box: Box, values: Array) -> None:
        dtype = values.dtype.newbyteorder("=")

        def cut(part: boxes.ChunkPart) -> None:
            pixels = values[part.in_box]
            if self._is_tiled and pixels.shape != self.chunks:
                pixels = np.full(self.chunks, self.padding, dtype)
                pixels[part.in_chunk] = values[part.in_box]
            pixels = np.ascontiguousarray(pixels, dtype).reshape(pixels.shape[-3:])
            self.store(int(np.ravel_multi_index(part.position, self.grid)), pixels)

        workers = workers_for(values.nbytes, self._threads)
        for_each(cut, boxes.chunk_parts(box, self.chunks), workers)


class Spool:
    """A nameless file beside the output, in which compressed segments wait until the last has come.

    A segment's place in the output depends on the sizes of all those before it.
    """

    def __init__(self, output: Output) -> None:
        self._file, self._path, self._lock = output.spool(), output.path, threading.Lock()

    def hold(self, data: bytes) -> tuple[int, int]:
        """Return the segment's extent: where it starts, and its size."""
        with self._lock, write_errors(self._path):
            return self._file.tell(), self._file.write(data)

    def read(self, extents: Array) -> Iterator[bytes]:
        """Give back the segments in this order."""
        with write_errors(self._path):
            for start, size in extents:
                self._file.seek(start)
                yield self._file.read(size)


class TiledSink(SegmentSink):
    """Uncompressed tiles. They are all of one size, so each one's place is known from the start."""

    def __init__(self, output: Output, spec: ArraySpec, settings: Settings) -> None:
        super().__init__(spec.shape, settings["tile"], is_tiled=True, threads=1)
        self._output, self._tile_bytes = output, math.prod(self.chunks) * spec.dtype.itemsize
        size = self.count * self._tile_bytes
        output.reserve(size)
        header = self._make_header(settings, needs_bigtiff(spec, size, self.count))
        self._start = len(header)
        output.write(header)

    def store(self, number: int, pixels: Array) -> None:
        data = pixels.reshape(-1).view(np.uint8).data
        self._output.write_at(self._start + number * self._tile_bytes, data)

    def _make_header(self, settings: Settings, bigtiff: bool) -> bytes:
        """Have tifffile write a file of empty tiles, and point those at what will follow it."""
        header = io.BytesIO()
        tifffile.imwrite(header, itertools.repeat(b"", self.count), bigtiff=bigtiff, **settings)
        header.write(bytes(-header.seek(0, os.SEEK_END) % _ALIGNMENT))
        offsets = itertools.count(header.tell(), self._tile_bytes)
        per_page = math.prod(self.grid[-3:])
        header.seek(0)
        with tifffile.TiffFile(header) as file:
            for page in file.pages:
                tags = page.aspage().tags
                tags["TileOffsets"].overwrite(list(itertools.islice(offsets, per_page)))
                tags["TileByteCounts"].overwrite([self._tile_bytes] * per_page)
        return header.getvalue()


class CompressedSink(SegmentSink):
    """Compressed strips or tiles, as `settings` has them."""

    def __init__(
        self,
        output: Output,
        spec: ArraySpec,
        settings: Settings,
        compression: Compression,
        threads: int | None,
    ) -> None:
        segment = settings.get("tile") or (settings["rowsperstrip"], spec.shape[-2])
        super().__init__(spec.shape, segment, "tile" in settings, threads)
        self._output, self._spec, self._compression = output, spec, compression
        self._settings = settings | compression.settings
        output.reserve(spec.nbytes // BEST_DEFLATE_RATIO)  # to refuse a hopeless result at once
        self._path, self._spool = output.share(), Spool(output)
        self._extents = np.zeros((self.count, 2), np.int64)

    def store(self, number: int, pixels: Array) -> None:
        self._extents[number] = self._spool.hold(self._compression.encode(pixels))

    def finish(self) -> None:
        bigtiff = needs_bigtiff(self._spec, int(self._extents[:, 1].sum()), self.count)
        with write_errors(self._output.path), _emptied(self._path) as file:
            tifffile.imwrite(
                file, self._spool.read(self._extents), bigtiff=bigtiff, **self._settings
            )
            self._compression.declare(file)


def needs_bigtiff(spec: ArraySpec, data_bytes: int, segment_count: int) -> bool:
    """Tell whether the file may pass 4 GiB, allowing generously for its tags."""
    per_page = 4096 + len(spec.icc_profile or b"")
    tag_bytes = math.prod(spec.shape[:-3]) * per_page + 16 * segment_count + _ALIGNMENT
    return data_bytes + tag_bytes >= _MOST_CLASSIC_BYTES
