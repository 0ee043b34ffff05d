"""Resizing and pooling a Dask array."""

import functools
import math
from typing import Any

import dask.array
import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, box_shape
from tensortool.ops.lazy.graph import Key, Layer, Runner, positions
from tensortool.ops.lazy.pieces import Piece, output_chunks, pieces_read
from tensortool.plan.partial_pool import partial_pool
from tensortool.plan.passes import Arithmetic, Plan, plan_pool

# A chunk that is this much larger than the piece needed is cut where it lies, before it travels.
_WORTH_A_TASK_BYTES = 1 << 20


def apply(plan: Plan, array: Any, device: str, threads: int | None) -> tuple[Any, ...]:
    runner = Runner(device, threads or 1)
    if not math.prod(plan.out_shape):
        return tuple(dask.array.zeros(plan.out_shape, dtype=dtype) for dtype in plan.out_dtypes)
    if not plan.passes:
        return (array.astype(plan.out_dtype),)
    array = array.rechunk([tuple(filter(None, extents)) for extents in array.chunks])
    spans_chunks = any(
        step.sampler.reach > max(2 * max(array.chunks[step.axis]), 4) for step in plan.passes
    )
    if spans_chunks and plan.arithmetic is Arithmetic.MAX:
        return _pool_chunk_by_chunk(plan, array, runner)
    if spans_chunks and len(plan.passes) > 1:
        # A task then gathers a row of chunks, and not a whole window of them.
        head, tail = plan.split_passes(1)
        return apply(tail, apply(head, array, device, threads)[0], device, threads)
    return _gather(plan, array, runner)


def _gather(plan: Plan, array: Any, runner: Runner) -> tuple[Any, ...]:
    label = "pool" if plan.arithmetic is Arithmetic.MAX else "interpolate"
    chunks = output_chunks(plan, array.chunks)
    layer = Layer(label, (plan, runner.device, chunks), array)
    reads = pieces_read(plan, array.chunks, chunks)
    for position, (outputs, pieces) in zip(positions(chunks), reads, strict=True):
        needs, fetched = zip(*(_fetch(layer, array, piece) for piece in pieces), strict=True)
        task = functools.partial(_compute, plan, runner, outputs, list(fetched))
        layer.add((layer.name, *position), task, *needs)
    return layer.arrays(chunks, plan.out_dtypes)


def _fetch(layer: Layer, array: Any, piece: Piece) -> tuple[Key, Piece]:
    """Return the key of the chunk or of a cutting from it, and where the piece lies in that."""
    key = (array.name, *piece.position)
    size = math.prod(extents[n] for extents, n in zip(array.chunks, piece.position, strict=True))
    if (size - 2 * boxes.size(piece.in_chunk)) * array.dtype.itemsize < _WORTH_A_TASK_BYTES:
        return key, piece
    ends = (end for side in piece.in_array for end in (side.start, side.stop))
    cutting = layer.add((f"edge-{layer.name}", *ends), functools.partial(_cut, piece.in_chunk), key)
    return cutting, piece._replace(in_chunk=boxes.whole(box_shape(piece.in_chunk)))


def _cut(box: Box, chunk: Any) -> Any:
    return np.array(chunk[box])


def _compute(plan: Plan, runner: Runner, outputs: Box, pieces: list[Piece], *chunks: Any) -> Any:
    inputs, plan = plan.crop(outputs)
    if len(pieces) == 1:
        source = np.asarray(chunks[0][pieces[0].in_chunk])
    else:
        source = np.zeros(plan.in_shape, plan.in_dtype)
        for piece, chunk in zip(pieces, chunks, strict=True):
            source[boxes.relative(piece.in_array, inputs)] = chunk[piece.in_chunk]
    results = runner.backend.apply(plan, source, runner.threads)
    return results if len(results) > 1 else results[0]


def _pool_chunk_by_chunk(plan: Plan, array: Any, runner: Runner) -> tuple[Any, ...]:
    """Pool each chunk where it lies, and bring together only the maxima."""
    # Indices settle ties, between 0.0 and -0.0 too, in whatever order the chunks are taken.
    sizes = {step.axis: step.sampler.out_length for step in plan.passes}
    indexed = plan_pool(plan.in_shape, plan.in_dtype, sizes, with_indices=True)
    chunks = output_chunks(plan, array.chunks)
    layer = Layer("pool", (plan, runner.device, chunks), array)
    reads = pieces_read(plan, array.chunks, chunks)
    for position, (outputs, pieces) in zip(positions(chunks), reads, strict=True):
        partials = [
            layer.add(
                (f"partial-{layer.name}", *position, *piece.position),
                functools.partial(_pool_piece, indexed, runner, outputs, piece),
                (array.name, *piece.position),
            )
            for piece in pieces
        ]
        layer.add((layer.name, *position), functools.partial(_merge, plan, outputs), *partials)
    return layer.arrays(chunks, plan.out_dtypes)


def _pool_piece(plan: Plan, runner: Runner, outputs: Box, piece: Piece, chunk: Any) -> Any:
    met, partial = partial_pool(plan, piece.in_array, outputs)
    results = runner.backend.apply(partial, np.asarray(chunk[piece.in_chunk]), runner.threads)
    return boxes.relative(met, outputs), *results


def _merge(plan: Plan, outputs: Box, *partials: Any) -> Any:
    """Of the maxima of a window's parts, keep the first of the largest, or the last NaN."""
    values = np.zeros(box_shape(outputs), plan.out_dtype)
    indices = np.full(values.shape, -1, np.int64)
    for place, new, new_index in partials:
        old, old_index = values[place], indices[place]
        wins = (old_index < 0) | np.where(
            np.isnan(new),
            ~np.isnan(old) | (new_index > old_index),
            (new > old) | ((new == old) & (new_index < old_index)),
        )
        np.copyto(old, new, where=wins)
        np.copyto(old_index, new_index, where=wins)
    return values if plan.index_origin is None else (values, indices)
