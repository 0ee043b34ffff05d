"""Running a job's files in other processes: in groups, and again if a process dies."""

import contextlib
import copy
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
from multiprocessing.connection import Connection, wait
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple, TypeVar, cast

from tensortool.backends.cpu.compile import cache
from tensortool.backends.devices import AutoBackend, run_task
from tensortool.batch.job import Change, Files, Job, Outcome, OutputKind
from tensortool.batch.threads import MemoryBudget, Worker, most_open_tasks, share_threads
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
# How far the workers may get ahead of a slow group, where results are wanted in order.
_GROUPS_PER_WORKER = 3
# A group costs the parent about a millisecond, so many workers need longer groups.
_GROUP_SECONDS = 0.25
_GROUP_SECONDS_PER_WORKER = 0.01
# Outcomes that are wanted in order may carry arrays, which --max-memory does not count.
_ORDERED_GROUP_SECONDS = 0.05
# How often the parent looks whether a worker is compiling, to explain the wait.
_LOOK_SECONDS = 1
# Of a worker's files, this many go through their phases together.
_FILES_AT_ONCE = 32
# Freed memory that the workers may keep between files, as a share of --max-memory.
_SPARE_SHARE = 1 / 4
# Each has a context of its own there, of some hundreds of megabytes.
_MOST_GPU_WORKERS = 4


class LostWorkersError(FileError):
    """An item whose worker died each time that it was tried."""


class Workers(ABC):
    """The `Runner` of other processes: this machine's, or a cluster's."""

    _resources = Resources()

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

    def run_on_device(
        self, function: Callable[[Item], Result], items: Iterable[Item], most_at_once: int = 0
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        """Like `run`. Each item takes the job's device along, and brings back its choices."""
        device = self._resources.device
        task = functools.partial(run_task, device, function)
        for item, answer in self.run(task, items, most_at_once):
            result, choices = (answer, []) if isinstance(answer, LostWorkersError) else answer
            if isinstance(device, AutoBackend):
                for choice in choices:
                    device.tell(choice)
            yield item, result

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
            for group, answer in self.run_on_device(run_group, groups()):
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
        """Run the items of lost groups again. One fails only if it kills a worker by itself."""
        remaining = []
        for group, answer in self.run_on_device(run_group, [[item] for item in suspects]):
            if isinstance(answer, LostWorkersError):
                remaining.append(group)
            else:
                yield group[0], answer[0][0]
        for group, answer in self.run_on_device(run_group, remaining, most_at_once=1):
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
    _clear_leftovers(files)
    return Outcome(files, LostWorkersError(f"{files.label}: {cause.message}", cause.hint))


def _clear_leftovers(files: Files) -> None:
    """Remove a dead worker's temporaries, and put back a store that it had moved aside."""
    for path in files.written:
        if os.path.isfile(path) or not os.path.lexists(path):
            with contextlib.suppress(TensorToolError), Output(path):
                pass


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


class ProcessPool(Workers, contextlib.AbstractContextManager["ProcessPool"]):
    """This machine's worker processes, which all start afresh if one dies, and which die with us.

    Each has a pipe of its own. In `concurrent.futures` they share one, and the parent waits for
    ever if a worker is killed half-way through sending a result.
    """

    def __init__(self, resources: Resources, files: Sequence[Files]) -> None:
        most = _MOST_GPU_WORKERS if resources.device == "cuda" else native.MOST_PROCESSES
        self._count, self._resources = share_threads(for_worker(resources), len(files), most)
        self._in_order = self._in_place = False
        self._running = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._start(is_restarted=False)
            on_failure.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        self._in_order, self._in_place = job.kind is OutputKind.STACK, job.replaces_inputs
        if job.replaces_inputs:
            files = [paths._replace(version=_version(paths.output)) for paths in files]
        return super().map(job, files)

    def file_runner(self, job: Job) -> Callable[[Iterator[Files]], Iterable[Outcome]]:
        return functools.partial(_run_files, job)

    def group_seconds(self) -> float:
        if self._in_place:  # The report must keep up: only it says which inputs are replaced.
            return 0
        least = _ORDERED_GROUP_SECONDS if self._in_order else _GROUP_SECONDS
        return max(least, _GROUP_SECONDS_PER_WORKER * self._count)

    def run(
        self, function: Callable[[Item], Result], items: Iterable[Item], most_at_once: int = 0
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        supply, most = enumerate(items), most_at_once or self._count
        busy: dict[Connection, tuple[int, Item]] = {}
        ended: list[tuple[Item, Result | LostWorkersError]] = []
        last = 0
        while True:
            # Only an idle worker is sent anything, so that both ends never wait to write.
            while self._idle and len(busy) < most and self._may_start(last, busy.values()):
                if (numbered := next(supply, None)) is None:
                    break
                busy[pipe := self._idle.pop()] = last, item = numbered
                with contextlib.suppress(OSError):  # reading will tell of its death
                    pipe.send(functools.partial(function, item))
            yield from ended
            if not (busy or ended):
                return
            ended = self._receive(busy) if busy else []

    def _may_start(self, last: int, running: Iterable[tuple[int, object]]) -> bool:
        """Keep results that are wanted in order from piling up behind a slow one."""
        oldest = min((number for number, _ in running), default=last)
        return not self._in_order or last - oldest < _GROUPS_PER_WORKER * self._count

    def _receive(self, busy: dict[Connection, tuple[int, Item]]) -> list[tuple[Item, Any]]:
        """Wait for some of the busy workers, and return their items with the results."""
        ended = []
        ready = cast("list[Connection]", wait(list(busy), _LOOK_SECONDS))
        if self._shared.has_compiled.value and cache.on_compile:
            cache.on_compile()
        for pipe in ready:
            try:
                result, error = pipe.recv()
            except (EOFError, OSError):
                ended += [(item, _death()) for _, item in busy.values()]
                busy.clear()
                # It may have held a part of the budget, for which the others would wait.
                interrupts.stop_if_exiting()
                self._running.close()
                self._start(is_restarted=True)
                break
            if error:
                raise error
            ended.append((busy.pop(pipe)[1], result))
            self._idle.append(pipe)
        return ended

    def _start(self, is_restarted: bool) -> None:
        """Start the workers now, because forks must come before a progress bar has a thread."""
        context = _context(self._resources.device == "cuda")
        is_fork = context.get_start_method() == "fork"
        with contextlib.nullcontext() if is_fork else native.spawning():
            self._start_in(context, is_restarted)

    def _start_in(self, context: Any, is_restarted: bool) -> None:
        budget = MemoryBudget.of(self._resources.max_memory, self._count, context)
        flags = (context.RawValue(ctypes.c_bool) for _ in range(2))
        self._shared = _Shared(budget, is_restarted, *flags)
        spare = int(self._resources.max_memory * _SPARE_SHARE) // self._count
        lifeline, ours = context.Pipe(duplex=False)
        given = self._shared, self._resources, spare, lifeline, ours
        workers: list[multiprocessing.Process] = []
        self._idle: list[Connection] = []

        def end_workers() -> None:
            ours.close()
            for worker in workers:
                worker.join()

        self._running.enter_context(interrupts.on_interrupt(end_workers))
        pipes = self._running.enter_context(contextlib.ExitStack())
        self._running.callback(end_workers)
        with lifeline:
            for _ in range(self._count):
                pipe, theirs = map(pipes.enter_context, context.Pipe())
                (worker := context.Process(target=_serve, args=(theirs, *given))).start()
                theirs.close()
                workers.append(worker)
                self._idle.append(pipe)


def _context(has_cuda: bool) -> BaseContext:
    """Choose how to start workers. A fork spares imports, but is unsafe beside CUDA or threads."""
    others = {thread.name for thread in threading.enumerate()} - {"MainThread", interrupts.THREAD}
    may_fork = native.FORKS_SAFELY and not others and not has_cuda
    return multiprocessing.get_context("fork" if may_fork else "spawn")


def _version(path: str) -> tuple[int, ...]:
    """Return something that changes when an output is put in place."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _death() -> LostWorkersError:
    return LostWorkersError(
        "the process that worked on it died, each time that it was tried",
        hint="the file may have crashed its decoder, or taken more memory than there is",
    )


def _serve(
    pipe: Connection,
    shared: _Shared,
    resources: Resources,
    spare: int,
    lifeline: Connection,
    parents_end: Connection,
) -> None:
    """Be a worker: answer each call that arrives, until the parent closes the lifeline."""
    global _shared, _worker
    _shared = shared
    # A fork has the parent's own `AutoBackend`. A copy is the worker's, which calls arrive with.
    _worker = Worker(resources._replace(device=copy.copy(resources.device)), shared.budget)
    native.keep_at_most(spare)
    cache.on_compile = functools.partial(setattr, shared.has_compiled, "value", True)
    # Ctrl-C reaches every process of a terminal, and is the parent's to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    interrupts.exit_on_signals()
    # The pipe ends when its last writer does, even on kill -9.
    parents_end.close()
    interrupts.exit_after(functools.partial(lifeline.poll, None))
    with contextlib.suppress(EOFError, ConnectionError):
        while call := pipe.recv():
            answer: tuple[object, Exception | None]
            try:
                answer = call(), None
            except Exception as error:
                answer = None, error
            pipe.send(answer)
            del answer  # It may hold arrays.


def _run_files(job: Job, files: Iterator[Files]) -> Iterator[Outcome]:
    at_once = 1 if job.fail_fast or job.replaces_inputs else min(_FILES_AT_ONCE, most_open_tasks())
    while not _shared.has_failed.value and (first := next(files, None)):
        if _shared.is_restarted and first.version is not None:
            _clear_leftovers(first)
            if _version(first.output) not in (first.version, ()):
                # Its worker died after replacing it, and a second resize would destroy it.
                yield Outcome(first)
                continue
        group = itertools.chain([first], itertools.islice(files, at_once - 1))
        for outcome in _worker.run(job, group):
            if job.fail_fast and outcome.error:
                _shared.has_failed.value = True
            yield outcome
