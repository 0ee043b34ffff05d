"""Sizing the blocks of a step's outputs that an executor makes at a time."""

import bisect
import functools
import operator

from tensortool.core import boxes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step


def covering_block(step: Step, block: Shape) -> Shape:
    """Return the smallest block that holds `block`, and that the step can make by itself."""
    return boxes.box_shape(step.covering(boxes.whole(block)))


def image_of(step: Step, chunk: Shape, shape: Shape) -> Shape:
    """Return how far one chunk of the input reaches along each axis of outputs of this shape."""
    least = covering_block(step, (1,) * len(shape))
    available = tuple(map(max, chunk, step.typical_input(least)))

    def needs_more(axis: int, extent: int) -> bool:
        block = (*least[:axis], extent, *least[axis + 1 :])
        return any(map(operator.gt, step.typical_input(block), available))

    extents = (
        bisect.bisect(range(1, length + 1), False, key=functools.partial(needs_more, axis))
        for axis, length in enumerate(shape)
    )
    return tuple(map(max, extents, least))
