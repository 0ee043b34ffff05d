"""Weighted sums in floating point along a few long rows, with neighbouring outputs in the lanes.

Unlike `permuted`, this takes any number of taps, and a table that is quick to make: it has a row
for each element (see `tables.by_element`). The arithmetic is that of `blend`.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    clamp,
    greater,
    lane_bits,
    low_words,
    multiply_add,
    negative_zero,
    select,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.gathering import permute, word_places
from tensortool.backends.cpu.primitives.memory import load, load_integer, load_record, store
from tensortool.backends.cpu.records import Sweep


@inline
def _clamped(sample: int, last: int) -> int:
    return min(max(sample, 0), last)


def _gatherer(stored: Vector, exact: Vector, lanes: int) -> Callable[..., Any]:
    """Make the function that fetches the elements at some places in a row."""
    words = Vector("int32", lanes)

    @inline
    def piece(row: int, places: Any, start: int) -> Any:
        samples = convert(load(stored, row, start), exact)
        return permute(samples, word_places(add(places, splat(words, -start)), exact))

    @inline
    def samples_at(row: int, places: Any, start: int, stop: int, length: int) -> Any:
        """Go through the elements from `start` to `stop`; each lane keeps the one at its place."""
        start = min(start, length - lanes)
        found = piece(row, places, start)
        while start + lanes < stop:
            is_further = greater(places, splat(words, start + lanes - 1))
            start = min(start + lanes, length - lanes)
            found = select(is_further, piece(row, places, start), found)
        return found

    return samples_at


def weighted_sum(source: str, work: str, target: str, lanes: int) -> Kernel:
    """Make a register of `lanes` elements at a time. No row may be shorter than that."""
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))
    words, longs = exact.of("int32"), exact.of("int64")
    samples_at, size = _gatherer(stored, exact, lanes), stored.element.itemsize

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table, run = sweep.source, sweep.target, sweep.table, sweep.run
        last = source.stop - source.start - 1
        last_offset = (target.stop - target.start) * run - lanes
        for row in range(sweep.rows):
            read, offset = source.values + row * source.row_stride * size, 0
            while True:
                element = weight = target.start * run + offset
                firsts = low_words(load(longs, table.firsts, element))
                counts = low_words(load(longs, table.counts, element))
                channels = load(words, table.channels, offset % run if run > 1 else 0)
                lowest = load_integer(table.firsts, element)
                highest = load_integer(table.firsts, element + lanes - 1)
                total, tap = negative_zero(exact), 0
                while True:
                    is_live = greater(counts, splat(words, tap))
                    if not lane_bits(is_live):
                        break
                    moved = tap * table.step - source.start
                    samples = clamp(add(firsts, splat(words, moved)), splat(words, last))
                    places = multiply_add(samples, splat(words, run), channels)
                    start, end = _clamped(lowest + moved, last), _clamped(highest + moved, last) + 1
                    found = samples_at(read, places, start * run, end * run, (last + 1) * run)
                    factors = load(exact, table.weights, weight)
                    total = select(is_live, multiply_add(found, factors, total), total)
                    tap, weight = tap + 1, weight + table.weight_tap_stride
                store(target.values, row * target.row_stride + offset, convert(total, rounded))
                if offset == last_offset:
                    break
                # The last vector overlaps the one before it rather than pass the end.
                offset = min(offset + lanes, last_offset)
        return 0

    return kernel
