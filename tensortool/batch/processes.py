"""Running a job's files in other processes: in groups, and again if a process dies."""

import contextlib
import ctypes
import functools
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple, TypeVar

from tensortool.backends.cpu.compile import cache
from tensortool.backends.devices import Choice
from tensortool.batch.job import Change, Files, Job, Outcome, OutputKind
from tensortool.batch.threads import (
    DeviceChooser,
    MemoryBudget,
    Worker,
    most_open_tasks,
    share_threads,
)
from tensortool.core.resources import Resources, ignore
from tensortool.errors import FileError, TensorToolError
from tensortool.system import interrupts, native
from tensortool.system.output import Output

Item = TypeVar("Item")
Result = TypeVar("Result")
Numbered = tuple[int, Item]

_LARGEST_GROUP = 1024
# From one group to the next. A few files are a poor guide to the time of the others.
_MOST_GROWTH = 4


# Enough that a worker has its next group while the parent takes in its last.
_GROUPS_PER_WORKER = 3
# A group costs the parent about a millisecond, so many workers need longer groups.
_GROUP_SECONDS = 0.25
_GROUP_SECONDS_PER_WORKER = 0.01
# Outcomes that are wanted in order may carry arrays, which --max-memory does not count.
_ORDERED_GROUP_SECONDS = 0.05
_PROBE_SECONDS = 1
# Of a worker's files, this many go through their phases together.
_FILES_AT_ONCE = 32
# Freed memory that the workers may keep between files, as a share of --max-memory.
_SPARE_SHARE = 1 / 4
# Each has a context of its own there, of some hundreds of megabytes.
_MOST_GPU_WORKERS = 4
# Below these, a job's files do not repay starting a GPU in each worker.
_SMALL_FILE_BYTES, _MANY_FILES = 16 << 20, 64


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


class _Shared(NamedTuple):
    """What the workers of one pool have in common."""

    budget: MemoryBudget
    # Whether a worker has died, so that some files may come for a second time.
    is_restarted: bool
    has_failed: ctypes.c_bool
    has_compiled: ctypes.c_bool


# Only in a worker.
_shared: _Shared
_worker: Worker
# Its choice of device, until an outcome has taken that to the parent.
_choices: list[Choice] = []


class ProcessPool(Workers, contextlib.AbstractContextManager["ProcessPool"]):
    """The standard library's pool, which starts afresh if a worker dies, and dies with us."""

    def __init__(self, resources: Resources, device: DeviceChooser, files: Sequence[Files]) -> None:
        if resources.device == "auto" and _are_many_and_small(files):
            resources = resources._replace(device=device())
        most = _MOST_GPU_WORKERS if resources.device == "cuda" else native.MOST_PROCESSES
        self._count, self._resources = share_threads(for_worker(resources), len(files), most)
        self._files_each = -(-len(files) // self._count)
        self._in_order = False
        self._running = contextlib.ExitStack()
        self._start(is_restarted=False)

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        self._in_order = job.kind is OutputKind.STACK
        if job.replaces_inputs:
            files = [paths._replace(version=_version(paths.output)) for paths in files]
        return super().map(job, files)

    def file_runner(self, job: Job) -> Callable[[Iterator[Files]], Iterable[Outcome]]:
        return functools.partial(_run_files, job)

    def group_seconds(self) -> float:
        least = _ORDERED_GROUP_SECONDS if self._in_order else _GROUP_SECONDS
        return max(least, _GROUP_SECONDS_PER_WORKER * self._count)

    def run(
        self, function: Callable[[Item], Result], items: Iterable[Item], most_at_once: int = 0
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        supply, most = iter(items), most_at_once or _GROUPS_PER_WORKER * self._count
        pending: dict[Future[Result], Item] = {}
        while True:
            for item in itertools.islice(supply, most - len(pending)):
                pending[self._submit(functools.partial(function, item), pending)] = item
            if not pending:
                return
            # Results that are wanted in order must not pile up behind a slow one.
            awaited = [next(iter(pending))] if self._in_order else list(pending)
            finished, _ = wait(awaited, _PROBE_SECONDS, FIRST_COMPLETED)
            if self._shared.has_compiled.value and cache.on_compile:
                cache.on_compile()
            if not finished:
                self._submit(int, pending)  # This finds out whether the pool has broken.
            for future in finished:
                yield pending.pop(future), _result(future)

    def _submit(self, call: Callable[[], Result], pending: Iterable[Future[Any]]) -> Future[Result]:
        try:
            return self._executor.submit(call)
        except BrokenExecutor as error:
            interrupts.stop_if_exiting()
            self._running.close()
            # Python 3.11 never answers a call that arrives just as its pool breaks.
            for future in itertools.filterfalse(Future.done, pending):
                future.set_exception(error)
        self._start(is_restarted=True)
        return self._executor.submit(call)

    def _start(self, is_restarted: bool) -> None:
        """Start the workers now, because forks must come before a progress bar has a thread."""
        context = _context(self._resources.device)
        is_fork = context.get_start_method() == "fork"
        with contextlib.nullcontext() if is_fork else native.spawning():
            self._make_executor(context, is_restarted)
            # The first call starts all forks, but only one spawned worker.
            for _ in range(1 if is_fork else self._count):
                self._executor.submit(int)

    def _make_executor(self, context: BaseContext, is_restarted: bool) -> None:
        # New each time, since a dead worker may have held a part of the budget.
        budget = MemoryBudget.of(self._resources.max_memory, self._count, context)
        flags = (context.RawValue(ctypes.c_bool) for _ in range(2))
        self._shared = _Shared(budget, is_restarted, *flags)
        lifeline, ours = context.Pipe(duplex=False)
        others = set(multiprocessing.active_children())
        spare = int(self._resources.max_memory * _SPARE_SHARE) // self._count
        given = self._shared, self._resources, self._files_each, spare, lifeline, ours
        self._executor = ProcessPoolExecutor(self._count, context, _start_worker, given)

        def end_workers() -> None:
            ours.close()
            for worker in set(multiprocessing.active_children()) - others:
                worker.join()

        self._running.enter_context(interrupts.on_interrupt(end_workers))
        self._running.callback(lifeline.close)
        self._running.callback(self._executor.shutdown, cancel_futures=True)
        self._running.callback(ours.close)


def _are_many_and_small(files: Sequence[Files]) -> bool:
    sample = [paths.input for paths in files[:: max(len(files) // 16, 1)]]
    small = [os.path.isfile(path) and os.path.getsize(path) < _SMALL_FILE_BYTES for path in sample]
    return len(files) >= _MANY_FILES and 2 * sum(small) > len(sample)


def _context(device: str) -> BaseContext:
    """A fork spares each worker its imports, but is unsafe beside CUDA or another thread's lock."""
    others = {thread.name for thread in threading.enumerate()} - {"MainThread", interrupts.THREAD}
    may_fork = native.FORKS_SAFELY and not others and device != "cuda"
    return multiprocessing.get_context("fork" if may_fork else "spawn")


def _version(path: str) -> tuple[int, ...]:
    """Return something that changes when an output is put in place."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _result(future: Future[Result]) -> Result | LostWorkersError:
    try:
        return future.result()
    except BrokenExecutor:
        return LostWorkersError(
            "the process that worked on it died, each time that it was tried",
            hint="the file may have crashed its decoder, or taken more memory than there is",
        )


def _start_worker(
    shared: _Shared, resources: Resources, files: int, spare: int, lifeline: Any, parents_end: Any
) -> None:
    global _shared, _worker
    _shared = shared
    _worker = Worker(resources, shared.budget, DeviceChooser(resources, files, _choices.append))
    native.keep_at_most(spare)
    cache.on_compile = functools.partial(setattr, shared.has_compiled, "value", True)
    # Ctrl-C reaches every process of a terminal, and is the parent's to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    interrupts.exit_on_signals()
    # The pipe ends when its last writer does, even on kill -9.
    parents_end.close()
    interrupts.exit_after(functools.partial(lifeline.poll, None))


def _run_files(job: Job, files: Iterator[Files]) -> Iterator[Outcome]:
    at_once = 1 if job.fail_fast or job.replaces_inputs else min(_FILES_AT_ONCE, most_open_tasks())
    while not _shared.has_failed.value and (first := next(files, None)):
        if _shared.is_restarted and first.version not in (None, _version(first.output)):
            # Its worker died after replacing it, and a second resize would destroy it.
            yield Outcome(first)
            continue
        group = itertools.chain([first], itertools.islice(files, at_once - 1))
        for outcome in _worker.run(job, group):
            if job.fail_fast and outcome.error:
                _shared.has_failed.value = True
            yield outcome._replace(device=_choices.pop()) if _choices else outcome
