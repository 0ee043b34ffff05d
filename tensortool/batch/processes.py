"""Running many small files in this machine's worker processes, where the GIL does not bind."""

import contextlib
import ctypes
import functools
import itertools
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

from tensortool.backends.cpu.compile import cache
from tensortool.batch.gates import Gates, most_open_inputs
from tensortool.batch.job import Batch, Done, Files, Outcome
from tensortool.batch.workers import (
    LostWorkersError,
    Result,
    Task,
    Workers,
    for_worker,
    run_on_workers,
)
from tensortool.core.resources import Resources
from tensortool.system import interrupts, native

# Enough that a worker has its next task while the parent takes in its last.
_TASKS_PER_WORKER = 3
# A group costs the parent about a millisecond, so many workers need longer groups.
_GROUP_SECONDS = 0.25
_GROUP_SECONDS_PER_WORKER = 0.01
# Outcomes that are wanted in order may carry arrays, which --max-memory does not count.
_ORDERED_GROUP_SECONDS = 0.05
_PROBE_SECONDS = 1
# Of a worker's files, this many go through their stages together. Each holds a few descriptors.
_FILES_AT_ONCE = 32
# Freed memory that the workers may keep between files, as a share of --max-memory.
_SPARE_SHARE = 1 / 4


class _Shared(NamedTuple):
    """What the workers of one pool have in common."""

    gates: Gates
    has_failed: ctypes.c_bool
    has_compiled: ctypes.c_bool


# Only in a worker.
_shared: _Shared


class ProcessPool(Workers, contextlib.AbstractContextManager["ProcessPool"]):
    """The standard library's pool, which starts afresh if a worker dies, and dies with us."""

    def __init__(self, resources: Resources, count: int) -> None:
        self._resources = for_worker(resources)._replace(device="cpu")
        self._count = count
        self._in_order = False
        self._running = contextlib.ExitStack()
        self._start()

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def run_files(self, batch: Batch, files: Iterable[Files], done: Done) -> None:
        """The `Runner` of this pool."""
        self._in_order = batch.in_order
        run = functools.partial(_run_files, batch, self._resources)
        run_on_workers(self, run, batch, files, done)

    def group_seconds(self) -> float:
        least = _ORDERED_GROUP_SECONDS if self._in_order else _GROUP_SECONDS
        return max(least, _GROUP_SECONDS_PER_WORKER * self._count)

    def run(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], most_at_once: int = 0
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        supply, most = iter(tasks), most_at_once or _TASKS_PER_WORKER * self._count
        pending: dict[Future[Result], Task] = {}
        while True:
            for task in itertools.islice(supply, most - len(pending)):
                pending[self._submit(functools.partial(function, task), pending)] = task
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
            # Python 3.11 never answers a task that arrives just as its pool breaks.
            for future in itertools.filterfalse(Future.done, pending):
                future.set_exception(error)
        self._start()
        return self._executor.submit(call)

    def _start(self) -> None:
        """Start the workers now, because forks must come before a progress bar has a thread."""
        context = _context()
        is_fork = context.get_start_method() == "fork"
        with contextlib.nullcontext() if is_fork else native.spawning():
            self._make_executor(context)
            # The first task starts all forks, but only one spawned worker.
            for _ in range(1 if is_fork else self._count):
                self._executor.submit(int)

    def _make_executor(self, context: BaseContext) -> None:
        # New each time, since a dead worker may have held a gate.
        gates = Gates.of(self._resources.max_memory, self._count, context)
        self._shared = _Shared(gates, *(context.RawValue(ctypes.c_bool) for _ in range(2)))
        lifeline, ours = context.Pipe(duplex=False)
        others = set(multiprocessing.active_children())
        spare = int(self._resources.max_memory * _SPARE_SHARE) // self._count
        self._executor = ProcessPoolExecutor(
            self._count, context, _start_worker, (self._shared, spare, lifeline, ours)
        )

        def end_workers() -> None:
            ours.close()
            for worker in set(multiprocessing.active_children()) - others:
                worker.join()

        self._running.enter_context(interrupts.on_interrupt(end_workers))
        self._running.callback(lifeline.close)
        self._running.callback(self._executor.shutdown, cancel_futures=True)
        self._running.callback(ours.close)


def _context() -> BaseContext:
    """A fork spares each worker its imports, but is safe only if no other thread holds a lock."""
    others = {thread.name for thread in threading.enumerate()} - {"MainThread", interrupts.THREAD}
    return multiprocessing.get_context("fork" if native.FORKS_SAFELY and not others else "spawn")


def _result(future: Future[Result]) -> Result | LostWorkersError:
    try:
        return future.result()
    except BrokenExecutor:
        return LostWorkersError(
            "the process that worked on it died, each time that it was tried",
            hint="the file may have crashed its decoder, or taken more memory than there is",
        )


def _start_worker(shared: _Shared, spare: int, lifeline: Any, parents_end: Any) -> None:
    global _shared
    _shared = shared
    native.keep_at_most(spare)
    cache.on_compile = functools.partial(setattr, shared.has_compiled, "value", True)
    # Ctrl-C reaches every process of a terminal, and is the parent's to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    interrupts.exit_on_signals()
    # The pipe ends when its last writer does, even on kill -9.
    parents_end.close()
    interrupts.exit_after(functools.partial(lifeline.poll, None))


def _run_files(batch: Batch, resources: Resources, files: Iterable[Files]) -> Iterator[Outcome]:
    supply = itertools.takewhile(lambda _: not _shared.has_failed.value, files)
    at_once = 1 if batch.fail_fast else min(_FILES_AT_ONCE, most_open_inputs())
    for outcome in _shared.gates.run(batch.work, supply, resources, lambda _: "cpu", at_once):
        if batch.fail_fast and outcome.error:
            _shared.has_failed.value = True
        yield outcome
