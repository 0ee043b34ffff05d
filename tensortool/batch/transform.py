"""One input's way through a job: open it, find its steps, write the results, and commit them."""

import functools
import time
from typing import NamedTuple, cast

import numpy as np

from tensortool.batch.companions import read_size_from, with_index_map
from tensortool.batch.job import Change, Files, Job, Outcome
from tensortool.batch.opened import OpenFiles
from tensortool.core.axes import Names, spell_names
from tensortool.core.pipeline import Pipeline, Step, result_of
from tensortool.core.resources import Resources
from tensortool.core.spec import ArraySpec
from tensortool.errors import ShapeError, TensorToolError
from tensortool.execute.run import Executor, execute, hold, read
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.registry import index_map_format, output_format
from tensortool.formats.writing import write
from tensortool.ops.adaptive_max_pool import Pool
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.operator import Operator
from tensortool.ops.pointwise import Convert
from tensortool.ops.reshape import Rename


def transform_file(
    job: Job, files: Files, resources: Resources, executor: Executor = execute
) -> Outcome:
    """Transform every array of an input. A failure is returned; only a closed pipe is raised."""
    started = time.perf_counter()
    notes: dict[str, None] = {}

    def note(text: str) -> None:
        notes[text] = None
        resources.note(text)

    try:
        with naming_file_in_errors(input_name(files.input)):
            outcome = _transform_arrays(job, files, resources._replace(note=note), executor)
    except TensorToolError as error:
        outcome = Outcome(files, error)
        if files.is_optional:
            note(f"left out {error}")
            outcome = Outcome(files, skipped=True)
    return outcome._replace(notes=tuple(notes), seconds=time.perf_counter() - started)


def _transform_arrays(job: Job, files: Files, resources: Resources, executor: Executor) -> Outcome:
    size_from = read_size_from(files.size_from, job.read) if files.size_from else None
    first, count = None, 0
    with OpenFiles(job, files, resources.note) as opened:
        for input in opened.inputs(files.input):
            opened.check_room_for_another()
            planned = _plan(job.operator, job.axes, input.spec, size_from)
            for text in planned.notes:
                resources.note(text)
            inputs = with_index_map(input, opened, resources) if files.indices_in else (input,)
            pipeline = Pipeline(
                tuple([each.then(*planned.reading) for each in inputs]), planned.steps
            )
            before, after = planned.spec, _write(pipeline, planned, opened, resources, executor)
            first = first or Change(before.shape, str(before.dtype), after.shape, str(after.dtype))
            count += 1
        opened.commit()
    return Outcome(files, change=first, arrays=count, is_shaded=job.write.shades)


class _Planned(NamedTuple):
    # The steps that name and slice an input, and what they leave of it.
    reading: tuple[Step, ...]
    spec: ArraySpec
    # With its axes and sizes settled.
    operator: Operator
    steps: tuple[Step, ...]
    notes: tuple[str, ...]


@functools.lru_cache(maxsize=256, typed=True)
def _plan(
    operator: Operator, options: AxisOptions, stored: ArraySpec, size_from: ArraySpec | None
) -> _Planned:
    """Cached, because the files of a directory and the arrays of a stream share a few specs."""
    notes: list[str] = []
    reading = options.reading_steps(stored)
    (spec,) = result_of(reading, (stored,))
    options.note_transformed_channels(stored.names, notes.append)
    operator, names = operator.for_file(spec, options, size_from, notes.append)
    if names != spec.names:
        reading, spec = (*reading, Rename(names)), spec._replace(names=names)
    return _Planned(reading, spec, operator, operator.steps(spec), tuple(notes))


def _write(
    pipeline: Pipeline,
    planned: _Planned,
    opened: OpenFiles,
    resources: Resources,
    executor: Executor,
) -> ArraySpec:
    """Write all outputs of one array, and describe its values as they were before any shading."""
    job, files = opened.job, opened.files
    fallback = pipeline.inputs[0].format if job.mirrors else None
    format = output_format(files.output, job.write.format, fallback)
    options, output = job.write._replace(format=format.name), opened.output(files.output, format)
    indices = None
    if files.indices_out:
        _check_pooled_order(planned, options.layout)
        indices = opened.output(files.indices_out, index_map_format(files.indices_out))
    if files.peaks:
        from tensortool.formats.peaks import write_peaks

        table = opened.output(files.peaks, None)
        if options.dtype and not options.shades:
            pipeline = pipeline.then(Convert(np.dtype(options.dtype)))
        held, executor = hold(pipeline, resources, executor).inputs, execute
        values, index_map = (read(each, resources) for each in held)
        write_peaks(table, values, index_map, planned.spec, _pooled_axes(planned))
        pipeline = Pipeline(held if indices else held[:1])
    written = write(pipeline, output, options, resources, indices, executor)
    if options.shades:
        return pipeline.specs[0]._replace(dtype=np.dtype(options.dtype or planned.spec.dtype))
    return written


def _pooled_axes(planned: _Planned) -> tuple[int, ...]:
    return tuple(sorted(cast("tuple[int, ...]", cast(Pool, planned.operator).axes)))


def _check_pooled_order(planned: _Planned, layout: Names | None) -> None:
    """An index is flat over the pooled axes in their order, so it would point elsewhere."""
    pooled = (
        [planned.spec.names[axis] for axis in _pooled_axes(planned)] if planned.spec.names else []
    )
    if layout and set(pooled) <= set(layout) and pooled != sorted(pooled, key=layout.index):
        raise ShapeError(
            f"the index map is flat over {spell_names(tuple(pooled))}, so --output-layout "
            "must keep those in that order",
            hint="reorder them in the command before this one",
        )
