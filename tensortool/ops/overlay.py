"""`--overlay`: a heat map laid over a photograph."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.ops.pointwise import Pointwise, convert
from tensortool.ops.prepare.color import white


@dataclass(frozen=True, eq=False)
class Overlay(Pointwise):
    """Blends colours on a last axis with a photograph, which alone shows where alpha is 0."""

    # RGB, in the shape of the result.
    photo: Array
    opacity: float
    channels: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(shape=(*spec.shape[:-1], 3))

    def apply(self, values: Array, note: Note) -> Array:
        top = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
        opacity = self.opacity * (values[..., 3:] / top if self.channels == 4 else 1)
        photo = self.photo * (top / white(self.photo.dtype))
        return convert(photo * (1 - opacity) + values[..., :3] * opacity, values.dtype)

    def covering(self, box: Box) -> Box:
        return (*box[:-1], slice(0, 3))

    def crop(self, box: Box) -> tuple[Box, Step]:
        return (*box[:-1], slice(0, self.channels)), replace(self, photo=self.photo[box])

    def typical_input(self, block: Shape) -> Shape:
        return (*block[:-1], self.channels)

    def working_bytes(self, block: Shape) -> int:
        # Four temporaries of float64.
        return 32 * math.prod(block)
