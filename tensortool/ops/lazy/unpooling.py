"""Unpooling a Dask array. An index may point anywhere, so a chunk reads all of its planes."""

import functools
import math
from typing import Any

import dask.array
import numpy as np

from tensortool.core.spec import DType
from tensortool.ops.lazy.graph import Layer, Runner, chunk_bytes, even_chunks, positions, sides
from tensortool.plan.unpool import UnpoolPlan


def unpool(plan: UnpoolPlan, values: Any, indices: Any, device: str, threads: int | None) -> Any:
    dtype = values.dtype.newbyteorder("=")
    if not math.prod(plan.in_shape):
        return dask.array.zeros(plan.out_shape, dtype=dtype)
    # Pieces made of whole rows come in the plane's order, which decides between equal indices.
    first, *later = plan.axes
    values = dask.array.asarray(values)
    if any(values.numblocks[axis] > 1 for axis in later):
        values = values.rechunk({first: "auto"} | dict.fromkeys(later, -1))
    indices = dask.array.asarray(indices).rechunk(values.chunks)
    chunks = _output_chunks(plan, values.chunks, dtype)
    layer = Layer("unpool", (plan, device, chunks), values, indices)
    runner, rows = Runner(device, threads or 1), sides(chunks[first])
    for position in positions(chunks):
        part = plan._replace(
            out_shape=tuple(extents[n] for extents, n in zip(chunks, position, strict=True)),
            first_index=rows[position[first]].start * math.prod(plan.plane[1:]),
        )
        needs = (
            (array.name, *position[:first], number, *position[first + 1 :])
            for number in range(values.numblocks[first])
            for array in (values, indices)
        )
        layer.add((layer.name, *position), functools.partial(_scatter, part, runner, dtype), *needs)
    return layer.arrays(chunks, (dtype,))[0]


def _output_chunks(
    plan: UnpoolPlan, chunks: tuple[tuple[int, ...], ...], dtype: DType
) -> tuple[tuple[int, ...], ...]:
    first = plan.axes[0]
    out = [(plan.out_shape[a],) if a in plan.axes else extents for a, extents in enumerate(chunks)]
    row_bytes = math.prod(max(out[a]) for a in range(len(out)) if a != first) * dtype.itemsize
    if row_bytes and plan.out_shape[first]:
        out[first] = even_chunks(plan.out_shape[first], max(chunk_bytes() // row_bytes, 1))
    return tuple(out)


def _scatter(plan: UnpoolPlan, runner: Runner, dtype: DType, *pairs: Any) -> Any:
    result = np.zeros(plan.out_shape, dtype)
    for values, indices in zip(pairs[::2], pairs[1::2], strict=True):
        part = plan._replace(in_shape=values.shape)
        runner.backend.unpool(part, np.asarray(values), np.asarray(indices), runner.threads, result)
    return result
