"""The one thread pool, shared by bands, blocks and directory jobs.

A caller always works too, and never waits for a thread that has not started. So calls may nest,
and come from any thread, without deadlock.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import TypeVar

from tensortool.system import native

T = TypeVar("T")

# Threads start only when needed, so this is a limit on `threads=`, not a cost.
MOST_THREADS = 256
# Waking a thread takes about as long as a kernel needs for this much.
BYTES_PER_WORKER = 512 << 10

# The inbox of each thread that waits for work.
_idle: list[SimpleQueue["_Offer"]] = []
# A child inherits this list but none of the threads.
native.at_fork(after_in_child=_idle.clear)
# A program may import a submodule directly, but every job imports this one.
native.wait_for_imports_before_forks()


def usable_cores() -> int:
    cores = native.allowed_cores()
    return min(cores, native.cores_by_quota() or cores)


def thread_count(threads: int | None) -> int:
    """Return the threads to use: those asked for, or one for each usable core."""
    return min(threads or usable_cores(), MOST_THREADS)


def workers_for(work_bytes: int, threads: int | None, bytes_each: int = BYTES_PER_WORKER) -> int:
    """Return how many threads repay their start on a job that reads and writes this much."""
    useful = work_bytes // bytes_each
    return 1 if useful < 2 else min(useful, thread_count(threads))


def run_on_threads(work: Callable[[int], object], workers: int) -> None:
    """Call `work(0)` here and offer `work(1)` and so on to the pool.

    A call that has not started when `work(0)` returns is dropped, so `work` must go on taking
    from a shared supply until that is empty.
    """
    offers = []
    with contextlib.ExitStack() as closing:
        # No thread can start once the interpreter is exiting; this one then does it all.
        with contextlib.suppress(RuntimeError):
            for worker in range(1, workers):
                offers.append(offer := _Offer(work, worker))
                closing.callback(offer.close)
                offer.send()
        work(0)
    for offer in offers:
        if offer.error:
            raise offer.error


def for_each(work: Callable[[T], object], items: Iterable[T], workers: int) -> None:
    """Call `work` on every item on several threads. After an error, no further item starts."""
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


class _Offer:
    """A call that an idle thread may take up. Lighter than a future, which small jobs notice."""

    def __init__(self, work: Callable[[int], object], worker: int) -> None:
        self.error: BaseException | None = None
        self._call: tuple[Callable[[int], object], int] | None = (work, worker)
        self._running = threading.Lock()
        try:
            self._inbox = _idle.pop()
        except IndexError:
            self._inbox = SimpleQueue()
            threading.Thread(target=_serve, args=[self._inbox], daemon=True).start()

    def send(self) -> None:
        self._inbox.put(self)

    def take_up(self) -> None:
        """Make the call on this thread, unless it has been withdrawn."""
        with self._running:
            try:
                if self._call:
                    self._call[0](self._call[1])
            except BaseException as error:
                self.error = error

    def close(self) -> None:
        """Wait for the call if it has started, and withdraw it if not."""
        try:
            self._withdraw()
        finally:
            # Again, in case Ctrl-C cut the wait short: the call may still be writing results.
            self._withdraw()
            _idle.append(self._inbox)

    def _withdraw(self) -> None:
        with self._running:
            self._call = None


def _serve(inbox: SimpleQueue[_Offer]) -> None:
    while True:
        inbox.get().take_up()
