"""What the ways of making a result band by band have in common."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from tensortool.backends.devices import Backend
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.spec import Array
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.windows import Windows

# Takes the next band of the values, and of the index map if there is one.
Put = Callable[[tuple[Array, ...]], None]


class Stage(Protocol):
    def emit(self, outputs: Box, put: Put) -> None:
        """Make a contiguous box of the results. From a pipe, boxes must come in order."""


class Context(NamedTuple):
    settings: Settings
    backend: Backend
    conversion: Conversion
    # Told each share of the job, out of 1, as it is done.
    meter: Callable[[float], None]
    # Whether the stage reads the job's own input, and whether it makes the job's own result.
    is_first: bool = True
    is_last: bool = True

    def prepared(self, band: Array, plan: Plan) -> Array:
        return self.conversion.before(band, plan.in_dtype) if self.is_first else band

    def finished(self, band: Array) -> Array:
        return self.conversion.after(band) if self.is_last else band

    def advance(self, share: float) -> None:
        if self.is_first:
            self.meter(share)


def outer_pass(plan: Plan) -> Pass | None:
    """Return the outermost pass that does more than number the samples. It decides what is held."""
    mixing = (
        step
        for step in plan.passes
        if not isinstance(step.sampler, Windows)
        or step.sampler.in_length != step.sampler.out_length
    )
    return min(mixing, key=lambda step: step.axis, default=None)


def slice_size(shape: Shape, axis: int) -> int:
    """Count the elements in one step along an axis."""
    return math.prod(shape[axis + 1 :])


def is_batch_of_small(plan: Plan, axis: int, settings: Settings) -> bool:
    """Tell whether a band holds several of the arrays that the axes from `axis` on make up."""
    count = math.prod(plan.in_shape[:axis])
    return count > 1 and plan.in_bytes + plan.out_bytes <= count * settings.band_bytes // 4


def window_size(plan: Plan) -> int:
    """Count the elements of the whole slices that one slice of the output reads."""
    outer = outer_pass(plan)
    if outer is None:
        return 0
    return outer.sampler.typical_span(1) * slice_size(plan.in_shape, outer.axis)


def first_needed_after(plan: Plan, outputs: Box) -> int:
    """Return the flat position of the first input that any output after this box reads."""
    outer, following = outer_pass(plan), boxes.flat_stop(outputs, plan.out_shape)
    if outer is None or following == math.prod(plan.out_shape):
        return math.prod(plan.in_shape)
    *leading, row = boxes.unravel(following, plan.out_shape)[: outer.axis + 1]
    index = *leading, outer.sampler.span(row, row + 1)[0]
    first_slice = boxes.flat_index(index, plan.in_shape[: outer.axis + 1])
    return first_slice * slice_size(plan.in_shape, outer.axis)
