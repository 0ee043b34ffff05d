"""The one CUDA entry point, which hands numbered items of work to threads.

An item is a run of outputs along one dimension, so that the divisions that locate it are shared.
Consecutive items are neighbours in memory, so a warp's accesses are coalesced.

All integers have the table's type: int32, or int64 for arrays that need it. Numba widens every
sum to 64 bits, and casting back with `type(x)(...)` lets the compiler keep to 32. Hot loops use
`while`, since a `range` costs four more instructions a turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from tensortool.backends.cuda.kernels import gpu
from tensortool.core.axes import MOST_AXES
from tensortool.core.spec import DType

# Indexed like C's: no shape, no bounds, and a negative offset points backwards.
Pointer = Any
Pointers = tuple[Pointer, ...]
# Takes the table, an item, and the inputs and outputs.
ItemFunction = Callable[[Pointer, Any, Pointers, Pointers], None]

# Items are counted in 32 bits, with room for the last step of the loop.
MOST_ITEMS = 1 << 30
# Where a table holds the number of items.
ITEMS = 0


class Kernel(NamedTuple):
    """A function that does one item of work, and the types of the arrays that it takes."""

    work: ItemFunction
    # What the pointers point to.
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]


def spread(work: ItemFunction) -> Callable[[Pointer, Pointers, Pointers], None]:
    """Make the entry point that calls `work` for each item."""

    def kernel(table: Pointer, inputs: Pointers, outputs: Pointers) -> None:
        item, items = np.int32(cuda.grid(1)), np.int32(table[ITEMS])
        # A `range` would divide to count its steps.
        while item < items:
            work(table, item, inputs, outputs)
            item = np.int32(item + cuda.gridsize(1))

    return kernel


def bits(dtype: DType) -> DType:
    """Return the type in which values are moved unchanged."""
    return np.dtype(f"u{dtype.itemsize}")


Integer = Any


class Dim(NamedTuple):
    """A dimension of the output, and what a step along it moves."""

    length: Integer
    # Zero on a transformed axis, whose taps say where to read.
    source_stride: Integer
    target_stride: Integer
    # The number of the pass that transforms it, or `KEPT`.
    level: Integer


class Runs(NamedTuple):
    """Run `n` takes every `gap`th output from `n * spacing` on, for `span` places."""

    # How many items lie side by side in each run, across the other dimensions.
    lines: Integer
    spacing: Integer
    gap: Integer
    span: Integer


class Axis(NamedTuple):
    """One pass: its axis of the source, and where its `Taps` lie."""

    last: Integer
    stride: Integer
    step: Integer
    first_at: Integer
    count_at: Integer
    weight_at: Integer
    # From one tap's weight to the next; a row's neighbour is adjacent.
    weight_stride: Integer
    shift: Integer
    index_stride: Integer


class Place(NamedTuple):
    """One output: its offsets, and its row in each pass's taps."""

    source: Integer
    target: Integer
    rows: tuple[Integer, Integer, Integer]


Axes = tuple[Axis, Axis, Axis]
# Takes the table, its axes, a place, and the inputs and outputs.
Visit = Callable[[Pointer, Axes, Place, Pointers, Pointers], None]

KEPT = -1
MOST_CONSTANTS = 4
DIM_SIZE, AXIS_SIZE = len(Dim._fields), len(Axis._fields)

# The parts of a table, in order. The dimensions are innermost first, and the taps lie elsewhere.
CONSTANTS = ITEMS + 1
RUNS = CONSTANTS + MOST_CONSTANTS
AXES = RUNS + len(Runs._fields)
RUN_DIM = AXES + MOST_AXES * AXIS_SIZE
DIMS = RUN_DIM + DIM_SIZE


@gpu.inline
def along(start: Integer, steps: Integer, stride: Integer) -> Integer:
    return type(start)(start + steps * stride)


@gpu.inline
def sample_offset(offset: Integer, axis: Axis, position: Integer) -> Integer:
    """Move to a sample on an axis; the edge sample stands for those beyond it."""
    return along(offset, min(max(position, type(position)(0)), axis.last), axis.stride)


@gpu.inline
def read_dim(table: Pointer, at: Integer) -> Dim:
    return Dim(table[at], table[at + 1], table[at + 2], table[at + 3])


@gpu.inline
def read_axis(table: Pointer, level: int) -> Axis:
    at = AXES + level * AXIS_SIZE
    return Axis(
        table[at],
        table[at + 1],
        table[at + 2],
        table[at + 3],
        table[at + 4],
        table[at + 5],
        table[at + 6],
        table[at + 7],
        table[at + 8],
    )


@gpu.inline
def read_axes(table: Pointer) -> Axes:
    return read_axis(table, 0), read_axis(table, 1), read_axis(table, 2)


@gpu.inline
def move(place: Place, dim: Dim, steps: Integer) -> Place:
    return Place(
        along(place.source, steps, dim.source_stride),
        along(place.target, steps, dim.target_stride),
        (
            along(place.rows[0], steps, dim.level == 0),
            along(place.rows[1], steps, dim.level == 1),
            along(place.rows[2], steps, dim.level == 2),
        ),
    )


@gpu.inline
def divide(number: Integer, divisor: Integer) -> tuple[Integer, Integer]:
    """Divide in 32 bits, which items always fit; a GPU has no 64-bit division."""
    quotient = type(divisor)(np.uint32(number) // np.uint32(divisor))
    return quotient, type(divisor)(number - quotient * divisor)


@gpu.inline
def find_run(table: Pointer, item: Integer) -> tuple[Integer, Place, Dim, Integer, Integer]:
    """Return an item's line, where its run starts on line 0, and the run's dim, gap and span."""
    runs = Runs(table[RUNS], table[RUNS + 1], table[RUNS + 2], table[RUNS + 3])
    zero = type(runs.lines)(0)
    run, line = divide(item, runs.lines)
    dim, start = read_dim(table, RUN_DIM), along(zero, run, runs.spacing)
    top = move(Place(zero, zero, (zero, zero, zero)), dim, start)
    return line, top, dim, runs.gap, min(runs.span, along(dim.length, start, -1))


@gpu.inline
def locate(table: Pointer, line: Integer, place: Place) -> Place:
    """Move from line 0 to another. Lines are numbered through all dimensions but the run's."""
    at = type(line)(DIMS)
    while line > 0:
        dim = read_dim(table, at)
        line, coordinate = divide(line, dim.length)
        place, at = move(place, dim, coordinate), along(at, 1, DIM_SIZE)
    return place


def each_output(visit: Visit, team: int = 1) -> ItemFunction:
    """Make the work that visits a run's outputs one by one, with a `team` of items at each."""
    inlined, shift = gpu.inline(visit), team.bit_length() - 1

    @gpu.inline
    def work(table: Pointer, item: Integer, inputs: Pointers, outputs: Pointers) -> None:
        axes, (line, top, dim, gap, left) = read_axes(table), find_run(table, item >> shift)
        place = locate(table, line, top)
        while left > 0:
            inlined(table, axes, place, inputs, outputs)
            place, left = move(place, dim, gap), along(left, gap, -1)

    return work
