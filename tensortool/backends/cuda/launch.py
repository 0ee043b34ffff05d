"""Starting one kernel."""

import functools
from typing import Any

from tensortool.backends.cuda.grid import MOST_ITEMS, Kernel
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.tables import Geometry, build_tables
from tensortool.backends.cuda.views import View
from tensortool.core.spec import DType

Views = tuple[View, ...]


def launch(queue: Queue, kernel: Kernel, geometry: Geometry, inputs: Views, outputs: Views) -> None:
    items, table, weights = _uploaded(geometry, queue.device)
    runtime.launch(
        runtime.load(kernel, table.dtype, queue.device),
        items,
        queue.stream,
        runtime.pointer(table, table.dtype),
        _pointers(inputs + weights, kernel.inputs),
        _pointers(outputs, kernel.outputs),
    )


@functools.lru_cache(maxsize=64)
def _uploaded(geometry: Geometry, device: int) -> tuple[int, View, Views]:
    """Uploads are waited for and freeing waits for the device, so any stream may use these."""
    items, table, weights = build_tables(geometry)
    assert 0 < items <= MOST_ITEMS
    queue = Queue(device)
    return items, queue.upload(table), tuple(map(queue.upload, weights))


def _pointers(views: Views, dtypes: tuple[DType, ...]) -> tuple[Any, ...]:
    return tuple(runtime.pointer(*pair) for pair in zip(views, dtypes, strict=True))
