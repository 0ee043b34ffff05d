"""A cache bounded by the bytes it holds as well, which `functools.lru_cache` alone cannot be."""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """`slot(*key)` gives a list, which holds what was kept under that key or is empty.

    It starts afresh after `capacity` bytes. That needs no lock, so threads and forks are safe.
    """

    def __init__(self, capacity: int, entries: int = 256) -> None:
        # With few entries, a run of new keys reuses memory and never wakes the garbage collector.
        self._slots = functools.lru_cache(entries)(lambda *_key: [])
        self.slot: Callable[..., list[T]] = self._slots
        self._capacity, self._size = capacity, 0

    def keep(self, slot: list[T], value: T, size: int) -> None:
        slot[:] = (value,)
        self._size += size
        if self._size > self._capacity:
            self._slots.cache_clear()
            self._size = 0
