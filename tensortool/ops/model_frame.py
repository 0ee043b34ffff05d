"""Where `prepare` put a picture in a model's input."""

from dataclasses import dataclass

from tensortool.core.axes import MOST_CHANNELS, Axis
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import ShapeError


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
    # The rows of border above and below the picture, and the columns to its left and right.
    padding: tuple[Shape, ...] = ((0, 0), (0, 0))

    def plane_of(self, spec: ArraySpec, classes: Axis | None, note: Note) -> tuple[int, int]:
        """Return the axes of a prediction's height and width. `classes` is the axis of --argmax."""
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
