"""`--overlay`: a heat map laid over a photograph."""

import math
from dataclasses import dataclass, replace

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.ops.pointwise import Recolor, convert, white


@dataclass(frozen=True, eq=False)
class Overlay(Recolor):
    """Blends RGB or RGBA on a last axis with a photograph, which alone shows where alpha is 0."""

    # RGB, in the shape of the result.
    photo: Array
    photo_white: int
    opacity: float

    # Arrays can be neither compared nor hashed.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def apply(self, values: Array, note: Note) -> Array:
        top = white(values.dtype)
        opacity = self.opacity * (values[..., 3:] / top if self.in_channels == 4 else 1)
        photo = self.photo * (top / self.photo_white)
        return convert(photo * (1 - opacity) + values[..., :3] * opacity, values.dtype)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return super().crop(box)[0], replace(self, photo=self.photo[box])

    def working_bytes(self, block: Shape) -> int:
        # Four temporaries of float64.
        return 32 * math.prod(block)
