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

from tensortool.backends.devices import backend_for
from tensortool.core.boxes import Shape
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, Arrays, DType, Specs
from tensortool.system.threads import for_each

Item = TypeVar("Item")
Result = TypeVar("Result")

_CACHE_LINE = 64


class Worker:
    """What one band in flight has: its share of the threads, and buffers.

    The buffers are kept from band to band, because fresh pages cost more than the work.
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.backend = backend_for(None, resources.device)
        self._buffers: dict[object, Array] = {}

    def room(self, owner: object, shape: Shape, specs: Specs) -> Arrays:
        """Return an array of each spec's type, valid until the same owner asks again."""
        return tuple(self._array((owner, n), shape, spec.dtype) for n, spec in enumerate(specs))

    def _array(self, key: object, shape: Shape, dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if key not in self._buffers or self._buffers[key].size < size:
            # Bands differ by a row or so; the spare pages cost nothing until they are touched.
            memory = np.empty(size + size // 8 + _CACHE_LINE, np.uint8)
            self._buffers[key] = memory[-memory.ctypes.data % _CACHE_LINE :]
        return np.ndarray(shape, dtype, self._buffers[key].data)


def run_in_turns(
    workers: list[Worker],
    bands: Iterable[Item],
    read: Callable[[Item, Worker], Callable[[], Result]],
    write: Callable[[Item, Result], object],
    reads_in_order: bool,
) -> None:
    """Read each band, call what that returns to compute it, and write the results in order.

    The first error stops all workers, and is raised.
    """
    turns, idle = _Turns(), list(workers)

    def work(numbered: tuple[int, Item]) -> None:
        number, band = numbered
        worker = idle.pop()
        try:
            with turns.take("read", number) if reads_in_order else contextlib.nullcontext():
                compute = read(band, worker)
            result = compute()
            with turns.take("write", number):
                write(band, result)
        except _AbandonedError:
            pass
        except BaseException:
            turns.abandon()
            raise
        finally:
            idle.append(worker)

    for_each(work, enumerate(bands), len(workers))


class _AbandonedError(Exception):
    """Another band has failed, and its thread raises the cause."""


class _Turns:
    def __init__(self) -> None:
        self._next = {"read": 0, "write": 0}
        self._abandoned = False
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, action: str, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self._next[action] == number)
            if self._abandoned:
                raise _AbandonedError
        yield
        with self._changed:
            self._next[action] += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
