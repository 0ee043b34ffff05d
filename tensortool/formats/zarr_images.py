"""Writing an OME-Zarr image: its group, and one level or a pyramid."""

import contextlib
import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Input, Sink
from tensortool.core.resources import Note, check_memory, ignore
from tensortool.core.spec import ArraySpec, Channel
from tensortool.errors import OptionError
from tensortool.formats import cf_zarr, ome_zarr
from tensortool.formats.format import LevelPlan, LevelSink, WriteOptions
from tensortool.formats.metadata import note_dropped
from tensortool.formats.raw import TransposedSink
from tensortool.formats.zarr_chunks import (
    Layout,
    ZarrSource,
    create_array,
    default_chunks,
    open_root,
)
from tensortool.steps.shape import Transpose
from tensortool.system.output import write_errors
from tensortool.system.store import StoreOutput, put

METADATA = "zarr.json"
_COLORS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}


def plan_levels(spec: ArraySpec, options: WriteOptions, note: Note) -> LevelPlan:
    order, names = ome_zarr.arrange(spec, note)
    transpose = Transpose(order)
    chunks, _ = _cutting(transpose.result((spec,))[0], names, options)
    return LevelPlan(() if transpose.changes_nothing else (transpose,), chunks, halves_slices=True)


def create_image(output: StoreOutput, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    """Begin an image of one level, whose axes may be in any order."""
    transpose = Transpose(ome_zarr.arrange(spec, note)[0])
    (stored,) = transpose.result((spec,))
    sink = create_levels(output, stored, [stored.shape], options, note)[0].sink
    return sink if transpose.changes_nothing else TransposedSink(sink, spec, transpose.order)


def create_levels(
    output: StoreOutput, spec: ArraySpec, shapes: Sequence[Shape], options: WriteOptions, note: Note
) -> list[LevelSink]:
    """Begin an image whose axes are in the stored order, or a label image in its group of those."""
    _, names = ome_zarr.arrange(spec, ignore)
    pyramid, folder = options.pyramid, PurePosixPath()
    version = pyramid.ome_version or ome_zarr.VERSION
    zarr_format = 3 if version == ome_zarr.VERSION else 2
    if pyramid.label_name:
        spec, folder = spec._replace(is_labels=True), folder / ome_zarr.LABELS / pyramid.label_name
    if pyramid.label_images:
        spec = spec._replace(left_out=tuple(n for n in spec.left_out if n != ome_zarr.ITS_LABELS))
        listed = {ome_zarr.LABELS: [name for name, _ in pyramid.label_images]}
        put_group(output, ome_zarr.versioned(listed, version), ome_zarr.LABELS, zarr_format)
    dataset = cf_zarr.dataset_for(spec, options, is_bare=True)
    held, tables = ome_zarr.HOLDS | cf_zarr.holds(spec), [ome_zarr.FATES, cf_zarr.FATES]
    rest = spec._replace(palette=None) if ome_zarr.holds_palette(spec) else spec
    note_dropped(rest.leaving_out(*dataset.left_out), "OME-Zarr", note, held, tables=tables)
    shown = _in_own_colors(spec) if shapes[1:] else spec
    attributes = ome_zarr.attributes_for(shown, names, shapes, version)
    put_group(output, attributes, str(folder), zarr_format)
    chunks, shards = _cutting(spec, names, options)
    sinks = []
    for number, shape in enumerate(shapes):
        level, name = spec._replace(shape=shape), str(folder / str(number))
        # A chunk that is larger than its level would be mostly padding.
        own = tuple(max(min(extent, n), 1) for extent, n in zip(chunks, shape, strict=True))
        files = shards and boxes.rounded_up(tuple(map(min, shards, shape)), own)
        header = dataset.header._replace(name=name, dimensions=names)
        sink = create_array(output, level, header, options, Layout(own, files, zarr_format))
        sinks.append(LevelSink(sink, functools.partial(_read_back, str(output.root / name), level)))
    return sinks


def _in_own_colors(spec: ArraySpec) -> ArraySpec:
    """Have a viewer show a picture's channels in red, green and blue, and not in its own choice."""
    axis = spec.axis_named("C")
    if axis is None or spec.shape[axis] != len(_COLORS) or spec.dtype != np.uint8 or spec.color:
        return spec
    channels = spec.channels or map(Channel, _COLORS)
    colored = (each._replace(color=each.color or _COLORS.get(each.role or "")) for each in channels)
    return spec._replace(channels=tuple(colored))


def _cutting(
    spec: ArraySpec, names: tuple[str, ...], options: WriteOptions
) -> tuple[Shape, Shape | None]:
    """Return the chunks and the shards of the first level."""
    space = [axis for axis, name in enumerate(names) if name in ome_zarr.SPACE]
    chunks, shards = (options.pyramid.lengths(each, names, space) for each in ("chunks", "shards"))
    # A viewer shows one time point and a few channels, and should read no others.
    if chunks is None:
        most = tuple(n if axis in space else 1 for axis, n in enumerate(spec.shape))
        chunks = default_chunks(spec._replace(shape=most), options)
        chunks = tuple(map(_dividing, chunks, shards)) if shards else chunks
    elif any(extent > 1 for axis, extent in enumerate(chunks) if axis not in space):
        raise OptionError(
            f"a chunk holds one time point and one channel, but {chunks} is for {','.join(names)}",
            hint="give the lengths in that order, or only those of the spatial axes",
        )
    if shards and boxes.rounded_up(shards, chunks) != shards:
        raise OptionError(f"shards of {shards} are not made of whole chunks of {chunks}")
    size = math.prod(map(min, shards or chunks, spec.shape)) * spec.dtype.itemsize
    check_memory("one shard" if shards else "one chunk", size, options.max_memory)
    return chunks, shards


def _dividing(extent: int, length: int) -> int:
    """Return the longest chunk, of no more than this extent, that fills a shard."""
    return next(n for n in range(min(extent, length), 0, -1) if length % n == 0)


@contextlib.contextmanager
def _read_back(path: str, spec: ArraySpec) -> Iterator[Input]:
    array: Any = open_root(path)
    reopen = functools.partial(_read_back, path, spec)
    yield Input(ZarrSource(array, spec, threads=1), reopen=reopen)


def put_group(
    output: StoreOutput,
    attributes: dict[str, Any],
    folder: str = "",
    zarr_format: int = 3,
    listed: Iterable[str] = (),
) -> None:
    """Write a group. xarray warns unless that repeats the metadata of the `listed` members."""
    group: dict[str, Any] = {"zarr_format": zarr_format}
    with write_errors(output.path):
        if zarr_format == 2:
            files = {".zgroup": group, ".zattrs": attributes}
        else:
            files = {METADATA: group | {"node_type": "group", "attributes": attributes}}
        if members := {n: json.loads((output.root / n / METADATA).read_bytes()) for n in listed}:
            inline = {"kind": "inline", "must_understand": False, "metadata": members}
            files[METADATA]["consolidated_metadata"] = inline
        for name, content in files.items():
            text = json.dumps(content, indent=2)
            put(output.root, str(PurePosixPath(folder, name)), memoryview(text.encode()))
