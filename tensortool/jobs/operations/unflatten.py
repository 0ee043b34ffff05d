"""Splitting an axis of a file's array."""

from typing import NamedTuple

from tensortool.core.boxes import Shape
from tensortool.jobs.bands.run import run_reshape
from tensortool.jobs.task import Task
from tensortool.ops.unflatten import Split
from tensortool.plan.passes import Arithmetic, Plan


class Unflattening(NamedTuple):
    split: Split

    @property
    def keeps_labels(self) -> bool:
        return True

    def run(self, task: Task) -> Shape:
        source = task.source
        shape, task.names = self.split.result(source.shape, source.dtype, task.names)
        copy = Plan(Arithmetic.PICK, source.shape, (), source.dtype, source.dtype, source.dtype)
        with task.running(copy) as settings:
            values = task.destination(task.files.paths.output)
            run_reshape(shape, source, values, settings, task.conversion)
        return shape
