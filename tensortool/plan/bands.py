"""Cutting a plan's output into bands that fit a memory budget."""

import bisect
import math
from collections.abc import Iterator

from tensortool.core.boxes import Box, Shape
from tensortool.plan.passes import Plan


def band_shape(plan: Plan, budget: int) -> Shape:
    """Return the largest contiguous block of outputs that needs at most `budget` bytes.

    That counts its input, its results and its tables. Where even one output needs more,
    the block is one output.
    """
    shape = plan.out_shape
    for axis, length in enumerate(shape):

        def block(extent: int, axis: int = axis) -> Shape:
            return (1,) * axis + (extent,) + shape[axis + 1 :]

        extents = range(1, length + 1)
        if fitting := bisect.bisect(extents, budget, key=lambda n: footprint(plan, block(n))):
            return block(fitting)
    return (1,) * len(shape)


def footprint(plan: Plan, block: Shape) -> int:
    """Estimate the bytes of input, results and tables behind a block of outputs."""
    source = list(block)
    for step in plan.passes:
        source[step.axis] = step.sampler.typical_span(block[step.axis])
    return (
        math.prod(source) * plan.in_dtype.itemsize
        + math.prod(block) * sum(dtype.itemsize for dtype in plan.out_dtypes)
        + sum(block[step.axis] * step.sampler.row_bytes for step in plan.passes)
    )


def boxes(shape: Shape, block: Shape) -> Iterator[Box]:
    """Cover `shape` with blocks, in C order."""
    if not shape:
        yield ()
        return
    for start in range(0, shape[0], block[0]):
        side = slice(start, min(start + block[0], shape[0]))
        for rest in boxes(shape[1:], block[1:]):
            yield (side, *rest)
