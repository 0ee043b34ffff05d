"""Max pooling and unpooling.

In a pool, a *team* of neighbouring threads scans one window, or one *share* of a large one. Along
one axis the members take turns, so that they read adjacent samples. Then they compare their maxima
in registers.

In an unpool, the last of several values with one index must win. `scatter` lets them race, and
`verify` then reports whether that could matter: it does not when they are equal, as those of
overlapping windows are. If it does, `claim` finds the last value for each place and `settle` writes
it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.grid import (
    CONSTANTS,
    Axes,
    Integer,
    Kernel,
    Place,
    Pointer,
    Pointers,
    along,
    bits,
    each_output,
)
from tensortool.core.spec import INDEX_DTYPE, DType

# The table's one constant.
INDEX_ORIGIN = CONSTANTS

# Takes the table, its axes, the output's rows, the inputs, an offset and its flat index.
# Gives a value and its flat index.
Scan = Callable[[Pointer, Axes, Any, Pointers, Integer, Integer], tuple[Any, Any]]


@functools.cache
def maximum(teams: tuple[int, ...], dtype: DType, merges: bool, with_indices: bool) -> Kernel:
    """Make the kernel of a pool.

    `teams` holds the team's size for one pass, and 1 for the others.

    A kernel that `merges` reads the maxima of shares, with their indices as a second input.
    """
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    # float16 has no comparisons of its own on every GPU.
    key = np.float32 if dtype == np.float16 else dtype.type
    scan, team = _nested(teams, key, merges), math.prod(teams)
    is_best = _comparing(team, key)

    def pool(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        value, index = scan(table, axes, place.rows, inputs, place.source, table[INDEX_ORIGIN])
        if is_best(key(value), index):
            outputs[0][place.target] = value
            if with_indices:
                outputs[-1][place.target] = index

    inputs = (dtype, INDEX_DTYPE) if merges else (dtype,)
    outputs = (dtype, INDEX_DTYPE) if with_indices else (dtype,)
    return Kernel(each_output(pool, team), inputs, outputs)


def _comparing(team: int, key: Any) -> Callable[[Any, Integer], Any]:
    """Make the function that tells each member of a team whether it has found the maximum."""
    if team == 1:
        return gpu.inline(lambda value, index: True)
    distances = tuple(1 << bit for bit in range(team.bit_length() - 1))
    is_wide = np.dtype(key).itemsize == 8
    word = key if issubclass(key, np.floating) else np.int64 if is_wide else np.int32

    @gpu.inline
    def is_best(value: Any, index: Integer) -> Any:
        best, best_index = value, index
        for distance in distances:
            other = key(gpu.exchange(word(best), distance, team))
            found = gpu.exchange(best_index, distance, team)
            if _wins_in_any_order(other, found, best, best_index):
                best, best_index = other, found
        return best_index == index

    return is_best


@gpu.inline
def _wins_in_order(value: Any, index: Integer, best: Any, best_index: Integer) -> Any:
    """The first maximum wins, or the last NaN."""
    return (value > best) | (value != value)


@gpu.inline
def _wins_in_any_order(value: Any, index: Integer, best: Any, best_index: Integer) -> Any:
    is_later_nan = (value != value) & ((best == best) | (index > best_index))
    return (value > best) | ((value == best) & (index < best_index)) | is_later_nan


@gpu.inline
def _sample(
    table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
) -> tuple[Any, Any]:
    return inputs[0][offset], index


@gpu.inline
def _share(
    table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
) -> tuple[Any, Any]:
    return inputs[0][offset], inputs[1][offset]


def _nested(teams: tuple[int, ...], key: Any, merges: bool) -> Scan:
    """Make the function that scans a member's part of a window, which is never empty."""
    if not teams:
        return _share if merges else _sample
    inner, level, team = _nested(teams[:-1], key, merges), len(teams) - 1, teams[-1]
    wins = _wins_in_any_order if merges else _wins_in_order

    @gpu.inline
    def scan(
        table: Pointer, axes: Axes, rows: Any, inputs: Pointers, offset: Integer, index: Integer
    ) -> tuple[Any, Any]:
        axis, row = axes[level], rows[level]
        first, count = table[along(axis.first_at, row, 1)], table[along(axis.count_at, row, 1)]
        # Spare members repeat the last sample, which changes no maximum.
        tap = min(type(count)(gpu.member(team)), along(count, 1, -1)) if team > 1 else 0
        first = along(first, tap, 1)
        offset, index = along(offset, first, axis.stride), along(index, first, axis.index_stride)
        best, best_index = inner(table, axes, rows, inputs, offset, index)
        left = along(count, tap, -1)
        while left > team:
            left = along(left, team, -1)
            offset, index = along(offset, team, axis.stride), along(index, team, axis.index_stride)
            value, found = inner(table, axes, rows, inputs, offset, index)
            if wins(key(value), found, key(best), best_index):
                best, best_index = value, found
        return best, best_index

    return scan


# The table's constants: the whole plane's size, the band of it that the result holds, and the
# result's stride along it.
PLANE_SIZE, BAND_START, BAND_STOP, PLANE_STRIDE = range(CONSTANTS, CONSTANTS + 4)
# The flags.
BAD_INDEX, CONFLICT = range(2)
MARK = np.dtype(np.int64)

# Takes a value, its offset, the offset that it goes to, and the outputs.
Action = Callable[[Any, Integer, Integer, Pointers], None]


def scatter(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    outputs[0][target] = value


def verify(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    if outputs[0][target] != value:
        outputs[1][CONFLICT] = 1


def claim(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    gpu.atomic_max(outputs[1], target, np.int64(source))


def settle(value: Any, source: Integer, target: Integer, outputs: Pointers) -> None:
    if outputs[1][target] == source:
        outputs[0][target] = value


def unpool(action: Action, dtype: DType) -> Kernel:
    """Make the kernel that does one of the four actions of an unpool.

    All take the values and the indices, in C order, as inputs; and the result and a third array as
    outputs: the flags for the first two, and a claim on each place for the others.
    """
    return _unpool(action, bits(dtype))


@functools.cache
def _unpool(action: Action, dtype: DType) -> Kernel:
    act, reports = gpu.inline(action), action is scatter

    def put(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        index, start = inputs[1][place.source], table[BAND_START]
        if start <= index < table[BAND_STOP]:
            target = place.target + (index - start) * table[PLANE_STRIDE]
            act(inputs[0][place.source], place.source, target, outputs)
        elif reports and not 0 <= index < table[PLANE_SIZE]:
            outputs[1][BAD_INDEX] = 1

    return Kernel(each_output(put), (dtype, INDEX_DTYPE), (dtype, MARK))
