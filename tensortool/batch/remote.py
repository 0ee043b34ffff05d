"""Running files in other processes, and making outcomes of what comes back."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from tensortool.batch.groups import LostWorkersError, Workers
from tensortool.batch.job import Batch, Change, Done, Files, Outcome
from tensortool.core.resources import Resources, ignore
from tensortool.errors import TensorToolError
from tensortool.formats.io.output import Output

# Runs files in a worker, and gives their outcomes in order. It may stop before the last.
RunFiles = Callable[[Iterable[Files]], Iterable[Outcome]]


def for_worker(resources: Resources) -> Resources:
    """Return what one task may use. It has one thread, and its notes come back in its outcome."""
    return resources._replace(threads=1, note=ignore, progress=ignore)


def run_on_workers(
    workers: Workers, run: RunFiles, batch: Batch, files: Iterable[Files], done: Done
) -> None:
    """The part of a `Runner` that a local pool and a cluster share."""
    # Plain tuples are pickled several times as fast as named ones.
    run_fields, supply = functools.partial(_run, run), map(tuple, files)
    for fields, answer in workers.map(run_fields, supply, batch.in_order, batch.file_count):
        paths = Files._make(fields)
        if isinstance(answer, LostWorkersError):
            done(_lost(paths, answer))
        elif answer is not None:
            error, skipped, change, *rest = answer
            done(Outcome(paths, error, skipped, change and Change._make(change), *rest))


def _run(run: RunFiles, group: list[tuple[Any, ...]]) -> list[tuple[Any, ...] | None]:
    """Answer None for each file that was not started."""
    answers = list(map(_answer, run(map(Files._make, group))))
    return [*answers, *[None] * (len(group) - len(answers))]


def _answer(outcome: Outcome) -> tuple[Any, ...]:
    _, error, skipped, change, *rest = outcome
    if type(error) is TensorToolError and error.__cause__:
        import traceback

        # For --verbose: notes survive pickling, and causes do not.
        error.add_note("".join(traceback.format_exception(error.__cause__)))
    return error, skipped, change and tuple(change), *rest


def _lost(files: Files, cause: LostWorkersError) -> Outcome:
    """Clear up after a file that killed its worker, and describe that failure."""
    for path in files.written:
        if os.path.isfile(path) or not os.path.lexists(path):
            # Beginning an output removes what a dead process left of it.
            with contextlib.suppress(TensorToolError), Output(path):
                pass
    error = LostWorkersError(f"{files.input}: {cause.message}", cause.hint)
    return Outcome(files, error)
