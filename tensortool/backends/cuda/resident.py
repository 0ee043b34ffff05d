"""Running plans, votes and unpools on arrays that are in GPU memory."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortool.backends.cuda.kernels import maximum as kernels
from tensortool.backends.cuda.kernels import vote as votes
from tensortool.backends.cuda.kernels.grid import MOST_ITEMS
from tensortool.backends.cuda.launch import Geometry, Launch, Views, launch
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.schedule import (
    STORE_BYTES,
    WARP,
    Part,
    choose_kernel,
    split_into_launches,
)
from tensortool.backends.cuda.views import Strides, View, dense_strides, extent, offset_of
from tensortool.core.boxes import Box, Shape, block_of, cover, whole
from tensortool.core.spec import Array, DType
from tensortool.plan.passes import Arithmetic, Plan, Vote
from tensortool.plan.resize import plan_picks
from tensortool.plan.unpool import UnpoolPlan

# An axis whose taps would take more to build is done in parts.
MOST_TABLE_BYTES = 64 << 20

# Where results go: its strides, and its address modulo `STORE_BYTES`, which is 0 for a new array.
Room = tuple[Strides, int]


class Scheduled(NamedTuple):
    """A part's results, and the launches that fill them."""

    shape: Shape
    strides: Strides
    dtypes: tuple[DType, ...]
    # Each with the offsets of its box in the sources and in the results.
    launches: tuple[tuple[Launch, int, int], ...] = ()


def run(queue: Queue, plan: Plan, source: View, out: View | None = None) -> Views:
    """Queue a plan, and return its results: new arrays in the source's memory order, or `out`.

    `out` is only for a plan with one result, and must not overlap the source.
    """
    parts = _schedule(plan, source.strides, out and (out.strides, out.address % STORE_BYTES))
    sources: Views = (source,)
    for part in parts:
        shape, strides, dtypes, launches = part
        if out and part is parts[-1]:
            targets: Views = (out,)
        else:
            targets = tuple([queue.empty(shape, dtype, strides) for dtype in dtypes])
        for each, read_at, write_at in launches:
            each.start(queue, _addresses(sources, read_at), _addresses(targets, write_at))
        sources = targets
    return sources


def vote(queue: Queue, plan: Vote, source: View, labels: View) -> None:
    """Queue a vote, which corrects `labels` where they lie."""
    kernel = votes.vote(len(plan.filter.passes), labels.dtype, plan.nodata)
    for outputs in _launch_boxes(plan.filter):
        inputs, part = plan.filter.crop(outputs)
        geometry = Geometry(
            part.in_shape, source.strides, labels.strides, part.passes, weight_dtype=votes.WEIGHT
        )
        launch(queue, kernel, geometry, (source.crop(inputs),), (labels.crop(outputs),))


def copy(queue: Queue, source: View, target: View) -> View:
    run(queue, plan_picks(source.shape, source.dtype, ()), source, target)
    return target


def in_c_order(queue: Queue, view: View) -> View:
    """Return the view itself if it has no gaps and is in C order, or else such a copy."""
    axes = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    if all(stride == dense or length == 1 for length, stride, dense in axes):
        return view
    return copy(queue, view, queue.empty(view.shape, view.dtype))


def _addresses(views: Views, offset: int) -> tuple[int, ...]:
    return tuple([view.address + offset * view.dtype.itemsize for view in views])


@functools.lru_cache(maxsize=1024)
def _schedule(plan: Plan, source: Strides, out: Room | None) -> list[Scheduled]:
    """Return a plan's launches, and the layout of what each part of it writes.

    Do all that does not depend on addresses, so that a warm call only allocates and starts.
    """
    if 0 in plan.out_shape:
        return [Scheduled(plan.out_shape, dense_strides(plan.out_shape), plan.out_dtypes)]
    parts, scheduled, strides = split_into_launches(plan, source), [], source
    for part in parts:
        shape = part.plan.out_shape
        room = out if out and part is parts[-1] else (dense_strides(shape, like=source), 0)
        launches = tuple(_launches(part, strides, room))
        strides = room[0]
        scheduled.append(Scheduled(shape, strides, part.plan.out_dtypes, launches))
    return scheduled


def _launches(part: Part, source: Strides, room: Room) -> Iterator[tuple[Launch, int, int]]:
    target, address = room
    for outputs in _launch_boxes(part.plan):
        inputs, plan = part.plan.crop(outputs)
        read_at, write_at = offset_of(inputs, source), offset_of(outputs, target)
        start = address + write_at * plan.out_dtype.itemsize
        kernel, geometry = choose_kernel(part._replace(plan=plan), source, target, start)
        yield Launch(kernel, geometry), read_at, write_at


def _launch_boxes(plan: Plan) -> Iterator[Box]:
    """Cover the outputs with boxes that keep to a launch's limits on items and on tables."""
    most_outputs = -(-MOST_ITEMS // WARP) if plan.arithmetic is Arithmetic.MAX else MOST_ITEMS
    block = block_of(plan.block_for_tables(MOST_TABLE_BYTES), most_outputs)
    return cover(whole(plan.out_shape), block)


class Folding(NamedTuple):
    """An unpool's axes folded to three: those before the plane, the plane, and those after it."""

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
    """Queue an unpool of GPU arrays."""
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
    """Unpool host arrays, by sending them to the GPU in bands."""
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
