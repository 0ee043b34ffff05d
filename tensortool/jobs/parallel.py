"""Running a job on many files at once, on this machine's threads."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator

from tensortool.backends.cpu.threads import for_each, thread_count
from tensortool.jobs.job import Files, Job, Outcome
from tensortool.jobs.single import run_file
from tensortool.jobs.task import Host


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
    host = host._replace(reserve=MemoryGate(job.read.max_memory).reserve)
    for_each(lambda paths: done(run_file(job, paths, host)), itertools.chain(first, files), workers)
