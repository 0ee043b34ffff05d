"""Keeping the files in flight within --max-memory, on threads or in processes."""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensortool.batch.job import Files, Outcome, Work
from tensortool.batch.stages import Begun, finish
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import Device, Resources
from tensortool.execute.pipelines import execute_in_stages, memory_needed

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

_ISSUED, _ADMITTED, _IN_FLIGHT = range(3)
# For one worker. Files that hold more have little Python beside their other work.
_MOST_WAITING_BYTES = 16 << 20
# An input, its index map, its outputs and a passing look at another file.
_DESCRIPTORS_PER_INPUT = 8
# For the standard streams, a report, imports and the compiler.
_SPARE_DESCRIPTORS = 24


def most_open_inputs() -> int:
    """Return how many inputs one process may work on within its limit on open files."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max((limit - _SPARE_DESCRIPTORS) // _DESCRIPTORS_PER_INPUT, 1)


class MemoryGate:
    """Lets work start, in the order it asked, while what is in flight stays within a limit.

    With a multiprocessing context, it holds for all processes that are started with it.
    """

    def __init__(self, limit: int, workers: int, context: "BaseContext | None") -> None:
        # Each worker has a little room of its own, so that small files never take the lock.
        self._allowance = limit // (16 * workers)
        self._limit = limit - workers * self._allowance
        self._changed = (context or threading).Condition()
        self._counts: Any = context.RawArray("q", 3) if context else [0] * 3

    def acquire(self, size: int) -> int:
        """Wait for room, and return what to release."""
        if size <= self._allowance:
            return 0
        # Work over the limit runs alone, and is refused if it really holds that much at once.
        size, counts = min(size, self._limit), self._counts
        with self._changed:
            ticket = counts[_ISSUED]
            counts[_ISSUED] += 1
            self._changed.wait_for(
                lambda: counts[_ADMITTED] == ticket and counts[_IN_FLIGHT] + size <= self._limit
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


class Gates(NamedTuple):
    """A job's two shares of memory: for the bytes of its files, and for their arrays.

    The bytes are read before the header tells an array's size. With one share, a file would wait
    for room while it held some, which could deadlock.
    """

    encoded: MemoryGate
    arrays: MemoryGate
    # What the files of one worker may hold while they wait for their next stage.
    waiting_bytes: int

    @classmethod
    def of(cls, limit: int, workers: int, context: "BaseContext | None" = None) -> Self:
        encoded, waiting = limit // 4, min(limit // (16 * workers), _MOST_WAITING_BYTES)
        return cls(
            MemoryGate(encoded, workers, context),
            MemoryGate(limit - encoded - workers * waiting, workers, context),
            waiting,
        )

    def run(
        self,
        work: Work,
        files: Iterable[Files],
        resources: Resources,
        device: Callable[[Pipeline], Device],
        most_at_once: int = 1,
    ) -> Iterator[Outcome]:
        """Run files, when there is room for them, on the device that suits them.

        Small ones go through their stages together, up to `most_at_once` of them.
        """
        supply = iter(files)
        while outcomes := self._run_some(work, islice(supply, most_at_once), resources, device):
            yield from outcomes

    def _run_some(
        self,
        work: Work,
        files: Iterator[Files],
        resources: Resources,
        device: Callable[[Pipeline], Device],
    ) -> list[Outcome]:
        """Begin files until one cannot wait for others. Finish that one, and then the rest."""
        begun, waiting, encoded, held = [], 0, 0, 0

        def execute_in_turn(
            pipeline: Pipeline, sinks: Sequence[Sink], given: Resources
        ) -> Iterator[int]:
            # The memory stays reserved afterwards, since results may be held to be shaded.
            nonlocal held
            self.arrays.release(held)
            held = 0
            held = self.arrays.acquire(memory_needed(pipeline, sinks, given))
            if given.device == "auto":
                given = given._replace(device=device(pipeline))
            return execute_in_stages(pipeline, sinks, given)

        try:
            for paths in files:
                size, is_regular = _examine(paths.input)
                encoded = self.encoded.acquire(size)
                begun.append(Begun(work(paths, resources, execute_in_turn)))
                waiting += size + begun[-1].nbytes
                # Others may be waiting: for this file's share, or for its pipe to be emptied.
                if encoded or not is_regular or waiting > self.waiting_bytes:
                    finish(begun[-1:])
                    break
            return finish(begun)
        finally:
            self.arrays.release(held)
            self.encoded.release(encoded)


def _examine(path: str) -> tuple[int, bool]:
    """Return the bytes that are read whole before any are decoded, and whether it is a file."""
    try:
        status = os.stat(path)
    except OSError:  # opening it will give the cause
        return 0, False
    return 0 if path.lower().endswith(".npy") else status.st_size, stat.S_ISREG(status.st_mode)
