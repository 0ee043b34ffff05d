"""The steps that are not plans, for arrays on a GPU. `devices.GpuSteps` describes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.backends.cuda.backend import device_errors, queue_for
from tensortool.backends.cuda.kernels import pointwise
from tensortool.backends.cuda.kernels.grid import MOST_ITEMS, Kernel
from tensortool.backends.cuda.launch import Geometry, Views, launch
from tensortool.backends.cuda.queues import OrderedQueue, Queue, lanes_of
from tensortool.backends.cuda.resident import copy, in_c_order
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BareArray, Strides, View
from tensortool.core.boxes import Shape, block_of, box_shape, cover, whole
from tensortool.core.spec import Array, Arrays, DType
from tensortool.plan.passes import Pass
from tensortool.plan.taps import Sampler, Taps, picks


def weigh(values: Any, nodata: float) -> tuple[Any, ...]:
    with queue_for(values) as queue:
        view = View.of(values)
        kernel = pointwise.weigh(view.dtype, nodata)
        return _run(queue, kernel, (view, view), (view.dtype, pointwise.VALIDITY))


def divide(
    sums: Sequence[Any], dtype: DType, nodata: float, aside: tuple[float, float], least: float
) -> tuple[Any, ...]:
    with queue_for(sums[0]) as queue:
        views = [in_c_order(queue, View.of(array)) for array in sums]
        kernel = pointwise.divide(tuple(view.dtype for view in views), dtype, nodata, aside, least)
        return _run(queue, kernel, views, (dtype,))


def move(values: Any, old: float, new: float, last: float, step: int) -> Any:
    with queue_for(values) as queue:
        view = View.of(values)
        kernel = pointwise.move(view.dtype, old, new, last, step)
        return _run(queue, kernel, (view, view), (view.dtype,))[0]


def argmax(scores: Any, axis: int, labels: DType, nodata: float | None) -> tuple[Any, ...]:
    with queue_for(scores) as queue:
        view = View.of(scores)
        view = view.transposed((*(a for a in range(len(view.shape)) if a != axis), axis))
        kernel, constants = pointwise.argmax(view.dtype, labels, nodata), view.shape[-1:]
        return _run(queue, kernel, (view,), (labels,), constants + view.strides[-1:])


def standardize(values: Any, axis: int, numbers: Array) -> Any:
    """Take a row of the full intensity, the mean and the deviation for each channel."""
    with queue_for(values) as queue:
        view = View.of(values)
        target = queue.empty(view.shape, pointwise.FLOAT32)
        _per_channel(queue, pointwise.standardize(view.dtype), (view,), target, axis, numbers)
        return target.owner


def filled(like: Any, shape: Shape, axis: int, fill: tuple[float, ...]) -> Any:
    """Return a new array that holds one value, or one for each channel along `axis`."""
    with queue_for(like) as queue:
        target = queue.empty(shape, View.of(like).dtype)
        numbers = np.resize(fill, (shape[axis], 1))
        _per_channel(queue, pointwise.fill(target.dtype), (), target, axis, numbers)
        return target.owner


def empty(like: Any, shape: Shape, dtype: DType) -> Any:
    with queue_for(like) as queue:
        return queue.empty(shape, dtype).owner


def paste(tile: Any, array: Any, index: tuple[slice | int, ...]) -> None:
    with queue_for(array) as queue:
        copy(queue, queue.view(tile), BareArray(queue.target(array))[index].view)


@dataclass(frozen=True)
class _Numbers(Sampler):
    """Brings a kernel a row of numbers for each channel, as weights."""

    rows: tuple[tuple[float, ...], ...]

    @property
    def reach(self) -> int:
        return 1

    def taps(self, start: int, stop: int) -> Taps:
        return picks(np.arange(start, stop))._replace(weight=np.array(self.rows[start:stop]))


def _per_channel(
    queue: Queue, kernel: Kernel, sources: Views, target: View, axis: int, numbers: Array
) -> None:
    for box in cover(whole(target.shape), block_of(target.shape, MOST_ITEMS)):
        shape, strides = box_shape(box), (sources or (target,))[0].strides
        rows = tuple(map(tuple, numbers[box[axis]].tolist()))
        passes = (Pass(axis, _Numbers(len(rows), len(rows), rows)),)
        geometry = Geometry(shape, strides, target.strides, passes, weight_dtype=kernel.inputs[-1])
        launch(queue, kernel, geometry, tuple(s.crop(box) for s in sources), (target.crop(box),))


def _run(
    queue: Queue,
    kernel: Kernel,
    sources: Sequence[View],
    dtypes: tuple[DType, ...],
    last_axis: tuple[int, ...] = (),
) -> tuple[Any, ...]:
    """Launch a kernel that makes each output by itself, and return its new arrays.

    The sources have one layout. A kernel that reduces `last_axis` gets its length and stride.
    """
    rank = len(sources[0].shape) - bool(last_axis)
    shape, reduced = sources[0].shape[:rank], whole(sources[0].shape[rank:])
    targets = [queue.empty(shape, dtype) for dtype in dtypes]
    for box in cover(whole(shape), block_of(shape, MOST_ITEMS)) if all(shape) else ():
        strides = sources[0].strides[:rank], targets[0].strides
        inputs = tuple(view.crop(box + reduced) for view in sources)
        # The reduced axis counts towards the farthest offset, and so the width of the table.
        geometry = Geometry(box_shape(box), *strides, constants=last_axis + _span(inputs[0]))
        launch(queue, kernel, geometry, inputs, tuple(view.crop(box) for view in targets))
    return tuple(view.owner for view in targets)


def _span(view: View) -> tuple[int]:
    return (len(view.addresses()) // view.dtype.itemsize,)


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
