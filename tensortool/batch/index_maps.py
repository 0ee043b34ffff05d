"""Index maps: finding the one that an unpool reads, and writing a pool's as a table of peaks."""

import contextlib
import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, cast

import numpy as np

from tensortool.batch.job import Files
from tensortool.core import boxes
from tensortool.core.axes import Names, spell_names
from tensortool.core.pipeline import Access, ArraySource, Input, Pipeline
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, ShapeError, TensorToolError, naming_file_in_errors
from tensortool.execute.pipelines import Executor, hold, read
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.raw import RawSource
from tensortool.formats.read import first_specs
from tensortool.formats.registry import is_stored
from tensortool.ops.operator import Bound
from tensortool.ops.unpool import check_index_map
from tensortool.steps.values import output_conversion
from tensortool.system.output import Output, write_errors
from tensortool.system.streams import STANDARD_STREAM, Stream, input_name

_ROWS_AT_ONCE = 1 << 14


def with_index_map(
    values: Input,
    files: Files,
    inputs: Callable[[str], Iterator[Input]],
    closing: contextlib.ExitStack,
    resources: Resources,
) -> tuple[Input, Input]:
    """Return values that can still be read, and the next index map of `inputs`."""
    path = files.indices_in
    assert path is not None
    if path == files.input:
        values = _spooled(values, closing, resources)
    elif not is_stored(files.input) and _may_be_from_same_pipe(path):
        # A pool puts its index map in place before it closes its end of the pipe.
        values = _spooled(values, closing, resources)
        if next(inputs(files.input), None) is not None:
            raise FormatError(
                f"it holds several arrays, but --indices {path} does not hold a map for each",
                hint="give both commands --indices -",
            )
    with naming_file_in_errors(f"--indices {input_name(path)}"):
        indices = next(inputs(path), None)
        if indices is None:
            raise FormatError(
                "it ends without an index map for these values",
                hint="give the pool the same --indices",
            )
    check_index_map(values.spec, indices.spec)
    return values, indices


def check_layout(bound: Bound, layout: Names | None) -> None:
    """Refuse a layout that reorders the pooled axes, over which an index is flat."""
    pooled = [bound.spec.names[axis] for axis in sorted(bound.axes)] if bound.spec.names else []
    if layout and set(pooled) <= set(layout) and pooled != sorted(pooled, key=layout.index):
        raise ShapeError(
            f"the index map is flat over {spell_names(tuple(pooled))}, so --output-layout "
            "must keep those in that order",
            hint="reorder them in the command before this one",
        )


def write_table(
    table: Output,
    pipeline: Pipeline,
    bound: Bound,
    options: WriteOptions,
    resources: Resources,
    executor: Executor,
) -> Pipeline:
    """Run a pool into memory and write --peaks. Return a pipeline of the values and indices."""
    if options.dtype and not options.draws:
        pooled = pipeline.specs[0]
        pipeline = pipeline.then(*output_conversion(pooled, np.dtype(options.dtype)))
    held = hold(pipeline, resources, executor)
    values, indices = (read(each, resources) for each in held.inputs)
    _write_peaks(table, values, indices, bound.spec, sorted(bound.axes))
    return held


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


def _write_peaks(
    output: Output, values: Array, indices: Array, pooled: ArraySpec, axes: Sequence[int]
) -> None:
    """Write a row for each cell: its position, its value, and where on `axes` its maximum lay."""
    labels = [(pooled.names and pooled.names[axis]) or axis for axis in range(values.ndim)]
    # The prefixes also keep a spreadsheet from taking a name for a formula.
    headings = [*(f"cell_{n}" for n in labels), "value", *(f"peak_{labels[a]}" for a in axes)]
    _write_rows(output, [headings])
    plane = [pooled.shape[axis] for axis in axes]
    for start in range(0, values.size, _ROWS_AT_ONCE):
        run = np.arange(start, min(start + _ROWS_AT_ONCE, values.size))
        # NumPy spells a float32 with the fewest digits that give it back.
        spelt = values.flat[run].astype(str if values.dtype.kind != "b" else np.uint8)
        cells, peaks = (
            np.unravel_index(run, values.shape),
            np.unravel_index(indices.flat[run], plane),
        )
        _write_rows(output, zip(*(each.tolist() for each in (*cells, spelt, *peaks)), strict=True))


def _write_rows(output: Output, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    output.write(text.getvalue().encode())
