"""Splitting an axis of a file's array."""

from typing import NamedTuple

from tensortool.jobs.bands.run import run_reshape
from tensortool.jobs.work import Work
from tensortool.ops.unflatten import Split
from tensortool.plan.passes import Arithmetic, Plan, Shape


class Unflattening(NamedTuple):
    split: Split

    @property
    def keeps_labels(self) -> bool:
        return True

    def run(self, work: Work) -> Shape:
        source = work.source
        shape, work.names = self.split.result(source.shape, source.dtype, work.names)
        copy = Plan(Arithmetic.PICK, source.shape, (), source.dtype, source.dtype, source.dtype)
        with work.running(copy) as settings:
            values = work.destination(work.files.paths.output)
            run_reshape(shape, source, values, settings, work.conversion)
        return shape
