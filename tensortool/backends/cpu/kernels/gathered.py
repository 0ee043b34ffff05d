"""Weighted sums in floating point along rows as they lie, with neighbouring outputs in the lanes.

This needs no transposing, so it serves a single long row too. The table has a row for each
element (see `tables.by_element`). The arithmetic is that of `blend`.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    any_lane,
    beats,
    clamp,
    low_words,
    multiply_add,
    negative_zero,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.gathering import (
    for_each_row,
    load_rows,
    permute_rows,
    select_rows,
    store_in_rows,
)
from tensortool.backends.cpu.primitives.memory import load, load_integer, load_record
from tensortool.backends.cpu.records import Sweep

Rows = tuple[int, int, int]


@inline
def _clamped(sample: int, last: int) -> int:
    return min(max(sample, 0), last)


def gatherer(stored: Vector, exact: Vector, lanes: int) -> Callable[..., Any]:
    """Make the function that fetches the elements at some places in each row."""
    words = Vector("int32", lanes)

    @inline
    def piece(read: Rows, places: Any, start: int) -> Any:
        samples = convert(load_rows(stored, read, start, places), exact)
        return permute_rows(samples, add(places, splat(words, -start)))

    @inline
    def samples_at(read: Rows, places: Any, start: int, stop: int, length: int) -> Any:
        """Go through the elements from `start` to `stop`; each lane keeps the one at its place."""
        start = min(start, length - lanes)
        found = piece(read, places, start)
        while start + lanes < stop:
            is_further = beats(places, splat(words, start + lanes - 1))
            start = min(start + lanes, length - lanes)
            found = select_rows(is_further, piece(read, places, start), found)
        return found

    return samples_at


def weighted_sum(source: str, work: str, target: str, lanes: int, rows: int) -> Kernel:
    """Make `lanes` elements of each of `rows` rows at a time. No row may be shorter than that.

    The lanes fill one register of AVX2 or AVX-512.
    """
    stored, exact, rounded = (Vector(element, lanes * rows) for element in (source, work, target))
    weights, words, longs = (Vector(element, lanes) for element in (work, "int32", "int64"))
    samples_at = gatherer(stored, exact, lanes)
    read_size, write_size = stored.element.itemsize, rounded.element.itemsize

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table, run = sweep.source, sweep.target, sweep.table, sweep.run
        last, last_offset = (
            source.stop - source.start - 1,
            (target.stop - target.start) * run - lanes,
        )
        read_stride, write_stride = source.row_stride * read_size, target.row_stride * write_size
        for row in range(0, sweep.rows, rows):
            read = source.values + row * read_stride, read_stride, sweep.rows - 1 - row
            written = target.values + row * write_stride, write_stride, sweep.rows - 1 - row
            offset = 0
            while True:
                element = weight = target.start * run + offset
                firsts = low_words(load(longs, table.firsts, element))
                counts = low_words(load(longs, table.counts, element))
                channels = load(words, table.channels, offset % run if run > 1 else 0)
                lowest = load_integer(table.firsts, element)
                highest = load_integer(table.firsts, element + lanes - 1)
                total, tap = negative_zero(exact), 0
                while True:
                    is_live = beats(counts, splat(words, tap))
                    if not any_lane(is_live):
                        break
                    moved = tap * table.step - source.start
                    samples = clamp(add(firsts, splat(words, moved)), splat(words, last))
                    places = multiply_add(samples, splat(words, run), channels)
                    start, end = _clamped(lowest + moved, last), _clamped(highest + moved, last) + 1
                    found = samples_at(read, places, start * run, end * run, (last + 1) * run)
                    factors = for_each_row(exact, load(weights, table.weights, weight))
                    total = select_rows(is_live, multiply_add(found, factors, total), total)
                    tap, weight = tap + 1, weight + table.weight_tap_stride
                store_in_rows(written, offset, convert(total, rounded), firsts)
                if offset == last_offset:
                    break
                # The last vector overlaps the one before it rather than pass the end.
                offset = min(offset + lanes, last_offset)
        return 0

    return kernel
