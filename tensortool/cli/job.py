"""Running a job from its command's options: find the files, run them, and say what happened."""

import collections
import contextlib
import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator

import click

from tensortool.backends.devices import Choice
from tensortool.batch.claims import Outputs, Replacing, is_same_file, plan_outputs
from tensortool.batch.inputs import Filters, Found, Selection, read_list
from tensortool.batch.job import Batch, Files, Job, Outcome, Runner
from tensortool.batch.local import DeviceChooser, local_runner
from tensortool.batch.outputs import Paths
from tensortool.batch.transform import finished, transform_file
from tensortool.cli.command import FAILED, check_piped_input
from tensortool.cli.messages import Reporter, counted, printable
from tensortool.cli.options import Options, collect
from tensortool.core.resources import Progress, Resources, ignore
from tensortool.errors import FileError, OptionError, TensorToolError
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.read import note_sidecars
from tensortool.ops.axes import AxisOptions
from tensortool.ops.operator import Operator
from tensortool.system.streams import STANDARD_STREAM, input_name


class Tally:
    """Passes each file's outcome on to the messages, the report and the progress bar."""

    def __init__(
        self, total: int, reporter: Reporter, report: Callable[[Outcome], None], progress: Progress
    ) -> None:
        self._total = total
        self._reporter = reporter
        self._report = report
        self._progress = progress
        self._finished = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._started = time.perf_counter()
        self._lock = threading.Lock()

    @property
    def failed(self) -> int:
        return self._counts["failed"]

    def record(self, outcome: Outcome) -> None:
        """Count and report an outcome, without advancing the bar."""
        self._counts[outcome.status] += 1
        for note in outcome.notes:
            self._reporter.note(note)
        if outcome.error:
            self._reporter.error(outcome.error)
        elif self._reporter.is_verbose:
            self._reporter.status(describe(outcome))
        self._report(outcome)

    def finish(self, outcome: Outcome) -> None:
        """Record a file that was run, and advance the bar. Any thread may call it."""
        with self._lock:
            self.record(outcome)
            self._finished += 1
            self._progress(self._finished, self._total)

    def summary(self, unit: str) -> str:
        """Sum up the job, in which each input became one `unit`."""
        seconds = time.perf_counter() - self._started
        others = {
            "failed": self.failed,
            "skipped as already done": self._counts["skipped"],
            "not started": self._total - self._finished,
        }
        return ", ".join(
            [
                f"{counted(self._counts['ok'], unit)} written in {seconds:.1f} s",
                *(f"{count:,} {what}" for what, count in others.items() if count),
            ]
        )


def describe(outcome: Outcome) -> str:
    """Say what happened to a file: its shape and type before and after, or why it was skipped."""
    files, change = outcome.files, outcome.change
    if outcome.skipped or change is None:
        return f"{input_name(files.input)} is skipped: {files.output} is done"
    source, result = ("" if p == STANDARD_STREAM else f"{p} " for p in (files.input, files.output))
    return (
        f"{source}{change.input_shape} {change.input_dtype} -> "
        f"{result}{change.output_shape} {change.output_dtype}"
        + (", before --normalize or --colormap" if outcome.is_shaded else "")
        + (f", the first of {outcome.arrays:,} arrays" if outcome.arrays > 1 else "")
    )


def run_transform(operator: Operator, options: Options) -> None:
    """Apply an operator to every input, and end the command with the job's exit status.

    Besides its flags' values, a command may put any field of `Paths` in `options`, and
    `applies_mask` and `reports_placement`.
    """
    operator.check()
    reporter, paths = Reporter(), collect(Paths, options)
    paths.check()
    _check_streams(paths, options)
    job = _job(operator, paths, options)
    selection = _select(paths, options, reporter)
    note_sidecars([found.path for found in selection.inputs], reporter.note)
    replacing, gather = collect(Replacing, options), None
    if paths.gathers:
        from tensortool.batch.stack import plan_rows, run_gathering

        planned = plan_rows(paths, selection.inputs, replacing)
        gather = functools.partial(run_gathering, planned.pending, job)
    else:
        files, logs = paths.files(selection.inputs), filter(None, [paths.report])
        planned = plan_outputs(files, replacing, job.mirrors, logs, paths.files_from)
    if paths.report:
        from tensortool.batch.report import check_replaceable

        check_replaceable(paths.report)
    if options["dry_run"]:
        _dry_run(job, planned, selection, reporter, paths.gathers)
        return
    if planned.pending:
        paths.make_folders()
    work = functools.partial(transform_file, job)
    batch = Batch(work, fail_fast=options["fail_fast"], file_count=len(planned.pending))
    if job.mirrors or gather:
        _run_many(batch, planned, selection, options, reporter, gather)
    else:
        _run_one(batch, planned, options, reporter)


def _job(operator: Operator, paths: Paths, options: Options) -> Job:
    job = Job(
        operator,
        collect(AxisOptions, options),
        collect(
            ReadOptions, {"applies_mask": True, **options}, copies_values=operator.copies_values
        ),
        collect(WriteOptions, options, layout=options["output_layout"]),
        paths.mirrors,
        options.get("draft", False),
        options["overwrite"],
        paths.size_flag,
        options.get("reports_placement", False),
    )
    if job.write.overlay is not None or job.write.opacity is not None:
        from tensortool.batch.companions import check_overlay

        check_overlay(job.write)
    if job.write.colormap is not None:
        from tensortool.steps.draw import colors

        colors(job.write.colormap)  # A name that does not exist fails the job, not each file.
    return job


def _check_streams(paths: Paths, options: Options) -> None:
    if options["null"] and not paths.files_from:
        raise OptionError("--null describes the list of --files-from, and none is given")
    if paths.report and paths.files_from and is_same_file(paths.report, paths.files_from):
        raise OptionError(f"{paths.report} is one of the job's inputs, and cannot be its report")
    if paths.mirrors:
        return
    source, *_ = paths.inputs or (STANDARD_STREAM,)
    if not (paths.inputs or paths.files_from):
        check_piped_input()
    if paths.size_from == STANDARD_STREAM and STANDARD_STREAM in (source, paths.indices_in):
        raise OptionError(f"{paths.size_flag} cannot share standard input")
    data = (paths.output or STANDARD_STREAM, paths.indices_out)
    logs = (paths.peaks, paths.report)
    if (STANDARD_STREAM in data) + logs.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "a table or a report cannot share standard output",
            hint="name a file for one of them; -o /dev/null discards the values",
        )


def _select(paths: Paths, options: Options, reporter: Reporter) -> Selection:
    """Find the inputs, leaving out the files that the job reads beside them or writes."""
    others = (paths.output, paths.indices_out, paths.indices_in, paths.size_from, paths.overlay)
    filters = collect(Filters, options, sorts_by_path=paths.gathers)
    selection = Selection(filters, filter(None, others))
    if not (paths.mirrors or paths.gathers):
        (path,) = paths.inputs or (STANDARD_STREAM,)
        if options["dry_run"] and path != STANDARD_STREAM and not os.path.exists(path):
            raise FileError(f"{path}: there is no such file")
        selection.inputs.append(Found(path, os.path.basename(path)))
        return selection
    for path in paths.inputs:
        selection.add_named(path)
    if paths.files_from:
        selection.add_listed(read_list(paths.files_from, options["null"]))
    if selection.unknown_suffixes:
        from tensortool.formats.registry import describe_kinds

        kinds = describe_kinds(selection.unknown_suffixes)
        reporter.note(f"files of kinds that tensortool does not read are left out: {kinds}")
    if paths.inputs and not (selection.inputs or selection.unreadable):
        raise FileError(
            f"found nothing to transform in {', '.join(paths.inputs[:3])}"
            + _describe_ignored(selection),
            hint="--include matches letter case, and only files that are not hidden"
            if options["include"]
            else "files are chosen by their suffix, or by --include",
        )
    paths.check_companions()
    return selection


def _dry_run(
    job: Job, planned: Outputs, selection: Selection, reporter: Reporter, gathers: bool
) -> None:
    errors: list[TensorToolError] = [error for _, error in selection.unreadable]
    count, is_batch_done = 0, False
    if gathers and planned.pending:
        from tensortool.batch.stack import finished_rows

        cpu = Resources("cpu")
        with local_runner(cpu, DeviceChooser(cpu, 1, ignore), planned.pending, True) as run:
            is_batch_done = bool(finished_rows(planned.pending, job, run))
    for files in planned.pending:
        try:
            is_done = is_batch_done if gathers else files.has_outputs and finished(job, files)
        except TensorToolError as error:
            errors.append(error)
            continue
        count += not is_done
        outcome = (
            f"is skipped: {files.output} is done" if is_done else f"-> {', '.join(files.written)}"
        )
        click.echo(printable(f"{files.input} {outcome}"))
    for failure in errors:
        reporter.error(failure)
    reporter.summary(f"would write {counted(count, 'file')}{_describe_ignored(selection)}")
    click.get_current_context().exit(FAILED if errors else 0)


def _run_one(batch: Batch, planned: Outputs, options: Options, reporter: Reporter) -> None:
    outcomes: list[Outcome] = []
    with _report(options) as add_to_report:
        with (
            reporter.progress() as progress,
            _runner(planned, options, reporter, progress, by_band=True) as run,
        ):
            run(batch, planned.pending, outcomes.append)
        (outcome,) = outcomes
        add_to_report(outcome)
    if outcome.error:
        raise outcome.error
    reporter.status(describe(outcome))


def _run_many(
    batch: Batch,
    planned: Outputs,
    selection: Selection,
    options: Options,
    reporter: Reporter,
    gather: Callable[..., None] | None,
) -> None:
    with (
        _runner(planned, options, reporter) as run,
        _report(options) as add_to_report,
        reporter.progress("file", delay=0) as progress,
    ):
        tally = Tally(len(planned.pending), reporter, add_to_report, progress)
        for path, error in selection.unreadable:
            tally.record(Outcome(Files(path, options["output"]), error))
        progress(0, len(planned.pending))
        stops = batch.fail_fast
        supply = itertools.takewhile(lambda _: not (stops and tally.failed), planned.pending)
        (functools.partial(gather, run) if gather else run)(batch, supply, tally.finish)
    reporter.summary(tally.summary("row" if gather else "file") + _describe_ignored(selection))
    click.get_current_context().exit(FAILED if tally.failed else 0)


@contextlib.contextmanager
def _runner(
    planned: Outputs,
    options: Options,
    reporter: Reporter,
    progress: Progress = ignore,
    by_band: bool = False,
) -> Iterator[Runner]:
    """Give what runs the files: here, or on a cluster, which `by_band` lets share one file."""

    def report_choice(choice: Choice) -> None:
        reporter.detail(f"device {choice.device}: {choice.reason}")
        if choice.note:
            reporter.note(choice.note)

    reporter.announce_compiles()
    resources = collect(Resources, options, note=reporter.note, progress=progress)
    if options["scheduler"] is None:
        device = DeviceChooser(resources, len(planned.pending), report_choice)
        if resources.device != "auto":
            device()  # A missing device fails the job, not each file.
        with local_runner(resources, device, planned.pending, not planned.replaces_inputs) as run:
            yield run
    else:
        from tensortool.batch.cluster import connected, run_by_band, run_by_file

        with connected(options["scheduler"], planned.pending) as connection:
            yield functools.partial(run_by_band if by_band else run_by_file, connection, resources)


@contextlib.contextmanager
def _report(options: Options) -> Iterator[Callable[[Outcome], None]]:
    if options["report"] is None:
        yield lambda outcome: None
    else:
        from tensortool.batch.report import Report

        with contextlib.closing(Report(options["report"])) as report:
            yield report.add


def _describe_ignored(selection: Selection) -> str:
    counts = (selection.ignored_files, "file"), (selection.ignored_folders, "folder")
    parts = [counted(count, noun) for count, noun in counts if count]
    advice = "; --recursive goes into folders" if selection.stopped_at_folders else ""
    return f"; skipped {' and '.join(parts)} (hidden or not selected{advice})" if parts else ""
