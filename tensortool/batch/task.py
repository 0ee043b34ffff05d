"""One input's way through a job: from opening it to putting its outputs in place."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensortool.batch.claims import is_same_file
from tensortool.batch.job import Change, Files, Job, Outcome, OutputKind, beside
from tensortool.batch.outputs import make_folder
from tensortool.core.pipeline import Input, Pipeline
from tensortool.core.resources import Loss, Resources, check_memory
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, TensorToolError, naming_file_in_errors
from tensortool.execute.pipelines import LOCAL, Execution, Executor
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import (
    FormatEntry,
    index_map_format,
    output_format,
)
from tensortool.formats.write import start_writing, written_specs
from tensortool.ops.binding import bind
from tensortool.ops.operator import Bound, Context
from tensortool.system.output import Output

PHASES = ("open", "create", "compute", "write", "commit")


class Task:
    """The work on one input, as a method for each of `PHASES`. `advance` calls them."""

    # Set by `open`, for the array that is being worked on. A stream may have more.
    bound: Bound
    pipeline: Pipeline
    _execution: Execution

    def __init__(self, job: Job, files: Files, resources: Resources, executor: Executor) -> None:
        self.job, self.files, self.executor = job, files, executor
        self.resources = resources._replace(note=self.note)
        self.is_over, self.seconds = False, 0.0
        # Closed before the commit: that notices a changed input, and Windows cannot replace an
        # open file.
        self.reading = contextlib.ExitStack()
        self._tell = resources.note
        self._notes: dict[str, None] = {}
        # The fields of its outcome that are known so far.
        self._report: dict[str, Any] = {}
        self._inputs: dict[str, Iterator[Input]] = {}
        self._outputs: dict[str, Output] = {}
        self._reference: ArraySpec | None = None
        # Then the output is all that is left, so it keeps the metadata and is synced.
        self._in_place = job.replaces_inputs and is_same_file(files.output, files.input)

    def open(self) -> None:
        """Read the input's header, and bind the operator to it. A finished input ends here."""
        if self.files.reference:
            from tensortool.batch.companions import read_reference

            self._reference = read_reference(self.files.reference, self.job)
        self._bind(next(self.inputs(self.files.input)))
        if self.files.has_outputs and self._is_done_already():
            self._report["skipped"] = self.is_over = True
        self.is_over |= self.job.only_checks

    def create(self) -> None:
        """Begin the outputs, or refuse a result that they cannot hold."""
        files, pipeline, executor, indices = self.files, self.pipeline, self.executor, None
        format, options = self._output_format()
        output = self.output(files.output, format)
        if files.old_sidecars:
            output.stale_sidecars = beside(files.output, files.old_sidecars)
        if files.indices_out:
            from tensortool.batch.index_maps import check_layout

            check_layout(self.bound, options.layout)
            indices = self.output(files.indices_out, index_map_format(files.indices_out))
        if files.peaks:
            from tensortool.batch.index_maps import write_table

            table = self.output(files.peaks, None)
            pipeline = write_table(table, pipeline, self.bound, options, self.resources, executor)
            pipeline, executor = Pipeline(pipeline.inputs[: 2 if indices else 1]), LOCAL
        self._execution, written = start_writing(
            pipeline, output, format, options, self.resources, indices, executor
        )
        self._describe(written)

    def compute(self) -> None:
        """Read the input and work on it at once, while the processor's cache still holds it."""
        self._execution.compute()

    def write(self) -> None:
        """Write the result, and then those of any further arrays in the input."""
        self._execution.write()
        for input in self.inputs(self.files.input):
            self._check_room_for_another()
            self._bind(input)
            self.create()
            self._execution.run()
        self.reading.close()

    def commit(self) -> None:
        """Put the outputs in place, the values last, so that they never exist without the rest."""
        files, outputs = self.files, self._outputs
        if files.peaks:
            outputs[files.peaks].commit()
        indices = outputs[files.indices_out] if files.indices_out else None
        outputs[files.output].commit(indices, in_place=self._in_place)

    def fail(self, error: Exception) -> None:
        """End the task with an error that names its input. A closed pipe ends the whole job."""
        self.is_over = True
        try:
            with naming_file_in_errors(self.files.label), self.reading:
                raise error
        except TensorToolError as failure:
            self._report = {"error": failure}

    def close(self) -> Outcome:
        """Close the files, discard any output that is not committed, and say how it went."""
        for output in self._outputs.values():
            output.__exit__()
        with contextlib.suppress(TensorToolError):  # if it is still open, no result came of it
            self.reading.close()
        outcome = Outcome(
            self.files, notes=tuple(self._notes), seconds=self.seconds, **self._report
        )
        # Its parts refer back to `note`, so they would stay in memory until the next collection.
        vars(self).clear()
        return outcome

    @property
    def nbytes(self) -> int:
        """The most that it may hold between two phases."""
        if self.is_over:
            return 0
        write = self.job.write
        converted = 8 * self.pipeline.specs[0].size if write.dtype or write.draws else 0
        return self.pipeline.nbytes + converted

    def note(self, text: str) -> None:
        if self._in_place and isinstance(text, Loss):
            raise FileError(
                f"replacing it would lose a part of it: {text}", hint="name another output"
            )
        self._notes[text] = None
        self._tell(text)

    def inputs(self, path: str) -> Iterator[Input]:
        """Give the remaining arrays of a file or a pipe, which is opened on first use."""
        if path not in self._inputs:
            is_input = path == self.files.input
            in_place, sidecars = self._in_place and is_input, self.files.sidecars * is_input
            options = _read_options(self.job.read, self.resources.threads, in_place, sidecars)
            self._inputs[path] = self.reading.enter_context(open_input(path, options, self.note))
        return self._inputs[path]

    def output(self, path: str, format: FormatEntry | None) -> Output:
        """Return an output, which is begun on first use. With no format, it is text."""
        if path not in self._outputs:
            begin = self._opener(format) if format else functools.partial(Output, is_text=True)
            try:
                self._outputs[path] = begin(path)
            except FileError:
                # Trying first spares all but the first file of a folder a look at that folder.
                if self.job.kind is not OutputKind.DIRECTORY:
                    raise
                make_folder(os.path.dirname(path))
                self._outputs[path] = begin(path)
        return self._outputs[path]

    def _opener(self, format: FormatEntry) -> Callable[[str], Output]:
        return format.load().open_output

    def _bind(self, input: Input) -> None:
        """Find the job's steps for one array of the input."""
        job = self.job
        if self._in_place and (parts := input.spec.left_out):
            self.note(Loss(f"left out of the output: {', '.join(parts)}"))
        operator = job.operator
        if job.choose:
            operator, input = job.choose(input, job.axes, self._make_room)
        may_draft = job.draft if input.levels else job.drafts_jpegs and input.draft is not None
        levels = tuple(filter(None, input.levels())) if may_draft and input.levels else None
        context = Context(
            job.axes,
            is_command=True,
            reference=self._reference,
            may_draft=may_draft,
            levels=levels,
            frame=self.files.frame,
        )
        self.bound = bound = bind(operator, input.spec, context)
        for text in bound.notes:
            self.note(text)
        if input.draft and bound.draft:
            input = input.draft(bound.draft.key)
        inputs: tuple[Input, ...] = (input,)
        if self.files.indices_in:
            from tensortool.batch.index_maps import with_index_map

            inputs = with_index_map(input, self.files, self.inputs, self.reading, self.resources)
        if bound.reading:
            inputs = tuple([each.then(*bound.reading) for each in inputs])
        self.pipeline = Pipeline(inputs, bound.steps, bound.results)

    def _make_room(self, what: str, nbytes: int) -> None:
        """Wait for the memory of what is read early, and of a result of its size."""
        check_memory(what, nbytes, self.resources.max_memory)
        self.executor.reserve(2 * nbytes)

    def _describe(self, result: ArraySpec) -> None:
        """Count an array, and keep what the report says of the first."""
        job, report = self.job, self._report
        report["arrays"] = report.get("arrays", 0) + 1
        if report["arrays"] > 1:
            return
        if job.write.draws:
            dtype = np.dtype(job.write.dtype or self.bound.spec.dtype)
            result, report["is_drawn"] = self.pipeline.specs[0]._replace(dtype=dtype), True
        report["change"] = Change.of(self.bound.spec, result)
        if job.reports_placement:
            report["facts"] = self.bound.placement()

    def _is_done_already(self) -> bool:
        from tensortool.batch.resume import is_done

        format, options = self._output_format()
        results = written_specs(self.pipeline.specs, format, options)
        if not is_done(self.files, results, self.pipeline.specs[0].size, format, options):
            return False
        self._describe(results[0])
        return True

    def _output_format(self) -> tuple[FormatEntry, WriteOptions]:
        job, files = self.job, self.files
        is_namesake = job.kind is OutputKind.DIRECTORY and files.output != os.devnull
        fallback = self.pipeline.inputs[0].format if is_namesake else None
        format = output_format(files.output, job.write.format, fallback)
        options = _write_options(job.write, format.name, self.resources.threads)
        if files.overlay:
            from tensortool.batch.companions import Photograph

            reading = job.read._replace(threads=options.threads)
            options = options._replace(overlay=Photograph(files.overlay, job.opacity, reading))
        return format, options

    def _check_room_for_another(self) -> None:
        for output in self._outputs.values():
            if output.has_temporary:
                raise FileError(
                    f"it holds several arrays, and their results cannot all go to {output.path}",
                    hint="write them to standard output, which may be redirected to a file",
                )


def advance(tasks: Sequence[Task], phases: Iterable[str] = PHASES) -> None:
    """Take all the tasks through each phase before the next. An error ends only its own task.

    A codec or a system call pushes the interpreter out of the processor's caches, so the Python of
    one phase runs up to twice as fast right after the same phase of another file.
    """
    for phase in phases:
        for task in tasks:
            if not task.is_over:
                started = time.perf_counter()
                try:
                    getattr(task, phase)()
                except Exception as error:
                    task.fail(error)
                task.seconds += time.perf_counter() - started


@functools.lru_cache(maxsize=16)
def _read_options(
    options: ReadOptions, threads: int | None, in_place: bool, sidecars: tuple[str, ...]
) -> ReadOptions:
    return options._replace(
        threads=threads,
        sidecars=sidecars,
        keep_metadata=options.keep_metadata or in_place,
        in_place=in_place,
    )


@functools.lru_cache(maxsize=16)
def _write_options(options: WriteOptions, format: str, threads: int | None) -> WriteOptions:
    return options._replace(format=format, threads=threads)
