"""Pooling a file's array, with its index map and its table of peaks."""

from typing import NamedTuple

from tensortool.core.boxes import Shape
from tensortool.jobs.bands.run import run_plan
from tensortool.jobs.task import Task
from tensortool.ops.adaptive_max_pool import Pool


class Pooling(NamedTuple):
    pool: Pool

    @property
    def keeps_labels(self) -> bool:
        return False

    def run(self, task: Task) -> Shape:
        paths, source = task.files.paths, task.source
        axes = task.choose_axes(self.pool)
        plan = task.plan(self.pool, axes)
        with task.running(plan) as settings:
            values = task.destination(paths.output)
            indices = task.destination(paths.indices_out) if paths.indices_out else None
            table = task.files.output(paths.peaks) if paths.peaks else None
            results = run_plan(
                plan, source, values, indices, settings, task.conversion, keep=table is not None
            )
            if table is not None:
                from tensortool.formats.peaks import PeakWriter

                PeakWriter(table, plan.in_shape, plan.out_shape, axes, task.names).write(*results)
        return plan.out_shape
