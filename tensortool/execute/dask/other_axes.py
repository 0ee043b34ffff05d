"""The chunks of a step that adds or drops axes, so that its own do not pair up with its input's."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterator

from dask.array.core import normalize_chunks, slices_from_chunks

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Step
from tensortool.core.spec import ArraySpec
from tensortool.execute.dask.chunks import Chunks, Piece, chunk_bytes

# The position and the box of an output chunk, with the pieces that it reads.
Read = tuple[Shape, Box, list[Piece]]


def output_chunks(step: Step, chunks: Chunks, result: ArraySpec) -> Chunks:
    """Go as far along each axis as an input chunk reaches, within the size that Dask aims for."""
    least = boxes.box_shape(step.covering(boxes.whole((1,) * len(result.shape))))
    reach = tuple(map(max, map(max, chunks), step.typical_input(least)))

    def farthest(axis: int) -> int:
        def outgrows(extent: int) -> bool:
            block = (*least[:axis], extent, *least[axis + 1 :])
            return any(map(operator.gt, step.typical_input(block), reach))

        return max(
            bisect.bisect(range(1, result.shape[axis] + 1), False, key=outgrows), least[axis]
        )

    block = boxes.largest_block(
        tuple(map(farthest, range(len(least)))),
        lambda block: math.prod(block) * result.dtype.itemsize <= chunk_bytes(),
        least,
    )
    return tuple(normalize_chunks(block, result.shape))


def pieces_read(step: Step, chunks: Chunks, out_chunks: Chunks) -> Iterator[Read]:
    edges = [list(itertools.accumulate(extents, initial=0)) for extents in chunks]
    positions = itertools.product(*(range(len(extents)) for extents in out_chunks))
    for position, box in zip(positions, slices_from_chunks(out_chunks), strict=True):
        needed, pieces = step.crop(box)[0], []
        numbers = (
            range(bisect.bisect(at, side.start) - 1, bisect.bisect_left(at, side.stop))
            for at, side in zip(edges, needed, strict=True)
        )
        for read in itertools.product(*numbers):
            chunk = tuple(slice(at[n], at[n + 1]) for at, n in zip(edges, read, strict=True))
            shared = boxes.overlap(chunk, needed)
            pieces.append(Piece(read, boxes.relative(shared, chunk), shared))
        yield position, box, pieces
