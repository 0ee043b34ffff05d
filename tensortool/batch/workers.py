"""Sending many small items to other processes: in groups, and again if a process dies."""

import contextlib
import functools
import itertools
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tensortool.batch.job import Batch, Change, Done, Files, Outcome
from tensortool.core.resources import Resources, ignore
from tensortool.errors import FileError, TensorToolError
from tensortool.system.output import Output

Task = TypeVar("Task")
Result = TypeVar("Result")
Numbered = tuple[int, Task]
# Gives a group's results, and the seconds that they took.
RunGroup = Callable[[list[Numbered[Task]]], tuple[list[Result], float]]

_LARGEST_GROUP = 1024
# From one group to the next. A few files are a poor guide to the time of the others.
_MOST_GROWTH = 4


class LostWorkersError(FileError):
    """A task whose worker died each time that it was tried."""


class Workers(ABC):
    """Processes that run tasks: this machine's, or a cluster's."""

    @abstractmethod
    def run(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], most_at_once: int = 0
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        """Give each task with its result, taking tasks only as workers need them."""

    @abstractmethod
    def group_seconds(self) -> float:
        """Return how long a task must be for the cost of sending it not to matter."""

    def map(
        self,
        function: Callable[[list[Task]], list[Result]],
        items: Iterable[Task],
        in_order: bool = False,
        count: int | None = None,
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        """Like `run`, for items so small or so many that they go to `function` in groups.

        With the `count` of the items, the last groups are small, so that workers end together.
        An item may run more than once, since all that a dead worker held is tried again.
        """
        early, wanted = {}, 0
        run_group = functools.partial(_run_group, function)
        for (number, item), result in self._map(run_group, items, count or sys.maxsize):
            early[number if in_order else wanted] = item, result
            while wanted in early:
                yield early.pop(wanted)
                wanted += 1

    def _map(
        self, run_group: RunGroup[Task, Result], items: Iterable[Task], count: int
    ) -> Iterator[tuple[Numbered[Task], Result | LostWorkersError]]:
        supply, size, aim = enumerate(items), 1, self.group_seconds()
        suspects: list[Numbered[Task]] = []
        in_flight = 0

        def groups() -> Iterator[list[Numbered[Task]]]:
            nonlocal count, in_flight
            while not suspects:
                share = max(count // (in_flight + 1), 1)
                if not (group := list(itertools.islice(supply, min(size, share)))):
                    return
                count, in_flight = count - len(group), in_flight + 1
                yield group

        while True:
            for group, answer in self.run(run_group, groups()):
                in_flight -= 1
                if isinstance(answer, LostWorkersError):
                    suspects += group
                    continue
                results, seconds = answer
                fitting = int(len(group) * aim / max(seconds, 1e-6))
                size = max(min(fitting, _MOST_GROWTH * len(group), _LARGEST_GROUP), 1)
                yield from zip(group, results, strict=True)
            if not suspects:
                return
            yield from self._find_culprits(run_group, suspects)
            suspects.clear()

    def _find_culprits(
        self, run_group: RunGroup[Task, Result], suspects: list[Numbered[Task]]
    ) -> Iterator[tuple[Numbered[Task], Result | LostWorkersError]]:
        """A death takes other tasks with it, so an item fails only if it was there alone."""
        remaining = []
        for group, answer in self.run(run_group, [[item] for item in suspects]):
            if isinstance(answer, LostWorkersError):
                remaining.append(group)
            else:
                yield group[0], answer[0][0]
        for group, answer in self.run(run_group, remaining, most_at_once=1):
            yield group[0], answer if isinstance(answer, LostWorkersError) else answer[0][0]


def _run_group(
    function: Callable[[list[Task]], list[Result]], group: list[Numbered[Task]]
) -> tuple[list[Result], float]:
    started = time.perf_counter()
    return function([item for _, item in group]), time.perf_counter() - started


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
