"""Running tasks in this process, on one thread or several, within a budget of memory."""

import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensortool.batch.job import Files, Job, Outcome, OutputKind
from tensortool.batch.task import PHASES, Task, advance
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Resources, ignore
from tensortool.execute.pipelines import Execution, Executor, memory_needed
from tensortool.system import native
from tensortool.system.threads import thread_count

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

_ISSUED, _ADMITTED, _IN_FLIGHT = range(3)
# For one worker. Files that hold more have little Python beside their other work.
_MOST_WAITING_BYTES = 16 << 20
# An input, its index map, its outputs and a passing look at another file.
_DESCRIPTORS_PER_TASK = 8
# For the standard streams, a report, imports and the compiler.
_SPARE_DESCRIPTORS = 24


class _Share:
    """A part of a budget. Work starts in the order it asked, while there is room for it.

    With a multiprocessing context, it holds for all processes that are started with it.
    """

    def __init__(self, limit: int, workers: int, context: "BaseContext | None") -> None:
        # Each worker has a little room of its own, so that small files never take the lock.
        self._allowance = limit // (16 * workers)
        self.limit = limit - workers * self._allowance
        self._changed = (context or threading).Condition()
        self._counts: Any = context.RawArray("q", 3) if context else [0] * 3

    def acquire(self, size: int) -> int:
        """Wait for room, and return what to release."""
        if size <= self._allowance:
            return 0
        # Work over the limit runs alone, and is refused if it really holds that much at once.
        size, counts = min(size, self.limit), self._counts
        with self._changed:
            ticket = counts[_ISSUED]
            counts[_ISSUED] += 1
            self._changed.wait_for(
                lambda: counts[_ADMITTED] == ticket and counts[_IN_FLIGHT] + size <= self.limit
            )
            counts[_ADMITTED] += 1
            counts[_IN_FLIGHT] += size
            self._changed.notify_all()
        return size

    def release(self, size: int) -> None:
        if size:
            with self._changed:
                self._counts[_IN_FLIGHT] -= size
                self._changed.notify_all()


class MemoryBudget(NamedTuple):
    """--max-memory for all workers, in two shares: for the bytes of files, and for their arrays.

    The bytes are read before the header tells an array's size. With one share, a file would wait
    for room while it held some, which could deadlock.
    """

    encoded: _Share
    arrays: _Share
    # What the tasks of one worker may hold while they wait for their next phase.
    waiting_bytes: int

    @classmethod
    def of(cls, limit: int, workers: int, context: "BaseContext | None" = None) -> Self:
        encoded, waiting = limit // 4, min(limit // (16 * workers), _MOST_WAITING_BYTES)
        return cls(
            _Share(encoded, workers, context),
            _Share(limit - encoded - workers * waiting, workers, context),
            waiting,
        )


class Worker(Executor):
    """What one thread or process does: it runs tasks when the budget has room for them."""

    def __init__(self, resources: Resources, budget: MemoryBudget) -> None:
        self._resources, self._budget = resources, budget
        self._reserved = 0

    def run(self, job: Job, files: Iterator[Files]) -> list[Outcome]:
        """Open files until one is too large to wait for others. Finish it, and then the rest."""
        budget, tasks, waiting, encoded = self._budget, list[Task](), 0, 0
        try:
            for paths in files:
                size, is_regular = _examine(paths.input)
                encoded = budget.encoded.acquire(size)
                tasks.append(new_task(job, paths, self._resources, self))
                advance(tasks[-1:], PHASES[:1])
                waiting += size + tasks[-1].nbytes
                # Others may be waiting: for this file's share, or for its pipe to be emptied.
                if encoded or self._reserved or not is_regular or waiting > budget.waiting_bytes:
                    advance(tasks[-1:], PHASES[1:])
                    advance(tasks[:-1], PHASES[1:])
                    break
            else:
                advance(tasks, PHASES[1:])
        finally:
            outcomes = [task.close() for task in tasks]
            self.reserve(0)
            budget.encoded.release(encoded)
        return outcomes

    def start(self, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> Execution:
        self.reserve(memory_needed(pipeline, sinks, resources))
        return Execution(pipeline, sinks, resources)

    def reserve(self, size: int) -> None:
        """Wait for room. It stays reserved until the next call, as results may be held."""
        arrays, held = self._budget.arrays, self._reserved
        # To give up room that suffices, and queue again, would leave what is in it uncounted.
        size = min(size, arrays.limit)
        self._reserved = size if size <= held else 0
        arrays.release(held - self._reserved)
        self._reserved = self._reserved or arrays.acquire(size)


class ThreadRunner:
    """The `Runner` for one input, and for several where worker processes cannot serve."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        count, resources = share_threads(self._resources, len(files))
        if len(files) > 1:  # As from other processes, their notes come in their outcomes.
            resources = resources._replace(note=ignore)
        budget, has_failed = MemoryBudget.of(resources.max_memory, count), False

        def run(paths: Files) -> list[Outcome]:
            nonlocal has_failed
            if has_failed and job.fail_fast:
                return []
            (outcome,) = Worker(resources, budget).run(job, iter([paths]))
            has_failed |= outcome.error is not None
            return [outcome]

        if count == 1:
            return itertools.chain.from_iterable(map(run, files))
        # One heap slows a job of JPEGs by a tenth, so it is only for those who ask to save memory.
        if resources.max_memory < DEFAULT_MAX_MEMORY:
            native.share_among_threads()
        return _on_threads(run, files, count, in_order=job.kind is OutputKind.STACK)


def new_task(job: Job, files: Files, resources: Resources, executor: Executor) -> Task:
    if job.kind is OutputKind.STACK:
        from tensortool.batch.stack import RowTask

        return RowTask(job, files, resources, executor)
    if files.frame is not None:
        from tensortool.batch.undo import UndoTask

        return UndoTask(job, files, resources, executor)
    if job.makes_pyramids:
        from tensortool.batch.pyramid import PyramidTask

        return PyramidTask(job, files, resources, executor)
    return Task(job, files, resources, executor)


def share_threads(resources: Resources, files: int, most: int = 1 << 16) -> tuple[int, Resources]:
    """Return how many workers to use, and what each may use. Few files share out all threads."""
    threads = thread_count(resources.threads)
    count = max(min(threads, files, most, most_open_tasks()), 1)
    return count, resources._replace(threads=threads // count)


def most_open_tasks() -> int:
    """Return how many inputs one process may work on within its limit on open files."""
    return max((native.open_file_limit() - _SPARE_DESCRIPTORS) // _DESCRIPTORS_PER_TASK, 1)


def _on_threads(
    run: Callable[[Files], list[Outcome]], files: Iterable[Files], count: int, in_order: bool
) -> Iterator[Outcome]:
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    supply, pending = iter(files), list[Future[list[Outcome]]]()
    with ThreadPoolExecutor(count) as pool:
        while pending := pending + [
            pool.submit(run, paths) for paths in itertools.islice(supply, 2 * count - len(pending))
        ]:
            for future in wait(pending[:1] if in_order else pending, None, FIRST_COMPLETED).done:
                pending.remove(future)
                yield from future.result()


def _examine(path: str) -> tuple[int, bool]:
    """Return the bytes that are read whole before any are decoded, and whether it is a file."""
    try:
        status = os.stat(path)
    except OSError:  # opening it will give the cause
        return 0, False
    return 0 if path.lower().endswith(".npy") else status.st_size, stat.S_ISREG(status.st_mode)
