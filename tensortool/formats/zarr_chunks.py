"""Reading and writing the chunks of a Zarr array. What its attributes mean is not known here.

zarr's event loop costs ten times as much as decoding a small chunk, so its codecs are called
directly, on our own threads. tensorstore and zarrs are quick too, but fail in a forked process.
"""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, NDBuffer
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec
from zarr.core.array_spec import ArraySpec as ChunkSpec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import LocalStore

from tensortool.core import boxes
from tensortool.core.axes import Names
from tensortool.core.boxes import Box, ChunkPart, Shape
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import FormatError, library_errors
from tensortool.formats.format import WriteOptions
from tensortool.system.output import write_errors
from tensortool.system.store import StoreOutput, put
from tensortool.system.streams import Url, changed
from tensortool.system.threads import for_each, workers_for

ZarrArray: TypeAlias = "zarr.Array[Any]"
Node: TypeAlias = "zarr.Group | ZarrArray"

_CHUNK_BYTES = 2 << 20
# A band is read by one thread, since the others have bands of their own.
_BYTES_PER_READER = 8 << 20
_REQUESTS_AT_ONCE = 16
# Where the header of a Blosc chunk gives the chunk's length.
_BLOSC_LENGTH = slice(12, 16)
# LZ4 spends a byte on each 255 of a run, and Zstandard four on each block of 128 KiB.
_BEST_LZ4_RATIO, _BEST_ZSTD_RATIO = 255, 32 << 10
_LEAST_FILE_BYTES = 512
# The codecs that need no event loop in any version of zarr that we support.
_DIRECT = (BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec)
_BUFFERS = default_buffer_prototype()


class Header(NamedTuple):
    """What an array's metadata says besides its shape and type. With no name it is the root."""

    name: str | None
    dimensions: Names | None
    attributes: dict[str, Any]
    fill_value: Any


class Layout(NamedTuple):
    """How an array is cut into files. A shard is a file of whole chunks, which version 2 lacks."""

    chunks: Shape | None = None
    shards: Shape | None = None
    version: int = 3


class _Gzip(GzipCodec):
    """zarr's gzip, several times as fast. It stamps no time, so a job gives the same bytes."""

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ChunkSpec) -> Buffer:
        from isal.igzip import decompress

        data = decompress(chunk_bytes.as_numpy_array())  # type: ignore[no-untyped-call]
        return _BUFFERS.buffer.from_bytes(data)

    def _encode_sync(self, chunk_bytes: Buffer, chunk_spec: ChunkSpec) -> Buffer:
        from imagecodecs import gzip_encode

        data: Any = chunk_bytes.as_numpy_array()
        return _BUFFERS.buffer.from_bytes(bytes(gzip_encode(data, self.level)))


# At level 0 gzip only adds its checksum. GDAL refuses crc32c, which earlier outputs have.
_CHECKSUM = _Gzip(level=0)


class _Serializer:
    """Lays values out as bytes, and applies the filters and the compressor of a version 2 array.

    With none of those it is version 3's `bytes` codec, which works its type out for each chunk.
    """

    def __init__(self, dtype: DType, order: Literal["C", "F"], codecs: Sequence[Any] = ()) -> None:
        self._dtype, self._order, self._codecs = dtype, order, codecs

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ChunkSpec) -> NDBuffer:
        data = chunk_bytes.as_numpy_array()
        for codec in reversed(self._codecs):
            data = codec.decode(data)
        flat = data.ravel("A") if isinstance(data, np.ndarray) else data
        values = np.frombuffer(flat, self._dtype).reshape(chunk_spec.shape, order=self._order)
        return _BUFFERS.nd_buffer.from_numpy_array(values)

    def _encode_sync(self, chunk_array: NDBuffer, chunk_spec: ChunkSpec) -> Buffer:
        data = chunk_array.as_numpy_array().astype(self._dtype, copy=False).ravel(self._order)
        for codec in self._codecs:
            data = codec.encode(data)
        return _BUFFERS.buffer.from_array_like(np.frombuffer(data, np.uint8))


def _quickest(codec: Any, dtype: DType) -> Any:
    """Return a codec of version 3, or a quicker one that does the same."""
    if isinstance(codec, BytesCodec):
        is_big = codec.to_dict().get("configuration") == {"endian": "big"}
        return _Serializer(dtype.newbyteorder(">" if is_big else "<"), "C")
    return _Gzip(level=codec.level) if isinstance(codec, GzipCodec) else codec


class _Codecs:
    """Turns a chunk of an array into the bytes of its file, and back."""

    def __init__(self, array: ZarrArray) -> None:
        metadata, self._pipeline = array.metadata, array.async_array.codec_pipeline
        self._spec = spec = ChunkSpec(
            array.chunks, metadata.dtype, metadata.fill_value, array.config, _BUFFERS
        )
        # Each codec with the chunk that it is given. Empty if one of them needs the event loop.
        self._chain: list[tuple[Any, ChunkSpec]] = []
        if metadata.zarr_format == 2:
            outer = metadata.compressor.codec_id if metadata.compressor else ""
            codecs = *array.filters, *array.compressors
            self._chain.append((_Serializer(array.dtype, array.order, codecs), spec))
        else:
            outer = str(metadata.codecs[-1].to_dict()["name"])
            if all(isinstance(codec, _DIRECT) for codec in metadata.codecs):
                for codec in metadata.codecs:
                    self._chain.append((_quickest(codec, array.dtype), spec))
                    spec = codec.resolve_metadata(spec)
        self._is_blosc = outer.removeprefix("numcodecs.") == "blosc"

    def is_truncated(self, data: bytes) -> bool:
        """Spot what the codecs would not: Blosc reads past the end of its input."""
        declared = int.from_bytes(data[_BLOSC_LENGTH], "little")
        return len(data) < (max(declared, _BLOSC_LENGTH.stop) if self._is_blosc else 1)

    def decode(self, data: bytes) -> Array:
        chunk: Any = _BUFFERS.buffer.from_bytes(data)
        if not self._chain:
            (chunk,) = sync(self._pipeline.decode([(chunk, self._spec)]))
        for codec, spec in reversed(self._chain):
            chunk = codec._decode_sync(chunk, spec)
        return np.asarray(chunk.as_ndarray_like())

    def encode(self, values: Array) -> memoryview:
        chunk: Any = _BUFFERS.nd_buffer.from_numpy_array(values)
        if not self._chain:
            (chunk,) = sync(self._pipeline.encode([(chunk, self._spec)]))
        for codec, spec in self._chain:
            chunk = codec._encode_sync(chunk, spec)
        return memoryview(chunk.as_numpy_array())


class _InputStore(LocalStore):
    """Tells a chunk that was never written, which is the fill value, from one that is lost."""

    async def get(self, key: str, *arguments: Any, **settings: Any) -> Buffer | None:
        found = await super().get(key, *arguments, **settings)
        if found is None:
            self._check_never_written(key)
        elif not len(found):  # zarr takes an empty shard for a missing one
            raise ValueError(f"{key} is truncated")
        return found

    def read(self, key: str) -> bytes | None:
        try:
            with open(f"{self.root}/{key}", "rb", buffering=0) as file:
                return file.readall()
        except FileNotFoundError:
            self._check_never_written(key)
            return None

    def _check_never_written(self, key: str) -> None:
        if not self.root.is_dir():
            raise changed()
        if (self.root / key).is_symlink():
            raise ValueError(f"{key} is a link to a file that is missing")


class ZarrSource(Source):
    """An array of a store. The chunks of a sharded array are those inside its shards."""

    access = Access.CHUNKED

    def __init__(self, array: ZarrArray, spec: ArraySpec, threads: int | None) -> None:
        if array.dtype.hasobject:
            raise FormatError(
                "it holds Python objects or strings of varying length, which are never loaded",
                hint="save it as an array of numbers",
            )
        self.spec, self.chunks = spec, array.chunks
        self._array, self._threads, self._codecs = array, threads, _Codecs(array)
        self._fill = _fill_value(array)

    def read(self, box: Box, out: Array | None = None) -> Array:
        with library_errors("a chunk of the Zarr store is damaged or unsupported"):
            is_local = isinstance(self._array.store, _InputStore)
            if self._array.shards and is_local:
                return np.asarray(self._array[box], self.spec.dtype)
            values = np.empty(boxes.box_shape(box), self.spec.dtype) if out is None else out

            def place(part: ChunkPart) -> None:
                if self._array.shards:  # zarr would fetch a shard's chunks one after another
                    sides = zip(box, part.in_box, strict=True)
                    own = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in sides)
                    values[part.in_box] = self._array[own]
                else:
                    chunk = self._chunk(_key(self._array, part.position))
                    values[part.in_box] = self._fill if chunk is None else chunk[part.in_chunk]

            parts = list(boxes.chunk_parts(box, self.chunks))
            if is_local:
                workers = workers_for(values.nbytes, self._threads, _BYTES_PER_READER)
            else:
                workers = min(len(parts), _REQUESTS_AT_ONCE)
            for_each(place, parts, workers)
            return values

    def _chunk(self, key: str) -> Array | None:
        """Decode a chunk, or return None if it was never written."""
        store = self._array.store
        if isinstance(store, _InputStore):
            data = store.read(key)
        else:
            found = sync(store.get(key, _BUFFERS))
            data = None if found is None else found.to_bytes()
        if data is not None and self._codecs.is_truncated(data):
            raise ValueError(f"{key} is truncated")
        return None if data is None else self._codecs.decode(data)


def _key(array: ZarrArray, index: Shape) -> str:
    """Name the file of a chunk."""
    return f"{array.path}/{array.metadata.encode_chunk_key(index)}".removeprefix("/")


def _fill_value(array: ZarrArray) -> Any:
    """Return what a missing chunk holds: zero, if an array of version 2 does not say."""
    return np.zeros((), array.dtype) if array.fill_value is None else array.fill_value


def open_root(path: str) -> Node:
    """Open the store in a folder or at a URL."""
    if isinstance(path, Url):
        from tensortool.formats.zarr_remote import RemoteStore

        return zarr.open(RemoteStore(path), mode="r")
    return zarr.open(_InputStore(path, read_only=True), mode="r")


def has_lost_chunks(array: ZarrArray) -> bool:
    """Tell whether an output lacks a chunk. Only ours, which end in a checksum, must have all."""
    outer = array.compressors[-1:]
    is_ours = outer in ((GzipCodec(level=0),), (Crc32cCodec(),)) and not array.shards
    return is_ours and array.nchunks_initialized < array.nchunks


class ZarrSink(Sink):
    """Writes whole chunks or shards into a temporary store, from any thread.

    `path` is the store's destination, for errors.
    """

    chunks: Shape
    is_concurrent = True

    def __init__(self, array: ZarrArray, root: Path, path: str, threads: int | None) -> None:
        self.chunks = array.shards or array.chunks
        # Looking for chunks of nothing but the fill value takes as long as writing them.
        self._array = array.with_config({"write_empty_chunks": True})
        self._root, self._path, self._threads = root, path, threads
        self._codecs = _Codecs(self._array)

    def write(self, box: Box, values: Array) -> None:
        def store(part: ChunkPart) -> None:
            chunk = np.asarray(values[part.in_box], self._array.dtype)
            if chunk.shape != self.chunks:
                padded = np.full(self.chunks, _fill_value(self._array), chunk.dtype)
                padded[part.in_chunk] = chunk
                chunk = padded
            put(self._root, _key(self._array, part.position), self._codecs.encode(chunk))

        with write_errors(self._path):
            if self._array.shards or self._array.dtype.hasobject:
                self._array[box] = values
            else:
                parts = boxes.chunk_parts(box, self.chunks)
                for_each(store, parts, workers_for(values.nbytes, self._threads))

    def share(self) -> Callable[[], AbstractContextManager[Sink]]:
        return functools.partial(_open_shared_sink, self._root, self._array.path, self._path)


class _TemporaryStore(LocalStore):
    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(put, self.root, key, value.as_numpy_array().data)


def create_array(
    output: StoreOutput,
    spec: ArraySpec,
    header: Header,
    options: WriteOptions,
    layout: Layout = Layout(),  # noqa: B008
) -> Sink:
    """Begin an array in a store. Unless `layout` gives them, its chunks suit the memory."""
    chunks = layout.chunks or default_chunks(spec, options)
    output.check_room(_least_size(spec, layout.shards or chunks, options.compression))
    settings: dict[str, Any]
    if layout.version == 2:
        settings = {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    else:
        settings = {"zarr_format": 3, "dimension_names": header.dimensions}
    with write_errors(output.path):
        array = zarr.create_array(
            _TemporaryStore(output.root),
            name=header.name,
            attributes=header.attributes,
            shape=spec.shape,
            dtype=str if spec.dtype.kind == "U" else spec.dtype,
            fill_value=header.fill_value,
            chunks=chunks,
            shards=layout.shards,
            compressors=_compressors(options.compression, layout),
            **settings,
        )
    return ZarrSink(array, output.root, output.path, options.threads)


@contextlib.contextmanager
def _open_shared_sink(root: Path, member: str, path: str) -> Iterator[Sink]:
    with write_errors(path):
        root.stat()  # opening would make it again, if the job has ended
        array = zarr.open_array(_TemporaryStore(root), path=member, mode="r+")
    yield ZarrSink(array, root, path, threads=1)


def default_chunks(spec: ArraySpec, options: WriteOptions) -> Shape:
    """Cut the longest side to the next lower power of two, until a chunk is small enough.

    Such chunks suit a reader along any axis, and line up with the tiles of most inputs.
    """
    # Several chunks are in memory at a time.
    most_values = min(_CHUNK_BYTES, options.max_memory // 16) // spec.dtype.itemsize
    chunks = [max(length, 1) for length in spec.shape]
    while math.prod(chunks) > max(most_values, 1):
        axis = chunks.index(max(chunks))
        chunks[axis] = 1 << ((chunks[axis] - 1).bit_length() - 1)
    return tuple(chunks)


def _least_size(spec: ArraySpec, chunks: Shape, level: int | None) -> int:
    """Return the room that a store takes on a disk even if all its values are the same."""
    ratio = _BEST_LZ4_RATIO if level is None else _BEST_ZSTD_RATIO if level else 1
    files = spec.size // math.prod(chunks)
    return max(spec.nbytes // ratio, files * _LEAST_FILE_BYTES)


def _compressors(level: int | None, layout: Layout) -> Any:
    """Choose the codecs for `--compression`. A checksum lets a reader notice any damage."""
    # On noisy images, shuffled LZ4 is 4 to 7 times as fast as zarr's default, and smaller too.
    blosc: dict[str, Any] = {"cname": "zstd" if level else "lz4", "clevel": level or 5}
    if layout.version == 2:  # it has one compressor, and so no room for a checksum
        return None if level == 0 else {"id": "blosc", "shuffle": 1, **blosc}
    # Whoever reads shards knows crc32c, which guards their index.
    checksum = Crc32cCodec() if layout.shards else _CHECKSUM
    return [checksum] if level == 0 else [BloscCodec(shuffle="shuffle", **blosc), checksum]
