"""Arithmetic on boxes, which are the rectangular parts of an array.

A box has explicit bounds on every axis. A block is the shape of a box, wherever that lies. A box is
contiguous if its elements follow one another in the array's C order.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Shape = tuple[int, ...]
Box = tuple[slice, ...]


def whole(shape: Shape) -> Box:
    return tuple(map(slice, (0,) * len(shape), shape))


def box_shape(box: Iterable[slice]) -> Shape:
    return tuple([side.stop - side.start for side in box])


def corner(box: Box) -> Shape:
    return tuple([side.start for side in box])


def size(box: Box) -> int:
    return math.prod(box_shape(box))


def with_entry(per_axis: tuple[T, ...], axis: int, entry: T) -> tuple[T, ...]:
    """Return a shape or a box with its entry for one axis replaced."""
    return (*per_axis[:axis], entry, *per_axis[axis:][1:])


def relative(box: Box, outer: Box) -> Box:
    """Return the index of `box` in an array that holds only `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple([slice(side.start - at.start, side.stop - at.start) for side, at in pairs])


def overlap(one: Box, other: Box) -> Box:
    """Return what two boxes share, which may be empty."""
    starts = [max(a.start, b.start) for a, b in zip(one, other, strict=True)]
    return tuple(
        slice(start, max(start, min(a.stop, b.stop)))
        for start, a, b in zip(starts, one, other, strict=True)
    )


def with_sides(box: Box, other: Box, axes: Iterable[int]) -> Box:
    """Return `box` with the sides that `other` has on these axes."""
    sides = list(box)
    for axis in axes:
        sides[axis] = other[axis]
    return tuple(sides)


def cover(box: Box, block: Shape) -> Iterator[Box]:
    """Cut a box into blocks, in C order."""
    if not box:
        yield ()
        return
    for start in range(box[0].start, box[0].stop, block[0]):
        side = slice(start, min(start + block[0], box[0].stop))
        for rest in cover(box[1:], block[1:]):
            yield (side, *rest)


def following(part: Box, box: Box) -> list[Box]:
    """Return the part of `box` that `cover` gives after `part`, as a few large boxes."""
    return [
        (*part[:axis], slice(part[axis].stop, side.stop), *box[axis + 1 :])
        for axis, side in enumerate(box)
        if part[axis].stop < side.stop
    ]


def chunks_under(box: Box, chunks: Shape, shape: Shape) -> Iterator[Box]:
    """Give the chunks of an array that hold any part of a box, in C order."""
    rounded_out = tuple(
        slice(side.start - side.start % chunk, min(side.stop + -side.stop % chunk, length))
        for side, chunk, length in zip(box, chunks, shape, strict=True)
    )
    return cover(rounded_out, chunks)


class ChunkPart(NamedTuple):
    """What a box has of one chunk: the chunk's index in the grid, and the part's place in each."""

    position: Shape
    in_chunk: Box
    in_box: Box


def chunk_parts(box: Box, chunks: Shape) -> Iterator[ChunkPart]:
    """Cut a box at the edges of an array's chunks, in C order."""

    def spans(side: slice, chunk: int) -> Iterator[tuple[int, slice, slice]]:
        for edge in range(side.start - side.start % chunk, side.stop, chunk):
            start, stop = max(edge, side.start), min(edge + chunk, side.stop)
            in_box = slice(start - side.start, stop - side.start)
            yield edge // chunk, slice(start - edge, stop - edge), in_box

    if not box:
        yield ChunkPart((), (), ())
    elif size(box):
        for sides in itertools.product(*map(spans, box, chunks)):
            yield ChunkPart(*zip(*sides, strict=True))


def largest_block(shape: Shape, fits: Callable[[Shape], bool], unit: Shape | None = None) -> Shape:
    """Grow `unit` in whole multiples, innermost axis first, for as long as it fits.

    Grown from one element, as by default, the block is contiguous.
    """
    unit = tuple(map(min, unit or (1,) * len(shape), shape))
    for axis, (length, step) in enumerate(zip(shape, unit, strict=True)):

        def block(extent: int, axis: int = axis) -> Shape:
            return (*unit[:axis], min(extent, shape[axis]), *shape[axis + 1 :])

        extents = range(step, length + step, step)
        if count := bisect.bisect(extents, False, key=lambda extent: not fits(block(extent))):
            return block(extents[count - 1])
    return unit


def block_of(shape: Shape, elements: int) -> Shape:
    """Return the largest contiguous block of at most that many elements, or else one element."""
    return tuple(
        min(max(elements // math.prod(shape[axis + 1 :]), 1), length)
        for axis, length in enumerate(shape)
    )


def rounded_up(block: Shape, unit: Shape) -> Shape:
    return tuple(extent + -extent % step for extent, step in zip(block, unit, strict=True))


def slab(block: Shape, shape: Shape) -> Shape:
    """Return the smallest contiguous block that holds `block`."""
    outer = next((axis for axis, extent in enumerate(block) if extent > 1), len(block))
    return block[: outer + 1] + shape[outer + 1 :]


def flat_range(box: Box, shape: Shape) -> tuple[int, int]:
    """Return the position in C order of a box's first element, and that after its last."""
    first = last = 0
    for side, length in zip(box, shape, strict=True):
        first, last = first * length + side.start, last * length + side.stop - 1
    return first, last + 1


def unravel(position: int, shape: Shape) -> Shape:
    """Turn a position in C order into an index."""
    return tuple(position // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))


def around_range(start: int, stop: int, shape: Shape) -> Box:
    """Return the smallest contiguous box that holds a range of the C order."""
    sides: list[slice] = []
    for first, last in zip(unravel(start, shape), unravel(stop - 1, shape), strict=True):
        sides.append(slice(first, last + 1))
        if first < last:
            break
    return (*sides, *whole(shape[len(sides) :]))


def of_range(start: int, stop: int, shape: Shape) -> Iterator[Box]:
    """Cover exactly a range of the C order, with a few contiguous boxes."""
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
