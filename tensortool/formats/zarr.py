"""Zarr arrays: versions 2 and 3 are read, and version 3 is written."""

import contextlib
import itertools
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import zarr

from tensortool.core import boxes
from tensortool.core.axes import RASTER_NAMES, Names, check_names
from tensortool.core.pipeline import Draft, Input, Sink
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ArraySpec, Storage
from tensortool.errors import (
    DTypeError,
    FileError,
    FormatError,
    ShapeError,
    TensorToolError,
    library_errors,
)
from tensortool.formats import cf, cf_zarr, ome_zarr, zarr_images
from tensortool.formats.format import (
    Abilities,
    Format,
    Holds,
    LevelPlan,
    LevelSink,
    ReadOptions,
    WriteOptions,
    choose_members,
)
from tensortool.formats.metadata import note_dropped
from tensortool.formats.registry import format_of_store, is_input_file, is_store
from tensortool.formats.zarr_chunks import (
    Header,
    Node,
    ZarrArray,
    ZarrSource,
    create_array,
    has_lost_chunks,
    open_root,
)
from tensortool.system.output import Output
from tensortool.system.store import StoreOutput, files_in
from tensortool.system.streams import Stream, Url

_UNREADABLE = "the Zarr store is damaged or unsupported"
# The types in the specification: bool, the integers, float16/32/64 and complex64/128.
_TYPE_CODES = "?" + np.typecodes["AllInteger"] + "efdFD"
_METADATA_FILES = (zarr_images.METADATA, ".zarray", ".zattrs", ".zgroup", ".zmetadata")


def _non_members(group: str) -> list[str]:
    """Name the pictures, arrays and plain folders that lie in a group's directory."""

    def is_plain_folder(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir() and not (entry.name.startswith(".") or format_of_store(entry.path))

    if isinstance(group, Url):
        return []
    with os.scandir(group) as entries:
        return sorted(each.name for each in entries if is_input_file(each) or is_plain_folder(each))


def _choose_arrays(group: zarr.Group, root: str, options: ReadOptions) -> list[ZarrArray]:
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


def _data_variables(group: zarr.Group, arrays: dict[str, ZarrArray]) -> list[str]:
    """Return the paths of those arrays that are no other one's coordinates."""
    members = {each.basename: _member(each) for each in arrays.values() if _lies_in(each, group)}
    around = cf_zarr.Group(group.attrs, members.get)
    used = set().union(*(cf_zarr.coordinates_of(*each, around) for each in members.items()))
    return [path for path, a in arrays.items() if not (_lies_in(a, group) and a.basename in used)]


def _lies_in(array: ZarrArray, group: zarr.Group) -> bool:
    return array.path.rpartition("/")[0] == group.path


def _arrays_under(group: zarr.Group, root: str) -> Iterator[ZarrArray]:
    """Like `Group.members`, which warns of every stray file."""
    for member in map(group.get, _members_in(group, root)):
        if isinstance(member, zarr.Group):
            yield from _arrays_under(member, root)
        elif member is not None:
            yield member


def _input(array: ZarrArray, root: Node, path: str, options: ReadOptions) -> Input:
    """Describe an array, and account for all that its store holds besides."""
    if max(array.shape, default=0) > sys.maxsize:
        raise ValueError(f"it declares the impossible shape {array.shape}")
    dtype = array.dtype if array.dtype.hasobject else array.dtype.newbyteorder("=")
    spec, member = ArraySpec(array.shape, dtype), _member(array)
    groups, image, labels = _groups_above(array, root), None, {}
    for group in groups:
        level = array.path.removeprefix(group.path).strip("/")
        if level in ome_zarr.levels(group.attrs):
            others = _members_in(group, path)
            spec = ome_zarr.describe(spec, group.attrs, level, others, options)
            if ome_zarr.LABELS in others and (labels := _label_groups(group)):
                found = _members_in(cast(zarr.Group, group[ome_zarr.LABELS]), path)
                unlisted = sorted(set(found).difference(name.partition("/")[0] for name in labels))
                spec = spec.leaving_out(*(f"its member {'labels/' + n!a}" for n in unlisted))
            # An image's fill value is its background, even if xarray has written it.
            spec, holes = cf_zarr.describe(spec, member._replace(version=3), options)
            image = group
            break
    else:
        spec, holes = cf_zarr.describe(_with_names(spec, member.dimensions), member, options)
        if groups:
            spec = cf_zarr.with_group(spec, array.basename, member, _group(groups[0]), options)
    if not groups and _is_described_by_parent(path, member):
        spec = spec.leaving_out("what its group says of it")
    if options.in_place and (other := _other_content(path)):
        spec = spec.leaving_out(other)
    source = ZarrSource(array, spec, options.threads)
    input = Input(source, (holes,) if holes else (), key=array.path or None)
    if image is None:
        return input

    def levels() -> Iterator[Draft | None]:
        for name in ome_zarr.levels(image.attrs):
            # A level that cannot be read is not needed.
            with contextlib.suppress(FormatError), library_errors(_UNREADABLE):
                if isinstance(level := image.get(name), zarr.Array):
                    described = _input(level, root, path, options).spec
                    yield Draft.of_level(level.path, described, input.spec)

    keys = tuple((name, each.path) for name, each in labels.items())
    return input._replace(levels=levels, label_images=keys)


def _groups_above(array: ZarrArray, root: Node) -> list[zarr.Group]:
    """Return the groups that an array lies in, the nearest first."""
    if not isinstance(root, zarr.Group):
        return []
    found = (root.get(each.as_posix()) if each.name else root for each in Path(array.path).parents)
    return [each for each in found if isinstance(each, zarr.Group)]


def _members_in(group: zarr.Group, root: str) -> list[str]:
    if isinstance(root, Url):
        from tensortool.formats.zarr_remote import members_of

        return members_of(group)
    folder = Path(root, group.path)
    return sorted(each.name for each in folder.iterdir() if format_of_store(str(each)))


def _member(array: ZarrArray) -> cf_zarr.Member:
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
    group = open_root(parent) if format_of_store(parent) else None
    if isinstance(path, Url):
        from tensortool.formats.zarr_remote import group_above

        group = group_above(path)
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


def _dimension_names(array: ZarrArray) -> Names | None:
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
            stand_ins = (f"axis{n}" for n in itertools.count(axis))
            name = next(each for each in stand_ins if each not in (*own, *names))
        names.append(name)
    return tuple(names)


def _other_content(path: str, label_names: list[str] | None = None) -> str | None:
    """Name something in a store that an output would not replace, and so would lose.

    An output replaces one array, one level, or one CF variable. With `label_names` it is a pyramid,
    and replaces all levels of the image and of those label images.
    """
    root, arrays, groups = None, [], [""]
    with contextlib.suppress(FormatError), library_errors(_UNREADABLE):
        root = open_root(path)
        arrays = _own_arrays(root, path)
        if label_names is not None and isinstance(root, zarr.Group) and _levels(root):
            labels = [each for name, each in _label_groups(root).items() if name in label_names]
            arrays = [array for image in (root, *labels) for array in _levels(image)]
            groups += [ome_zarr.LABELS, *(each.path for each in labels)]
    for key, _ in files_in(path):
        folder, _, name = key.rpartition("/")
        is_metadata = name in _METADATA_FILES and folder in groups
        if not (is_metadata or any(_owns(array, key) for array in arrays)):
            return f"{key!r}, which lies in it"
    if isinstance(root, zarr.Group) and root.attrs and not arrays:
        return "the attributes of the group"
    return None


def _levels(image: zarr.Group) -> list[ZarrArray]:
    found = map(image.get, ome_zarr.levels(image.attrs))
    return [each for each in found if isinstance(each, zarr.Array)]


def _label_groups(image: zarr.Group) -> dict[str, zarr.Group]:
    """Return the label images that an image lists, by name."""
    if not isinstance(labels := image.get(ome_zarr.LABELS), zarr.Group):
        return {}
    found = {name: labels.get(name) for name in ome_zarr.label_names(labels.attrs)}
    return {
        name: each
        for name, each in found.items()
        if isinstance(each, zarr.Group) and ome_zarr.levels(each.attrs)
    }


def _own_arrays(group: Node, path: str) -> list[ZarrArray]:
    """Return a bare array, an image's first level, or a group's only variable with coordinates."""
    if not isinstance(group, zarr.Group):
        return [group]
    names = ome_zarr.levels(group.attrs)[:1]
    if not names:
        arrays = {array.path: array for array in _arrays_under(group, path)}
        names = _data_variables(group, arrays)
        if len(names) != 1 or "/" in names[0] or not cf_zarr.is_variable(_member(arrays[names[0]])):
            return []
        names += cf_zarr.coordinates_of(names[0], _member(arrays[names[0]]), _group(group))
    return [array for array in map(group.get, names) if isinstance(array, zarr.Array)]


def _owns(array: ZarrArray, key: str) -> bool:
    """Tell whether a file of a store holds an array's metadata, or one of its chunks."""
    prefix = f"{array.path}/" if array.path else ""
    name = key.removeprefix(prefix)
    index = tuple(map(int, re.findall("[0-9]+", name)))[: array.ndim]
    is_chunk = len(index) == array.ndim and name == array.metadata.encode_chunk_key(index)
    return key.startswith(prefix) and (is_chunk or name in _METADATA_FILES)


def _create_dataset(
    output: StoreOutput, spec: ArraySpec, options: WriteOptions, note: Note
) -> Sink:
    """Write a bare array or, for a variable of a CF store, a group with its coordinates."""
    dataset = cf_zarr.dataset_for(spec, options, is_bare=False)
    held, tables = cf_zarr.holds(spec), [cf_zarr.FATES]
    if dataset.header.name:
        held, tables = held | cf_zarr.GROUP_HOLDS, [*tables, cf_zarr.VARIABLES]
    kind = "plain Zarr" if spec.coordinates else "Zarr"
    note_dropped(spec.leaving_out(*dataset.left_out), kind, note, held, tables=tables)
    sink = create_array(output, spec, dataset.header, options)
    if dataset.header.name:
        for name, (dimensions, values, attributes) in dataset.coordinates.items():
            fill = attributes.get(cf.FILL, math.nan if values.dtype.kind == "f" else None)
            written = cf_zarr.encoded(attributes, values.dtype)
            own = Header(name, tuple(map(str, dimensions)), written, fill)
            part = ArraySpec(values.shape, values.dtype.newbyteorder("="))
            whole = boxes.whole(values.shape)
            create_array(output, part, own, options).write(whole, values)
        listed = [dataset.header.name, *dataset.coordinates]
        zarr_images.put_group(output, dataset.group_attributes, listed=listed)
    return sink


def _check_type(spec: ArraySpec) -> None:
    if spec.dtype.char not in _TYPE_CODES:
        raise DTypeError(f"Zarr cannot hold {spec.dtype}", hint="write a .npy file instead")


def _open_store(path: str | os.PathLike[str], label_names: list[str] | None) -> StoreOutput:
    def is_replaceable(folder: str) -> bool:
        if format_of_store(folder) and (other := _other_content(folder, label_names)):
            raise FileError(
                f"replacing {os.fspath(path)} would lose {other}",
                hint="write to another store, or move that away first",
            )
        return is_store(folder)

    return StoreOutput(path, is_replaceable)


class _Zarr(Format):
    abilities = Abilities(Holds.NODATA, settings=("compression",), arrays=True, index_maps=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        path = stream.path
        assert path is not None
        with library_errors(_UNREADABLE):
            root = open_root(path)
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
        _check_type(spec)
        is_named_ome = output.path.rstrip("/").lower().endswith(ome_zarr.SUFFIX)
        if is_named_ome or spec.storage.flavor == ome_zarr.FLAVOR:
            try:
                return zarr_images.create_image(output, spec, options, note)
            except ShapeError:
                if is_named_ome:
                    raise
        return _create_dataset(output, spec, options, note)

    def whole_spec(self, stream: Stream) -> ArraySpec:
        assert stream.path is not None
        with library_errors(_UNREADABLE):
            if any(map(has_lost_chunks, _own_arrays(open_root(stream.path), stream.path))):
                raise FormatError("it has lost chunks")
        return super().whole_spec(stream)

    def open_output(self, path: str | os.PathLike[str]) -> StoreOutput:
        return _open_store(path, None)

    def plan_levels(
        self, path: str, spec: ArraySpec, options: WriteOptions, note: Note
    ) -> LevelPlan:
        _check_type(spec)
        return zarr_images.plan_levels(spec, options, note)

    def open_levels(self, path: str | os.PathLike[str], options: WriteOptions) -> StoreOutput:
        return _open_store(path, [name for name, _ in options.pyramid.label_images])

    def create_levels(
        self,
        output: Output,
        spec: ArraySpec,
        shapes: Sequence[boxes.Shape],
        options: WriteOptions,
        note: Note,
    ) -> list[LevelSink]:
        assert isinstance(output, StoreOutput)
        return zarr_images.create_levels(output, spec, shapes, options, note)

    def count_levels(self, path: str) -> int:
        with library_errors(_UNREADABLE):
            root = open_root(path)
            if not (isinstance(root, zarr.Group) and (levels := ome_zarr.levels(root.attrs))):
                return 0
            images = [root, *_label_groups(root).values()]
            arrays = [array for image in images for array in _levels(image)]
            is_whole = len(arrays) == len(levels) * len(images)
            return len(levels) * (is_whole and not any(map(has_lost_chunks, arrays)))

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        from tensortool.formats.fit import has_same_planes

        return has_same_planes(result, found)


FORMATS: dict[str, Format] = {"zarr": _Zarr()}
