"""Running an unpool, on GPU arrays or in bands of host arrays.

Arrays are folded to three axes: those before the plane, the plane, and those after it.
"""

import math
from typing import NamedTuple

import numpy as np

from tensortool.backends.cuda.grid import MOST_ITEMS
from tensortool.backends.cuda.kernels import unpool as kernels
from tensortool.backends.cuda.launch import launch
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.resident import copy, in_c_order
from tensortool.backends.cuda.tables import Geometry
from tensortool.backends.cuda.views import View, extent
from tensortool.core.boxes import Box, Shape, block_of, cover, whole
from tensortool.core.spec import Array
from tensortool.plan.unpool import UnpoolPlan


class Folding(NamedTuple):
    # The order of the axes that makes the plane's adjacent, and the result's shape in that order.
    order: tuple[int, ...]
    ordered_shape: Shape
    in_shape: Shape
    out_shape: Shape

    @classmethod
    def of(cls, plan: UnpoolPlan) -> "Folding":
        before = tuple(range(plan.axes[0]))
        after = tuple(a for a in range(len(before), len(plan.in_shape)) if a not in plan.axes)
        groups, order = (before, plan.axes, after), before + plan.axes + after
        in_shape, out_shape = (
            tuple(math.prod(shape[axis] for axis in group) for group in groups)
            for shape in (plan.in_shape, plan.out_shape)
        )
        return cls(order, tuple(plan.out_shape[axis] for axis in order), in_shape, out_shape)


def on_gpu(queue: Queue, plan: UnpoolPlan, values: View, indices: View, onto: View | None) -> View:
    result, folding = onto or queue.zeros(plan.out_shape, values.dtype), Folding.of(plan)
    if values.size == 0:
        return result
    ordered = [view.transposed(folding.order) for view in (values, indices, result)]
    values, indices, target = (in_c_order(queue, view) for view in ordered)
    values, indices = values.reshaped(folding.in_shape), indices.reshaped(folding.in_shape)
    folded = target.reshaped(folding.out_shape)
    for box in cover(whole(folding.in_shape), block_of(folding.in_shape, MOST_ITEMS)):
        planes = folded.crop(_across(box, slice(0, folded.shape[1])))
        _scatter(queue, plan, values.crop(box), indices.crop(box), planes)
    if target is not ordered[-1]:
        copy(queue, target, ordered[-1])
    return result


def on_host(
    queue: Queue,
    plan: UnpoolPlan,
    values: Array,
    indices: Array,
    onto: Array | None,
    band_elements: int,
) -> Array:
    result = np.zeros(plan.out_shape, values.dtype.newbyteorder("=")) if onto is None else onto
    if values.size == 0:
        return result
    folding = Folding.of(plan)
    values, indices = (
        a.transpose(folding.order).reshape(folding.in_shape) for a in (values, indices)
    )
    folded = result.transpose(folding.order).reshape(folding.out_shape)
    # Whole planes where they fit. Otherwise each band of a plane is offered all of its values.
    (before, count, after), length = folding.in_shape, folding.out_shape[1]
    rows, columns, run = block_of((before, after, max(count, length)), band_elements)
    # A plane without elements still has its indices checked.
    for band in cover(whole((before, max(length, 1), after)), (rows, run, columns)):
        part = folded[band]
        target = queue.zeros(part.shape, part.dtype) if onto is None else queue.upload(part)
        band_plan = plan._replace(first_index=plan.first_index + band[1].start)
        for start in range(0, count, run):
            box = _across(band, slice(start, start + run))
            _scatter(
                queue, band_plan, queue.upload(values[box]), queue.upload(indices[box]), target
            )
        queue.download(target, part)
    if not np.may_share_memory(folded, result):
        result.transpose(folding.order)[...] = folded.reshape(folding.ordered_shape)
    return result


def _across(box: Box, plane: slice) -> Box:
    return box[0], plane, box[2]


def _scatter(queue: Queue, plan: UnpoolPlan, values: View, indices: View, target: View) -> None:
    """Write folded values over what `target` holds."""
    band = plan.first_index, plan.first_index + target.shape[1]
    before, plane, after = target.strides
    constants = plan.plane_size, *band, plane
    geometry = Geometry(values.shape, values.strides, (before, 0, after), constants=constants)

    def run(actions: tuple[kernels.Action, ...], marks: View) -> None:
        for action in actions:
            kernel = kernels.unpool(action, values.dtype)
            launch(queue, kernel, geometry, (values, indices), (target, marks))

    flags = queue.zeros((2,), kernels.MARK)
    run((kernels.scatter, kernels.verify), flags)
    raised = queue.download(flags)
    if raised[kernels.BAD_INDEX]:
        found = queue.download(in_c_order(queue, indices))
        raise plan.bad_index(int(found[(found < 0) | (found >= plan.plane_size)][0]))
    if raised[kernels.CONFLICT]:
        places = len(extent(target.shape, target.strides))
        run((kernels.claim, kernels.settle), queue.zeros((places,), kernels.MARK))
