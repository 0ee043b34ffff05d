"""The loop of all filters with few taps, and of picks: a thread fills a few adjacent columns.

The taps of a column do not change on the way down, so they are read once, into registers. A row
of the thread's columns, its lanes, is written by one instruction. If the columns run along the
last pass's axis they *slide*: each holds its latest values from the earlier passes, so those are
computed once, however many outputs use them. Otherwise they run along an axis that is kept.

The passes are nested, and recompute what a separate pass would have stored. Every value comes
from the same operations in the same order, so all forms give the same bits.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.grid import (
    Axes,
    Axis,
    Integer,
    ItemFunction,
    Place,
    Pointer,
    Pointers,
    along,
    find_run,
    locate,
    read_axes,
    sample_offset,
)

# The numbers of taps of a pick, and of linear, cubic and Lanczos filters. Taps past an output's
# count are loaded too, so that no load waits behind a branch, and left out of the sum.
WIDTHS = (1, 2, 4, 7)


class Form(NamedTuple):
    """The shape of a kernel's loops."""

    # How many passes it fuses.
    depth: int
    # One of `WIDTHS` that no pass exceeds, or 0 for a kernel that takes any number of taps.
    width: int = 0
    slides: bool = False
    lanes: int = 1

    @property
    def registers(self) -> int:
        """How many a thread holds throughout: offsets and weights, and the values that slide."""
        return self.lanes * self.width * (2 * self.depth - self.slides)

    @property
    def loads(self) -> int:
        """How many samples a thread asks for at once, each of which needs registers too."""
        return self.lanes * math.prod([self.width] * (self.depth - self.slides))


class Filter(NamedTuple):
    """What a pass makes of its taps, as functions that kernels can call."""

    # The scalar type of the values between passes.
    number: Any
    # Takes an axis, a row of its taps, the table and the inputs.
    read_weights: Callable[[Axis, Integer, Pointer, Pointers], Any]
    # Takes a value for each tap, those weights, and the axis.
    combine: Callable[[tuple[Any, ...], Any, Axis], Any]
    to_output: Callable[[Any], Any]


class Window(NamedTuple):
    """One output's taps on one axis."""

    offsets: tuple[Integer, ...]
    weights: Any


class Column(NamedTuple):
    """One of the adjacent columns that a thread fills."""

    # Its offset in the source, unless the first window's offsets hold that to save a register.
    source: Integer
    # One for each pass that does not slide.
    windows: tuple[Window, ...]
    held: tuple[Any, ...]


# Takes two offsets to add, a column's windows, the axes and the source.
Evaluate = Callable[[Integer, Integer, tuple[Window, ...], Axes, Pointer], Any]


def columns(how: Filter, form: Form) -> ItemFunction:
    start, evaluate = _starting(how, form), _nested(how, form.depth - form.slides)
    return (_sliding if form.slides else _stepping)(how, form, start, evaluate)


def _starting(how: Filter, form: Form) -> Callable[..., tuple[tuple[Column, ...], Integer]]:
    """Make the function that gives a thread's columns, and the offset of their first output."""
    read_weights, blank = how.read_weights, (how.number(0),) * form.width
    lanes, taps = tuple(range(form.lanes)), tuple(range(form.width))
    has_windows = form.depth > form.slides
    # Numba cannot type an empty tuple's elements, so a lone sliding pass gets a window unused.
    levels = tuple(range(max(form.depth - form.slides, 1)))

    @gpu.inline
    def offset_of(tap: int, origin: Integer, first: Integer, axis: Axis) -> Integer:
        return sample_offset(origin, axis, along(first, tap, axis.step))

    @gpu.inline
    def window_of(level: int, place: Place, table: Pointer, axes: Axes, inputs: Pointers) -> Window:
        axis, row = axes[level], place.rows[level]
        origin = type(row)(0) if level else place.source
        first = table[along(axis.first_at, row, 1)]
        offsets = gpu.each(offset_of, taps, (origin, first, axis))
        return Window(offsets, read_weights(axis, row, table, inputs))

    @gpu.inline
    def place_of(lane: int, line: Integer, top: Place, table: Pointer) -> Place:
        return locate(table, along(type(line)(lane), line, len(lanes)), top)

    @gpu.inline
    def column_at(place: Place, table: Pointer, axes: Axes, inputs: Pointers) -> Column:
        windows = gpu.each(window_of, levels, (place, table, axes, inputs))
        return Column(type(place.source)(0) if has_windows else place.source, windows, blank)

    @gpu.inline
    def start(line: Integer, top: Place, table: Pointer, axes: Axes, inputs: Pointers) -> Any:
        places = gpu.each(place_of, lanes, (line, top, table))
        return gpu.each(column_at, places, (table, axes, inputs)), places[0].target

    return start


def _nested(how: Filter, depth: int) -> Evaluate:
    """Make the function that gives one value of the first `depth` passes."""
    number, combine, level = how.number, how.combine, depth - 1

    def load(step: Integer, offset: Integer, windows: Any, axes: Axes, source: Pointer) -> Any:
        return number(source[along(offset, step, 1)])

    if depth == 0:
        return gpu.inline(load)
    earlier = _nested(how, depth - 1)

    def apply(step: Integer, offset: Integer, windows: Any, axes: Axes, source: Pointer) -> Any:
        offsets, weights = windows[level]
        values = gpu.each(earlier, offsets, (along(offset, step, 1), windows, axes, source))
        return combine(values, weights, axes[level])

    return gpu.inline(apply)


def _stepping(
    how: Filter, form: Form, start: Callable[..., Any], evaluate: Evaluate
) -> ItemFunction:
    to_output = how.to_output

    @gpu.inline
    def output(column: Column, offset: Integer, axes: Axes, source: Pointer) -> Any:
        return to_output(evaluate(offset, column.source, column.windows, axes, source))

    @gpu.inline
    def work(table: Pointer, item: Integer, inputs: Pointers, outputs: Pointers) -> None:
        axes, (line, top, dim, _, left) = read_axes(table), find_run(table, item)
        lanes, target = start(line, top, table, axes, inputs)
        offset = type(target)(0)
        while left > 0:
            gpu.store(outputs[0], target, gpu.each(output, lanes, (offset, axes, inputs[0])))
            offset, target = (
                along(offset, 1, dim.source_stride),
                along(target, 1, dim.target_stride),
            )
            left = along(left, 1, -1)

    return work


def _sliding(
    how: Filter, form: Form, start: Callable[..., Any], evaluate: Evaluate
) -> ItemFunction:
    _, read_weights, combine, to_output = how
    level, width = form.depth - 1, form.width

    @gpu.inline
    def advance(column: Column, offset: Integer, axes: Axes, source: Pointer) -> Column:
        value = evaluate(offset, column.source, column.windows, axes, source)
        return Column(column.source, column.windows, column.held[1:] + (value,))  # noqa: RUF005

    @gpu.inline
    def output(column: Column, weights: Any, axis: Axis) -> Any:
        return to_output(combine(column.held, weights, axis))

    @gpu.inline
    def work(table: Pointer, item: Integer, inputs: Pointers, outputs: Pointers) -> None:
        axes, (line, top, dim, _, span) = read_axes(table), find_run(table, item)
        lanes, target = start(line, top, table, axes, inputs)
        axis, row = axes[level], top.rows[level]
        # The position after the last one held.
        ahead, stop = table[along(axis.first_at, row, 1)], along(row, span, 1)
        while row < stop:
            first = table[along(axis.first_at, row, 1)]
            weights = read_weights(axis, row, table, inputs)
            ahead = max(ahead, first)
            while ahead < along(first, width, 1):
                offset = sample_offset(type(row)(0), axis, ahead)
                lanes = gpu.each(advance, lanes, (offset, axes, inputs[0]))
                # The step is 1. If the compiler knew, it would unroll a loop that seldom repeats.
                ahead = along(ahead, 1, axis.step)
            gpu.store(outputs[0], target, gpu.each(output, lanes, (weights, axis)))
            row, target = along(row, 1, 1), along(target, 1, dim.target_stride)

    return work
