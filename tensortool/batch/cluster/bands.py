"""One large array on a cluster: each task makes a box of the result, and writes it in place."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from tensortool.batch.cluster.connection import Cluster
from tensortool.batch.groups import LostWorkersError
from tensortool.batch.remote import for_worker
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Input, Pipeline, Sink, Step
from tensortool.core.resources import Resources
from tensortool.execute.bands.run import independent_block, write_bands
from tensortool.execute.run import execute_in_stages, needs_bands

# A task this large dwarfs Dask's cost for it, and is soon redone if its worker is lost.
_MOST_BANDS_PER_TASK = 16
_TASKS_PER_THREAD = 4


class _Assignment(NamedTuple):
    """A pipeline and its sinks as a worker gets them: with ways to open the files itself."""

    inputs: list[tuple[Callable[[], AbstractContextManager[Input]], tuple[Step, ...]]]
    steps: tuple[Step, ...]
    sinks: list[Callable[[], AbstractContextManager[Sink]]]
    resources: Resources


def execute_on(
    cluster: Cluster, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
) -> Iterator[int]:
    """An `Executor` that shares the work out where it can, and otherwise does it here."""
    if not needs_bands(pipeline, sinks, resources):
        yield from execute_in_stages(pipeline, sinks, resources)
        return
    if (assignment := _assign(pipeline, sinks, resources)) is None:
        resources.note(
            "only a job from files that are read in bands to .npy files or Zarr stores "
            "is shared out, so this one runs here"
        )
        yield from execute_in_stages(pipeline, sinks, resources)
        return
    spec, done = pipeline.specs[0], 0
    tasks = boxes.cover(boxes.whole(spec.shape), _task_block(cluster, pipeline, sinks, resources))
    for box, result in cluster.run(functools.partial(_run_task, assignment), tasks):
        if isinstance(result, LostWorkersError):
            raise result
        done += boxes.size(box)
        resources.progress(done, spec.size)
    for sink in sinks:
        sink.finish()


def _assign(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> _Assignment | None:
    inputs = [(input.reopen, input.steps) for input in pipeline.inputs if input.reopen]
    if len(inputs) < len(pipeline.inputs):
        return None
    shared = [share for sink in sinks if (share := sink.share())]
    if len(shared) < len(sinks):
        return None
    return _Assignment(inputs, pipeline.steps, shared, for_worker(resources))


def _task_block(
    cluster: Cluster, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
) -> Shape:
    bands, spec = pipeline.nbytes // resources.band_bytes, pipeline.specs[0]
    tasks = min(_TASKS_PER_THREAD * cluster.count_threads(), bands)
    size = spec.size // max(tasks, bands // _MOST_BANDS_PER_TASK, 1)
    unit = independent_block(pipeline, sinks, resources)
    return boxes.largest_block(spec.shape, lambda block: math.prod(block) <= size, unit)


def _run_task(assignment: _Assignment, box: Box) -> None:
    with contextlib.ExitStack() as files:
        inputs = tuple(
            files.enter_context(reopen())._replace(steps=steps)
            for reopen, steps in assignment.inputs
        )
        sinks = [files.enter_context(share()) for share in assignment.sinks]
        write_bands(Pipeline(inputs, assignment.steps), sinks, assignment.resources, box)
