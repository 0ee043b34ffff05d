"""How a result is chunked, and which pieces of the input's chunks each of its chunks reads."""

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Box
from tensortool.ops.lazy.graph import Chunks, chunk_bytes, even_chunks, sides
from tensortool.plan.passes import Plan
from tensortool.plan.taps import Sampler


class Piece(NamedTuple):
    # Of the chunk among the input's.
    position: tuple[int, ...]
    in_chunk: Box
    in_array: Box


# The same along one axis.
_Side = tuple[int, slice, slice]


def output_chunks(plan: Plan, chunks: Chunks) -> Chunks:
    """Scale the chunks with their axes, halving what would outgrow both them and Dask's aim."""
    largest = [max(extents) for extents in chunks]
    limit = max(math.prod(largest) * plan.in_dtype.itemsize, chunk_bytes())
    axes = sorted(step.axis for step in plan.passes)
    for axis in axes:
        largest[axis] = -(-largest[axis] * plan.out_shape[axis] // plan.in_shape[axis])
    while math.prod(largest) * plan.out_dtype.itemsize > limit:
        longest = max(axes, key=largest.__getitem__)
        if largest[longest] == 1:
            break
        largest[longest] = -(-largest[longest] // 2)
    return tuple(
        even_chunks(plan.out_shape[axis], largest[axis]) if axis in axes else extents
        for axis, extents in enumerate(chunks)
    )


def pieces_read(
    plan: Plan, chunks: Chunks, out_chunks: Chunks
) -> Iterator[tuple[Box, list[Piece]]]:
    """Give the box of each output chunk, in C order, with the pieces that it reads."""
    samplers = {step.axis: step.sampler for step in plan.passes}
    per_axis = []
    for axis, (extents, out_extents) in enumerate(zip(chunks, out_chunks, strict=True)):
        have = sides(extents)
        if axis in samplers:
            per_axis.append([(s, _read(samplers[axis], s, have)) for s in sides(out_extents)])
        else:
            per_axis.append([(s, [(n, slice(0, extents[n]), s)]) for n, s in enumerate(have)])
    for chunk in itertools.product(*per_axis):
        box, read = zip(*chunk, strict=True)
        yield box, [Piece(*zip(*piece, strict=True)) for piece in itertools.product(*read)]


def _read(sampler: Sampler, outputs: slice, chunks: list[slice]) -> list[_Side]:
    first, end = sampler.span(outputs.start, outputs.stop)
    low = bisect.bisect_right(chunks, first, key=lambda chunk: chunk.stop)
    high = bisect.bisect_left(chunks, end, key=lambda chunk: chunk.start)
    read = []
    for number in range(low, high):
        chunk = chunks[number]
        start, stop = max(first, chunk.start), min(end, chunk.stop)
        if start < stop and (number in (low, high - 1) or not _skips(sampler, outputs, chunk)):
            read.append(
                (number, slice(start - chunk.start, stop - chunk.start), slice(start, stop))
            )
    return read


def _skips(sampler: Sampler, outputs: slice, chunk: slice) -> bool:
    """Tell whether a chunk lies between the taps of two neighbouring outputs."""
    if (chunk.stop - chunk.start) * sampler.out_length > 2 * sampler.in_length:
        return False
    taps = sampler.taps(outputs.start, outputs.stop)
    return not np.any((taps.first < chunk.stop) & (taps.last >= chunk.start))
