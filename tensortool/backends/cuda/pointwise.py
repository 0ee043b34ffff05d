"""The steps around a plan, for arrays that are on a GPU. On the host they are NumPy's work."""

from collections.abc import Sequence
from typing import Any

from tensortool.backends.cuda.backend import queue_for
from tensortool.backends.cuda.grid import MOST_ITEMS, Kernel
from tensortool.backends.cuda.kernels import holes as kernels
from tensortool.backends.cuda.launch import launch
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.resident import copy, in_c_order
from tensortool.backends.cuda.tables import Geometry
from tensortool.backends.cuda.views import View
from tensortool.core.boxes import Box, Shape, block_of, box_shape, cover, whole
from tensortool.core.spec import DType


def weigh(values: Any, nodata: float) -> tuple[Any, ...]:
    with queue_for(values) as queue:
        view = View.of(values)
        kernel = kernels.weigh(view.dtype, nodata)
        return _run(queue, kernel, (view, view), (view.dtype, kernels.VALIDITY))


def divide(
    sums: Sequence[Any], dtype: DType, nodata: float, aside: tuple[float, float], least: float
) -> tuple[Any, ...]:
    with queue_for(sums[0]) as queue:
        views = [in_c_order(queue, View.of(array)) for array in sums]
        kernel = kernels.divide(tuple(view.dtype for view in views), dtype, nodata, aside, least)
        return _run(queue, kernel, views, (dtype,))


def move(values: Any, old: float, new: float, last: float, step: int) -> Any:
    with queue_for(values) as queue:
        view = View.of(values)
        kernel = kernels.move(view.dtype, old, new, last, step)
        return _run(queue, kernel, (view, view), (view.dtype,))[0]


def argmax(scores: Any, axis: int, labels: DType, nodata: float | None) -> tuple[Any, ...]:
    with queue_for(scores) as queue:
        view = View.of(scores)
        view = view.transposed((*(a for a in range(len(view.shape)) if a != axis), axis))
        kernel, constants = kernels.argmax(view.dtype, labels, nodata), view.shape[-1:]
        return _run(queue, kernel, (view,), (labels,), constants + view.strides[-1:])


def empty(like: Any, shape: Shape, dtype: DType) -> Any:
    with queue_for(like) as queue:
        return queue.empty(shape, dtype).owner


def paste(tile: Any, array: Any, box: Box) -> None:
    with queue_for(array) as queue:
        copy(queue, View.of(tile), View.of(array).crop(box))


def _run(
    queue: Queue,
    kernel: Kernel,
    sources: Sequence[View],
    dtypes: tuple[DType, ...],
    last_axis: tuple[int, ...] = (),
) -> tuple[Any, ...]:
    """The sources have one layout. A kernel that reduces `last_axis` gets its length and stride."""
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
