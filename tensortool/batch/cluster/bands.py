"""One large `.npy` on a cluster: each task makes a range of the result, and writes it in place."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensortool.batch.cluster.connection import Cluster, LostWorkersError
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.spec import Array
from tensortool.formats.arrays.npy import NpyRegion, NpySource
from tensortool.formats.options import ReadOptions
from tensortool.formats.reading import open_input
from tensortool.formats.source import Source
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.sinks import Sink
from tensortool.jobs.bands.work import Work
from tensortool.plan.unpool import UnpoolPlan

# A task this large dwarfs Dask's cost for it, and is soon redone if its worker is lost.
_MOST_BANDS_PER_TASK = 16
_TASKS_PER_THREAD = 4


class _Assignment(NamedTuple):
    work: Work
    inputs: list[str]
    regions: list[NpyRegion]
    settings: Settings


def run_on_cluster(
    cluster: Cluster,
    work: Work,
    sources: Sequence[Source],
    sinks: Sequence[Sink],
    settings: Settings,
    advance: Callable[[float], None],
) -> bool:
    """Return False, having done nothing, unless the job goes from `.npy` files to `.npy` files."""
    inputs = [each.path for each in sources if isinstance(each, NpySource) and each.path]
    outputs = [sink.to for sink in sinks if sink.to and sink.streams and sink.to.output.is_staged]
    if len(inputs) < len(sources) or len(outputs) < len(sinks):
        for to in filter(None, [sinks[0].to]):
            to.note("only a job from .npy files to .npy files is shared out, so this one runs here")
        return False
    regions = [sink.start_npy().region() for sink in sinks]
    # Dask runs a task on each of a worker's threads.
    remote = settings._replace(threads=1, progress=None, cluster=None)
    run = functools.partial(_run_task, _Assignment(work, inputs, regions, remote))
    shape = work.plan.out_shape
    block = _task_block(work, work.total_bytes(sources) // settings.band_bytes, cluster)
    for box, result in cluster.run(run, boxes.cover(boxes.whole(shape), block)):
        if isinstance(result, LostWorkersError):
            raise result
        advance(boxes.size(box) / math.prod(shape))
    return True


def _task_block(work: Work, bands: int, cluster: Cluster) -> Shape:
    tasks = min(_TASKS_PER_THREAD * cluster.count_threads(), bands)
    tasks = max(tasks, bands // _MOST_BANDS_PER_TASK, 1)
    shape = work.plan.out_shape
    block = boxes.block_of(shape, math.prod(shape) // tasks)
    uncut_from = work.conversion.alpha_axis
    if isinstance(work.plan, UnpoolPlan):
        uncut_from = work.plan.axes[0]
    return block if uncut_from is None else block[:uncut_from] + shape[uncut_from:]


def _run_task(assignment: _Assignment, outputs: Box) -> None:
    work, inputs, regions, settings = assignment
    options = ReadOptions(max_memory=settings.max_memory)
    position = boxes.flat_start(outputs, work.plan.out_shape)
    with contextlib.ExitStack() as files:
        sources = [next(files.enter_context(open_input(path, options, _ignore))) for path in inputs]
        writers = [files.enter_context(region.open()) for region in regions]

        def put(results: tuple[Array, ...]) -> None:
            nonlocal position
            for write, band in zip(writers, results, strict=True):
                write(position, band)
            position += results[0].size

        work.stage(sources, settings, _ignore).emit(outputs, put)


def _ignore(_: object) -> None:
    """Notes and progress are the client's to give."""
