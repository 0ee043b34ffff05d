"""Taking bands through reading, computing and writing on several threads.

A thread stays with its band from start to end, so the data stays in the cache. While one
thread reads and another writes, the rest compute.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, DType
from tensortool.core.threads import for_each, thread_count
from tensortool.jobs.bands.settings import Settings

Band = TypeVar("Band")
Input = TypeVar("Input")
Result = TypeVar("Result")

# Reading and writing take turns, so more bands in flight would only wait.
_MOST_WORKERS = 8
_CACHE_LINE = 64


class Scratch:
    """One worker's buffers, kept from band to band because fresh pages cost more than the work."""

    def __init__(self) -> None:
        self._buffers: dict[object, Array] = {}

    def array(self, purpose: object, shape: Shape, dtype: DType) -> Array:
        """Return an array that is valid until the next one for the same purpose."""
        size = math.prod(shape) * dtype.itemsize
        if purpose not in self._buffers or self._buffers[purpose].size < size:
            # Bands differ by a row or so; the spare pages cost nothing until they are touched.
            memory = np.empty(size + size // 8 + _CACHE_LINE, np.uint8)
            self._buffers[purpose] = memory[-memory.ctypes.data % _CACHE_LINE :]
        return np.ndarray(shape, dtype, self._buffers[purpose].data)

    def results(self, shape: Shape, dtypes: Iterable[DType]) -> tuple[Array, ...]:
        return tuple(self.array(number, shape, dtype) for number, dtype in enumerate(dtypes))


class Workers:
    """As many workers as the threads allow, and the memory for bands of `band_bytes`."""

    def __init__(self, settings: Settings, band_bytes: int) -> None:
        threads = thread_count(settings.threads)
        self._count = max(min(threads, _MOST_WORKERS, settings.flight_bytes // band_bytes), 1)
        self.threads_each = threads // self._count
        self._idle = [Scratch() for _ in range(self._count)]
        # Once it has freed a block this large, glibc reuses the pages of smaller temporaries,
        # such as tables, instead of returning them to the system after every band.
        np.empty(settings.band_bytes, np.uint8)

    def run(
        self,
        bands: Iterable[Band],
        read: Callable[[Band, Scratch], Input],
        compute: Callable[[Band, Input, Scratch], Result],
        write: Callable[[Band, Result], object],
        reads_in_order: bool,
    ) -> None:
        """Write the bands one at a time, in order. The first error stops all and is raised."""
        turns = _Turns()

        def work(numbered: tuple[int, Band]) -> None:
            number, band = numbered
            scratch = self._idle.pop()
            try:
                with turns.take("read", number) if reads_in_order else contextlib.nullcontext():
                    data = read(band, scratch)
                result = compute(band, data, scratch)
                with turns.take("write", number):
                    write(band, result)
            except _AbandonedError:
                pass
            except BaseException:
                turns.abandon()
                raise
            finally:
                self._idle.append(scratch)

        for_each(work, enumerate(bands), self._count)


class _AbandonedError(Exception):
    """Another band has failed, and its thread raises the cause."""


class _Turns:
    def __init__(self) -> None:
        self._next = {"read": 0, "write": 0}
        self._abandoned = False
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, step: str, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self._next[step] == number)
            if self._abandoned:
                raise _AbandonedError
        yield
        with self._changed:
            self._next[step] += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
