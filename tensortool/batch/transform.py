"""One input's way through a job: open it, find its steps, write the results, and commit them."""

import functools
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from tensortool.batch.claiming import is_same_file
from tensortool.batch.job import Change, Files, Job, Outcome, Stages
from tensortool.batch.opened import OpenFiles
from tensortool.batch.placement import placement
from tensortool.batch.recipe import Recipe, read_size_from, recipe_for
from tensortool.core.pipeline import Input, Pipeline
from tensortool.core.resources import Loss, Resources
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, TensorToolError
from tensortool.execute.run import Executor, execute_in_stages
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import index_map_format, output_format
from tensortool.formats.writing import write

# Takes an input's arrays to their destination. It raises its failures.
Transform = Callable[[Job, Files, Resources, Executor], Stages]


def write_outputs(job: Job, files: Files, resources: Resources, executor: Executor) -> Stages:
    """The `Transform` that gives an input outputs of its own."""
    change, facts, count = None, None, 0
    with OpenFiles(job, files, resources) as opened:
        with opened.reading:
            for recipe, pipeline in pipelines(opened, resources):
                yield pipeline.nbytes
                result = yield from _write(pipeline, recipe, opened, resources, executor)
                if count == 0:
                    change, facts = Change.of(recipe.spec, result), facts_of(job, pipeline)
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
        outcome = Outcome.of_failure(files, error)
        for text in outcome.notes:
            note(text)
    return outcome._replace(notes=tuple(notes)) if notes else outcome


def pipelines(opened: OpenFiles, resources: Resources) -> Iterator[tuple[Recipe, Pipeline]]:
    """Give the job's steps for each array of the input. Run them before asking for the next."""
    job, files = opened.job, opened.files
    size_from = read_size_from(files.size_from, job) if files.size_from else None
    for input in opened.inputs(files.input):
        opened.check_room_for_another()
        recipe = recipe_for(job.operator, job.axes, input.spec, size_from)
        for text in recipe.notes:
            resources.note(text)
        inputs: tuple[Input, ...] = (input,)
        if files.indices_in:
            from tensortool.batch.index_maps import with_index_map

            inputs = with_index_map(input, opened, resources)
        draft = None
        if job.draft:
            from tensortool.batch.drafts import drafted

            draft = drafted(input, recipe, resources.note)
        if recipe.reading:
            inputs = tuple([each.then(*recipe.reading) for each in inputs])
        yield recipe, draft or Pipeline(inputs, recipe.steps, recipe.results)


def facts_of(job: Job, pipeline: Pipeline) -> dict[str, Any] | None:
    """Return what an input's line of the report says besides its shapes and types."""
    return placement(pipeline) if job.reports_placement else None


def _write(
    pipeline: Pipeline,
    recipe: Recipe,
    opened: OpenFiles,
    resources: Resources,
    executor: Executor,
) -> Generator[int, None, ArraySpec]:
    """Write all outputs of one array, and describe its values as they were before any shading."""
    job, files = opened.job, opened.files
    fallback = pipeline.inputs[0].format if job.mirrors and files.output != os.devnull else None
    format = output_format(files.output, job.write.format, fallback)
    options = _write_options(job.write, format.name, resources.threads, files.overlay)
    output = opened.output(files.output, format)
    indices = None
    if files.indices_out:
        from tensortool.batch.index_maps import check_layout

        check_layout(recipe, options.layout)
        indices = opened.output(files.indices_out, index_map_format(files.indices_out))
    yield pipeline.nbytes
    if files.peaks:
        from tensortool.batch.index_maps import write_table

        pipeline = write_table(pipeline, recipe, opened, resources, executor)
        executor = execute_in_stages
    written = yield from write(pipeline, output, format, options, resources, indices, executor)
    if options.shades:
        return pipeline.specs[0]._replace(dtype=np.dtype(options.dtype or recipe.spec.dtype))
    return written


@functools.lru_cache(maxsize=16)
def _write_options(
    options: WriteOptions, format: str, threads: int | None, overlay: str | None
) -> WriteOptions:
    return options._replace(format=format, threads=threads, overlay=overlay)
