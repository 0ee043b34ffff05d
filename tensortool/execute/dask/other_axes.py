"""The chunks of a step that adds or drops axes, so that its own do not pair up with its input's."""

import bisect
import itertools
import math
from collections.abc import Iterator

from dask.array.core import normalize_chunks, slices_from_chunks

from tensortool.core import boxes
from tensortool.core.blocks import covering_block, image_of
from tensortool.core.pipeline import Step
from tensortool.core.spec import ArraySpec
from tensortool.execute.dask.chunks import Chunks, OutputChunk, Piece, chunk_bytes


def output_chunks(step: Step, chunks: Chunks, result: ArraySpec) -> Chunks:
    """Go as far along each axis as an input chunk reaches, within the size that Dask aims for."""
    block = boxes.largest_block(
        image_of(step, tuple(map(max, chunks)), result.shape),
        lambda block: math.prod(block) * result.dtype.itemsize <= chunk_bytes(),
        covering_block(step, (1,) * len(result.shape)),
    )
    return tuple(normalize_chunks(block, result.shape))


def pieces_read(step: Step, chunks: Chunks, out_chunks: Chunks) -> Iterator[OutputChunk]:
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
