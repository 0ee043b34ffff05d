"""One input's way through a job: open it, find its steps, write the results, and commit them."""

import functools
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from tensortool.batch.claims import is_same_file
from tensortool.batch.companions import read_size_from
from tensortool.batch.job import Change, Files, Job, Outcome, Stages
from tensortool.batch.opened import OpenFiles
from tensortool.core.pipeline import Input, Pipeline, result_of
from tensortool.core.resources import Loss, Resources, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, TensorToolError, naming_file_in_errors
from tensortool.execute.pipelines import Executor, execute_in_stages
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import Format, index_map_format, output_format
from tensortool.formats.write import write
from tensortool.ops.operator import Bound, bind
from tensortool.ops.prepare import placement
from tensortool.system.streams import input_name

# Takes an input's arrays to their destination. It raises its failures.
Transform = Callable[[Job, Files, Resources, Executor], Stages]


def write_outputs(job: Job, files: Files, resources: Resources, executor: Executor) -> Stages:
    """The `Transform` that gives an input outputs of its own."""
    change, facts, count = None, None, 0
    with OpenFiles(job, files, resources) as opened:
        with opened.reading:
            for bound, pipeline in pipelines(opened, resources):
                yield pipeline.nbytes
                if files.has_outputs and (done := _as_finished(pipeline, bound, opened)):
                    return done
                result = yield from _write(pipeline, bound, opened, resources, executor)
                if count == 0:
                    change, facts = Change.of(bound.spec, result), facts_of(job, pipeline)
                count += 1
        yield 0
        opened.commit()
    return Outcome(files, change=change, arrays=count, is_shaded=job.write.shades, facts=facts)


def transform_file(
    job: Job,
    files: Files,
    resources: Resources,
    executor: Executor,
    transform: Transform = write_outputs,
) -> Stages:
    """With a job, the `Work` of a batch: it gathers a transform's notes and failure.

    Only a closed pipe is raised.
    """
    notes: dict[str, None] = {}

    def note(text: str) -> None:
        if isinstance(text, Loss) and job.may_replace and is_same_file(files.output, files.input):
            raise FileError(
                f"replacing it would lose a part of it: {text}", hint="name another output"
            )
        notes[text] = None
        resources.note(text)

    try:
        with naming_file_in_errors(input_name(files.input)):
            outcome = yield from transform(job, files, resources._replace(note=note), executor)
    except TensorToolError as error:
        outcome = Outcome(files, error)
    return outcome._replace(notes=tuple(notes)) if notes else outcome


def pipelines(opened: OpenFiles, resources: Resources) -> Iterator[tuple[Bound, Pipeline]]:
    """Give the job's steps for each array of the input. Run them before asking for the next."""
    job, files = opened.job, opened.files
    size_from = read_size_from(files.size_from, job) if files.size_from else None
    for input in opened.inputs(files.input):
        opened.check_room_for_another()
        if opened.replaces_input and (parts := input.spec.left_out):
            resources.note(Loss(f"left out of the output: {', '.join(parts)}"))
        bound = bind(job.operator, job.axes, input.spec, size_from)
        for text in bound.notes:
            resources.note(text)
        inputs: tuple[Input, ...] = (input,)
        if files.indices_in:
            from tensortool.batch.index_maps import with_index_map

            inputs = with_index_map(input, opened, resources)
        draft = None
        if job.draft:
            from tensortool.ops.draft import drafted

            draft = drafted(input, bound, resources.note)
        if bound.reading:
            inputs = tuple([each.then(*bound.reading) for each in inputs])
        yield bound, draft or Pipeline(inputs, bound.steps, bound.results)


def facts_of(job: Job, pipeline: Pipeline) -> dict[str, Any] | None:
    """Return what an input's line of the report says besides its shapes and types."""
    return placement(pipeline) if job.reports_placement else None


def finished(job: Job, files: Files) -> bool:
    """For --dry-run: tell whether an input's outputs are done, and raise if they would fail it."""
    with (
        naming_file_in_errors(input_name(files.input)),
        OpenFiles(job, files, Resources()) as opened,
        opened.reading,
    ):
        bound, pipeline = next(pipelines(opened, Resources()))
        return _as_finished(pipeline, bound, opened) is not None


def _as_finished(pipeline: Pipeline, bound: Bound, opened: OpenFiles) -> Outcome | None:
    """Return the outcome of an input whose outputs an earlier run has finished, if one has."""
    from tensortool.batch import resume
    from tensortool.formats.write import _finishing_steps

    job, files = opened.job, opened.files
    outputs = [path for path in files.written if path != os.devnull]
    if any(resume.is_outdated(path, files.read) for path in outputs):
        return None
    format, options = _output_format(pipeline, opened, None)
    specs = pipeline.specs
    (result,) = result_of(_finishing_steps(specs[0], None, format, options, ignore), specs[:1])
    if files.output != os.devnull and not resume.holds_result(
        files.output, format, result, options
    ):
        return None
    if files.indices_out:
        from tensortool.formats.write import _following_layout

        (indices,) = result_of(_following_layout(specs[1], options), specs[1:])
        exact = index_map_format(files.indices_out)
        if not resume.holds_result(files.indices_out, exact, indices, WriteOptions()):
            return None
    if files.peaks and not resume.holds_table(files.peaks, specs[0].size):
        return None
    change = Change.of(bound.spec, _before_shading(pipeline, bound, options) or result)
    return Outcome(files, skipped=True, change=change, facts=facts_of(job, pipeline))


def _output_format(
    pipeline: Pipeline, opened: OpenFiles, threads: int | None
) -> tuple[Format, WriteOptions]:
    job, files = opened.job, opened.files
    fallback = pipeline.inputs[0].format if job.mirrors and files.output != os.devnull else None
    format = output_format(files.output, job.write.format, fallback)
    return format, _write_options(job.write, format.name, threads, files.overlay)


def _before_shading(pipeline: Pipeline, bound: Bound, options: WriteOptions) -> ArraySpec | None:
    if not options.shades:
        return None
    return pipeline.specs[0]._replace(dtype=np.dtype(options.dtype or bound.spec.dtype))


def _write(
    pipeline: Pipeline,
    bound: Bound,
    opened: OpenFiles,
    resources: Resources,
    executor: Executor,
) -> Generator[int, None, ArraySpec]:
    """Write all outputs of one array, and describe its values as they were before any shading."""
    files = opened.files
    format, options = _output_format(pipeline, opened, resources.threads)
    output = opened.output(files.output, format)
    indices = None
    if files.indices_out:
        from tensortool.batch.index_maps import check_layout

        check_layout(bound, options.layout)
        indices = opened.output(files.indices_out, index_map_format(files.indices_out))
    yield pipeline.nbytes
    if files.peaks:
        from tensortool.batch.index_maps import write_table

        pipeline = write_table(pipeline, bound, opened, resources, executor)
        executor = execute_in_stages
    written = yield from write(pipeline, output, format, options, resources, indices, executor)
    return _before_shading(pipeline, bound, options) or written


@functools.lru_cache(maxsize=16)
def _write_options(
    options: WriteOptions, format: str, threads: int | None, overlay: str | None
) -> WriteOptions:
    return options._replace(format=format, threads=threads, overlay=overlay)
