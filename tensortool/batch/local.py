"""Running a job on many files at once, on this machine's threads."""

import collections
import contextlib
import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator

from tensortool.batch.job import Files, Job, Outcome
from tensortool.batch.transform import run_file
from tensortool.core.resources import DEFAULT_MAX_MEMORY
from tensortool.core.threads import for_each, thread_count
from tensortool.formats.registry import NPY, format_of_suffix
from tensortool.jobs.task import Host

_M_ARENA_MAX = -8


class MemoryGate:
    """Lets work start, in the order it asked, while what is in flight stays within a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._in_flight = 0
        self._waiting: collections.deque[object] = collections.deque()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        # Work over the limit runs alone, and is refused if it really holds that much at once.
        size, ticket = min(size, self._limit), object()
        with self._changed:
            self._waiting.append(ticket)
            self._changed.wait_for(
                lambda: self._waiting[0] is ticket and self._in_flight + size <= self._limit
            )
            self._waiting.popleft()
            self._in_flight += size
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= size
                self._changed.notify_all()


def run_here(host: Host, job: Job, files: Iterable[Files], done: Callable[[Outcome], None]) -> None:
    """Give each file a thread; where files are fewer than threads, they share out the rest."""
    threads, files = thread_count(job.threads), iter(files)
    first = list(itertools.islice(files, threads))
    workers = max(len(first), 1)
    job = job._replace(threads=threads // workers)
    # An image's bytes are read before its header tells the size of its array, so they get a
    # share of their own: waiting at one gate while holding a part of it could deadlock.
    limit = job.read.max_memory
    encoded, arrays = MemoryGate(limit // 4), MemoryGate(limit - limit // 4)
    host = host._replace(reserve=arrays.reserve)

    def run(paths: Files) -> None:
        with encoded.reserve(_encoded_size(paths.input)):
            outcome = run_file(job, paths, host)
        done(outcome)

    # It slows a job of JPEGs by a tenth, so it is only for those who have asked to save memory.
    if workers > 1 and limit < DEFAULT_MAX_MEMORY:
        _share_one_heap()
    for_each(run, itertools.chain(first, files), workers)


def _share_one_heap() -> None:
    """Stop glibc from keeping what each thread has freed, up to 64 MiB, for that thread alone."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def _encoded_size(path: str) -> int:
    """Return the size of a file that is read whole before it is decoded."""
    if format_of_suffix(path) is not NPY:
        with contextlib.suppress(OSError):  # opening it will give the cause
            return os.path.getsize(path)
    return 0
