"""Reading and writing the chunks of a Zarr array. What its attributes mean is not known here."""

import asyncio
import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec
from zarr.storage import LocalStore

from tensortool.core import boxes
from tensortool.core.axes import Names
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import (
    FormatError,
    library_errors,
)
from tensortool.formats.format import (
    WriteOptions,
)
from tensortool.system.output import write_errors
from tensortool.system.store import StoreOutput, put
from tensortool.system.streams import changed

_CHUNK_BYTES = 2 << 20
# Where the header of a Blosc chunk gives the chunk's length.
_BLOSC_LENGTH = slice(12, 16)
# LZ4 spends a byte on each 255 of a run, and Zstandard four on each block of 128 KiB.
_BEST_LZ4_RATIO, _BEST_ZSTD_RATIO = 255, 32 << 10
_LEAST_FILE_BYTES = 512
# At level 0 gzip only adds its checksum. GDAL refuses crc32c, which earlier outputs have.
_CHECKSUM = GzipCodec(level=0)
# How a gzip file starts, and where it then gives the time at which it was written.
_GZIP, _GZIP_TIME = b"\x1f\x8b", slice(4, 8)


class Header(NamedTuple):
    """What an array's metadata says besides its shape and type. With no name it is the root."""

    name: str | None
    dimensions: Names | None
    attributes: dict[str, Any]
    fill_value: Any


class _InputStore(LocalStore):
    """Tells a chunk that was never written, which is the fill value, from one that is lost."""

    async def get(self, key: str, *arguments: Any, **settings: Any) -> Buffer | None:
        found = await super().get(key, *arguments, **settings)
        if found is None and not self.root.is_dir():
            raise changed()
        if found is None and (self.root / key).is_symlink():
            raise ValueError(f"{key} is a link to a file that is missing")
        return found


class ZarrSource(Source):
    """An array of a store. The chunks of a sharded array are those inside its shards."""

    access = Access.CHUNKED

    def __init__(self, array: "zarr.Array[Any]", spec: ArraySpec, root: str) -> None:
        if array.dtype.hasobject:
            raise FormatError(
                "it holds Python objects or strings of varying length, which are never loaded",
                hint="save it as an array of numbers",
            )
        self.spec, self.chunks = spec, array.chunks
        self._array, self._folder = array, Path(root, array.path)
        self._is_blosc = _outer_codec(array) == "blosc"

    def read(self, box: Box, out: Array | None = None) -> Array:
        with library_errors("a chunk of the Zarr store is damaged or unsupported"):
            if boxes.size(box):
                self._check_files(box)
            return np.asarray(self._array[box], self.spec.dtype)

    def _check_files(self, box: Box) -> None:
        """Refuse truncated files that zarr would accept. A missing one is the fill value.

        It takes an empty shard for a missing one, and Blosc reads past the end of its input.
        """
        block = self._array.shards or self.chunks
        for part in boxes.chunks_under(box, block, self.spec.shape):
            index = tuple(side.start // n for side, n in zip(part, block, strict=True))
            key = self._array.metadata.encode_chunk_key(index)
            with contextlib.suppress(FileNotFoundError), open(self._folder / key, "rb") as file:
                declared = int.from_bytes(file.read(_BLOSC_LENGTH.stop)[_BLOSC_LENGTH], "little")
                least = max(declared, _BLOSC_LENGTH.stop) if self._is_blosc else 1
                if file.seek(0, os.SEEK_END) < least:
                    raise ValueError(f"{key} is truncated")


def open_root(path: str) -> "zarr.Group | zarr.Array[Any]":
    return zarr.open(_InputStore(path, read_only=True), mode="r")


def has_lost_chunks(array: "zarr.Array[Any]") -> bool:
    """Tell whether an output lacks a chunk. Only ours, which end in a checksum, must have all."""
    outer = array.compressors[-1:]
    is_ours = outer in ((_CHECKSUM,), (Crc32cCodec(),)) and not array.shards
    return is_ours and array.nchunks_initialized < array.nchunks


def _outer_codec(array: "zarr.Array[Any]") -> str | None:
    """Name the codec whose output is what a file holds."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        return metadata.compressor.codec_id if metadata.compressor else None
    return str(metadata.codecs[-1].to_dict()["name"]).removeprefix("numcodecs.")


class ZarrSink(Sink):
    """Writes whole chunks into a temporary store. `path` is its destination, for errors."""

    def __init__(self, array: "zarr.Array[Any]", root: Path, path: str) -> None:
        self.chunks = array.chunks
        # Looking for chunks of nothing but the fill value takes as long as writing them.
        self._array = array.with_config({"write_empty_chunks": True})
        self._root, self._path = root, path

    def write(self, box: Box, values: Array) -> None:
        with write_errors(self._path):
            self._array[box] = values

    def share(self) -> Callable[[], AbstractContextManager[Sink]]:
        return functools.partial(_open_shared_sink, self._root, self._array.path, self._path)


class _TemporaryStore(LocalStore):
    async def set(self, key: str, value: Buffer) -> None:
        data = bytearray(value.as_numpy_array().data)
        if data.startswith(_GZIP):
            data[_GZIP_TIME] = bytes(4)  # so that the same job gives the same bytes
        await asyncio.to_thread(put, self.root, key, memoryview(data))


def create_array(
    output: StoreOutput,
    spec: ArraySpec,
    header: Header,
    largest_chunk: Shape,
    options: WriteOptions,
) -> Sink:
    """Begin an array in a store, with chunks that suit the memory and are no larger than given."""
    # Several chunks are in memory at a time.
    most_bytes = min(_CHUNK_BYTES, options.max_memory // 16)
    chunks = _compact_chunks(largest_chunk, most_bytes // spec.dtype.itemsize)
    output.check_room(_least_size(spec, chunks, options.compression))
    with write_errors(output.path):
        array = zarr.create_array(
            _TemporaryStore(output.root),
            name=header.name,
            attributes=header.attributes,
            shape=spec.shape,
            dtype=str if spec.dtype.kind == "U" else spec.dtype,
            fill_value=header.fill_value,
            chunks=chunks,
            compressors=_compressors(options.compression),
            dimension_names=header.dimensions,
            zarr_format=3,
        )
    return ZarrSink(array, output.root, output.path)


@contextlib.contextmanager
def _open_shared_sink(root: Path, member: str, path: str) -> Iterator[Sink]:
    with write_errors(path):
        root.stat()  # opening would make it again, if the job has ended
        array = zarr.open_array(_TemporaryStore(root), path=member, mode="r+", zarr_format=3)
    yield ZarrSink(array, root, path)


def _compact_chunks(shape: Shape, most_values: int) -> Shape:
    """Cut the longest side to the next lower power of two, until a chunk is small enough.

    Such chunks suit a reader along any axis, and line up with the tiles of most inputs.
    """
    chunks = [max(length, 1) for length in shape]
    while math.prod(chunks) > max(most_values, 1):
        axis = chunks.index(max(chunks))
        chunks[axis] = 1 << ((chunks[axis] - 1).bit_length() - 1)
    return tuple(chunks)


def _least_size(spec: ArraySpec, chunks: Shape, level: int | None) -> int:
    """Return the room that a store takes on a disk even if all its values are the same."""
    ratio = _BEST_LZ4_RATIO if level is None else _BEST_ZSTD_RATIO if level else 1
    files = spec.size // math.prod(chunks)
    return max(spec.nbytes // ratio, files * _LEAST_FILE_BYTES)


def _compressors(level: int | None) -> list[BytesBytesCodec]:
    """Choose the codecs for `--compression`. A checksum lets a reader notice any damage."""
    if level == 0:
        return [_CHECKSUM]
    # On noisy images, shuffled LZ4 is 4 to 7 times as fast as zarr's default, and smaller too.
    blosc = BloscCodec(cname="zstd" if level else "lz4", clevel=level or 5, shuffle="shuffle")
    return [blosc, _CHECKSUM]
