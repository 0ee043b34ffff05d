"""The one thread pool, shared by kernels, bands and directory jobs.

A caller always works too, and never waits for a thread that has not started. So calls may nest,
and come from any thread, without deadlock.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

# Threads start only when needed, so this is a limit on `threads=`, not a cost.
MOST_THREADS = 256
# Waking a thread takes about as long as a kernel needs for this much.
BYTES_PER_WORKER = 512 << 10


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count(threads: int | None) -> int:
    return min(threads or usable_cores(), MOST_THREADS)


def workers_for(work_bytes: int, threads: int | None) -> int:
    """Return how many threads repay their start on a job that reads and writes this much."""
    useful = work_bytes // BYTES_PER_WORKER
    return 1 if useful < 2 else min(useful, thread_count(threads))


def run_on_threads(work: Callable[[int], object], workers: int) -> None:
    """Call `work(0)` here and offer `work(1)` and so on to the pool.

    A call that has not started when `work(0)` returns is dropped, so `work` must go on taking
    from a shared supply until that is empty.
    """
    offers = []
    # The pool refuses work once the interpreter is exiting; this thread then does it all.
    with contextlib.suppress(RuntimeError):
        for worker in range(1, workers):
            offers.append(_pool().submit(work, worker))
    try:
        work(0)
    finally:
        started = [offer for offer in offers if not offer.cancel()]
        for offer in started:
            offer.exception()
    for offer in started:
        offer.result()


def for_each(work: Callable[[T], object], items: Iterable[T], workers: int) -> None:
    """Call `work` on every item, in order of starting; an error stops the handing out."""
    if workers == 1:
        for item in items:
            work(item)
        return
    supply, lock, failed = iter(items), threading.Lock(), threading.Event()

    def drain(_worker: int) -> None:
        try:
            while not failed.is_set():
                with lock:
                    taken = list(itertools.islice(supply, 1))
                if not taken:
                    return
                work(taken[0])
        except BaseException:
            failed.set()
            raise

    run_on_threads(drain, workers)


@functools.cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="tensortool")


# A child inherits the pool's bookkeeping but none of its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)
