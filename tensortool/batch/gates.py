"""Keeping the files in flight within --max-memory, on threads or in processes."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensortool.batch.job import Files, Outcome, Work
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import Device, Resources
from tensortool.execute.run import execute, memory_needed

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

_ISSUED, _ADMITTED, _IN_FLIGHT = range(3)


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

    @classmethod
    def of(cls, limit: int, workers: int, context: "BaseContext | None" = None) -> Self:
        shares = limit // 4, limit - limit // 4
        return cls(*(MemoryGate(share, workers, context) for share in shares))

    def run(
        self, work: Work, files: Files, resources: Resources, device: Callable[[Pipeline], Device]
    ) -> Outcome:
        """Run one file, when there is room for it, on the device that suits it."""
        held = 0

        def execute_in_turn(pipeline: Pipeline, sinks: Sequence[Sink], given: Resources) -> None:
            # The memory stays reserved afterwards, since results may be held to be shaded.
            nonlocal held
            self.arrays.release(held)
            held = 0
            held = self.arrays.acquire(memory_needed(pipeline, sinks, given))
            if given.device == "auto":
                given = given._replace(device=device(pipeline))
            execute(pipeline, sinks, given)

        encoded = self.encoded.acquire(_encoded_size(files.input))
        try:
            return work(files, resources, execute_in_turn)
        finally:
            self.arrays.release(held)
            self.encoded.release(encoded)


def _encoded_size(path: str) -> int:
    """Return the size of a file that is read whole before it is decoded."""
    try:
        return 0 if path.lower().endswith(".npy") else os.stat(path).st_size
    except OSError:  # opening it will give the cause
        return 0
