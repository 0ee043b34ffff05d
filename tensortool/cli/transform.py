"""Running a transform from its command's options: find the files, run them, say what happened."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from tensortool.backends.devices import Choice
from tensortool.batch.claiming import Agenda, Replacing, draw_up, is_same_file
from tensortool.batch.finding import Filters, Input, Selection, read_list
from tensortool.batch.job import Executor, Files, Job, Operation, Outcome, Progress
from tensortool.batch.local import run_here
from tensortool.batch.naming import Request
from tensortool.cli.command import FAILED, check_piped_input
from tensortool.cli.display.messages import Reporter, counted, printable
from tensortool.cli.display.tally import Tally, describe
from tensortool.cli.options.shared import collect
from tensortool.errors import FileError, OptionError
from tensortool.formats.options import STANDARD_STREAM, ReadOptions, WriteOptions
from tensortool.jobs.device import DeviceChooser
from tensortool.jobs.task import Host
from tensortool.ops.axis_options import AxisOptions

Options = Mapping[str, Any]


def run_transform(operation: Operation, options: Options) -> None:
    reporter, request = Reporter(), collect(Request, options)
    request.check()
    _check_streams(request, options)
    job = collect(
        Job,
        options,
        operation=operation,
        axes=collect(AxisOptions, options),
        read=collect(ReadOptions, options, keeps_labels=operation.keeps_labels),
        write=collect(WriteOptions, options),
        mirrors=request.mirrors,
    )
    if job.write.colormap is not None:
        from tensortool.ops.shading import check_colormap

        check_colormap(job.write.colormap)
    selection = _select(request, options)
    files, logs = request.files(selection.inputs), filter(None, [request.report])
    agenda = draw_up(files, collect(Replacing, options), job.mirrors, logs)
    if options["dry_run"]:
        _list(agenda, selection, reporter)
        return
    if agenda.pending:
        request.make_folders()
    if job.mirrors:
        _run_many(job, agenda, selection, options, reporter)
    else:
        _run_one(job, agenda, options, reporter)


def _check_streams(request: Request, options: Options) -> None:
    if options["null"] and not request.files_from:
        raise OptionError("--null describes the list of --files-from, and none is given")
    if request.report and request.files_from and is_same_file(request.report, request.files_from):
        raise OptionError(f"{request.report} is one of the job's inputs, and cannot be its report")
    if request.mirrors:
        return
    (source,) = request.inputs or (STANDARD_STREAM,)
    if not request.inputs:
        check_piped_input()
    if request.size_from == STANDARD_STREAM and STANDARD_STREAM in (source, request.indices_in):
        raise OptionError("--size-from cannot share standard input")
    data = (request.output or STANDARD_STREAM, request.indices_out)
    writers = (STANDARD_STREAM in data, request.peaks, request.report)
    if writers[0] + writers.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "a table or a report cannot share standard output",
            hint="name a file for one of them; -o /dev/null discards the values",
        )


def _select(request: Request, options: Options) -> Selection:
    others = (request.output, request.indices_out, request.indices_in, request.size_from)
    selection = Selection(collect(Filters, options), filter(None, others))
    if not request.mirrors:
        (path,) = request.inputs or (STANDARD_STREAM,)
        if options["dry_run"] and path != STANDARD_STREAM and not os.path.exists(path):
            raise FileError(f"{path}: there is no such file")
        selection.inputs.append(Input(path, os.path.basename(path)))
        return selection
    for path in request.inputs:
        selection.add_named(path)
    if request.files_from:
        selection.add_listed(read_list(request.files_from, options["null"]))
    if request.inputs and not (selection.inputs or selection.unreadable):
        raise FileError(
            f"found nothing to transform in {', '.join(request.inputs[:3])}" + _ignored(selection),
            hint="--include matches letter case, and only files that are not hidden"
            if options["include"]
            else "files are chosen by their suffix, or by --include",
        )
    request.check_companions()
    return selection


def _list(agenda: Agenda, selection: Selection, reporter: Reporter) -> None:
    for files in agenda.pending:
        click.echo(printable(f"{files.input} -> {', '.join(files.written)}"))
    for files in agenda.finished:
        click.echo(printable(f"{files.input} is skipped: {files.output} exists"))
    for _, error in selection.unreadable:
        reporter.error(error)
    reporter.summary(f"would write {counted(len(agenda.pending), 'file')}{_ignored(selection)}")
    click.get_current_context().exit(FAILED if selection.unreadable else 0)


def _run_one(job: Job, agenda: Agenda, options: Options, reporter: Reporter) -> None:
    outcomes = [Outcome(files, skipped=True) for files in agenda.finished]
    with _report(options) as add_to_report:
        with (
            reporter.progress() as progress,
            _executor(job, agenda.pending, options, reporter, progress) as execute,
        ):
            execute(job, agenda.pending, outcomes.append)
        (outcome,) = outcomes
        add_to_report(outcome)
    if outcome.error:
        raise outcome.error
    reporter.status(describe(outcome))


def _run_many(
    job: Job, agenda: Agenda, selection: Selection, options: Options, reporter: Reporter
) -> None:
    with (
        _executor(job, agenda.pending, options, reporter) as execute,
        _report(options) as add_to_report,
        reporter.progress("file", delay=0) as progress,
    ):
        tally = Tally(len(agenda.pending), reporter, add_to_report, progress)
        for path, error in selection.unreadable:
            tally.record(Outcome(Files(path, options["output"]), error))
        for files in agenda.finished:
            tally.record(Outcome(files, skipped=True))
        progress(0, len(agenda.pending))
        stops = options["fail_fast"]
        supply = itertools.takewhile(lambda _: not (stops and tally.failed), agenda.pending)
        execute(job, supply, tally.finish)
    reporter.summary(tally.summary() + _ignored(selection))
    click.get_current_context().exit(FAILED if tally.failed else 0)


@contextlib.contextmanager
def _executor(
    job: Job,
    files: list[Files],
    options: Options,
    reporter: Reporter,
    progress: Progress | None = None,
) -> Iterator[Executor]:
    def tell(choice: Choice) -> None:
        reporter.detail(f"device {choice.device}: {choice.reason}")
        if choice.note:
            reporter.note(choice.note)

    reporter.announce_compiles()
    host = Host(DeviceChooser(job.device, tell), reporter.note, progress)
    if options["scheduler"] is None:
        if job.device != "auto":
            host.device(0)  # A missing device fails the job, not each file.
        yield functools.partial(run_here, host)
    else:
        from tensortool.batch.cluster import files as remote

        with remote.connected(options["scheduler"], files) as connection:
            yield functools.partial(remote.run_remotely, connection, host)


@contextlib.contextmanager
def _report(options: Options) -> Iterator[Callable[[Outcome], None]]:
    if options["report"] is None:
        yield lambda outcome: None
    else:
        from tensortool.batch.report import Report

        with contextlib.closing(Report(options["report"])) as report:
            yield report.add


def _ignored(selection: Selection) -> str:
    counts = (selection.ignored_files, "file"), (selection.ignored_folders, "folder")
    parts = [counted(count, noun) for count, noun in counts if count]
    advice = "; --recursive goes into folders" if selection.stopped_at_folders else ""
    return f"; skipped {' and '.join(parts)} (hidden or not selected{advice})" if parts else ""
