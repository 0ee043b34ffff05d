"""Running a plan on arrays that are in GPU memory."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tensortool.backends.cuda.grid import MOST_ITEMS
from tensortool.backends.cuda.kernels import vote as votes
from tensortool.backends.cuda.launch import Launch, Views, launch
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.stages import STORE_BYTES, WARP, Stage, choose_kernel, split_stages
from tensortool.backends.cuda.tables import Geometry
from tensortool.backends.cuda.views import Strides, View, dense_strides
from tensortool.core.boxes import Box, Shape, block_of, cover, whole
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic, Plan, Vote
from tensortool.plan.resize import plan_picks

# An axis whose taps would take more to build is done in parts.
MOST_TABLE_BYTES = 64 << 20

# Where results go: its strides, and its address modulo `STORE_BYTES`, which is 0 for a new array.
Room = tuple[Strides, int]


class ReadyStage(NamedTuple):
    """A stage's results, and the launches that fill them."""

    shape: Shape
    strides: Strides
    dtypes: tuple[DType, ...]
    # Each with the offsets of its box in the sources and in the results.
    launches: tuple[tuple[Launch, int, int], ...] = ()


def run(queue: Queue, plan: Plan, source: View, out: View | None = None) -> Views:
    """Queue a plan, and return its results: new arrays in the source's memory order, or `out`.

    `out` is only for a plan with one result, and must not overlap the source.
    """
    stages = _schedule(plan, source.strides, out and (out.strides, out.address % STORE_BYTES))
    sources: Views = (source,)
    for stage in stages:
        shape, strides, dtypes, launches = stage
        if out and stage is stages[-1]:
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
def _schedule(plan: Plan, source: Strides, out: Room | None) -> list[ReadyStage]:
    """Do all that does not depend on addresses, so that a warm call only allocates and starts."""
    if 0 in plan.out_shape:
        return [ReadyStage(plan.out_shape, dense_strides(plan.out_shape), plan.out_dtypes)]
    stages, scheduled, strides = split_stages(plan, source), [], source
    for stage in stages:
        shape = stage.plan.out_shape
        room = out if out and stage is stages[-1] else (dense_strides(shape, like=source), 0)
        launches = tuple(_launches(stage, strides, room))
        strides = room[0]
        scheduled.append(ReadyStage(shape, strides, stage.plan.out_dtypes, launches))
    return scheduled


def _launches(stage: Stage, source: Strides, room: Room) -> Iterator[tuple[Launch, int, int]]:
    target, address = room
    for outputs in _launch_boxes(stage.plan):
        inputs, plan = stage.plan.crop(outputs)
        read_at, write_at = _offset(inputs, source), _offset(outputs, target)
        start = address + write_at * plan.out_dtype.itemsize
        kernel, geometry = choose_kernel(stage._replace(plan=plan), source, target, start)
        yield Launch(kernel, geometry), read_at, write_at


def _launch_boxes(plan: Plan) -> Iterator[Box]:
    """Cover the outputs with boxes that keep to a launch's limits on items and on tables."""
    most_outputs = -(-MOST_ITEMS // WARP) if plan.arithmetic is Arithmetic.MAX else MOST_ITEMS
    block = block_of(plan.block_for_tables(MOST_TABLE_BYTES), most_outputs)
    return cover(whole(plan.out_shape), block)


def _offset(box: Box, strides: Strides) -> int:
    return sum(side.start * stride for side, stride in zip(box, strides, strict=True))
