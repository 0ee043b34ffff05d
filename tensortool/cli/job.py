"""Running a job from its command's options: find the files, run them, and say what happened."""

import collections
import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence

import click

from tensortool.backends.devices import for_job, paced
from tensortool.batch.claims import Replacing, claim_outputs, is_same_file
from tensortool.batch.inputs import Filters, Found, Selection, read_list
from tensortool.batch.job import Files, Job, Outcome, OutputKind, Runner
from tensortool.batch.outputs import Paths
from tensortool.batch.threads import ThreadRunner
from tensortool.cli.main import FAILED, check_piped_input
from tensortool.cli.messages import Reporter, counted, printable
from tensortool.cli.options import Options, collect
from tensortool.core.resources import DeviceChoice, Progress, Resources, ignore
from tensortool.errors import FileError, OptionError, TensorToolError
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.ops.operator import AxisOptions, Operator
from tensortool.system.streams import DESCRIPTOR_PATHS, STANDARD_STREAM, may_exist


def run_job(operator: Operator, options: Options) -> None:
    """Apply an operator to every input, and end the command with the job's exit status.

    Besides its flags' values, a command may put any field of `Paths` in `options`, and
    `applies_mask`, `reports_placement` and `choose`.
    """
    operator.check()
    reporter, paths = Reporter(), collect(Paths, options)
    pairing = None
    if paths.undo:
        from tensortool.batch.undo import Pairing

        pairing = Pairing(paths, collect(ReadOptions, options))
        paths = pairing.paths
    paths.check()
    _check_streams(paths, options)
    job = _job(operator, paths, options)
    selection = _select(paths, options, reporter)
    replacing = collect(Replacing, options)
    if job.kind is OutputKind.STACK:
        from tensortool.batch.stack import claim_rows

        files, replaces_inputs = claim_rows(paths, selection.inputs, replacing)
    else:
        inputs, logs = selection.inputs, filter(None, [paths.report])
        wanted = pairing.files(selection) if pairing else paths.files(inputs)
        files, replaces_inputs = claim_outputs(wanted, replacing, job.kind, logs, paths.files_from)
    job = job._replace(replaces_inputs=replaces_inputs)
    if paths.report:
        from tensortool.batch.report import check_replaceable

        check_replaceable(paths.report)
    if job.only_checks:
        return _dry_run(job, files, selection, options, reporter)
    if files:
        paths.make_folders()
    if job.kind is OutputKind.FILE:
        return _run_one(job, files, options, reporter)
    _run_many(job, files, selection, options, reporter)


def _job(operator: Operator, paths: Paths, options: Options) -> Job:
    job = Job(
        operator,
        collect(AxisOptions, options),
        collect(
            ReadOptions, {"applies_mask": True, **options}, copies_values=operator.copies_values
        ),
        collect(WriteOptions, options, layout=options["output_layout"], overlay=None),
        paths.kind,
        options.get("draft", False),
        options.get("draft") or options.get("drafts_jpegs", False),
        paths.reference,
        options["opacity"],
        options.get("reports_placement", False),
        options["fail_fast"],
        only_checks=options["dry_run"],
        classes=options.get("argmax"),
        choose=options.get("choose"),
        makes_pyramids=paths.makes_pyramids,
    )
    if paths.overlay is not None or job.opacity is not None:
        from tensortool.batch.companions import check_overlay

        check_overlay(paths.overlay, job.opacity, job.write.colormap)
    if job.write.colormap is not None:
        from tensortool.steps.draw import colors

        colors(job.write.colormap)  # A name that does not exist fails the job, not each file.
    return job


def _check_streams(paths: Paths, options: Options) -> None:
    if options["null"] and not paths.files_from:
        raise OptionError("--null describes the list of --files-from, and none is given")
    if paths.report and paths.files_from and is_same_file(paths.report, paths.files_from):
        raise OptionError(f"{paths.report} is one of the job's inputs, and cannot be its report")
    if paths.undo == paths.files_from == STANDARD_STREAM:
        raise OptionError("--undo cannot share standard input")
    if paths.kind is OutputKind.DIRECTORY:
        return
    source, *_ = paths.inputs or (STANDARD_STREAM,)
    if not (paths.inputs or paths.files_from):
        check_piped_input()
    is_piped = STANDARD_STREAM in (source, paths.indices_in)
    if is_piped and STANDARD_STREAM in (paths.reference_path, paths.undo):
        flag = paths.reference.flag if paths.reference else "--undo"
        raise OptionError(f"{flag} cannot share standard input")
    data = (paths.output or STANDARD_STREAM, paths.indices_out)
    logs = (paths.peaks, paths.report)
    if (STANDARD_STREAM in data) + logs.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "a table or a report cannot share standard output",
            hint="name a file for one of them; -o /dev/null discards the values",
        )


def _select(paths: Paths, options: Options, reporter: Reporter) -> Selection:
    """Find the inputs, leaving out the files that the job reads beside them or writes."""
    others = (
        paths.output,
        paths.indices_out,
        paths.indices_in,
        paths.reference_path,
        paths.overlay,
    )
    filters = collect(Filters, options, sorts_by_path=paths.kind is OutputKind.STACK)
    selection = Selection(filters, filter(None, others))
    if paths.kind is OutputKind.FILE:
        (path,) = paths.inputs or (STANDARD_STREAM,)
        if options["dry_run"] and path != STANDARD_STREAM and not may_exist(path):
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
    job: Job, files: list[Files], selection: Selection, options: Options, reporter: Reporter
) -> None:
    """List what would be written. Only the inputs that may be done already are opened."""
    existing, checked = [each for each in files if each.has_outputs], {}
    if existing:
        here = {**options, "scheduler": None, "device": "cpu"}
        with _runner(job, existing, here, _resources(here, reporter)) as runner:
            outcomes = runner.map(job._replace(fail_fast=False), existing)
            checked = {outcome.files.label: outcome for outcome in outcomes}
    errors: list[TensorToolError] = [error for _, error in selection.unreadable]
    count = 0
    for each in files:
        outcome = checked.get(each.label) or Outcome(each)
        if outcome.error:
            errors.append(outcome.error)
        elif outcome.skipped:
            click.echo(printable(describe(outcome)))
        else:
            click.echo(printable(f"{each.label} -> {', '.join(each.written)}"))
            count += 1
    for failure in errors:
        reporter.error(failure)
    reporter.summary(f"would write {counted(count, 'file')}{_describe_ignored(selection)}")
    click.get_current_context().exit(FAILED if errors else 0)


def _run_one(job: Job, files: list[Files], options: Options, reporter: Reporter) -> None:
    with _report(options, False) as add_to_report:
        with (
            reporter.progress() as progress,
            _runner(job, files, options, _resources(options, reporter, progress)) as runner,
        ):
            (outcome,) = runner.map(job, files)
        add_to_report(outcome)
    if outcome.error:
        raise outcome.error
    reporter.status(describe(outcome))


def _run_many(
    job: Job, files: list[Files], selection: Selection, options: Options, reporter: Reporter
) -> None:
    is_one_file = job.kind is OutputKind.STACK and options["output"] not in (None, STANDARD_STREAM)
    resources = _resources(options, reporter)
    with (
        reporter.joining_omissions(),
        _runner(job, files, options, resources) as runner,
        _report(options, is_one_file) as add_to_report,
        reporter.progress("file", delay=0) as progress,
    ):
        total = len(files) + len(selection.unreadable)
        tally = Tally(total, reporter, add_to_report, paced(resources.device, progress))
        for path, error in selection.unreadable:
            tally.record(Outcome(Files(path, options["output"]), error))
        if not (job.fail_fast and tally.failed):
            for outcome in runner.map(job, files):
                tally.record(outcome)
    unit = "row" if job.kind is OutputKind.STACK else "file"
    reporter.summary(tally.summary(unit) + _describe_ignored(selection))
    click.get_current_context().exit(FAILED if tally.failed else 0)


def _resources(options: Options, reporter: Reporter, progress: Progress = ignore) -> Resources:
    """Return what the job may use. A missing device fails the job here, and not each file."""

    # Workers repeat their choices, and one another's.
    @functools.cache
    def tell(choice: DeviceChoice) -> None:
        reporter.detail(f"device {choice.device}: {choice.reason}")
        if choice.note:
            reporter.note(choice.note)

    reporter.announce_compiles()
    resources = collect(Resources, options, note=reporter.note, progress=progress)
    if options["device"] == "cuda" and options["scheduler"] is not None:
        return resources  # Only the workers need a GPU.
    return resources._replace(device=for_job(options["device"], tell))


@contextlib.contextmanager
def _runner(
    job: Job, files: Sequence[Files], options: Options, resources: Resources
) -> Iterator[Runner]:
    """Give what runs the files: a cluster, worker processes, or threads."""
    with contextlib.ExitStack() as running:
        runner: Runner
        if options["scheduler"] is not None:
            from tensortool.batch.cluster import connected

            runner = running.enter_context(connected(options["scheduler"], files, resources))
        else:
            runner = ThreadRunner(resources)
            if _takes_processes(files):
                # Some sandboxes have no semaphores, or allow no more processes.
                with contextlib.suppress(ImportError, NotImplementedError, OSError):
                    from tensortool.batch.processes import ProcessPool

                    runner = running.enter_context(ProcessPool(resources, files))
        if job.kind is OutputKind.STACK:
            from tensortool.batch.stack import Stacker

            runner = Stacker(runner)
        yield runner


def _takes_processes(files: Sequence[Files]) -> bool:
    """Tell whether there are several inputs, which another process could open too."""
    return len(files) > 1 and not any(each.input.startswith(DESCRIPTOR_PATHS) for each in files)


@contextlib.contextmanager
def _report(options: Options, waits: bool) -> Iterator[Callable[[Outcome], None]]:
    """Give the function that reports an outcome. The rows of a batch wait until that is whole."""
    if options["report"] is None:
        yield lambda outcome: None
    else:
        from tensortool.batch.report import Report

        with contextlib.closing(Report(options["report"])) as report:
            held: list[Outcome] = []
            yield held.append if waits else report.add
            report.drop_old()
            for outcome in held:
                report.add(outcome)


def _describe_ignored(selection: Selection) -> str:
    counts = (selection.ignored_files, "file"), (selection.ignored_folders, "folder")
    parts = [counted(count, noun) for count, noun in counts if count]
    advice = "; --recursive goes into folders" if selection.stopped_at_folders else ""
    return f"; skipped {' and '.join(parts)} (hidden or not selected{advice})" if parts else ""


class Tally:
    """Passes each file's outcome on to the messages, the report and the progress bar."""

    def __init__(
        self, total: int, reporter: Reporter, report: Callable[[Outcome], None], progress: Progress
    ) -> None:
        self._total = total
        self._reporter = reporter
        self._report = report
        self._progress = progress
        self._counts: collections.Counter[str] = collections.Counter()
        self._started = time.perf_counter()
        progress(0, total)

    @property
    def failed(self) -> int:
        return self._counts["failed"]

    def record(self, outcome: Outcome) -> None:
        self._counts[outcome.status] += 1
        for note in outcome.notes:
            self._reporter.note(note, outcome.files.label)
        if outcome.error:
            self._reporter.error(outcome.error)
        elif self._reporter.is_verbose:
            self._reporter.status(describe(outcome))
        self._report(outcome)
        self._progress(self._counts.total(), self._total)

    def summary(self, unit: str) -> str:
        """Sum up the job, in which each input became one `unit`."""
        seconds = time.perf_counter() - self._started
        others = {
            "failed": self.failed,
            "skipped as already done": self._counts["skipped"],
            "not started": self._total - self._counts.total(),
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
    if outcome.skipped:
        return f"{files.label} is skipped: {files.output} is done"
    if change is None:
        return f"{files.input} -> {files.output}"
    source, result = ("" if p == STANDARD_STREAM else f"{p} " for p in (files.input, files.output))
    return (
        f"{source}{change.input_shape} {change.input_dtype} -> "
        f"{result}{change.output_shape} {change.output_dtype}"
        + (", before --normalize or --colormap" if outcome.is_drawn else "")
        + (f", the first of {outcome.arrays:,} arrays" if outcome.arrays > 1 else "")
    )
