"""Gathering the results of many inputs in one output: as the rows of a batch, or as a stream."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensortool.batch.claiming import Outputs, Replacing, plan_outputs
from tensortool.batch.finding import Found
from tensortool.batch.job import Batch, Done, Files, Outcome, Runner, Work
from tensortool.batch.naming import Paths
from tensortool.core import boxes
from tensortool.core.memory import ArraySink
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import Resources, check_memory, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, FormatError, OptionError, ShapeError
from tensortool.execute.run import Executor
from tensortool.formats.arrays.rows import OpenRow, Rows
from tensortool.formats.io.output import Output
from tensortool.formats.options import STANDARD_STREAM, WriteOptions
from tensortool.formats.registry import NPY, is_stored, output_format
from tensortool.ops.prepare.operator import BatchError, check_same_row


def plan_rows(paths: Paths, inputs: Iterable[Found], replacing: Replacing) -> Outputs:
    """Give each input a place in the one output. An input that is given twice gets two."""
    output = paths.output or STANDARD_STREAM
    if output_format(output, paths.format) is not NPY:
        raise OptionError(
            "the results of several inputs are gathered only as .npy",
            hint="give -o a .npy file, or a directory for a file each",
        )
    # No input's own output can clash with anything, so only the whole one is checked.
    needed = (found._replace(is_optional=False) for found in inputs)
    pending = [files._replace(row=row) for row, files in enumerate(paths.files(needed))]
    reads = [files._replace(output=os.devnull) for files in pending] if paths.output else pending
    plan_outputs(reads, replacing, mirrors=False, logs=filter(None, [output, paths.report]))
    if paths.report and os.path.realpath(paths.report) == os.path.realpath(output):
        raise OptionError(f"{output} cannot be both the output and the report")
    is_done = replacing.skip_existing and is_stored(output)
    return Outputs([] if is_done else pending, pending if is_done else [], [])


def run_gathering(
    run: Runner,
    path: str,
    count: int,
    write: WriteOptions,
    batch: Batch,
    files: Iterable[Files],
    done: Done,
) -> None:
    """With its first four arguments, a `Runner` that sends `count` results to the one `path`."""
    if write.shades:
        raise OptionError("--normalize and --colormap need a file for each input")
    # The place that was kept for each result so far. Their ranks are their rows.
    places: list[int] = []

    def record(outcome: Outcome) -> None:
        if isinstance(outcome.error, BatchError):
            raise outcome.error
        facts = outcome.facts or {}
        if not outcome.error:
            facts = {"row": len(places), **facts}
            places.append(outcome.files.row)
        done(outcome._replace(facts=facts, result=None))

    batch = batch._replace(in_order=True)
    with Output(path) as output:
        if not output.is_staged:
            _stream(output, write, run, batch, files, record)
        elif rows := _stack(output, count, run, batch, iter(files), record):
            if batch.fail_fast and len(places) < count:
                raise FileError(f"{path} is not written, because an input failed")
            rows.keep(places)
            output.commit()


def _stream(
    output: Output,
    options: WriteOptions,
    run: Runner,
    batch: Batch,
    files: Iterable[Files],
    done: Done,
) -> None:
    def write(outcome: Outcome) -> None:
        if not outcome.error:
            spec, values = outcome.result
            NPY.create(output, spec, options, ignore).write(boxes.whole(spec.shape), values)
        done(outcome)

    run(batch._replace(work=functools.partial(_hand_back, batch.work, ignore)), files, write)


def _stack(
    output: Output, count: int, run: Runner, batch: Batch, files: Iterator[Files], done: Done
) -> Rows | None:
    """The first result gives the shape of a row. The workers then write theirs themselves."""
    first = batch._replace(work=functools.partial(_hand_back, batch.work, _check_one_picture))
    outcomes: list[Outcome] = []
    for paths in files:
        run(first, [paths], outcomes.append)
        done(outcomes[-1])
        if not outcomes[-1].error:
            break
    else:
        return None
    spec, values = outcomes[-1].result
    rows = Rows(output, spec, count)
    with rows.open_row(paths.row) as sink:
        sink.write(boxes.whole(spec.shape), values)
    work = functools.partial(_fill_row, batch.work, rows.open_row, spec)
    run(batch._replace(work=work), files, done)
    return rows


def _hand_back(
    work: Work,
    check: Callable[[ArraySpec], None],
    files: Files,
    resources: Resources,
    executor: Executor,
) -> Outcome:
    """Return an input's result in its outcome, with its spec."""
    result = None

    def hold(pipeline: Pipeline) -> None:
        nonlocal result
        (spec,) = pipeline.specs
        check(spec)
        check_memory(f"a result of shape {spec.shape}", spec.nbytes, resources.max_memory)
        executor(pipeline, [sink := ArraySink(spec)], resources)
        result = spec, sink.array

    return _diverted(work, files, resources, hold)._replace(result=result)


def _fill_row(
    work: Work,
    open_row: OpenRow,
    first: ArraySpec,
    files: Files,
    resources: Resources,
    executor: Executor,
) -> Outcome:
    def fill(pipeline: Pipeline) -> None:
        (spec,) = pipeline.specs
        _check_one_picture(spec)
        check_same_row(spec, first)
        with open_row(files.row) as sink:
            executor(pipeline, [sink], resources)

    return _diverted(work, files, resources, fill)


def _diverted(
    work: Work, files: Files, resources: Resources, run: Callable[[Pipeline], None]
) -> Outcome:
    """Do an input's work, but give its pipeline to `run`, so that it writes no file of its own."""
    calls = itertools.count()

    def divert(pipeline: Pipeline, sinks: Sequence[Sink], given: Resources) -> None:
        if next(calls):
            raise FormatError("it holds several arrays, and has only one row")
        run(pipeline)

    outcome = work(files._replace(output=os.devnull), resources, divert)
    return outcome._replace(files=files)


def _check_one_picture(spec: ArraySpec) -> None:
    if not set(spec.names or ()) <= {"C", "H", "W"}:
        raise ShapeError(
            f"its result has shape {spec.shape}, but a row of a batch is one picture",
            hint="choose one with --frame 0 or --slice",
        )
