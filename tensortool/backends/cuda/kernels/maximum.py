"""Max pooling: a thread scans one window, or its share of a large one."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortool.backends.cuda.grid import Kernel, Pointer, Pointers
from tensortool.backends.cuda.kernels.walk import (
    CONSTANTS,
    Axes,
    Integer,
    Place,
    along,
    each_output,
)
from tensortool.backends.cuda.runtime import runtime
from tensortool.core.spec import INDEX_DTYPE, DType

# The table's one constant.
INDEX_ORIGIN = CONSTANTS

# Takes the table, its axes, the output's rows, the inputs, an offset and its flat index.
# Gives a value and its flat index.
Scan = Callable[[Pointer, Axes, Any, Pointers, Integer, Integer], tuple[Any, Any]]


@functools.cache
def maximum(depth: int, dtype: DType, merges: bool, with_indices: bool) -> Kernel:
    """One that `merges` reads the maxima of shares, with their indices as a second input."""
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    # float16 has no comparisons of its own on every GPU.
    key = np.float32 if dtype == np.float16 else dtype.type
    scan = _nested(depth, key, merges)

    def pool(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        value, index = scan(table, axes, place.rows, inputs, place.source, table[INDEX_ORIGIN])
        outputs[0][place.target] = value
        if with_indices:
            outputs[-1][place.target] = index

    inputs = (dtype, INDEX_DTYPE) if merges else (dtype,)
    return Kernel(each_output(pool), inputs, (dtype, INDEX_DTYPE) if with_indices else (dtype,))


@runtime.inline
def _wins_in_order(value: Any, index: Integer, best: Any, best_index: Integer) -> Any:
    """The first maximum wins, or the last NaN."""
    return (value > best) | (value != value)


@runtime.inline
def _wins_in_any_order(value: Any, index: Integer, best: Any, best_index: Integer) -> Any:
    if value != value:
        return (best == best) | (index > best_index)
    return (value > best) | ((value == best) & (index < best_index))


@runtime.inline
def _sample(
    table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
) -> tuple[Any, Any]:
    return inputs[0][offset], index


@runtime.inline
def _share(
    table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
) -> tuple[Any, Any]:
    return inputs[0][offset], inputs[1][offset]


def _nested(depth: int, key: Any, merges: bool) -> Scan:
    """Make the function that scans the first `depth` axes of a window, which is never empty."""
    if depth == 0:
        return _share if merges else _sample
    inner, level = _nested(depth - 1, key, merges), depth - 1
    wins = _wins_in_any_order if merges else _wins_in_order

    @runtime.inline
    def scan(
        table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
    ) -> tuple[Any, Any]:
        axis, row = axes[level], rows[level]
        first, count = table[along(axis.first_at, row, 1)], table[along(axis.count_at, row, 1)]
        offset, index = along(offset, first, axis.stride), along(index, first, axis.index_stride)
        best, best_index = inner(table, axes, rows, inputs, offset, index)
        for _ in range(along(count, 1, -1)):
            offset = along(offset, axis.step, axis.stride)
            index = along(index, axis.step, axis.index_stride)
            value, found = inner(table, axes, rows, inputs, offset, index)
            if wins(key(value), found, key(best), best_index):
                best, best_index = value, found
        return best, best_index

    return scan
