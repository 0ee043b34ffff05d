"""Running a job on many files at once, on this machine's threads."""

import collections
import contextlib
import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensortool.backends.devices import Choice, choose_device
from tensortool.batch.job import Files, Job, Outcome
from tensortool.batch.transform import transform_file
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Device, Resources
from tensortool.core.threads import for_each, thread_count
from tensortool.execute.run import execute, memory_needed
from tensortool.formats.registry import NPY, format_of_suffix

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


class DeviceChooser:
    """Chooses a job's device when first called, by the size of that work, and keeps to it."""

    def __init__(self, requested: Device, tell: Callable[[Choice], None]) -> None:
        self._requested, self._tell = requested, tell
        self._choice: Choice | None = None
        self._lock = threading.Lock()

    def __call__(self, work_bytes: int) -> Device:
        with self._lock:
            if self._choice is None:
                self._choice = choose_device(self._requested, work_bytes)
                self._tell(self._choice)
            return self._choice.device


def run_here(
    resources: Resources,
    device: DeviceChooser,
    job: Job,
    files: Iterable[Files],
    done: Callable[[Outcome], None],
) -> None:
    """Give each file a thread; where files are fewer than threads, they share out the rest."""
    threads, files = thread_count(resources.threads), iter(files)
    first = list(itertools.islice(files, threads))
    workers = max(len(first), 1)
    resources = resources._replace(threads=threads // workers)
    # An image's bytes are read before its header tells the size of its array, so they get a
    # share of their own: waiting at one gate while holding a part of it could deadlock.
    limit = resources.max_memory
    encoded, arrays = MemoryGate(limit // 4), MemoryGate(limit - limit // 4)

    def run(paths: Files) -> None:
        def execute_in_turn(pipeline: Pipeline, sinks: Sequence[Sink], given: Resources) -> None:
            # The memory stays reserved afterwards, since results may be held to be shaded.
            reserved.close()
            reserved.enter_context(arrays.reserve(memory_needed(pipeline, sinks, given)))
            execute(pipeline, sinks, given._replace(device=device(pipeline.nbytes)))

        with encoded.reserve(_encoded_size(paths.input)), contextlib.ExitStack() as reserved:
            outcome = transform_file(job, paths, resources, execute_in_turn)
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
