"""The lanes by which host arrays reach a GPU. While one copies, another can compute.

A lane is a stream with its own share of pinned and of device memory, which are allocated once.
"""

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Iterator
from queue import LifoQueue
from typing import Any

import numpy as np

from tensortool.backends.cuda.queues import OrderedQueue, Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BYTE, BareArray, Bytes, Strides, View, aligned
from tensortool.backends.estimate import LANES
from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, DType

# A band's input and results together. Larger transfers are no faster.
MOST_BAND_BYTES = 16 << 20
# A lane's device memory also holds what lies between passes, such as uint8 values as float32.
ROOM_PER_BAND_BYTE = 8
# The lanes take a quarter of the free memory at most, and leave the rest for larger arrays.
FREE_PER_BAND_BYTE = 4 * LANES * ROOM_PER_BAND_BYTE

_making = threading.Lock()


class Lane(OrderedQueue):
    """Its arrays are valid while the lane is held. One too large for it is allocated as usual."""

    def __init__(self, device: int, room: View, staging: Bytes) -> None:
        super().__init__(device, runtime.new_stream())
        self._room, self._staging = room, staging
        # The start and end of each array in the room, for as long as it lives.
        self._taken: weakref.WeakKeyDictionary[BareArray, tuple[int, int]]
        self._taken = weakref.WeakKeyDictionary()
        # How much of the pinned memory queued copies may still use.
        self._staged = 0

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        size = math.prod(shape) * dtype.itemsize
        start = self._find_room(size)
        if start is None:
            owner, address = super().allocate(shape, strides, dtype)
        else:
            owner, address = self._room.owner, self._room.address + start
        array = BareArray(View(address, shape, strides, dtype, owner), queue=self)
        if start is not None:
            self._taken[array] = start, start + aligned(size)
        return array, address

    def upload(self, array: Array) -> View:
        if not 0 < array.nbytes <= self._staging.size:
            return super().upload(array)
        if self._staged + array.nbytes > self._staging.size:
            self._wait()
        view = self.empty(array.shape, array.dtype.newbyteorder("="))
        staging = self._staging[self._staged : self._staged + array.nbytes]
        self._staged += aligned(array.nbytes)
        np.copyto(staging.view(view.dtype).reshape(view.shape), array)
        runtime.upload(staging, view.address, self.stream)
        return view

    def download(self, view: View, out: Array | None = None) -> Array:
        size = view.size * view.dtype.itemsize
        if not 0 < size <= self._staging.size:
            return super().download(view, out)
        if out is None:
            out = np.empty(view.shape, view.dtype)
        # The stream's uploads will have read the pinned memory before this writes it.
        self._staged = self._staging.size
        runtime.download(view.address, self._staging[:size], self.stream)
        self._wait()
        out[...] = self._staging[:size].view(view.dtype).reshape(view.shape)
        return out

    def _wait(self) -> None:
        runtime.wait(self.stream)
        self._staged = 0

    def _find_room(self, size: int) -> int | None:
        start = 0
        for first, last in sorted(self._taken.values()):
            if start + size <= first:
                break
            start = max(start, last)
        return start if start + size <= self._room.size else None


class Lanes:
    """All the lanes of one device."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._idle: LifoQueue[Lane] = LifoQueue()
        with runtime.on_device(device):
            band = min(aligned(runtime.free_bytes() // FREE_PER_BAND_BYTE), MOST_BAND_BYTES)
            self.band_bytes, self.room_bytes = band, ROOM_PER_BAND_BYTE * band
            rooms = Queue(device).empty((LANES * self.room_bytes,), BYTE)
            for number, staging in enumerate(np.split(runtime.pinned(LANES * band), LANES)):
                room = slice(number * self.room_bytes, (number + 1) * self.room_bytes)
                self._idle.put(Lane(device, rooms.crop((room,)), staging))

    @contextlib.contextmanager
    def take(self) -> Iterator[Lane]:
        """Wait for an idle lane, and make its device current. A thread holds one at most."""
        lane = self._idle.get()
        try:
            with runtime.on_device(self.device):
                yield lane
        finally:
            self._idle.put(lane)


def lanes_of(device: int) -> Lanes:
    with _making:
        return _lanes_of(device)


_lanes_of = functools.cache(Lanes)
