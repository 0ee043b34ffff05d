"""How a step's results are chunked, and which pieces of the input's chunks each one reads."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import dask
from dask.utils import parse_bytes

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Step
from tensortool.core.spec import ArraySpec

Chunks = tuple[tuple[int, ...], ...]

# A smaller chunk takes less time to compute than its task takes to schedule.
_LEAST_CHUNK_BYTES = 512 << 10
# Chunks under this size were not cut for speed, so their grid is kept.
_TINY_CHUNK_BYTES = 4 << 10


class Piece(NamedTuple):
    """The part of one input chunk that an output chunk needs."""

    # Of the chunk among the input's.
    position: Shape
    in_chunk: Box
    in_array: Box


# The position and the box of an output chunk, with the pieces that it reads.
OutputChunk = tuple[Shape, Box, list[Piece]]


def chunk_bytes() -> int:
    """Return the size that Dask is configured to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def output_chunks(chunks: Chunks, spec: ArraySpec, result: ArraySpec, least: Shape) -> Chunks:
    """Scale the chunks with their axes, and then enlarge tiny ones and halve huge ones.

    `least` is the smallest block that the step can make. It and `result` have the input's axes, as
    with NumPy's `keepdims`, and so have the chunks.
    """
    largest = [max(extents) for extents in chunks]
    in_bytes = math.prod(largest) * spec.dtype.itemsize
    limit = max(in_bytes, chunk_bytes())
    floor = 0 if in_bytes < _TINY_CHUNK_BYTES else min(in_bytes, _LEAST_CHUNK_BYTES)
    changed = [a for a, n in enumerate(result.shape) if n != spec.shape[a] or least[a] > 1]
    for axis in changed:
        largest[axis] = max(-(-largest[axis] * result.shape[axis] // spec.shape[axis]), least[axis])
    # A task of a steep shrink gathers far more than it makes, and that must stay small too.
    most_made = chunk_bytes() // 4 * result.nbytes // spec.nbytes
    while 2 * math.prod(largest) * result.dtype.itemsize <= min(floor, most_made):
        if not (growable := [axis for axis in changed if largest[axis] < result.shape[axis]]):
            break
        shortest = min(growable, key=lambda axis: largest[axis] / max(chunks[axis]))
        largest[shortest] = min(2 * largest[shortest], result.shape[shortest])
    while math.prod(largest) * result.dtype.itemsize > limit:
        if not (shrinkable := [axis for axis in changed if largest[axis] > least[axis]]):
            break
        longest = max(shrinkable, key=largest.__getitem__)
        largest[longest] = -(-largest[longest] // 2)
    return tuple(
        _even_chunks(result.shape[axis], largest[axis]) if axis in changed else extents
        for axis, extents in enumerate(chunks)
    )


def pieces_read(
    step: Step, chunks: Chunks, out_chunks: Chunks, axes: Shape
) -> Iterator[OutputChunk]:
    """Find what each output chunk reads. `out_chunks` is as `output_chunks` gives it."""
    per_axis = [
        [
            (number, side, list(_read(step, axes, axis, side, have)))
            for number, side in enumerate(_sides(out_chunks[axis]))
        ]
        for axis, have in enumerate(map(_sides, chunks))
    ]
    for chunk in itertools.product(*per_axis):
        position, box, read = zip(*chunk, strict=True)
        pieces = [Piece(*zip(*each, strict=True)) for each in itertools.product(*read)]
        yield tuple(position[a] for a in axes), tuple(box[a] for a in axes), pieces


def _read(
    step: Step, axes: Shape, axis: int, outputs: slice, chunks: list[slice]
) -> Iterator[tuple[int, slice, slice]]:
    """Give the fields of each `Piece` along one axis."""

    @functools.cache
    def needs(start: int, stop: int) -> slice:
        box = tuple(slice(start, stop) if each == axis else slice(0, 1) for each in axes)
        return step.crop(box)[0][axis]

    def lies_between_outputs(chunk: slice) -> bool:
        each = range(outputs.start, outputs.stop)
        output = each[bisect.bisect(each, chunk.start, key=lambda o: needs(o, o + 1).stop)]
        return bool(needs(output, output + 1).start >= chunk.stop)

    needed = needs(outputs.start, outputs.stop)
    (length,), (count,) = box_shape([needed]), box_shape([outputs])
    low = bisect.bisect_right(chunks, needed.start, key=lambda chunk: chunk.stop)
    high = bisect.bisect_left(chunks, needed.stop, key=lambda chunk: chunk.start)
    for number, chunk in enumerate(chunks[low:high], low):
        is_short = (chunk.stop - chunk.start) * (count - 1) <= 2 * length
        if number in (low, high - 1) or not (is_short and lies_between_outputs(chunk)):
            shared = boxes.overlap((chunk,), (needed,))
            yield number, boxes.relative(shared, (chunk,))[0], shared[0]


def _even_chunks(length: int, extent: int) -> tuple[int, ...]:
    """Cut an axis as Zarr needs it: equal chunks, and a shorter one at the end."""
    count, rest = divmod(length, extent)
    return (extent,) * count + (rest,) * bool(rest)


def _sides(extents: tuple[int, ...]) -> list[slice]:
    edges = itertools.accumulate(extents, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
