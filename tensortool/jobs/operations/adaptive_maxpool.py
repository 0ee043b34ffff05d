"""Pooling a file's array, with its index map and its table of peaks."""

from typing import NamedTuple

from tensortool.jobs.bands.run import run_plan
from tensortool.jobs.work import Work
from tensortool.ops.adaptive_max_pool import Pool
from tensortool.plan.passes import Shape


class Pooling(NamedTuple):
    pool: Pool

    @property
    def keeps_labels(self) -> bool:
        return False

    def run(self, work: Work) -> Shape:
        paths, source = work.files.paths, work.source
        axes = work.choose_axes(self.pool)
        plan = self.pool.plan(source.shape, work.dtype, axes)
        with work.running(plan) as settings:
            values = work.destination(paths.output)
            indices = work.destination(paths.indices_out) if paths.indices_out else None
            table = work.files.output(paths.peaks) if paths.peaks else None
            results = run_plan(
                plan, source, values, indices, settings, work.conversion, keep=table is not None
            )
            if table is not None:
                from tensortool.jobs.peaks import PeakWriter

                PeakWriter(table, plan.in_shape, plan.out_shape, axes, work.names).write(*results)
        return plan.out_shape
