"""Resizing a file's array, to sizes that may depend on its shape or on another file's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensortool.core.boxes import Shape
from tensortool.errors import OptionError
from tensortool.jobs.bands.run import run_plan
from tensortool.jobs.task import Task
from tensortool.ops.arguments import check_not_empty
from tensortool.ops.axis_options import check_axes
from tensortool.ops.interpolate import Resize
from tensortool.ops.pointwise import alpha_axis
from tensortool.plan.conventions import convention_named


class Upsampling(NamedTuple):
    # With a short side or a file to take sizes from, its size is one number and is replaced.
    resize: Resize
    short_side: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Upsampling":
        """Make one from the command's options, refusing those that no input could make right."""
        ways = [given[name] for name in ("size", "scale_factor", "short_side", "size_from")]
        if ways.count(None) != len(ways) - 1:
            raise OptionError("give one of --size, --scale-factor, --short-side and --size-from")
        resize = Resize.of(
            1 if given["short_side"] or given["size_from"] else given["size"],
            given["scale_factor"],
            align_corners=given["align_corners"] or None,
            recompute_scale_factor=given["recompute_scale_factor"],
            antialias=given["antialias"],
            convention=convention_named(given["convention"], given["attribute"]),
        )
        # Set afterwards, so that --mode nearest is not taken for the default and overruled.
        resize = resize._replace(mode=given["mode"] or resize.mode)
        resize.check()
        check_axes(given["axes"], resize)
        return cls(resize, given["short_side"])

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
        if resize.convention.alpha_note and self._blends_alpha_unweighted(task):
            task.note(resize.convention.alpha_note)
        plan = task.plan(resize, axes)
        with task.running(plan) as settings:
            values = task.destination(task.files.paths.output)
            run_plan(plan, task.source, values, None, settings, task.conversion)
        return plan.out_shape

    def _blends_alpha_unweighted(self, task: Task) -> bool:
        if self.keeps_labels or not task.names or task.conversion.alpha_axis is not None:
            return False
        return alpha_axis(task.source.shape, task.metadata) is not None

    def _with_axis_count(self, task: Task) -> Resize:
        """Where nothing else says how many axes to resize, the way of giving the size may."""
        shape, reference, count = task.source.shape, task.files.reference, None
        if not (self.resize.axis_count or task.axis_options.axes or task.names):
            if reference is not None:
                count = reference.axis_count(shape)
            elif self.short_side is not None and len(shape) == 3:
                count = 2
        return self.resize._replace(size=(1,) * count) if count else self.resize
