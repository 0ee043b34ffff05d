"""The way back from `prepare`: where a picture lies in a model's input, and the size of --undo."""

import math
from dataclasses import dataclass, replace
from typing import Self

from tensortool.core.axes import MOST_CHANNELS, Axis
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops.operator import Context
from tensortool.ops.sizes import Size, Target, Targets

# A report's numbers are rounded, so positions this close are equal.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ModelFrame:
    """Where a picture lies in a model's input. Each pair has the height first.

    A point `p` of the picture, in pixels from its outer corner, lies at `p * scale + offset`.
    """

    source_size: Shape
    model_size: Shape
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    # Whether the model's input has its width before its height.
    is_transposed: bool = False

    def plane_of(self, spec: ArraySpec, classes: Axis | None, note: Note) -> tuple[int, int]:
        """Return the axes of a prediction's height and width, which those of `classes` is not."""
        height, width, rank = spec.axis_named("H"), spec.axis_named("W"), len(spec.shape)
        if height is not None and width is not None:
            return height, width
        if rank < 2:
            raise ShapeError(f"a prediction of shape {spec.shape} has no height and width")
        has_last_channels = rank > 2 and self._has_last_channels(spec.shape, classes, note)
        first = rank - 2 - has_last_channels
        return (first + 1, first) if self.is_transposed else (first, first + 1)

    def _has_last_channels(self, shape: Shape, classes: Axis | None, note: Note) -> bool:
        if isinstance(classes, int):
            return classes in (-1, len(shape) - 1)
        order = slice(None, None, -1 if self.is_transposed else 1)
        before, last = (self.suits(plane[order]) for plane in (shape[-3:-1], shape[-2:]))
        if before == last:
            before = shape[-1] <= MOST_CHANNELS < min(shape[-3:-1])
        if before:
            note("the prediction's last axis is read as its channels; --layout changes that")
        return before

    def suits(self, plane: Shape) -> bool:
        """Tell whether a height and a width have the input's proportions, to within a sample."""
        height, width = self.model_size
        return abs(plane[0] * width - plane[1] * height) < max(height, width)

    def target(self, side: int, length: int) -> Target:
        """Place the picture's rows (0) or columns (1) among `length` samples of a prediction."""
        pixels, room = self.source_size[side], self.model_size[side]
        scale, start = self.scale[side], self.offset[side]
        end, density = start + pixels * scale, length / room
        # Aligned corners leave the outer half of the outermost pixels out of an enlargement.
        inset = max(scale - 1, 0) / 2 if abs(start - round(start)) > _ROUNDING else 0
        # A sample whose centre lies in the border is padding. A thin picture keeps its middle one.
        first, stop = (_first_from(edge * density, length) for edge in (start + inset, end - inset))
        if first == stop:
            first = min(int((start + end) / 2 * density), length - 1)
        # Some filters leave out less than a pixel of the input, which is no crop.
        covered = range(
            0 if start > _ROUNDING - 1 else _first_from(-start / scale, pixels),
            pixels if end < room + 1 - _ROUNDING else _first_from((room - start) / scale, pixels),
        )
        step, shift = scale * density, start * density - first
        placement = Placement(round(step, 12), round(shift, 9))
        window = range(first, max(stop, first + 1))
        return Target(pixels, placement=placement, window=window, covered=covered)


def _first_from(position: float, length: int) -> int:
    """Return the first of `length` samples whose centre is not before a position."""
    return min(max(math.ceil(position - 0.5 - _ROUNDING), 0), length)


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
        return tuple(frame.target(side, spec.shape[axis]) for side, axis in pairs)
