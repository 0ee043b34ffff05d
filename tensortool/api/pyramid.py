"""Writing a pyramid: `tensortool.pyramid`, and the `PyramidWriter` that the command uses too."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from tensortool.api.apply import warn_of
from tensortool.api.arrays import is_lazy, masked_array_in, unwrap
from tensortool.api.files import check_settings, layout_names, read_options
from tensortool.backends.devices import is_on_gpu
from tensortool.core import arguments, boxes
from tensortool.core.axes import SLICES, SPATIAL_NAMES, Axis
from tensortool.core.boxes import Shape
from tensortool.core.nodata import NoData
from tensortool.core.pipeline import Access, ArraySource, Input, Pipeline, Step
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Device, Resources, check_memory, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError, FileError, OptionError, ShapeError, naming_file_in_errors
from tensortool.execute.bands.cascade import Cascade, Level
from tensortool.execute.bands.segments import independent_block
from tensortool.execute.pipelines import LOCAL, Execution, Executor
from tensortool.formats.format import PyramidOptions, ReadOptions, WriteOptions
from tensortool.formats.read import open_single
from tensortool.formats.registry import FormatEntry, output_format
from tensortool.formats.write import finishing_steps
from tensortool.ops.binding import bind
from tensortool.ops.operator import AxisOptions, Context
from tensortool.ops.pyramid import BoundPyramid, Halving, Pyramid
from tensortool.steps import nodata as masks
from tensortool.system.output import Output
from tensortool.system.streams import location

_PLANE = ("H", "W")
# One is written while the next is filled, and the further levels hold up to one more.
_SLABS_IN_MEMORY = 3


class PyramidWriter:
    """Plans the levels of one image for a format, and writes them. The pipeline gives level 0."""

    def __init__(
        self,
        pipeline: Pipeline,
        halving: Halving,
        path: str,
        format: FormatEntry,
        options: WriteOptions,
        resources: Resources,
    ) -> None:
        self._format, self._options, self._resources = format, options, resources
        self._halving, note = halving, resources.note
        pipeline = pipeline.then(*finishing_steps(pipeline.specs[0], None, format, options, note))
        plan = format.load().plan_levels(path, pipeline.specs[0], options, note)
        self._pipeline = pipeline.then(*plan.steps)
        is_free = plan.halves_slices and not (options.pyramid.chunks or options.pyramid.shards)
        if is_free and (depth := _affordable_depth(self._pipeline, plan.chunks, resources)):
            (stored,) = self._pipeline.specs
            thin = stored._replace(shape=(*stored.shape[:-3], depth, *stored.shape[-2:]))
            plan = format.load().plan_levels(path, thin, options, ignore)
            self._options = options._replace(pyramid=options.pyramid._replace(chunks=plan.chunks))
        axes = halving.axes if plan.halves_slices else _PLANE
        if halving.is_chosen and set(axes) != set(halving.axes):
            raise OptionError(f"the levels of a {format.name.upper()} halve H and W, and no other")
        (spec,) = self._pipeline.specs
        sides = [axis for axis, name in enumerate(spec.names or ()) if name in axes]

        self.levels: list[tuple[ArraySpec, tuple[Step, ...]]] = [(spec, ())]
        further = halving.levels(spec, axes, waits=plan.halves_slices)
        if (count := options.pyramid.levels) is None:
            while any(self.levels[-1][0].shape[axis] > plan.chunks[axis] for axis in sides):
                self.levels.append(next(further))
            return
        for level in itertools.islice(further, count - 1):
            # A label image must have as many levels as its image, however small it is.
            if level[0].shape == self.levels[-1][0].shape and not options.pyramid.label_name:
                raise ShapeError(
                    f"it cannot have {count} levels: level {len(self.levels) - 1} is one sample",
                    hint=f"give --levels {len(self.levels)} or fewer",
                )
            self.levels.append(level)

    def start(self, output: Output, executor: Executor) -> Execution:
        """Return the execution that fills an output, which the format's `open_levels` began."""
        specs = [spec for spec, _ in self.levels]
        if specs[0].storage.sidecars:
            from tensortool.formats.sidecars import write_sidecars

            specs[0] = write_sidecars(output, specs[0], self._format)
        shapes, resources = [spec.shape for spec in specs], self._resources
        made = self._format.load().create_levels(
            output, specs[0], shapes, self._options, resources.note
        )
        levels = [Level(*level, *stored) for level, stored in zip(self.levels, made, strict=True)]
        return executor.start(self._pipeline, [Cascade(levels, resources)], resources)

    def write_label_images(
        self, path: str, reading: ReadOptions, output: Output, executor: Executor
    ) -> None:
        """Give each label image of the input at `path` a pyramid of as many levels."""
        pyramid, resources = self._options.pyramid, self._resources
        # A label image may lack the axis of the channels.
        names = self.levels[0][0].names or ()
        space = len(set(names) & {*SPATIAL_NAMES, SLICES})
        chunks, shards = (given and given[-space:] for given in (pyramid.chunks, pyramid.shards))
        for name, key in pyramid.label_images:
            own = PyramidOptions(len(self.levels), chunks, shards, pyramid.ome_version, (), name)
            options = self._options._replace(pyramid=own, dtype=None)
            with open_single(path, reading._replace(key=key, nodata=None), resources.note) as input:
                pipeline, halving = _bind(Pyramid.of(labels=True), input, AxisOptions(), resources)
                halving = halving._replace(axes=self._halving.axes)
                writer = PyramidWriter(
                    pipeline, halving, output.path, self._format, options, resources
                )
                writer.start(output, executor).run()


def _affordable_depth(pipeline: Pipeline, chunks: Shape, resources: Resources) -> int | None:
    """Return the most slices that a chunk may have within memory, or None if `chunks` fit.

    If the input comes plane by plane, a whole layer of chunks is held until its last plane comes.
    """
    (spec,), depth = pipeline.specs, chunks[-3] if len(chunks) > 2 else 1
    unit = independent_block(pipeline, [], resources)
    if depth == 1 or unit[-3] >= depth:
        return None
    is_forward = pipeline.inputs[0].source.access is Access.FORWARD
    whole_chunks = map(min, boxes.rounded_up(unit[-2:], chunks[-2:]), spec.shape[-2:])
    plane = spec.shape[-2:] if is_forward else whole_chunks
    slice_bytes = math.prod((*unit[:-3], *plane)) * spec.dtype.itemsize
    most = max(resources.max_memory // _SLABS_IN_MEMORY // slice_bytes, unit[-3])
    return 1 << (most.bit_length() - 1) if most < depth else None


def with_label_images(options: WriteOptions, input: Input, axes: AxisOptions) -> WriteOptions:
    """Add the input's label images to a Zarr output, unless --slice or --layout moves the image."""
    if options.format != "zarr" or axes.layout or axes.slice:
        return options
    return options._replace(pyramid=options.pyramid._replace(label_images=input.label_images))


def _bind(
    operator: Pyramid, input: Input, axes: AxisOptions, resources: Resources
) -> tuple[Pipeline, Halving]:
    make_room = functools.partial(check_memory, max_memory=resources.max_memory)
    operator, input = operator.for_input(input, axes, make_room)
    bound = cast(BoundPyramid, bind(operator, input.spec, Context(axes)))
    for text in bound.notes:
        resources.note(text)
    return Pipeline((input.then(*bound.reading),), bound.steps), bound.halving


def pyramid(
    x: Any,
    path: str | os.PathLike[str],
    *,
    levels: int | None = None,
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    ome_version: Literal["0.4", "0.5"] | None = None,
    labels: bool | None = None,
    axes: Axis | Sequence[Axis] | None = None,
    layout: Iterable[str] | None = None,
    key: str | None = None,
    nodata: NoData | None = None,
    format: str | None = None,
    compression: int | None = None,
    keep_metadata: bool = False,
    max_memory: int = DEFAULT_MAX_MEMORY,
    device: Device = "auto",
    threads: int | None = None,
) -> list[tuple[int, ...]]:
    """Write an image with ever smaller copies of it, whole or not at all, and return their shapes.

    Each level halves the spatial axes of the one before, rounding up. Notes are warnings.

    Args:
        x: The path of a file or a store, which is read in parts; or an array, which may be `Named`.
        path: A `.zarr` store for OME-Zarr, `.ome.tif` for OME-TIFF, or `.tif` for a COG.
        levels: How many, with the full size. By default until one fits in a chunk.
        chunks: A chunk's or a tile's length on each stored axis, on each spatial one, or on all.
        shards: The same for the files of OME-Zarr 0.5, each of which then holds many chunks.
        ome_version: Of OME-Zarr. By default 0.5.
        labels: Whether the values are labels, which are voted on. By default the input tells.
        axes: The axes to halve. By default all spatial ones.
        layout: A name for each axis, as in "ZHW", instead of the input's own.
        key: The array to read, in a `.npz` file, a Zarr group or a TIFF's series.
        nodata: The value that marks holes, or "none", instead of the input's own.
        format: "zarr" or "tiff", if the suffix is not to choose.
        compression: From 0 (fast) to 9 (small).
        keep_metadata: Carry a picture's XMP and text.
        max_memory: The most bytes to hold.
        device: Where to compute: "auto", "cpu" or "cuda".
        threads: The most cores to use. By default all.
    """
    check_settings(compression)
    reading = read_options(key, nodata, keep_metadata, max_memory)._replace(threads=threads)
    max_memory, notes = reading.max_memory, list[str]()
    resources = Resources(device, threads, max_memory, notes.append)
    entry = output_format(os.fspath(path), format)
    shape = PyramidOptions.of(levels, chunks, shards, ome_version)
    options = WriteOptions(
        entry.name, compression=compression, threads=threads, max_memory=max_memory, pyramid=shape
    )
    choice = AxisOptions(layout_names(layout), arguments.axis_list(axes))
    operator = Pyramid.of(labels, keeps_nan=nodata == "none")
    source = location(os.fsdecode(x)) if isinstance(x, str | os.PathLike) else None
    with contextlib.ExitStack() as writing:
        with contextlib.ExitStack() as opened:
            if source is None:
                input = _array_input(x, reading)
            else:
                opened.enter_context(naming_file_in_errors(source))
                _check_apart(source, os.fspath(path))
                input = opened.enter_context(open_single(source, reading, resources.note))
            options = with_label_images(options, input, choice)
            first, halving = _bind(operator, input, choice, resources)
            writer = PyramidWriter(first, halving, os.fspath(path), entry, options, resources)
            output = writing.enter_context(entry.load().open_levels(path, options))
            writer.start(output, LOCAL).run()
            if source is not None:
                writer.write_label_images(source, reading, output, LOCAL)
        output.commit()
    warn_of(notes)
    return [spec.shape for spec, _ in writer.levels]


def _check_apart(source: str, path: str) -> None:
    """Refuse to replace the input, or a store that it lies in."""
    if Path(source).resolve().is_relative_to(Path(path).resolve()):
        raise FileError(f"{path} would replace it", hint="name another output")


def _array_input(x: Any, reading: ReadOptions) -> Input:
    (array, spec), masked = unwrap(x), masked_array_in(x)
    if is_on_gpu(array) or is_lazy(array):
        raise DTypeError(
            "a pyramid is made from a file, or from an array in the host's memory",
            hint="save this array first, and give its path",
        )
    if reading.key is not None:
        raise OptionError("`key` chooses among a file's arrays, but `x` is no path", "leave it out")
    if reading.nodata is not None:
        spec = masks.Declare(reading.nodata).describe(spec)
    if masked is not None:
        array, spec = masks.from_masked_array(masked, spec)
    return Input(ArraySource(np.asarray(array, spec.dtype), spec))
