"""Sending many small items to other processes: in groups, and again if a process dies."""

import functools
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tensortool.errors import FileError

Task = TypeVar("Task")
Result = TypeVar("Result")

_LARGEST_GROUP = 1024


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
        self, function: Callable[[Task], Result], items: Iterable[Task], in_order: bool = False
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        """Like `run`, for items so small or so many that they are sent in groups.

        An item may run more than once, since all that a dead worker held is tried again.
        """
        early, wanted = {}, 0
        for (number, item), result in self._map(functools.partial(_run_one, function), items):
            early[number if in_order else wanted] = item, result
            while wanted in early:
                yield early.pop(wanted)
                wanted += 1

    def _map(
        self, function: Callable[[tuple[int, Task]], Result], items: Iterable[Task]
    ) -> Iterator[tuple[tuple[int, Task], Result | LostWorkersError]]:
        supply, size, aim = enumerate(items), 1, self.group_seconds()
        suspects: list[tuple[int, Task]] = []
        while True:
            groups = iter(lambda: list(itertools.islice(supply, 0 if suspects else size)), [])  # noqa: B023
            for group, answer in self.run(functools.partial(_run_group, function), groups):
                if isinstance(answer, LostWorkersError):
                    suspects += group
                    continue
                results, seconds = answer
                fitting = int(len(group) * aim / max(seconds, 1e-6))
                size = max(min(fitting, 2 * len(group), _LARGEST_GROUP), 1)
                yield from zip(group, results, strict=True)
            if not suspects:
                return
            yield from self._find_culprits(function, suspects)
            suspects.clear()

    def _find_culprits(
        self, function: Callable[[Task], Result], suspects: list[Task]
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        """A death takes other tasks with it, so an item fails only if it was there alone."""
        remaining = []
        for item, answer in self.run(function, suspects):
            if isinstance(answer, LostWorkersError):
                remaining.append(item)
            else:
                yield item, answer
        yield from self.run(function, remaining, most_at_once=1)


def _run_one(function: Callable[[Task], Result], numbered: tuple[int, Task]) -> Result:
    return function(numbered[1])


def _run_group(function: Callable[[Task], Result], group: list[Task]) -> tuple[list[Result], float]:
    started = time.perf_counter()
    return [function(item) for item in group], time.perf_counter() - started
