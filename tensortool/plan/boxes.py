"""Boxes of an array, and the places that they have in its C order."""

import math
from collections.abc import Iterable, Iterator

from tensortool.plan import bands
from tensortool.plan.passes import Box, Shape, box_shape


def whole(shape: Shape) -> Box:
    return tuple(slice(0, length) for length in shape)


def size(box: Box) -> int:
    return math.prod(box_shape(box))


def flat_index(index: Iterable[int], shape: Shape) -> int:
    position = 0
    for entry, length in zip(index, shape, strict=True):
        position = position * length + entry
    return position


def flat_start(box: Box, shape: Shape) -> int:
    return flat_index((side.start for side in box), shape)


def flat_stop(box: Box, shape: Shape) -> int:
    return flat_index((side.stop - 1 for side in box), shape) + 1


def unravel(position: int, shape: Shape) -> Shape:
    return tuple(position // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))


def block_of(shape: Shape, elements: int) -> Shape:
    """Return the largest contiguous block of at most that many elements, or else one element."""
    return tuple(
        min(max(elements // math.prod(shape[axis + 1 :]), 1), length)
        for axis, length in enumerate(shape)
    )


def cover(box: Box, block: Shape) -> Iterator[Box]:
    """Cut a box into blocks, in C order."""
    for part in bands.boxes(box_shape(box), block):
        yield shifted(part, [side.start for side in box])


def shifted(box: Box, offsets: Iterable[int]) -> Box:
    return tuple(
        slice(side.start + offset, side.stop + offset)
        for side, offset in zip(box, offsets, strict=True)
    )


def relative(box: Box, outer: Box) -> Box:
    """Return the index of `box` in an array that holds only `outer`."""
    return shifted(box, [-side.start for side in outer])


def of_range(start: int, stop: int, shape: Shape) -> Iterator[Box]:
    """Cover a range of the C order with a few contiguous boxes."""
    while start < stop:
        index = unravel(start, shape)
        block = block_of(shape, stop - start)
        # A box can only grow along an axis if it starts at 0 on all the later ones.
        box = tuple(
            slice(first, min(first + (1 if any(index[axis + 1 :]) else block[axis]), shape[axis]))
            for axis, first in enumerate(index)
        )
        yield box
        start += size(box)


def overlap(one: Box, other: Box) -> Box:
    """Return what two boxes share, which may be empty."""
    starts = [max(a.start, b.start) for a, b in zip(one, other, strict=True)]
    return tuple(
        slice(start, max(start, min(a.stop, b.stop)))
        for start, a, b in zip(starts, one, other, strict=True)
    )
