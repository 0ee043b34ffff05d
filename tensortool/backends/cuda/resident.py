"""Running a plan on arrays that are in GPU memory."""

import functools
from typing import NamedTuple

from tensortool.backends.cuda.grid import MOST_ITEMS, Kernel
from tensortool.backends.cuda.launch import Views, launch
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.stages import Stage, choose_kernel, split_stages
from tensortool.backends.cuda.tables import Layout
from tensortool.backends.cuda.views import Strides, View, dense_strides
from tensortool.core.boxes import Box, Shape, block_of, cover, whole
from tensortool.core.spec import DType
from tensortool.plan.passes import Plan
from tensortool.plan.resize import plan_picks

# An axis whose taps would take more to build is done in parts.
MOST_TABLE_BYTES = 64 << 20


class Part(NamedTuple):
    """One launch."""

    kernel: Kernel
    layout: Layout
    inputs: Box
    outputs: Box


class Step(NamedTuple):
    """A stage made ready to run: its results, and the launches that fill them."""

    shape: Shape
    strides: Strides
    dtypes: tuple[DType, ...]
    parts: tuple[Part, ...]


def run(queue: Queue, plan: Plan, source: View, out: View | None = None) -> Views:
    """Queue a plan, and return its results: new arrays in the source's memory order, or `out`.

    `out` is only for a plan with one result, and must not overlap the source.
    """
    *earlier, last = _schedule(plan, source.strides, out and out.strides)
    views: Views = (source,)
    for step in earlier:
        views = _run_step(queue, step, views)
    return _run_step(queue, last, views, out)


def copy(queue: Queue, source: View, target: View) -> View:
    run(queue, plan_picks(source.shape, source.dtype, ()), source, target)
    return target


def in_c_order(queue: Queue, view: View) -> View:
    """Return the view itself if it has no gaps and is in C order, or else such a copy."""
    axes = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    if all(stride == dense or length == 1 for length, stride, dense in axes):
        return view
    return copy(queue, view, queue.empty(view.shape, view.dtype))


def _run_step(queue: Queue, step: Step, sources: Views, out: View | None = None) -> Views:
    if out is None:
        targets = tuple(queue.empty(step.shape, dtype, step.strides) for dtype in step.dtypes)
    else:
        targets = (out,)
    for kernel, layout, inputs, outputs in step.parts:
        cropped_sources = tuple(view.crop(inputs) for view in sources)
        launch(queue, kernel, layout, cropped_sources, tuple(v.crop(outputs) for v in targets))
    return targets


@functools.lru_cache(maxsize=1024)
def _schedule(plan: Plan, source: Strides, out: Strides | None) -> list[Step]:
    if 0 in plan.out_shape:
        return [Step(plan.out_shape, dense_strides(plan.out_shape), plan.out_dtypes, ())]
    stages, steps, strides = split_stages(plan, source), [], source
    for stage in stages:
        shape = stage.plan.out_shape
        target = out if out and stage is stages[-1] else dense_strides(shape, like=source)
        steps.append(Step(shape, target, stage.plan.out_dtypes, _parts(stage, strides, target)))
        strides = target
    return steps


def _parts(stage: Stage, source: Strides, target: Strides) -> tuple[Part, ...]:
    """Cover a stage with launches that keep to the limits on items and on tables."""
    block = block_of(stage.plan.block_for_tables(MOST_TABLE_BYTES), MOST_ITEMS)
    parts = []
    for outputs in cover(whole(stage.plan.out_shape), block):
        inputs, plan = stage.plan.crop(outputs)
        kernel, layout = choose_kernel(stage._replace(plan=plan), source, target)
        parts.append(Part(kernel, layout, inputs, outputs))
    return tuple(parts)
