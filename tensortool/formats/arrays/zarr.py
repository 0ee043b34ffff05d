"""Zarr arrays in local stores: versions 2 and 3 are read, and version 3 is written."""

import asyncio
import contextlib
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.errors import ZarrUserWarning
from zarr.storage import LocalStore

from tensortool.core import boxes
from tensortool.core.axes import Names, check_names
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Access, Input, Sink, Source
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import DTypeError, FileError, FormatError, TensorToolError
from tensortool.formats.arrays.common import choose_members, note_dropped
from tensortool.formats.io.output import write_errors
from tensortool.formats.io.store import StoreOutput, put
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.registry import is_store
from tensortool.formats.source import library_errors

SETTINGS = ("compression",)
_UNREADABLE = "the Zarr store is damaged or unsupported"
_CHUNK_BYTES = 2 << 20
# The types in the specification: bool, the integers, float16/32/64 and complex64/128.
_TYPE_CODES = "?" + np.typecodes["AllInteger"] + "efdFD"
# Where the header of a Blosc chunk gives the chunk's length.
_BLOSC_LENGTH = slice(12, 16)


class ZarrSource(Source):
    """An array of a store. The chunks of a sharded array are those inside its shards."""

    access = Access.CHUNKED

    def __init__(self, array: "zarr.Array[Any]", root: str) -> None:
        if array.dtype.hasobject:
            raise FormatError(
                "it holds Python objects or strings of varying length, which are never loaded",
                hint="save it as an array of numbers",
            )
        self.spec = ArraySpec(array.shape, array.dtype.newbyteorder("="), _axis_names(array))
        self.chunks = array.chunks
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


def open_arrays(path: str, options: ReadOptions, note: Note) -> Iterator[Input]:
    # zarr warns of stray files in a group, and of codecs that other programs may lack.
    quietly = warnings.catch_warnings(action="ignore", category=ZarrUserWarning)
    with library_errors(_UNREADABLE), quietly:
        root = zarr.open(LocalStore(path, read_only=True), mode="r")
        arrays = _choose_arrays(root, options) if isinstance(root, zarr.Group) else [root]
    for array in arrays:
        yield Input(ZarrSource(array, path), key=array.path or None)


def _choose_arrays(group: zarr.Group, options: ReadOptions) -> "list[zarr.Array[Any]]":
    key = options.key and options.key.strip("/")
    # Listing a large group is slow, so look for the key first.
    member = group.get(key) if key else group
    if isinstance(member, zarr.Array):
        return [member]
    if member is not None:
        group, key = member, None
    members = (node for _, node in group.members(max_depth=None))
    arrays = {node.path: node for node in members if isinstance(node, zarr.Array)}
    if not arrays:
        raise FormatError("it is a Zarr group with no array in it")
    return [arrays[each] for each in choose_members(sorted(arrays), key, options.every_member)]


def _outer_codec(array: "zarr.Array[Any]") -> str | None:
    """Name the codec whose output is what a file holds."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        return metadata.compressor.codec_id if metadata.compressor else None
    return str(metadata.codecs[-1].to_dict()["name"]).removeprefix("numcodecs.")


def _axis_names(array: "zarr.Array[Any]") -> Names | None:
    """Return the names that version 3, or else xarray, records, if they can name axes here."""
    stored = getattr(array.metadata, "dimension_names", None)
    stored = stored or array.attrs.get("_ARRAY_DIMENSIONS")
    if not isinstance(stored, list | tuple) or len(stored) != array.ndim or not any(stored):
        return None
    names = tuple(name or None for name in stored)
    try:
        check_names(names)
    except TensorToolError:
        return None
    return names


class ZarrSink(Sink):
    """Writes whole chunks into a staged store. `path` is its destination, for errors."""

    def __init__(self, array: "zarr.Array[Any]", root: Path, path: str) -> None:
        self.chunks = array.chunks
        # Looking for chunks of nothing but the fill value takes as long as writing them.
        self._array = array.with_config({"write_empty_chunks": True})
        self._root, self._path = root, path

    def write(self, box: Box, values: Array) -> None:
        with write_errors(self._path):
            self._array[box] = values

    def share(self) -> Callable[[], AbstractContextManager[Sink]]:
        return functools.partial(_open_shared_sink, self._root, self._path)


class _StagedStore(LocalStore):
    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(put, self.root, key, value.as_numpy_array().data)


def open_output(path: str) -> StoreOutput:
    if is_store(path) and _holds_other_stores(path):
        raise FileError(
            f"{os.fspath(path)} is a group, and replacing it would lose all that it holds",
            hint="write to another store, or remove this one first",
        )
    return StoreOutput(path, is_store)


def _holds_other_stores(path: str) -> bool:
    return any(is_store(str(member)) for member in Path(path).iterdir())


def create_sink(output: StoreOutput, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    if spec.dtype.char not in _TYPE_CODES:
        raise DTypeError(f"Zarr cannot hold {spec.dtype}", hint="write a .npy file instead")
    note_dropped(spec, "Zarr", note)
    with write_errors(output.path):
        array = zarr.create_array(
            _StagedStore(output.root),
            shape=spec.shape,
            dtype=spec.dtype,
            # Several chunks are in memory at a time.
            chunks=_compact_chunks(spec, min(_CHUNK_BYTES, options.max_memory // 16)),
            compressors=_compressors(options.compression),
            dimension_names=spec.names,
            zarr_format=3,
        )
    return ZarrSink(array, output.root, output.path)


@contextlib.contextmanager
def _open_shared_sink(root: Path, path: str) -> Iterator[Sink]:
    with write_errors(path):
        root.stat()  # opening would make it again, if the job has ended
        array = zarr.open_array(_StagedStore(root), mode="r+", zarr_format=3)
    yield ZarrSink(array, root, path)


def _compact_chunks(spec: ArraySpec, most_bytes: int) -> Shape:
    """Cut the longest side to the next lower power of two, until a chunk is small enough.

    Such chunks suit a reader along any axis, and line up with the tiles of most inputs.
    """
    chunks = [max(length, 1) for length in spec.shape]
    while math.prod(chunks) > max(most_bytes // spec.dtype.itemsize, 1):
        axis = chunks.index(max(chunks))
        chunks[axis] = 1 << ((chunks[axis] - 1).bit_length() - 1)
    return tuple(chunks)


def _compressors(level: int | None) -> list[BytesBytesCodec]:
    """Choose the codecs for `--compression`. A checksum lets a reader notice any damage."""
    if level == 0:
        return [Crc32cCodec()]
    # On noisy images, shuffled LZ4 is 4 to 7 times as fast as zarr's default, and smaller too.
    blosc = BloscCodec(cname="zstd" if level else "lz4", clevel=level or 5, shuffle="shuffle")
    return [blosc, Crc32cCodec()]
