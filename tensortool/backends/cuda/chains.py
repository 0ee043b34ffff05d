"""Running several steps on the GPU, so that what lies between them never crosses the bus."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cuda.backend import device_errors, queue_for
from tensortool.backends.cuda.lanes import lanes_of
from tensortool.backends.cuda.queues import OrderedQueue, Queue
from tensortool.backends.cuda.resident import copy, in_c_order
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BareArray, Strides, View
from tensortool.core.boxes import Shape
from tensortool.core.spec import Arrays, DType

Steps = Callable[[tuple[Any, ...]], tuple[Any, ...]]


def from_host(steps: Steps, arrays: Arrays) -> Arrays:
    """Copy host arrays to the GPU, run steps that all work there, and copy their results back."""
    with device_errors, lanes_of(runtime.current_device()).take() as lane:
        results = steps(tuple(lane.upload(array).owner for array in arrays))
        return tuple(lane.download(in_c_order(lane, View.of(result))) for result in results)


def on_views(steps: Steps, array: Any) -> Any:
    """Run steps that slice and transpose as NumPy does, which not every library's arrays can.

    The result is a new array of the same library, in C order.
    """
    with queue_for(array) as queue:
        (result,) = steps((BareArray(View.of(array), queue=_BareQueue(queue)),))
        view = result.view
        if view.owner is array or isinstance(view.owner, BareArray):
            return copy(queue, view, queue.empty(view.shape, view.dtype)).owner
        return in_c_order(queue, view).owner


class _BareQueue(OrderedQueue):
    """Allocates from another queue, and leaves the waiting to that."""

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue.device, queue.stream)
        self._queue = queue

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        view = self._queue.empty(shape, dtype, strides)
        return BareArray(view, queue=self), view.address
