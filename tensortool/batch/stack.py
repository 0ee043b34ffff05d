"""Gathering the results of many inputs in one output: as the rows of a batch, or as a stream."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np

from tensortool.batch import resume
from tensortool.batch.claims import Claimed, Replacing, claim_outputs, with_sidecars
from tensortool.batch.inputs import Found
from tensortool.batch.job import Files, Job, Outcome, OutputKind, Rows, Runner
from tensortool.batch.outputs import Paths
from tensortool.batch.task import Task
from tensortool.core import boxes
from tensortool.core.boxes import Box
from tensortool.core.pipeline import ArraySink, Sink
from tensortool.core.resources import check_memory, ignore
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FileError, FormatError, OptionError, ShapeError
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import note_dropped
from tensortool.formats.npy import build_header
from tensortool.formats.raw import RawSink
from tensortool.formats.read import open_single, whole_spec
from tensortool.formats.registry import NPY, is_stored, output_format
from tensortool.ops.prepare import BatchError, check_same_row
from tensortool.system import native
from tensortool.system.output import Output, write_errors
from tensortool.system.streams import STANDARD_STREAM

_COPY_BYTES = 4 << 20
_COMPARED_ROWS = 32


def claim_rows(paths: Paths, inputs: Iterable[Found], replacing: Replacing) -> Claimed:
    """Reserve each input a row of the one output. An input that is given twice gets two."""
    output = paths.output or STANDARD_STREAM
    if output_format(output, paths.format) is not NPY:
        raise OptionError(
            "the results of several inputs are gathered only as .npy",
            hint="give -o a .npy file, or a directory for a file each",
        )
    has_outputs = replacing.skip_existing and is_stored(output)
    files = [
        each._replace(row=row, has_outputs=has_outputs)
        for row, each in enumerate(with_sidecars(list(paths.files(inputs))))
    ]
    if paths.output not in (None, STANDARD_STREAM) and paths.files_from and not files:
        raise FileError(f"the list has no input, so there is no row for {output}")
    # No input has an output of its own that could clash, so only the whole one is checked.
    reads = [each._replace(output=os.devnull) for each in files] if paths.output else files
    whole = filter(None, [output, paths.report])
    claim_outputs(reads, replacing, OutputKind.STACK, whole, paths.files_from)
    return Claimed(files)


class Stacker:
    """A `Runner` that has another run the tasks, and gathers their results in one output."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        if not files:
            return
        if job.write.draws:
            raise OptionError("--normalize and --colormap need a file for each input")
        if finished := self._finished(job, files):
            yield from finished
        elif job.only_checks:
            yield from map(Outcome, files)
        else:
            with Output(files[0].output) as output:
                fill = self._fill_rows if output.has_temporary else self._fill_stream
                yield from _numbered(fill(output, job, files))

    def _finished(self, job: Job, files: Sequence[Files]) -> list[Outcome] | None:
        """Return each input's outcome, if an earlier run has written the whole stack."""
        output = files[0].output
        if not files[0].has_outputs:
            return None
        inputs = {path for each in files for path in each.read}
        if (found := whole_spec(output)) is None or resume.is_outdated(output, inputs):
            resume.check_own(output, NPY, lambda spec: False)  # a cut .npy file does not open
            return None
        outcomes = list(self._runner.map(job._replace(only_checks=True, fail_fast=False), files))
        format, stack = found
        for change in {outcome.change for outcome in outcomes if outcome.change}:
            wanted = ArraySpec((len(files), *change.output_shape), np.dtype(change.output_dtype))
            is_alike = (stack.shape[1:], stack.dtype) == (wanted.shape[1:], wanted.dtype)
            if not is_alike or stack.shape > wanted.shape:
                raise resume.other_result(output, format, stack, NPY, wanted)
        if any(outcome.error for outcome in outcomes) or stack.shape[0] < len(files):
            return None
        # Renamed or reordered inputs are no newer, so some rows are made again and compared.
        sample = [
            files[row]
            for row in np.unique(np.linspace(0, len(files) - 1, _COMPARED_ROWS, dtype=int))
        ]
        with open_single(output, ReadOptions(), ignore) as stored:
            for outcome in list(self._runner.map(job._replace(only_checks=False), sample)):
                row = slice(outcome.files.row, outcome.files.row + 1), *boxes.whole(stack.shape[1:])
                if (
                    outcome.error
                    or stored.source.read(row).tobytes() != outcome.result[1].tobytes()
                ):
                    return None
        return [outcome._replace(skipped=True) for outcome in _numbered(outcomes)]

    def _fill_stream(self, output: Output, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        for outcome in self._runner.map(job, files):
            if not outcome.error:
                spec, values = outcome.result
                sink = NPY.load().create(output, spec, job.write, ignore)
                sink.write(boxes.whole(spec.shape), values)
            yield outcome

    def _fill_rows(self, output: Output, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        """Write the first row here, to learn the shape of all. The workers write the rest."""
        for first in files:
            (outcome,) = self._runner.map(job._replace(rows=Rows()), [first])
            if not outcome.error:
                break
            yield outcome
            if job.fail_fast:
                return
        else:
            return
        spec, values = outcome.result
        stack, filled = _Stack(output, spec, len(files)), [first.row]
        with stack.open_row(first.row) as sink:
            sink.write(boxes.whole(spec.shape), values)
        yield outcome
        job = job._replace(rows=Rows(spec, stack.open_row))
        for outcome in self._runner.map(job, files[first.row + 1 :]):
            if isinstance(outcome.error, BatchError):
                raise outcome.error
            filled += [] if outcome.error else [outcome.files.row]
            yield outcome
        if job.fail_fast and len(filled) < len(files):
            raise FileError(f"{output.path} is not written, because an input failed")
        stack.keep(filled)
        output.commit()


class RowTask(Task):
    """The task of one input of a stack. It writes its row, or hands the result back."""

    def open(self) -> None:
        self.files = self.files._replace(has_outputs=False)  # only the whole stack can be done
        super().open()
        self._describe(self.pipeline.specs[0])

    def create(self) -> None:
        (spec,), rows = self.pipeline.specs, self.job.rows
        note_dropped(spec, ".npy", self.note)
        if rows is not None:
            _check_one_picture(spec)
        if rows and rows.spec and rows.open:
            check_same_row(spec, rows.spec)
            sink = self.reading.enter_context(rows.open(self.files.row))
        else:
            check_memory(f"a result of shape {spec.shape}", spec.nbytes, self.resources.max_memory)
            sink = ArraySink(spec)
        self._execution = self.executor.start(self.pipeline, [sink], self.resources)

    def commit(self) -> None:
        if isinstance(sink := self._execution.sinks[0], ArraySink):
            self._report["result"] = self.pipeline.specs[0], sink.array

    def _check_room_for_another(self) -> None:
        raise FormatError("it holds several arrays, and has only one row")


class _Stack:
    """Room in the temporary of an output for `count` arrays like `row`."""

    def __init__(self, output: Output, row: ArraySpec, count: int) -> None:
        self._output, self._row = output, row
        whole = self._stacked(count)
        open_whole = RawSink(output, whole, build_header(whole)).share()
        assert open_whole is not None
        self.open_row = functools.partial(_open_row, open_whole)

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


def _numbered(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Say which row each result has, once the gaps that failures left are closed."""
    rows = itertools.count()
    for outcome in outcomes:
        facts = None if outcome.error else {"row": next(rows), **(outcome.facts or {})}
        yield outcome._replace(facts=facts)


def _check_one_picture(spec: ArraySpec) -> None:
    if not set(spec.names or ()) <= {"C", "H", "W"}:
        raise ShapeError(
            f"its result has shape {spec.shape}, but a row of a batch is one picture",
            hint="choose one with --frame 0 or --slice",
        )
