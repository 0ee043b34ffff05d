"""Gathering the results of many inputs in one output: as the rows of a batch, or as a stream."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from tensortool.batch import resume
from tensortool.batch.claims import Outputs, Replacing, plan_outputs
from tensortool.batch.inputs import Found
from tensortool.batch.job import Batch, Change, Done, Files, Job, Outcome, Runner, Stages
from tensortool.batch.opened import OpenFiles
from tensortool.batch.outputs import Paths
from tensortool.batch.transform import facts_of, pipelines, transform_file
from tensortool.core import boxes
from tensortool.core.boxes import Box
from tensortool.core.pipeline import ArraySink, Sink
from tensortool.core.resources import Resources, check_memory, ignore
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FileError, FormatError, OptionError, ShapeError
from tensortool.execute.pipelines import Executor
from tensortool.formats.arrays import note_dropped
from tensortool.formats.npy import build_header
from tensortool.formats.options import WriteOptions
from tensortool.formats.raw import RawSink
from tensortool.formats.registry import NPY, is_stored, output_format
from tensortool.ops.prepare import BatchError, check_same_row
from tensortool.system import native
from tensortool.system.output import Output, write_errors
from tensortool.system.streams import STANDARD_STREAM

# Gives the sink for the row of that number, in any process. Picklable.
OpenRow = Callable[[int], AbstractContextManager[Sink]]

_COPY_BYTES = 4 << 20


class Rows:
    """Room in a staged output for `count` arrays like `row`."""

    def __init__(self, output: Output, row: ArraySpec, count: int) -> None:
        self._output, self._row = output, row
        whole = self._stacked(count)
        open_whole = RawSink(output, whole, build_header(whole)).share()
        assert open_whole is not None
        self.open_row: OpenRow = functools.partial(_open_row, open_whole)

    def keep(self, rows: Sequence[int]) -> None:
        """Close the gaps between these rows, which are in ascending order, and drop all others."""
        # A header leaves room for the first axis to change, so its length stays the same.
        header, size = build_header(self._stacked(len(rows))), self._row.nbytes
        with (
            write_errors(self._output.path),
            open(self._output.share(), "r+b", opener=native.open_descriptor) as file,
        ):
            file.write(header)
            for new, old in enumerate(rows):
                for start in range(0, size if new != old else 0, _COPY_BYTES):
                    file.seek(len(header) + old * size + start)
                    piece = file.read(min(_COPY_BYTES, size - start))
                    file.seek(len(header) + new * size + start)
                    file.write(piece)
            file.truncate(len(header) + len(rows) * size)

    def _stacked(self, count: int) -> ArraySpec:
        return ArraySpec((count, *self._row.shape), self._row.dtype)


class _RowSink(Sink):
    def __init__(self, whole: Sink, row: int) -> None:
        self._whole, self._row = whole, row

    def write(self, box: Box, values: Array) -> None:
        self._whole.write((slice(self._row, self._row + 1), *box), values[None])


@contextlib.contextmanager
def _open_row(open_whole: Callable[[], AbstractContextManager[Sink]], row: int) -> Iterator[Sink]:
    with open_whole() as whole:
        yield _RowSink(whole, row)


# Runs one input's pipeline into a sink, with the pauses of its executor.
Fill = Callable[[Sink], Iterator[int]]
# Finds a sink for the result of this spec and row, and returns what the outcome is to carry.
Deliver = Callable[[ArraySpec, int, Fill, Resources], Generator[int, None, object]]


def plan_rows(paths: Paths, inputs: Iterable[Found], replacing: Replacing) -> Outputs:
    """Reserve each input a row of the one output. An input that is given twice gets two."""
    output = paths.output or STANDARD_STREAM
    if output_format(output, paths.format) is not NPY:
        raise OptionError(
            "the results of several inputs are gathered only as .npy",
            hint="give -o a .npy file, or a directory for a file each",
        )
    # No input's own output can clash with anything, so only the whole one is checked.
    has_outputs = replacing.skip_existing and is_stored(output)
    pending = [files._replace(row=row) for row, files in enumerate(paths.files(inputs))]
    reads = [files._replace(output=os.devnull) for files in pending] if paths.output else pending
    plan_outputs(reads, replacing, False, filter(None, [output, paths.report]), paths.files_from)
    return Outputs([files._replace(has_outputs=has_outputs) for files in pending])


def finished_rows(pending: Sequence[Files], job: Job, run: Runner) -> list[Outcome] | None:
    """Return each input's outcome, if an earlier run has written the whole batch."""
    output = pending[0].output
    if not pending[0].has_outputs or (found := resume.whole_spec(output)) is None:
        return None
    if resume.is_outdated(output, {path for files in pending for path in files.read}):
        return None
    outcomes: list[Outcome] = []
    work = functools.partial(
        transform_file, job, transform=functools.partial(_transform, _describe)
    )
    run(Batch(work, in_order=True, file_count=len(pending)), pending, outcomes.append)
    format, batch = found
    for row in {outcome.result for outcome in outcomes if not outcome.error}:
        wanted = ArraySpec((len(pending), *row.shape), row.dtype)
        if (batch.shape[1:], batch.dtype) != (row.shape, row.dtype) or batch.shape > wanted.shape:
            raise resume.other_result(output, format, batch, NPY, wanted)
    if any(outcome.error for outcome in outcomes) or batch.shape[0] < len(pending):
        return None
    return [
        outcome._replace(skipped=True, facts={"row": row, **(outcome.facts or {})})
        for row, outcome in enumerate(outcomes)
    ]


def run_gathering(
    pending: Sequence[Files],
    job: Job,
    run: Runner,
    batch: Batch,
    files: Iterable[Files],
    done: Done,
) -> None:
    """With its first three arguments, a `Runner` that sends all results to their one output."""
    if not pending:
        return
    if job.write.shades:
        raise OptionError("--normalize and --colormap need a file for each input")
    if finished := finished_rows(pending, job, run):
        for outcome in finished:
            done(outcome)
        return
    # Each input has a row reserved. These are filled so far, and the gaps are closed at the end.
    filled: list[int] = []

    def record(outcome: Outcome) -> None:
        if isinstance(outcome.error, BatchError):
            raise outcome.error
        if not outcome.error:
            outcome = outcome._replace(facts={"row": len(filled), **(outcome.facts or {})})
            filled.append(outcome.files.row)
        done(outcome)

    def run_with(deliver: Deliver, some: Iterable[Files], take: Done) -> None:
        transform = functools.partial(_transform, deliver)
        work = functools.partial(transform_file, job, transform=transform)
        run(batch._replace(work=work, in_order=True), some, take)

    with Output(pending[0].output) as output:
        if not output.has_temporary:
            run_with(_hand_back, files, functools.partial(_send, output, job.write, record))
        elif rows := _stack(output, len(pending), run_with, iter(files), record):
            if batch.fail_fast and len(filled) < len(pending):
                raise FileError(f"{output.path} is not written, because an input failed")
            rows.keep(filled)
            output.commit()


def _send(output: Output, options: WriteOptions, done: Done, outcome: Outcome) -> None:
    """Write a result that a worker has handed back, as the next array of a stream."""
    if not outcome.error:
        spec, values = outcome.result
        NPY.create(output, spec, options, ignore).write(boxes.whole(spec.shape), values)
    done(outcome)


def _stack(
    output: Output,
    count: int,
    run_with: Callable[[Deliver, Iterable[Files], Done], None],
    files: Iterator[Files],
    done: Done,
) -> Rows | None:
    """Fill a file's rows: the first here, to learn their shape, the rest in workers.

    Return None if every input fails.
    """
    outcomes: list[Outcome] = []
    for paths in files:
        run_with(_hand_back_row, [paths], outcomes.append)
        done(outcomes[-1])
        if not outcomes[-1].error:
            spec, values = outcomes[-1].result
            rows = Rows(output, spec, count)
            with rows.open_row(paths.row) as sink:
                sink.write(boxes.whole(spec.shape), values)
            run_with(functools.partial(_fill_row, rows.open_row, spec), files, done)
            return rows
    return None


def _transform(
    deliver: Deliver, job: Job, files: Files, resources: Resources, executor: Executor
) -> Stages:
    """With `deliver`, the `Transform` that takes an input's one array to the shared output."""
    with OpenFiles(job, files, resources) as opened, opened.reading:
        bound, pipeline = next(pipelines(opened, resources))
        (spec,) = pipeline.specs
        note_dropped(spec, ".npy", resources.note)
        yield pipeline.nbytes
        result = yield from deliver(
            spec, files.row, lambda sink: executor(pipeline, [sink], resources), resources
        )
        if next(opened.inputs(files.input), None) is not None:
            raise FormatError("it holds several arrays, and has only one row")
    change, facts = Change.of(bound.spec, spec), facts_of(job, pipeline)
    return Outcome(files, change=change, arrays=1, result=result, facts=facts)


def _describe(
    spec: ArraySpec, row: int, fill: Fill, resources: Resources
) -> Generator[int, None, ArraySpec]:
    yield 0
    return ArraySpec(spec.shape, spec.dtype)


def _hand_back(
    spec: ArraySpec, row: int, fill: Fill, resources: Resources
) -> Generator[int, None, tuple[ArraySpec, Array]]:
    check_memory(f"a result of shape {spec.shape}", spec.nbytes, resources.max_memory)
    yield from fill(sink := ArraySink(spec))
    return spec, sink.array


def _hand_back_row(
    spec: ArraySpec, row: int, fill: Fill, resources: Resources
) -> Generator[int, None, tuple[ArraySpec, Array]]:
    _check_one_picture(spec)
    return _hand_back(spec, row, fill, resources)


def _fill_row(
    open_row: OpenRow, first: ArraySpec, spec: ArraySpec, row: int, fill: Fill, resources: Resources
) -> Generator[int, None, None]:
    _check_one_picture(spec)
    check_same_row(spec, first)
    with open_row(row) as sink:
        yield from fill(sink)


def _check_one_picture(spec: ArraySpec) -> None:
    if not set(spec.names or ()) <= {"C", "H", "W"}:
        raise ShapeError(
            f"its result has shape {spec.shape}, but a row of a batch is one picture",
            hint="choose one with --frame 0 or --slice",
        )
