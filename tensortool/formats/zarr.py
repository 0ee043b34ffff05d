"""Zarr arrays in local stores: versions 2 and 3 are read, and version 3 is written."""

import asyncio
import contextlib
import functools
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec
from zarr.codecs import BloscCodec, GzipCodec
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
from tensortool.formats import cf, cf_zarr, ome_zarr
from tensortool.formats.format import (
    Abilities,
    Format,
    Holds,
    ReadOptions,
    WriteOptions,
    choose_members,
)
from tensortool.formats.metadata import note_dropped
from tensortool.formats.raw import TransposedSink
from tensortool.formats.registry import format_of_store, is_input_file, is_store
from tensortool.steps.shape import Transpose
from tensortool.system.output import Output, write_errors
from tensortool.system.store import StoreOutput, files_in, put
from tensortool.system.streams import Stream, changed

_UNREADABLE = "the Zarr store is damaged or unsupported"
_CHUNK_BYTES = 2 << 20
# The types in the specification: bool, the integers, float16/32/64 and complex64/128.
_TYPE_CODES = "?" + np.typecodes["AllInteger"] + "efdFD"
# Where the header of a Blosc chunk gives the chunk's length.
_BLOSC_LENGTH = slice(12, 16)
_METADATA = "zarr.json"
_METADATA_FILES = (_METADATA, ".zarray", ".zattrs", ".zgroup", ".zmetadata")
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
    if not key:
        arrays = {path: arrays[path] for path in _data_variables(group, arrays) or arrays}
    return [arrays[each] for each in choose_members(sorted(arrays), key, options.every_member)]


def _data_variables(group: zarr.Group, arrays: "dict[str, zarr.Array[Any]]") -> list[str]:
    """Return the paths of those arrays that are no other one's coordinates."""
    members = {
        array.basename: _member(array) for array in arrays.values() if _lies_in(array, group)
    }
    around = cf_zarr.Group(group.attrs, members.get)
    used = set().union(*(cf_zarr.coordinates_of(*each, around) for each in members.items()))
    return [path for path, a in arrays.items() if not (_lies_in(a, group) and a.basename in used)]


def _lies_in(array: "zarr.Array[Any]", group: zarr.Group) -> bool:
    return array.path.rpartition("/")[0] == group.path


def _arrays_under(group: zarr.Group, root: str) -> "Iterator[zarr.Array[Any]]":
    """Like `Group.members`, which warns of every stray file."""
    for folder in Path(root, group.path).iterdir():
        member = group.get(folder.name) if format_of_store(str(folder)) else None
        if isinstance(member, zarr.Group):
            yield from _arrays_under(member, root)
        elif member is not None:
            yield member


def _input(
    array: "zarr.Array[Any]", root: "zarr.Group | zarr.Array[Any]", path: str, options: ReadOptions
) -> Input:
    """Describe an array, and account for all that its store holds besides."""
    if max(array.shape, default=0) > sys.maxsize:
        raise ValueError(f"it declares the impossible shape {array.shape}")
    dtype = array.dtype if array.dtype.hasobject else array.dtype.newbyteorder("=")
    spec, member = ArraySpec(array.shape, dtype), _member(array)
    groups = _groups_above(array, root)
    for group in groups:
        level = array.path.removeprefix(group.path).strip("/")
        if level in ome_zarr.levels(group.attrs):
            others = _members_in(Path(path, group.path))
            spec = ome_zarr.describe(spec, group.attrs, level, others, options)
            # An image's fill value is its background, even if xarray has written it.
            spec, holes = cf_zarr.describe(spec, member._replace(version=3), options)
            break
    else:
        spec, holes = cf_zarr.describe(_with_names(spec, member.dimensions), member, options)
        if groups:
            spec = cf_zarr.with_group(spec, array.basename, member, _group(groups[0]), options)
    if not groups and _is_described_by_parent(path, member):
        spec = spec.leaving_out("what its group says of it")
    if options.in_place and (other := _other_content(path)):
        spec = spec.leaving_out(other)
    return Input(ZarrSource(array, spec, path), (holes,) if holes else (), key=array.path or None)


def _groups_above(
    array: "zarr.Array[Any]", root: "zarr.Group | zarr.Array[Any]"
) -> list[zarr.Group]:
    """Return the groups that an array lies in, the nearest first."""
    if not isinstance(root, zarr.Group):
        return []
    found = (root.get(each.as_posix()) if each.name else root for each in Path(array.path).parents)
    return [each for each in found if isinstance(each, zarr.Group)]


def _members_in(folder: Path) -> list[str]:
    return sorted(each.name for each in folder.iterdir() if format_of_store(str(each)))


def _member(array: "zarr.Array[Any]") -> cf_zarr.Member:
    return cf_zarr.Member(
        _dimension_names(array),
        dict(array.attrs),
        array.dtype,
        array.shape,
        array.metadata.fill_value,
        array.metadata.zarr_format,
        lambda: np.asarray(array[...]),
    )


def _group(group: zarr.Group) -> cf_zarr.Group:
    def member(name: str) -> cf_zarr.Member | None:
        found = group.get(name) if name.strip(".") and "/" not in name else None
        return _member(found) if isinstance(found, zarr.Array) else None

    return cf_zarr.Group(group.attrs, member)


def _is_described_by_parent(path: str, member: cf_zarr.Member) -> bool:
    """Tell whether an array that is opened alone lies in a group with its scale or coordinates."""
    parent, name = os.path.split(os.path.realpath(path))
    group = _open_root(parent) if format_of_store(parent) else None
    return isinstance(group, zarr.Group) and bool(
        ome_zarr.levels(group.attrs)
        or group.metadata.consolidated_metadata
        or cf_zarr.coordinates_of(name, member, _group(group))
    )


def _with_names(spec: ArraySpec, own: Names | None) -> ArraySpec:
    if own is None:
        return spec
    names = _axis_names(own)
    renamed = tuple((str(a), str(b)) for a, b in zip(names, own, strict=True) if a != b)
    return spec._replace(names=names, storage=Storage(axis_names=renamed))


def _outer_codec(array: "zarr.Array[Any]") -> str | None:
    """Name the codec whose output is what a file holds."""
    metadata = array.metadata
    if metadata.zarr_format == 2:
        return metadata.compressor.codec_id if metadata.compressor else None
    return str(metadata.codecs[-1].to_dict()["name"]).removeprefix("numcodecs.")


def _dimension_names(array: "zarr.Array[Any]") -> Names | None:
    """Return the names that version 3, or else xarray, records."""
    stored = getattr(array.metadata, "dimension_names", None) or array.attrs.get(cf_zarr.DIMENSIONS)
    if not isinstance(stored, list | tuple) or len(stored) != array.ndim or not any(stored):
        return None
    return tuple(str(name) if name else None for name in stored)


def _axis_names(own: Names) -> Names:
    """Translate a raster's names, and give a stand-in for any that cannot name an axis here."""
    ours = tuple(RASTER_NAMES.get(name or "", name) for name in own)
    is_raster = {"H", "W"} <= set(ours) - set(own) and len(set(ours)) == len(set(own))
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
    """Name something in a store that is no part of one array, one level or one CF variable."""
    root, arrays = None, []
    with contextlib.suppress(FormatError), library_errors(_UNREADABLE):
        root = _open_root(path)
        arrays = _own_arrays(root, path) if isinstance(root, zarr.Group) else [root]
    for key, _ in files_in(path):
        if not (key in _METADATA_FILES or any(_owns(array, key) for array in arrays)):
            return f"{key!r}, which lies in it"
    if isinstance(root, zarr.Group) and root.attrs and not arrays:
        return "the attributes of the group"
    return None


def _own_arrays(group: zarr.Group, path: str) -> "list[zarr.Array[Any]]":
    """Return an image's first level, or else a group's only variable and its coordinates."""
    names = ome_zarr.levels(group.attrs)[:1]
    if not names:
        arrays = {array.path: array for array in _arrays_under(group, path)}
        names = _data_variables(group, arrays)
        if len(names) != 1 or "/" in names[0] or not cf_zarr.is_variable(_member(arrays[names[0]])):
            return []
        names += cf_zarr.coordinates_of(names[0], _member(arrays[names[0]]), _group(group))
    return [array for array in map(group.get, names) if isinstance(array, zarr.Array)]


def _owns(array: "zarr.Array[Any]", key: str) -> bool:
    """Tell whether a file of a store holds an array's metadata, or one of its chunks."""
    prefix = f"{array.path}/" if array.path else ""
    name = key.removeprefix(prefix)
    index = tuple(map(int, re.findall("[0-9]+", name)))[: array.ndim]
    is_chunk = len(index) == array.ndim and name == array.metadata.encode_chunk_key(index)
    return key.startswith(prefix) and (is_chunk or name in _METADATA_FILES)


def _create_image(output: StoreOutput, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    order, names = ome_zarr.arrange(spec, note)
    transpose = Transpose(order)
    stored = transpose.result((spec,))[0]
    dataset = cf_zarr.dataset_for(stored, options, is_bare=True)
    held, tables = ome_zarr.HOLDS | cf_zarr.holds(spec), [ome_zarr.FATES, cf_zarr.FATES]
    note_dropped(spec.leaving_out(*dataset.left_out), "OME-Zarr", note, held, tables=tables)
    _put_group(output, ome_zarr.attributes_for(stored, names))
    # A viewer shows one time point and a few channels, and should read no others.
    most = [n if name in ome_zarr.SPACE else 1 for n, name in zip(stored.shape, names, strict=True)]
    level = dataset._replace(name=ome_zarr.LEVEL, dimensions=names)
    sink = _create_array(output, stored, level, tuple(most), options)
    return sink if transpose.changes_nothing else TransposedSink(sink, spec, order)


def _create_dataset(
    output: StoreOutput, spec: ArraySpec, options: WriteOptions, note: Note
) -> Sink:
    """Write a bare array or, for a variable of a CF store, a group with its coordinates."""
    dataset = cf_zarr.dataset_for(spec, options, is_bare=False)
    held, tables = cf_zarr.holds(spec), [cf_zarr.FATES]
    if dataset.name:
        held, tables = held | cf_zarr.GROUP_HOLDS, [*tables, cf_zarr.VARIABLES]
    kind = "plain Zarr" if spec.coordinates else "Zarr"
    note_dropped(spec.leaving_out(*dataset.left_out), kind, note, held, tables=tables)
    sink = _create_array(output, spec, dataset, spec.shape, options)
    if dataset.name:
        for name, (dimensions, values, attributes) in dataset.coordinates.items():
            fill = attributes.get(cf.FILL, math.nan if values.dtype.kind == "f" else None)
            written = cf_zarr.encoded(attributes, values.dtype)
            own = cf_zarr.Dataset(name, tuple(map(str, dimensions)), written, fill, {}, {}, [])
            part = ArraySpec(values.shape, values.dtype.newbyteorder("="))
            _create_array(output, part, own, values.shape, options).write(
                boxes.whole(values.shape), values
            )
        _put_group(output, dataset.group_attributes, [dataset.name, *dataset.coordinates])
    return sink


def _put_group(output: StoreOutput, attributes: dict[str, Any], listed: Iterable[str] = ()) -> None:
    """Write the root group. xarray warns unless that repeats its members' metadata."""
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    with write_errors(output.path):
        members = {n: json.loads((output.root / n / _METADATA).read_bytes()) for n in listed}
        if members:
            inline = {"kind": "inline", "must_understand": False, "metadata": members}
            group["consolidated_metadata"] = inline
        put(output.root, _METADATA, memoryview(json.dumps(group, indent=2).encode()))


def _create_array(
    output: StoreOutput,
    spec: ArraySpec,
    dataset: cf_zarr.Dataset,
    largest_chunk: Shape,
    options: WriteOptions,
) -> Sink:
    # Several chunks are in memory at a time.
    most_bytes = min(_CHUNK_BYTES, options.max_memory // 16)
    chunks = _compact_chunks(largest_chunk, most_bytes // spec.dtype.itemsize)
    output.check_room(_least_size(spec, chunks, options.compression))
    with write_errors(output.path):
        array = zarr.create_array(
            _StagedStore(output.root),
            name=dataset.name,
            attributes=dataset.attributes,
            shape=spec.shape,
            dtype=str if spec.dtype.kind == "U" else spec.dtype,
            fill_value=dataset.fill_value,
            chunks=chunks,
            compressors=_compressors(options.compression),
            dimension_names=dataset.dimensions,
            zarr_format=3,
        )
    return ZarrSink(array, output.root, output.path)


@contextlib.contextmanager
def _open_shared_sink(root: Path, member: str, path: str) -> Iterator[Sink]:
    with write_errors(path):
        root.stat()  # opening would make it again, if the job has ended
        array = zarr.open_array(_StagedStore(root), path=member, mode="r+", zarr_format=3)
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
    """Choose the codecs for `--compression`. A checksum lets a reader notice any damage.

    GDAL refuses the codec crc32c, so it is that of gzip, which at level 0 only copies the bytes.
    """
    checksum = GzipCodec(level=0)
    if level == 0:
        return [checksum]
    # On noisy images, shuffled LZ4 is 4 to 7 times as fast as zarr's default, and smaller too.
    blosc = BloscCodec(cname="zstd" if level else "lz4", clevel=level or 5, shuffle="shuffle")
    return [blosc, checksum]


class _Zarr(Format):
    abilities = Abilities(Holds.NODATA, settings=("compression",), arrays=True, index_maps=True)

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
            inputs = [_input(array, root, path, options) for array in arrays]
        yield from inputs

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings("zarr", self.abilities.settings, note)
        assert isinstance(output, StoreOutput)
        if spec.dtype.char not in _TYPE_CODES:
            raise DTypeError(f"Zarr cannot hold {spec.dtype}", hint="write a .npy file instead")
        is_named_ome = output.path.rstrip("/").lower().endswith(ome_zarr.SUFFIX)
        if is_named_ome or spec.storage.flavor == ome_zarr.FLAVOR:
            try:
                return _create_image(output, spec, options, note)
            except ShapeError:
                if is_named_ome:
                    raise
        return _create_dataset(output, spec, options, note)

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
