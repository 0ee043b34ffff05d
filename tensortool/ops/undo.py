"""The size of --undo, which takes a model's prediction back to its picture's pixels."""

import math
from dataclasses import dataclass, replace
from typing import Self

from tensortool.core.coordinates import Placement
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.ops.model_frame import ModelFrame
from tensortool.ops.operator import Context
from tensortool.ops.sizes import Size, Target, Targets

# A report's numbers are rounded, so positions this close are equal.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Undo(Size):
    """The pixels of the picture that a model's input was made of."""

    # None until a task has its line of the report.
    frame: ModelFrame | None = None
    placed_by = "--undo"

    @property
    def axis_count(self) -> int:
        return 2

    def within(self, context: Context) -> Self:
        return replace(self, frame=context.frame or self.frame)

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        frame = self.frame
        assert frame is not None
        sides = (1, 0) if axes[0] == spec.axis_named("W") else (0, 1)
        plane = tuple(spec.shape[axes[side]] for side in sides)
        if not frame.suits(plane):
            note(
                "a prediction has other proportions than the model's input, and is stretched over "
                "all of it; if that is wrong, check the report and --layout"
            )
        pairs = zip(sides, axes, strict=True)
        return tuple(_target(frame, side, spec.shape[axis]) for side, axis in pairs)


def _target(frame: ModelFrame, side: int, length: int) -> Target:
    """Place the picture's rows (0) or columns (1) among `length` samples of a prediction."""
    pixels, room = frame.source_size[side], frame.model_size[side]
    scale, start = frame.scale[side], frame.offset[side]
    end, density = start + pixels * scale, length / room
    low, high = frame.padding[side][0], room - frame.padding[side][1]
    # A sample whose centre lies in the border is padding. A thin picture keeps its middle one.
    first, stop = _first_from(low * density, length), _first_from(high * density, length)
    if first == stop:
        first = min(int((low + high) / 2 * density), length - 1)
    # Some filters leave out less than a pixel of the input or of the picture, which is no crop.
    slack = max(scale, 1) - _ROUNDING
    covered = range(
        0 if start > low - slack else _first_from((low - start) / scale, pixels),
        pixels if end < high + slack else _first_from((high - start) / scale, pixels),
    )
    step, shift = scale * density, start * density - first
    placement = Placement(round(step, 12), round(shift, 9))
    window = range(first, max(stop, first + 1))
    return Target(pixels, placement=placement, window=window, covered=covered)


def _first_from(position: float, length: int) -> int:
    """Return the first of `length` samples whose centre is not before a position."""
    return min(max(math.ceil(position - 0.5 - _ROUNDING), 0), length)
