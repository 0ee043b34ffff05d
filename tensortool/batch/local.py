"""Running a batch on this machine: on threads or, for many small files, in processes."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensortool.backends.devices import Choice, choose_device
from tensortool.batch.gates import Gates, most_open_inputs
from tensortool.batch.job import Batch, Done, Files, Runner
from tensortool.core.pipeline import Pipeline
from tensortool.core.resources import DEFAULT_MAX_MEMORY, Device, Resources
from tensortool.system import native
from tensortool.system.threads import for_each, thread_count

# Processes repay their start from this many files on, and from this many for each.
FEWEST_FILES = 64
FEWEST_FILES_PER_PROCESS = 4
# Files this large spend their time in codecs and kernels, which release the GIL.
LARGE_FILE_BYTES = 16 << 20


class DeviceChooser:
    """Chooses a job's device by the first of its files, and keeps to it."""

    def __init__(self, resources: Resources, files: int, tell: Callable[[Choice], None]) -> None:
        self._resources, self._files, self._tell = resources, files, tell
        self._choice: Choice | None = None
        self._lock = threading.Lock()

    def __call__(self, pipeline: Pipeline | None = None) -> Device:
        with self._lock:
            if self._choice is None:
                self._choice = choose_device(self._resources, pipeline, self._files)
                self._tell(self._choice)
            return self._choice.device


@contextlib.contextmanager
def local_runner(
    resources: Resources, device: DeviceChooser, files: Sequence[Files], may_repeat: bool
) -> Iterator[Runner]:
    """Choose between threads and processes. After a crash, processes run some files again."""
    count = min(thread_count(resources.threads), native.MOST_PROCESSES, most_open_inputs())
    pool = None
    if may_repeat and _are_many_and_small(files, count) and device() == "cpu":
        # Some sandboxes have no semaphores, or allow no more processes.
        with contextlib.suppress(ImportError, NotImplementedError, OSError):
            from tensortool.batch.processes import ProcessPool

            pool = ProcessPool(resources, count)
    with pool or contextlib.nullcontext():
        yield pool.run_files if pool else functools.partial(_run_on_threads, resources, device)


def _are_many_and_small(files: Sequence[Files], processes: int) -> bool:
    if len(files) < max(FEWEST_FILES, FEWEST_FILES_PER_PROCESS * processes):
        return False
    sample = [paths.input for paths in files[:: max(len(files) // 16, 1)]]
    small = [os.path.isfile(path) and os.path.getsize(path) < LARGE_FILE_BYTES for path in sample]
    return 2 * sum(small) > len(sample)


def _run_on_threads(
    resources: Resources, device: DeviceChooser, batch: Batch, files: Iterable[Files], done: Done
) -> None:
    """Give each file a thread; where files are fewer than threads, they share out the rest."""
    threads, files = thread_count(resources.threads), iter(files)
    first = list(itertools.islice(files, min(threads, most_open_inputs())))
    workers = max(len(first), 1)
    resources = resources._replace(threads=threads // workers)
    gates = Gates.of(resources.max_memory, workers)

    def chained() -> Iterator[tuple[Files, threading.Event | None, threading.Event]]:
        """Give each file the event that it waits for, to keep the order, and the one it sets."""
        before = None
        for paths in itertools.chain(first, files):
            yield paths, before if batch.in_order else None, (before := threading.Event())

    def run(link: tuple[Files, threading.Event | None, threading.Event]) -> None:
        paths, before, finished = link
        try:
            (outcome,) = gates.run(batch.work, [paths], resources, device)
            if before:
                before.wait()
            done(outcome)
        finally:
            finished.set()

    # One heap slows a job of JPEGs by a tenth, so it is only for those who ask to save memory.
    if workers > 1 and resources.max_memory < DEFAULT_MAX_MEMORY:
        native.share_among_threads()
    for_each(run, chained(), workers)
