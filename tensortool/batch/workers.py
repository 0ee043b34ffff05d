"""Sending a job's files to other processes: in groups, and again if a process dies."""

import contextlib
import functools
import itertools
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tensortool.batch.job import Change, Files, Job, Outcome, OutputKind
from tensortool.core.resources import Resources, ignore
from tensortool.errors import FileError, TensorToolError
from tensortool.system.output import Output

Item = TypeVar("Item")
Result = TypeVar("Result")
Numbered = tuple[int, Item]

_LARGEST_GROUP = 1024
# From one group to the next. A few files are a poor guide to the time of the others.
_MOST_GROWTH = 4


class LostWorkersError(FileError):
    """An item whose worker died each time that it was tried."""


class Workers(ABC):
    """The `Runner` of other processes: this machine's, or a cluster's."""

    @abstractmethod
    def run(
        self, function: Callable[[Item], Result], items: Iterable[Item], most_at_once: int = 0
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        """Give each item with its result, taking items only as workers need them."""

    @abstractmethod
    def group_seconds(self) -> float:
        """Return how long a group must take for the cost of sending it not to matter."""

    @abstractmethod
    def file_runner(self, job: Job) -> Callable[[Iterator[Files]], Iterable[Outcome]]:
        """Return what a worker calls with a group. It keeps the order, and may stop early."""

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        has_failed = False
        supply = itertools.takewhile(lambda _: not (has_failed and job.fail_fast), files)
        run = functools.partial(_answer_group, self.file_runner(job))
        # Plain tuples are pickled several times as fast as named ones.
        answers = self.map_items(run, map(tuple, supply), job.kind is OutputKind.STACK, len(files))
        for fields, answer in answers:
            if answer is not None:
                outcome = _outcome(Files._make(fields), answer)
                has_failed |= outcome.error is not None
                yield outcome

    def map_items(
        self,
        function: Callable[[list[Item]], list[Result]],
        items: Iterable[Item],
        in_order: bool = False,
        count: int | None = None,
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        """Like `run`, for items so small or so many that they go to `function` in groups.

        With the `count` of the items, the last groups are small, so that workers end together.
        An item may run more than once, since all that a dead worker held is tried again.
        """
        early, wanted = {}, 0
        run_group = functools.partial(_run_group, function)
        for (number, item), result in self._in_groups(run_group, items, count or sys.maxsize):
            early[number if in_order else wanted] = item, result
            while wanted in early:
                yield early.pop(wanted)
                wanted += 1

    def _in_groups(
        self,
        run_group: Callable[[list[Numbered[Item]]], tuple[list[Result], float]],
        items: Iterable[Item],
        count: int,
    ) -> Iterator[tuple[Numbered[Item], Result | LostWorkersError]]:
        supply, size, aim = enumerate(items), 1, self.group_seconds()
        suspects: list[Numbered[Item]] = []
        in_flight = 0

        def groups() -> Iterator[list[Numbered[Item]]]:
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
        self,
        run_group: Callable[[list[Numbered[Item]]], tuple[list[Result], float]],
        suspects: list[Numbered[Item]],
    ) -> Iterator[tuple[Numbered[Item], Result | LostWorkersError]]:
        """A death takes other items with it, so an item fails only if it was there alone."""
        remaining = []
        for group, answer in self.run(run_group, [[item] for item in suspects]):
            if isinstance(answer, LostWorkersError):
                remaining.append(group)
            else:
                yield group[0], answer[0][0]
        for group, answer in self.run(run_group, remaining, most_at_once=1):
            yield group[0], answer if isinstance(answer, LostWorkersError) else answer[0][0]


def _run_group(
    function: Callable[[list[Item]], list[Result]], group: list[Numbered[Item]]
) -> tuple[list[Result], float]:
    started = time.perf_counter()
    return function([item for _, item in group]), time.perf_counter() - started


def for_worker(resources: Resources) -> Resources:
    """Return resources that can be sent to a worker, whose notes come back in its outcomes."""
    return resources._replace(note=ignore, progress=ignore)


def _answer_group(
    run: Callable[[Iterator[Files]], Iterable[Outcome]], group: list[tuple[Any, ...]]
) -> list[tuple[Any, ...] | None]:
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


def _outcome(files: Files, answer: tuple[Any, ...] | LostWorkersError) -> Outcome:
    if isinstance(answer, LostWorkersError):
        return _lost(files, answer)
    error, skipped, change, *rest = answer
    return Outcome(files, error, skipped, change and Change._make(change), *rest)


def _lost(files: Files, cause: LostWorkersError) -> Outcome:
    """Clear up after a file that killed its worker, and describe that failure."""
    for path in files.written:
        if os.path.isfile(path) or not os.path.lexists(path):
            # Beginning an output removes what a dead process left of it.
            with contextlib.suppress(TensorToolError), Output(path):
                pass
    error = LostWorkersError(f"{files.input}: {cause.message}", cause.hint)
    return Outcome(files, error)
