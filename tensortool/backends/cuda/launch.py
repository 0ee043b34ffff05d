"""Starting one kernel, and keeping its tables on the GPU for the next time."""

import functools
import itertools
import threading
from typing import Any, NamedTuple

import numpy as np

from tensortool.backends.cuda.grid import MOST_ITEMS, Kernel
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.tables import Geometry, build_tables
from tensortool.backends.cuda.views import BYTE, View, aligned
from tensortool.core.spec import Array

Addresses = tuple[int, ...]
Views = tuple[View, ...]

# Room for the tables of several thousand shapes.
STORE_BYTES = 32 << 20


class Launch:
    """A kernel with its geometry. Starting the same object again builds and uploads nothing."""

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        self.kernel, self.geometry = kernel, geometry

    def start(self, queue: Queue, inputs: Addresses, outputs: Addresses) -> None:
        """Queue the kernel. The weights, if it has any, follow `inputs`."""
        store = _stores.get(queue.device) or _stores.setdefault(queue.device, _TableStore())
        with store.lock:
            # Both before and after, as adding tables may move the store.
            if is_captured := runtime.is_capturing(queue.stream):
                store.keep()
            function, items, table, weights = store.ready.get(self) or store.add(self, queue)
            if is_captured:
                store.keep()
            function.launch(items, queue.stream, table + inputs + weights + outputs)


def launch(queue: Queue, kernel: Kernel, geometry: Geometry, inputs: Views, outputs: Views) -> None:
    addresses = (tuple(view.address for view in views) for views in (inputs, outputs))
    _launch(kernel, geometry).start(queue, *addresses)


_launch = functools.lru_cache(maxsize=1024)(Launch)


class _Ready(NamedTuple):
    function: Any
    items: int
    table: Addresses
    weights: Addresses


class _TableStore:
    """The tables on one device: a single allocation, which is filled and then begun again.

    They go up on a stream of their own, and only that is waited for. So a new shape does not
    wait for the caller's work, and any stream may read its tables at once.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.ready: dict[Launch, _Ready] = {}
        self._memory: View | None = None
        self._used = 0
        self._kept: dict[int, View] = {}

    def add(self, launch: Launch, queue: Queue) -> _Ready:
        items, table, weights = build_tables(launch.geometry)
        assert 0 < items <= MOST_ITEMS
        with runtime.beside_capture():
            function = runtime.load(launch.kernel, table.dtype, queue.device)
            addresses = self._upload((table, *weights), queue.device)
        self.ready[launch] = _Ready(function, items, addresses[:1], addresses[1:])
        return self.ready[launch]

    def keep(self) -> None:
        """Never overwrite or free the present tables, since a CUDA graph may run at any time."""
        if self._memory:
            self._kept[self._memory.address] = self._memory

    @functools.cached_property
    def _stream(self) -> int:
        return runtime.new_stream()

    def _upload(self, arrays: tuple[Array, ...], device: int) -> Addresses:
        starts = [0, *itertools.accumulate(aligned(array.nbytes) for array in arrays[:-1])]
        joined = np.zeros(starts[-1] + arrays[-1].nbytes, BYTE)
        for start, array in zip(starts, arrays, strict=True):
            joined[start : start + array.nbytes] = array.view(BYTE)
        address = self._reserve(joined.size, device)
        runtime.upload(joined, address, self._stream)
        runtime.wait(self._stream)
        return tuple(address + start for start in starts)

    def _reserve(self, size: int, device: int) -> int:
        memory = self._memory
        if memory is None or self._used + size > memory.size:
            is_ours = memory is not None and memory.address not in self._kept
            if is_ours:
                runtime.wait_for_device()
            if memory is None or not is_ours or memory.size != max(size, STORE_BYTES):
                memory = self._memory = Queue(device).empty((max(size, STORE_BYTES),), BYTE)
            self.ready.clear()
            self._used = 0
        self._used += aligned(size)
        return memory.address + self._used - aligned(size)


_stores: dict[int, _TableStore] = {}
