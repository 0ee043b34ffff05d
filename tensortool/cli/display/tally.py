"""Counting the outcomes of a job as they arrive, and putting them into words."""

import collections
import threading
import time
from collections.abc import Callable

from tensortool.batch.job import Outcome
from tensortool.cli.display.messages import Reporter, counted
from tensortool.core.resources import Progress
from tensortool.formats.failures import input_name
from tensortool.formats.options import STANDARD_STREAM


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
