"""Weighted sums in floating point. All add their taps in order, so all give the same bits."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.compile.target import Option
from tensortool.backends.cpu.kernels.sweep import (
    Kernel,
    Window,
    clamped_offset,
    end_offset,
    sweeping,
)
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    clamp,
    greater,
    lane,
    lane_bits,
    low_words,
    multiply,
    multiply_add,
    negative_zero,
    select,
    splat,
    subtract,
)
from tensortool.backends.cpu.primitives.conversion import convert, truncate
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_in_order,
    load_integer,
    load_one,
    load_record,
    local_memory,
    store,
    store_in_order,
)
from tensortool.backends.cpu.primitives.shuffles import permute, word_places
from tensortool.backends.cpu.primitives.tracing import tap_formula
from tensortool.backends.cpu.records import FIELD_BYTES, LANES, Signal, Sweep, Table


def weighted_sum(source: str, work: str, target: str, taps: int | str, lanes: int) -> Kernel:
    """Make the general kernel, which sweeps whole runs.

    `taps` is their number if all outputs have as many, else "inside" if none needs clamping, else
    "any".
    """
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))
    known_taps = taps if isinstance(taps, int) else 0

    @inline
    def term(sweep: Sweep, offset: int, weight: int) -> tuple[Vector, Vector]:
        samples = convert(load_in_order(stored, sweep.source.values, offset), exact)
        return samples, load_one(exact, sweep.table.weights, weight)

    @inline
    def combine_clamped(sweep: Sweep, window: Window, read: int, write: int) -> None:
        samples, factor = term(sweep, read + clamped_offset(window, 0), window.weights)
        total = multiply(samples, factor)
        for tap in range(1, known_taps or window.taps):
            weight = window.weights + tap * sweep.table.weight_tap_stride
            samples, factor = term(sweep, read + clamped_offset(window, tap), weight)
            total = multiply_add(samples, factor, total)
        store_in_order(sweep.target.values, write, convert(total, rounded))

    @inline
    def combine_inside(sweep: Sweep, window: Window, read: int, write: int) -> None:
        offset, end, weight = read + window.offset, read + end_offset(window), window.weights
        samples, factor = term(sweep, offset, weight)
        total = multiply(samples, factor)
        offset += window.stride
        while offset < end:
            weight += sweep.table.weight_tap_stride
            samples, factor = term(sweep, offset, weight)
            total = multiply_add(samples, factor, total)
            offset += window.stride
        store(sweep.target.values, write, convert(total, rounded))

    return sweeping(combine_inside if taps == "inside" else combine_clamped, lanes)


# Measured: 5 and 12 rows are both slower.
BATCH = 8


@inline
def _end(table: Table, output: int) -> int:
    end: int = load_integer(table.firsts, output) + load_integer(table.counts, output)
    return end


def running_sum(source: str, work: str, lanes: int) -> Kernel:
    """Make the kernel for long windows of whole rows, which takes a few source rows at a time.

    Main memory keeps up with only so many rows at once. Each batch of them is read once, and added
    to the running sums of all the outputs that it belongs to. The sums are kept in a target of the
    work type. Taps lie inside, and runs fill the `lanes`.
    """
    stored, exact = Vector(source, lanes), Vector(work, lanes)

    @inline
    def add(sweep: Sweep, output: int, start: int, stop: int, read: int, write: int) -> None:
        """Add those of an output's taps that lie from sample `start` to `stop`."""
        table, stride = sweep.table, sweep.source.sample_stride
        first = load_integer(table.firsts, output)
        write += (output - sweep.target.start) * sweep.target.sample_stride
        total = negative_zero(exact) if first >= start else load(exact, sweep.target.values, write)
        weight = output * table.weight_row_stride + max(start - first, 0) * table.weight_tap_stride
        offset = read + (max(start, first) - sweep.source.start) * stride
        end = read + (min(stop, _end(table, output)) - sweep.source.start) * stride
        while offset < end:
            samples = convert(load_in_order(stored, sweep.source.values, offset), exact)
            total = multiply_add(samples, load_one(exact, table.weights, weight), total)
            offset, weight = offset + stride, weight + table.weight_tap_stride
        store(sweep.target.values, write, total)

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        source, target, table = sweep.source, sweep.target, sweep.table
        for row in range(sweep.rows):
            read, write = row * source.row_stride, row * target.row_stride
            oldest = newest = target.start
            for start in range(source.start, source.stop, BATCH):
                while oldest < target.stop and _end(table, oldest) <= start:
                    oldest += 1
                while newest < target.stop and load_integer(table.firsts, newest) < start + BATCH:
                    newest += 1
                for column in range(0, sweep.run - lanes + 1, lanes):
                    for output in range(oldest, newest):
                        add(sweep, output, start, start + BATCH, read + column, write + column)
            if sweep.run % lanes:
                # The last vector overlaps the one before it, so it is summed afresh.
                column = sweep.run - lanes
                for output in range(target.start, target.stop):
                    add(sweep, output, source.start, source.stop, read + column, write + column)
        return 0

    return kernel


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


def gathered_sum(source: str, work: str, target: str, lanes: int) -> Kernel:
    """Make the kernel for a few long rows, with neighbouring outputs in its `lanes`.

    Unlike `permuted`, this takes any number of taps, and a table that is quick to make: it has a
    row for each element (see `lowering.by_element`). No row may be shorter than a register.
    """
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


# The taps of this many elements are listed before any is used. In one loop the chain from an
# output's number to its samples is so long that the processor idles: it takes twice the time.
BLOCK = 256
_WORD, _DOUBLE = Vector("int32", 1), Vector("float64", 1)
# The place of each element's first tap, and the weights of either tap.
_listed = local_memory(3 * 8 * BLOCK)
_PLACES, _RESTS, _FRACTIONS = range(0, 3 * 8 * BLOCK, 8 * BLOCK)
# The output of each of a row's first elements, as float64, and its channel.
_outputs, _channels = local_memory(8 * 2 * LANES), local_memory(4 * 2 * LANES)


def linear_signal(source: str, work: str, target: str, lanes: int, *formula: Option) -> Kernel:
    """Make the kernel that interpolates one long row, working out its taps as it goes.

    The lanes, of type `work`, fill one register.

    A row has at least `LANES` samples, of fewer channels than that.
    """
    stored, exact, rounded = Vector(source, 2 * lanes), Vector(work, lanes), Vector(target, lanes)
    window, doubles, words = stored.of(work), exact.of("float64"), exact.of("int32")
    tap_of, width = tap_formula(*formula), stored.lanes

    @inline
    def list_taps(signal: Signal, start: int, count: int, listed: int, leading: Any) -> None:
        numbers, run = signal.numbers + 2 * FIELD_BYTES, signal.channels
        in_start, out_start = (
            load_one(doubles, signal.numbers, 0),
            load_one(doubles, signal.numbers, 1),
        )
        zero, one = convert(splat(words, 0), doubles), convert(splat(words, 1), doubles)
        base, channel = add(convert(splat(words, start // run), doubles), out_start), start % run
        for at in range(0, count, lanes):
            outputs = add(base, load(doubles, leading[0], channel))
            sample, _, rest, _ = tap_of(numbers, outputs, zero)
            _, _, fraction, _ = tap_of(numbers, outputs, one)
            first = truncate(subtract(sample, in_start), words)
            places = multiply_add(first, splat(words, run), load(words, leading[1], channel))
            store(listed + _PLACES, at, places)
            store(listed + _RESTS, at, convert(rest, exact))
            store(listed + _FRACTIONS, at, convert(fraction, exact))
            base = add(base, load_one(doubles, leading[0], channel + lanes))
            channel = lane(load(_WORD, leading[1], channel + lanes), 0)

    @inline
    def both_taps(signal: Signal, start: int, first: Any, second: Any) -> tuple[Any, Any]:
        samples, moved = convert(load(stored, signal.source, start), window), splat(words, -start)
        return (
            permute(samples, word_places(add(first, moved), exact)),
            permute(samples, word_places(add(second, moved), exact)),
        )

    @inline
    def samples_at(signal: Signal, places: int, at: int) -> tuple[Any, Any]:
        """Go through windows of the row; each lane keeps what the one with its place gives."""
        run, length, first = (
            signal.channels,
            signal.length * signal.channels,
            load(words, places, at),
        )
        second = select(
            greater(splat(words, length - run), first), add(first, splat(words, run)), first
        )
        start = min(max(lane(load(_WORD, places, at), 0) - run + 1, 0), length - width)
        stop = min(lane(load(_WORD, places, at + lanes - 1), 0) + 2 * run, length)
        before, after = both_taps(signal, start, first, second)
        while start + width < stop:
            seen, start = splat(words, start + width - 1), min(start + width, length - width)
            further = both_taps(signal, start, first, second)
            before = select(greater(first, seen), further[0], before)
            after = select(greater(second, seen), further[1], after)
        return before, after

    def kernel(address: int) -> int:
        signal = load_record(Signal, address, 0)
        listed, leading, start = _listed(), (_outputs(), _channels()), signal.start
        for element in range(2 * LANES):
            store(leading[0], element, convert(splat(_WORD, element // signal.channels), _DOUBLE))
            store(leading[1], element, splat(_WORD, element % signal.channels))
        while start < signal.stop:
            # The last vector overlaps the one before it rather than pass the end.
            start = min(start, signal.stop - lanes)
            count = min(BLOCK, (signal.stop - start) // lanes * lanes)
            list_taps(signal, start, count, listed, leading)
            for at in range(0, count, lanes):
                before, after = samples_at(signal, listed + _PLACES, at)
                total = multiply(before, load(exact, listed + _RESTS, at))
                total = multiply_add(after, load(exact, listed + _FRACTIONS, at), total)
                store_in_order(signal.target, start + at, convert(total, rounded))
            start += count
        return 0

    return kernel
