"""Zarr arrays in local stores: versions 2 and 3 are read, and version 3 is written."""

import asyncio
import contextlib
import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore

from tensortool.core import boxes
from tensortool.core.axes import RASTER_NAMES, Names, check_names
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Access, Input, Sink, Source
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, Storage
from tensortool.errors import (
    DTypeError,
    FileError,
    FormatError,
    ShapeError,
    TensorToolError,
    library_errors,
)
from tensortool.formats import ome_zarr
from tensortool.formats.format import (
    Abilities,
    Format,
    Holds,
    ReadOptions,
    WriteOptions,
    choose_members,
)
from tensortool.formats.metadata import carrying, note_dropped, take_carried
from tensortool.formats.raw import TransposedSink
from tensortool.formats.registry import format_of_store, is_input_file, is_store
from tensortool.steps.shape import Transpose
from tensortool.system.output import Output, write_errors
from tensortool.system.store import StoreOutput, files_in, put
from tensortool.system.streams import Stream, changed

_UNREADABLE = "the Zarr store is damaged or unsupported"
_NODATA = "nodata"
_CHUNK_BYTES = 2 << 20
# The types in the specification: bool, the integers, float16/32/64 and complex64/128.
_TYPE_CODES = "?" + np.typecodes["AllInteger"] + "efdFD"
# Where the header of a Blosc chunk gives the chunk's length.
_BLOSC_LENGTH = slice(12, 16)
_METADATA_FILES = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
_DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's attribute for the names, in version 2
# Attributes with such a word in their name would be untrue of another grid.
_OF_THE_GRID = r"(?i)resolution|spacing|transform|(pixel|voxel).?(size|res)|^(scale|offset|shape)$"
# LZ4 spends a byte on each 255 of a run, and Zstandard four on each block of 128 KiB.
_BEST_LZ4_RATIO, _BEST_ZSTD_RATIO = 255, 32 << 10
_LEAST_FILE_BYTES = 512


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


def _open_root(path: str) -> "zarr.Group | zarr.Array[Any]":
    return zarr.open(_InputStore(path, read_only=True), mode="r")


def _non_members(group: str) -> list[str]:
    """Name the pictures, arrays and plain folders that lie in a group's directory."""

    def is_plain_folder(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir() and not (entry.name.startswith(".") or format_of_store(entry.path))

    with os.scandir(group) as entries:
        return sorted(each.name for each in entries if is_input_file(each) or is_plain_folder(each))


def _choose_arrays(group: zarr.Group, root: str, options: ReadOptions) -> "list[zarr.Array[Any]]":
    key = options.key and options.key.strip("/")
    # Listing a large group is slow, so look for the key first.
    member = group.get(key) if key else group
    if isinstance(member, zarr.Array):
        return [member]
    if member is not None:
        group, key = member, None
        if not options.every_member and (levels := ome_zarr.levels(group.attrs)):
            if not isinstance(finest := group.get(levels[0]), zarr.Array):
                raise FormatError(f"its OME metadata lists a level {levels[0]!r} that it lacks")
            return [finest]
    arrays = {array.path: array for array in _arrays_under(group, root)}
    if not arrays:
        raise FormatError("it is a Zarr group with no array in it")
    return [arrays[each] for each in choose_members(sorted(arrays), key, options.every_member)]


def _arrays_under(group: zarr.Group, root: str) -> "Iterator[zarr.Array[Any]]":
    """Like `Group.members`, which warns of every stray file."""
    for folder in Path(root, group.path).iterdir():
        member = group.get(folder.name) if format_of_store(str(folder)) else None
        if isinstance(member, zarr.Group):
            yield from _arrays_under(member, root)
        elif member is not None:
            yield member


def _with_rest(
    spec: ArraySpec, array: "zarr.Array[Any]", root: "zarr.Group | zarr.Array[Any]", path: str
) -> ArraySpec:
    """Account for all that a store holds besides one array's values."""
    read = {_DIMENSIONS: spec.names is not None, _NODATA: spec.nodata is not None}
    attributes = {name: value for name, value in array.attrs.items() if not read.get(name)}
    left_out = [f"its attribute {name!r}" for name in attributes if re.search(_OF_THE_GRID, name)]
    if other := _other_content(path):
        left_out.append(other)
    if _is_described_by_parent(path):
        left_out.append("what its group says of it")
    fields: dict[str, Any] = {"attributes": attributes}
    if array.fill_value:
        fill = np.array(array.fill_value, spec.dtype)
        fields["fill_values"] = {spec.dtype.name: fill.tobytes().hex()}
    is_image = spec.storage.flavor == ome_zarr.FLAVOR
    spec = carrying(spec._replace(left_out=(*spec.left_out, *left_out)), "zarr", fields)
    return carrying(spec, ome_zarr.FLAVOR, dict(root.attrs)) if is_image else spec


def _is_described_by_parent(path: str) -> bool:
    """Tell whether a store lies in a group whose own metadata gives its scale or its shape."""
    parent = os.path.dirname(os.path.realpath(path))
    group = _open_root(parent) if format_of_store(parent) else None
    return isinstance(group, zarr.Group) and bool(
        ome_zarr.levels(group.attrs) or group.metadata.consolidated_metadata
    )


def _describe(array: "zarr.Array[Any]", root: "zarr.Group | zarr.Array[Any]") -> ArraySpec:
    if max(array.shape, default=0) > sys.maxsize:
        raise ValueError(f"it declares the impossible shape {array.shape}")
    dtype = array.dtype if array.dtype.hasobject else array.dtype.newbyteorder("=")
    spec = ArraySpec(array.shape, dtype, nodata=_nodata(array))
    for folder in Path(array.path).parents if isinstance(root, zarr.Group) else ():
        assert isinstance(root, zarr.Group)
        image = root.get(str(folder)) if folder.name else root
        level = str(Path(array.path).relative_to(folder))
        if isinstance(image, zarr.Group) and level in ome_zarr.levels(image.attrs):
            spec = spec._replace(left_out=("its label images",) * ("labels" in image))
            return ome_zarr.describe(spec, image.attrs, level)
    if (own := _dimension_names(array)) is None:
        return spec
    names = _axis_names(own)
    renamed = tuple((str(a), str(b)) for a, b in zip(names, own, strict=True) if a != b)
    return spec._replace(names=names, storage=Storage(axis_names=renamed))


def _nodata(array: "zarr.Array[Any]") -> float | None:
    """Read the no-data attribute. JSON has no NaN or infinity, so those are text."""
    value = array.attrs.get(_NODATA)
    if value in ("nan", "inf", "-inf"):
        value = float(value)
    if type(value) not in (int, float):
        return None
    return math.nan if math.isnan(cast(float, value)) else cast(float, value)


def _outer_codec(array: "zarr.Array[Any]") -> str | None:
    """Name the codec whose output is what a file holds."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        return metadata.compressor.codec_id if metadata.compressor else None
    return str(metadata.codecs[-1].to_dict()["name"]).removeprefix("numcodecs.")


def _dimension_names(array: "zarr.Array[Any]") -> Names | None:
    """Return the names that version 3, or else xarray, records."""
    stored = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMENSIONS)
    if not isinstance(stored, list | tuple) or len(stored) != array.ndim or not any(stored):
        return None
    return tuple(str(name) if name else None for name in stored)


def _axis_names(own: Names) -> Names:
    """Translate a raster's names, and give a stand-in for any that cannot name an axis here."""
    ours = tuple(RASTER_NAMES.get(name or "", name) for name in own)
    is_raster = {"y", "x"} <= set(own) and len(set(ours)) == len(set(own))
    names: list[str | None] = []
    for axis, name in enumerate(ours if is_raster else own):
        try:
            check_names((*names, name))
        except TensorToolError:
            name = next(
                f"axis{n}" for n in itertools.count(axis) if f"axis{n}" not in (*own, *names)
            )
        names.append(name)
    return tuple(names)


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
        return functools.partial(_open_shared_sink, self._root, self._array.path, self._path)


class _StagedStore(LocalStore):
    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(put, self.root, key, value.as_numpy_array().data)


def _other_content(path: str) -> str | None:
    """Name something in a store that is no part of one array, or of an image of one level."""
    root = array = None
    with contextlib.suppress(FormatError), library_errors(_UNREADABLE):
        root = array = _open_root(path)
        if isinstance(root, zarr.Group) and (levels := ome_zarr.levels(root.attrs)):
            array = root.get(levels[0])
    for key, _ in files_in(path):
        if not (key in _METADATA_FILES or (isinstance(array, zarr.Array) and _owns(array, key))):
            return f"{key!r}, which lies in it"
    if isinstance(array, zarr.Group) and array.attrs:
        return "the attributes of the group"
    return None


def _owns(array: "zarr.Array[Any]", key: str) -> bool:
    """Tell whether a file of a store holds an array's metadata, or one of its chunks."""
    prefix = f"{array.path}/" if array.path else ""
    name = key.removeprefix(prefix)
    index = tuple(map(int, re.findall("[0-9]+", name)))[: array.ndim]
    is_chunk = len(index) == array.ndim and name == array.metadata.encode_chunk_key(index)
    return key.startswith(prefix) and (is_chunk or name in _METADATA_FILES)


def _create_image(
    output: StoreOutput, spec: ArraySpec, carried: dict[str, Any], options: WriteOptions, note: Note
) -> Sink:
    spec, old = take_carried(spec, ome_zarr.FLAVOR)
    order, names = ome_zarr.arrange(spec, note)
    note_dropped(spec, "OME-Zarr", note, ome_zarr.HOLDS)
    transpose = Transpose(order)
    stored = transpose.result((spec,))[0]._replace(names=names)
    attributes = ome_zarr.attributes_for(stored, names)
    if old:
        channels = stored.shape[names.index("c")] if "c" in names else 1
        attributes = ome_zarr.with_others(attributes, old, channels, note)
    with write_errors(output.path):
        zarr.create_group(_StagedStore(output.root), attributes=attributes, zarr_format=3)
    sink = _create_array(output, stored, carried, options, ome_zarr.LEVEL)
    return sink if transpose.changes_nothing else TransposedSink(sink, spec, order)


def _create_array(
    output: StoreOutput,
    spec: ArraySpec,
    carried: dict[str, Any],
    options: WriteOptions,
    member: str | None = None,
) -> Sink:
    # Several chunks are in memory at a time.
    chunks = _compact_chunks(spec, min(_CHUNK_BYTES, options.max_memory // 16))
    output.check_room(_least_size(spec, chunks, options.compression))
    fill = carried.get("fill_values", {}).get(spec.dtype.name)
    attributes = carried.get("attributes", {})
    if spec.nodata is not None:
        attributes[_NODATA] = spec.nodata if math.isfinite(spec.nodata) else str(spec.nodata)
    with write_errors(output.path):
        array = zarr.create_array(
            _StagedStore(output.root),
            name=member,
            attributes=attributes,
            shape=spec.shape,
            dtype=spec.dtype,
            fill_value=np.frombuffer(bytes.fromhex(fill), spec.dtype)[0] if fill else None,
            chunks=chunks,
            compressors=_compressors(options.compression),
            dimension_names=spec.names,
            zarr_format=3,
        )
    return ZarrSink(array, output.root, output.path)


@contextlib.contextmanager
def _open_shared_sink(root: Path, member: str, path: str) -> Iterator[Sink]:
    with write_errors(path):
        root.stat()  # opening would make it again, if the job has ended
        array = zarr.open_array(_StagedStore(root), path=member, mode="r+", zarr_format=3)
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


def _least_size(spec: ArraySpec, chunks: Shape, level: int | None) -> int:
    """Return the room that a store takes on a disk even if all its values are the same."""
    ratio = _BEST_LZ4_RATIO if level is None else _BEST_ZSTD_RATIO if level else 1
    files = spec.size // math.prod(chunks)
    return max(spec.nbytes // ratio, files * _LEAST_FILE_BYTES)


def _compressors(level: int | None) -> list[BytesBytesCodec]:
    """Choose the codecs for `--compression`. A checksum lets a reader notice any damage."""
    if level == 0:
        return [Crc32cCodec()]
    # On noisy images, shuffled LZ4 is 4 to 7 times as fast as zarr's default, and smaller too.
    blosc = BloscCodec(cname="zstd" if level else "lz4", clevel=level or 5, shuffle="shuffle")
    return [blosc, Crc32cCodec()]


class _Zarr(Format):
    abilities = Abilities(Holds.NODATA, ("compression",), arrays=True, index_maps=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        path = stream.path
        assert path is not None
        with library_errors(_UNREADABLE):
            root = _open_root(path)
            if isinstance(root, zarr.Group) and not options.key and (others := _non_members(path)):
                more = f" and {len(others) - 1:,} more" if others[1:] else ""
                left_out = f"leaves out {others[0]!r}{more} in its folder"
                note(Loss(f"it is read as a Zarr group, which {left_out}"))
            arrays = _choose_arrays(root, path, options) if isinstance(root, zarr.Group) else [root]
            specs = [_describe(array, root) for array in arrays]
            if options.in_place:
                specs = [_with_rest(*each, root, path) for each in zip(specs, arrays, strict=True)]
        for array, spec in zip(arrays, specs, strict=True):
            yield Input(ZarrSource(array, spec, path), key=array.path or None)

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings("zarr", self.abilities.settings, note)
        assert isinstance(output, StoreOutput)
        if spec.dtype.char not in _TYPE_CODES:
            raise DTypeError(f"Zarr cannot hold {spec.dtype}", hint="write a .npy file instead")
        spec, carried = take_carried(spec, "zarr")
        is_named_ome = output.path.rstrip("/").lower().endswith(ome_zarr.SUFFIX)
        if is_named_ome or spec.storage.flavor == ome_zarr.FLAVOR:
            try:
                return _create_image(output, spec, carried, options, note)
            except ShapeError:
                if is_named_ome:
                    raise
        note_dropped(spec, "plain Zarr" if spec.coordinates else "Zarr", note, Holds.NODATA)
        own = dict(spec.storage.axis_names)
        names = spec.names and tuple(own.get(name or "", name) for name in spec.names)
        return _create_array(output, spec._replace(names=names), carried, options)

    def open_output(self, path: str | os.PathLike[str]) -> StoreOutput:
        def is_replaceable(folder: str) -> bool:
            if format_of_store(folder) and (other := _other_content(folder)):
                raise FileError(
                    f"replacing {os.fspath(path)} would lose {other}",
                    hint="write to another store, or move that away first",
                )
            return is_store(folder)

        return StoreOutput(path, is_replaceable)

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        from tensortool.formats.fit import has_same_planes

        return has_same_planes(result, found)


FORMATS: dict[str, Format] = {"zarr": _Zarr()}
