"""Resizing a file's array, to sizes that may depend on its shape or on another file's."""

from typing import NamedTuple

from tensortool.formats.values import alpha_axis
from tensortool.jobs.bands.run import run_plan
from tensortool.jobs.task import Task
from tensortool.ops.arguments import check_not_empty
from tensortool.ops.interpolate import Resize
from tensortool.plan.passes import Shape


class Upsampling(NamedTuple):
    # With a short side or a file to take sizes from, its size is one number and is replaced.
    resize: Resize
    short_side: int | None = None
    # What to say if an image with alpha is resized.
    alpha_note: str | None = None

    @property
    def keeps_labels(self) -> bool:
        return self.resize.mode.startswith("nearest")

    def run(self, task: Task) -> Shape:
        resize, shape, reference = self.resize, task.source.shape, task.files.reference
        axes = task.choose_axes(self._with_axis_count(task))
        if reference is not None:
            sizes = reference.sizes(shape, task.names, axes, task.axis_options, task.note)
            resize = resize._replace(size=sizes)
            resize.check()
        elif self.short_side is not None:
            check_not_empty(shape, axes)
            short = min(shape[axis] for axis in axes)
            resize = resize._replace(size=tuple(self.short_side * shape[a] // short for a in axes))
        if self.alpha_note and task.names and alpha_axis(shape, task.metadata) is not None:
            task.note(self.alpha_note)
        plan = task.plan(resize, axes)
        with task.running(plan) as settings:
            values = task.destination(task.files.paths.output)
            run_plan(plan, task.source, values, None, settings, task.conversion)
        return plan.out_shape

    def _with_axis_count(self, task: Task) -> Resize:
        """Where nothing else says how many axes to resize, the way of giving the size may."""
        shape, reference, count = task.source.shape, task.files.reference, None
        if not (self.resize.axis_count or task.axis_options.axes or task.names):
            if reference is not None:
                count = reference.axis_count(shape)
            elif self.short_side is not None and len(shape) == 3:
                count = 2
        return self.resize._replace(size=(1,) * count) if count else self.resize
