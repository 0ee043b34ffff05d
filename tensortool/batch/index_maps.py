"""The index map of a job: finding it for an unpool, and what a pool makes of it."""

import contextlib
import os
from typing import BinaryIO, cast

import numpy as np

from tensortool.batch.opened import OpenFiles
from tensortool.batch.recipe import Recipe
from tensortool.core import boxes
from tensortool.core.axes import Names, spell_names
from tensortool.core.memory import ArraySource
from tensortool.core.pipeline import Access, Input, Pipeline
from tensortool.core.resources import Resources
from tensortool.errors import FormatError, ShapeError, TensorToolError
from tensortool.execute.run import Executor, hold, read
from tensortool.formats.arrays.raw import RawSource
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.io.output import write_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import STANDARD_STREAM, ReadOptions
from tensortool.formats.peaks import write_peaks
from tensortool.formats.reading import first_specs
from tensortool.formats.registry import is_stored
from tensortool.ops.adaptive_max_pool import Pool
from tensortool.ops.pointwise import output_conversion
from tensortool.ops.unpool import check_index_map


def with_index_map(values: Input, opened: OpenFiles, resources: Resources) -> tuple[Input, Input]:
    """Return values that can still be read, and the next index map."""
    files, path = opened.files, opened.files.indices_in
    assert path is not None
    if path == files.input:
        values = _spooled(values, opened.reading, resources)
    elif not is_stored(files.input) and _may_be_from_same_pipe(path):
        # A pool puts its index map in place before it closes its end of the pipe.
        values = _spooled(values, opened.reading, resources)
        if next(opened.inputs(files.input), None) is not None:
            raise FormatError(
                f"it holds several arrays, but --indices {path} does not hold a map for each",
                hint="give both commands --indices -",
            )
    with naming_file_in_errors(f"--indices {input_name(path)}"):
        indices = next(opened.inputs(path), None)
        if indices is None:
            raise FormatError(
                "it ends without an index map for these values",
                hint="give the pool the same --indices",
            )
    check_index_map(values.spec, indices.spec)
    return values, indices


def check_layout(recipe: Recipe, layout: Names | None) -> None:
    """Refuse a layout that reorders the pooled axes, over which an index is flat."""
    pooled = [recipe.spec.names[axis] for axis in _pooled_axes(recipe)] if recipe.spec.names else []
    if layout and set(pooled) <= set(layout) and pooled != sorted(pooled, key=layout.index):
        raise ShapeError(
            f"the index map is flat over {spell_names(tuple(pooled))}, so --output-layout "
            "must keep those in that order",
            hint="reorder them in the command before this one",
        )


def write_table(
    pipeline: Pipeline,
    recipe: Recipe,
    opened: OpenFiles,
    resources: Resources,
    executor: Executor,
) -> Pipeline:
    """Run a pool into memory and write --peaks. Return a pipeline of what else is wanted."""
    files, options = opened.files, opened.job.write
    assert files.peaks is not None
    table = opened.output(files.peaks, None)
    if options.dtype and not options.shades:
        pooled = pipeline.specs[0]
        pipeline = pipeline.then(*output_conversion(pooled, np.dtype(options.dtype)))
    held = hold(pipeline, resources, executor).inputs
    values, indices = (read(each, resources) for each in held)
    write_peaks(table, values, indices, recipe.spec, _pooled_axes(recipe))
    return Pipeline(held if files.indices_out else held[:1])


def _pooled_axes(recipe: Recipe) -> tuple[int, ...]:
    return tuple(sorted(cast("tuple[int, ...]", cast(Pool, recipe.operator).axes)))


def _may_be_from_same_pipe(path: str) -> bool:
    """Tell whether a pool could still be writing this file, which gets one map and no more."""
    if not is_stored(path):
        return path != STANDARD_STREAM and not os.path.exists(path)
    with contextlib.suppress(TensorToolError):
        return len(first_specs(path, ReadOptions(), 2)) == 1
    return True


def _spooled(input: Input, closing: contextlib.ExitStack, resources: Resources) -> Input:
    """Take an array out of its pipe: into memory or, if it is large, into a temporary file."""
    source, spec = input.source, input.source.spec
    if source.access is not Access.FORWARD:
        return input
    whole = boxes.whole(spec.shape)
    if spec.nbytes <= resources.flight_bytes:
        return input._replace(source=ArraySource(source.read(whole), spec))
    import tempfile

    with write_errors(tempfile.gettempdir()):
        file = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        band = boxes.block_of(spec.shape, resources.band_bytes // spec.dtype.itemsize)
        for box in boxes.cover(whole, band):
            file.write(source.read(box).data)
        file.flush()
    stream = Stream(cast(BinaryIO, file), spec.nbytes)
    return input._replace(source=RawSource(stream, 0, spec, spec.dtype))
