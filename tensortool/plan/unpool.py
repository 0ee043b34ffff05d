"""The plan of a max unpool: only shapes, because the indices say where values go."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, Specs
from tensortool.errors import IndexMapError


class UnpoolPlan(NamedTuple):
    """In each plane, `out.flat[index] = value` over zeros; of equal indices the last wins."""

    in_shape: Shape
    out_shape: Shape
    # Ascending. A plane is made of these axes.
    axes: tuple[int, ...]
    # The whole output plane's shape; an index outside it is an error.
    plane: Shape
    # Where the output is a band, it holds consecutive flat indices from this one on, and values
    # that belong elsewhere in the plane are passed over.
    first_index: int = 0

    @property
    def plane_size(self) -> int:
        return math.prod(self.plane)

    def bad_index(self, index: int) -> IndexMapError:
        return IndexMapError(
            f"index {index} is outside an output plane of shape {self.plane}, "
            f"which has {self.plane_size} elements",
            hint="give the size of the array that was pooled as the output size",
        )

    def result(self, specs: Specs) -> Specs:
        """Describe the result, which covers the same extent in the world as the values."""
        steps = {a: Placement(self.in_shape[a] / max(self.out_shape[a], 1)) for a in self.axes}
        return (specs[0].moved(steps)._replace(shape=self.out_shape),)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if out is not None:
            out[0].fill(0)
        return (backend.unpool(self, arrays[0], arrays[1], resources.threads, out and out[0]),)

    def covering(self, box: Box) -> Box:
        """Return whole planes, since an index may point anywhere in its plane."""
        return boxes.with_sides(box, boxes.whole(self.out_shape), self.axes)

    def crop(self, box: Box) -> tuple[Box, "UnpoolPlan"]:
        inputs = boxes.with_sides(box, boxes.whole(self.in_shape), self.axes)
        return inputs, self._replace(in_shape=box_shape(inputs), out_shape=box_shape(box))

    def typical_input(self, block: Shape) -> Shape:
        return box_shape(self.crop(boxes.whole(block))[0])

    def working_bytes(self, block: Shape) -> int:
        return 0

    def split(self, fits: Callable[[Step], bool]) -> tuple[Step, ...]:
        return (self,)

    def reduction(self) -> Reduction:
        return RunningScatter(self)


class RunningScatter(Reduction):
    """Makes part of a plane: each piece is scattered over what the earlier ones left."""

    def __init__(self, plan: UnpoolPlan) -> None:
        self._plan, self.axes = plan, plan.axes

    def inputs(self, box: Box) -> list[Box]:
        return [self._plan.crop(box)[0]]

    def start(self, box: Box, out: Arrays) -> Arrays:
        out[0].fill(0)
        return out

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        values, indices = prepared
        target = running[0][boxes.relative(boxes.with_sides(piece, box, self.axes), box)]
        onto = np.ascontiguousarray(target)
        first, _ = boxes.flat_range(tuple(box[axis] for axis in self.axes), self._plan.plane)
        part = self._plan._replace(in_shape=values.shape, out_shape=onto.shape, first_index=first)
        backend.unpool(part, values, indices, 1, onto)
        if not target.flags.c_contiguous:
            target[...] = onto

    def reach(self, piece: Box, arrays: Arrays) -> Box:
        lowest, highest = int(arrays[1].min()), int(arrays[1].max())
        for index in (lowest, highest):
            if not 0 <= index < self._plan.plane_size:
                raise self._plan.bad_index(index)
        sides = iter(boxes.around_range(lowest, highest + 1, self._plan.plane))
        return tuple(next(sides) if axis in self.axes else side for axis, side in enumerate(piece))
