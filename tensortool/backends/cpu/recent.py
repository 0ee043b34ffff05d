"""A cache bounded by the bytes it holds, which `functools.lru_cache` cannot be."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Starts afresh when full. That needs no lock, so threads and forks are safe with it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, T] = {}
        self._size = 0
        self.get = self._entries.get

    def put(self, key: Hashable, value: T, size: int) -> None:
        self._size += size
        if self._size > self._capacity:
            self._entries.clear()
            self._size = size
        self._entries[key] = value
