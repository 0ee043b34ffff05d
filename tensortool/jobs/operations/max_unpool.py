"""Unpooling a file's array by its index map."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensortool.batch.failures import blaming, input_name
from tensortool.core.axes import MOST_AXES, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.errors import FormatError, OptionError
from tensortool.formats.io.temporary import is_awaited
from tensortool.formats.options import STANDARD_STREAM
from tensortool.formats.source import Source
from tensortool.jobs.bands.run import hold, run_unpool
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.task import Task
from tensortool.ops.axis_options import LEAST_IMAGE_SIDE
from tensortool.ops.max_unpool import Unpool, check_index_map
from tensortool.ops.size_from import Reference
from tensortool.plan.unpool import UnpoolPlan


class Unpooling(NamedTuple):
    # With a file to take sizes from, its output size is one number and is replaced.
    unpool: Unpool

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Unpooling":
        """Make one from the command's options, refusing those that no input could make right."""
        if given["size_from"] and given["output_size"] is not None:
            raise OptionError("give either --output-size or --size-from")
        size = 1 if given["size_from"] else given["output_size"]
        unpool = Unpool.of(given["kernel_size"], given["stride"], given["padding"], size)
        unpool.check()
        return cls(unpool)

    @property
    def keeps_labels(self) -> bool:
        return False

    def run(self, task: Task) -> Shape:
        unpool, shape, reference = self.unpool, task.source.shape, task.files.reference
        if reference is None:
            axes = task.choose_axes(unpool)
        else:
            axes = self._pooled_axes(task, reference)
            sizes = reference.sizes(shape, task.names, axes, task.axis_options, task.note)
            unpool = unpool._replace(output_size=sizes)
        plan = unpool.plan(shape, task.source.dtype, axes)
        if reference is None and _could_be_other_axes(task, plan):
            _note_reading(task, axes)
        with task.running(plan) as settings:
            values, indices = _values_and_indices(task, settings)
            check_index_map(plan, indices.shape, indices.dtype)
            to = task.destination(task.files.paths.output)
            run_unpool(plan, values, indices, to, settings, task.conversion)
        return plan.out_shape

    def _pooled_axes(self, task: Task, pooled_from: Reference) -> tuple[int, ...]:
        """Apply the rules to the array that was pooled, whose shape says more than the values'."""
        options, shape = task.axis_options, task.source.shape
        if len(pooled_from.shape) != len(shape):
            return task.choose_axes(self.unpool)
        task.names = task.names or pooled_from.names
        changed = pooled_from.differing_axes(shape)
        is_stated, is_named = options.axes or self.unpool.axis_count, spatial_axes(task.names)
        if is_stated or is_named or len(changed) < 2:
            axes, task.names = options.choose(self.unpool, pooled_from.shape, task.names, task.note)
            if is_stated:
                return axes
        else:
            axes = tuple(range(changed[0], changed[-1] + 1))[:MOST_AXES]
        # An axis that kept its length may have been pooled with `none`, or not at all.
        if set(changed) < set(axes) or (is_named and set(changed) & set(axes)):
            if set(changed) != set(axes):
                _note_reading(task, axes)
            return axes
        return self.unpool.choose_axes(len(shape), changed, None)


def _could_be_other_axes(task: Task, plan: UnpoolPlan) -> bool:
    """An index map read over the wrong axes gives no error, so a doubtful reading is noted."""
    shape = plan.in_shape
    if task.axis_options.axes or task.names or len(shape) not in (3, 4):
        return False
    if len(plan.axes) == 3:  # the whole shape may have been given for a pool over two axes
        return plan.out_shape[-3] == shape[-3]
    # A picture that was pooled to a few pixels is too small for the guess at channels last.
    return len(plan.axes) == 2 and shape[-1] in (3, 4) and max(shape[-3:]) < LEAST_IMAGE_SIDE


def _note_reading(task: Task, axes: tuple[int, ...]) -> None:
    listed = ",".join(map(str, axes))
    task.note(f"the indices are read as flat over axes {listed}; --axes changes that")


def _values_and_indices(task: Task, settings: Settings) -> tuple[Source, Source]:
    values, files, paths = task.source, task.files, task.files.paths
    assert paths.indices_in is not None
    is_piped = paths.input == STANDARD_STREAM or not os.path.isfile(paths.input)
    if paths.indices_in == paths.input:
        values = hold(values, settings)
    elif is_piped and is_awaited(paths.indices_in):
        # A pool begins its index map before it sends a value, and puts it in place as it ends.
        values = hold(values, settings)
        if following := next(files.sources(paths.input), None):
            files.put_back(paths.input, following)
    with blaming(f"--indices {input_name(paths.indices_in)}"):
        indices = next(files.sources(paths.indices_in), None)
        if indices is None:
            raise FormatError(
                "it ends without an index map for these values",
                hint="give the pool the same --indices",
            )
    return values, indices
