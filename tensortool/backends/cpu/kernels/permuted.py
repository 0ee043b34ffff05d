"""Weighted sums in floating point along rows, without transposing, a `Group` at a time.

A group's window is one or two registers, from which a permutation puts each tap in its lane. The
window may itself be summed from several rows, so that a shrink makes both of its passes in one
sweep through memory. For each tap a group has a *slot*: a register of int32 places, negative where
an output has no such tap, and one of weights. The arithmetic is that of `blend`.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile import target as processor
from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Range, sample_in, tile_range
from tensortool.backends.cpu.primitives.arithmetic import (
    greater,
    lane_numbers,
    multiply,
    multiply_add,
    select,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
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
    store_integer,
)
from tensortool.backends.cpu.primitives.shuffles import has_place, permute
from tensortool.backends.cpu.records import (
    FIELD_BYTES,
    GROUPS_BYTES,
    MOST_DOWN_TAPS,
    PERMUTED_ROWS,
    Group,
    Grouping,
    Groups,
    Sweep,
    Table,
)

# For each row being made: its number of taps, then the address and the weight of each.
_LIST_BYTES = FIELD_BYTES * (1 + 2 * MOST_DOWN_TAPS)
_lists = local_memory(PERMUTED_ROWS * _LIST_BYTES)


def weighted_sum(
    source: str, work: str, target: str, taps: int, registers: int, is_fused: bool
) -> Kernel:
    """Make the kernel for the pass along rows and, if it `is_fused`, the pass down before it.

    `taps` is how many all outputs have, in both passes, or 0 if that varies. No row of the source
    may be shorter than a window, nor one of the target than a register.
    """
    register_bytes = processor.current().register_bytes
    words = Vector("int32", register_bytes // 4)
    exact = Vector(work, register_bytes // Vector(work, 1).element.itemsize)
    rounded, numbers = exact.of(target), exact.of("int32")
    stored = Vector(source, registers * exact.lanes)
    list_rows, window_of = (_summed_rows if is_fused else _plain_rows)(stored, work, taps)

    @inline
    def slot(slots: int, tap: int) -> tuple[Any, Any]:
        start = slots + 2 * tap * register_bytes
        return load(words, start, 0), load(exact, start + register_bytes, 0)

    @inline
    def across(window: Any, slots: int, count: int) -> Any:
        places, weights = slot(slots, 0)
        total = multiply(permute(window, places), weights)
        for tap in range(1, taps or count):
            places, weights = slot(slots, tap)
            more = multiply_add(permute(window, places), weights, total)
            total = more if taps else select(has_place(places, exact), more, total)
        return total

    def kernel(address: int) -> int:
        sweep = load_record(Sweep, address, 0)
        groups, target = load_record(Groups, sweep.table.groups, 0), sweep.target
        first = load_integer(groups.first_groups, target.start)
        end, lists = load_integer(groups.first_groups, target.stop), _lists()
        for start in range(0, sweep.rows, PERMUTED_ROWS):
            rows = min(PERMUTED_ROWS, sweep.rows - start)
            # Always as many, or LLVM would vectorise this loop for counts that it never has.
            for row in range(PERMUTED_ROWS):
                list_rows(sweep, start + min(row, rows - 1), lists + row * _LIST_BYTES)
            for number in range(first, end):
                group = load_record(Group, groups.starts, number)
                slots = groups.slots + number * (taps or groups.slot_count) * 2 * register_bytes
                offset = start * target.row_stride + group.offset
                for row in range(rows):
                    window = window_of(lists + row * _LIST_BYTES, group.window)
                    result = convert(across(window, slots, groups.slot_count), rounded)
                    if group.kept:
                        is_kept = greater(splat(numbers, group.kept), lane_numbers(numbers))
                        result = select(is_kept, load(rounded, target.values, offset), result)
                    store_in_order(target.values, offset, result)
                    offset += target.row_stride
        return 0

    return kernel


def _plain_rows(stored: Vector, work: str, _taps: int) -> tuple[Callable[..., Any], ...]:
    """Make the functions that list where a row comes from, and that fetch a window of it."""
    exact, size = stored.of(work), stored.element.itemsize

    @inline
    def list_rows(sweep: Sweep, row: int, listed: int) -> None:
        store_integer(listed, 0, sweep.source.values + row * sweep.source.row_stride * size)

    @inline
    def window_of(listed: int, start: int) -> Any:
        return convert(load_in_order(stored, load_integer(listed, 0), start), exact)

    return list_rows, window_of


def _summed_rows(stored: Vector, work: str, taps: int) -> tuple[Callable[..., Any], ...]:
    """Make the functions that list the taps of a row in the pass down, and that sum a window."""
    exact, size = stored.of(work), stored.element.itemsize
    weight = Vector(work, 1)

    @inline
    def list_rows(sweep: Sweep, row: int, listed: int) -> None:
        down = load_record(Table, sweep.table.groups + GROUPS_BYTES, 0)
        held, output = (sweep.first_read_row, sweep.end_of_read_rows), sweep.first_written_row + row
        count = load_integer(down.counts, output)
        store_integer(listed, 0, count)
        for tap in range(count):
            read = sample_in(held, down, output, tap)
            at = output * down.weight_row_stride + tap * down.weight_tap_stride
            entry = listed + (1 + 2 * tap) * FIELD_BYTES
            store_integer(entry, 0, sweep.source.values + read * sweep.source.row_stride * size)
            store(entry + FIELD_BYTES, 0, load(weight, down.weights, at))

    @inline
    def term(listed: int, tap: int, start: int) -> tuple[Any, Any]:
        entry = listed + (1 + 2 * tap) * FIELD_BYTES
        samples = load_in_order(stored, load_integer(entry, 0), start)
        return convert(samples, exact), load_one(exact, entry + FIELD_BYTES, 0)

    @inline
    def window_of(listed: int, start: int) -> Any:
        found, factor = term(listed, 0, start)
        total = multiply(found, factor)
        for tap in range(1, taps or load_integer(listed, 0)):
            found, factor = term(listed, tap, start)
            total = multiply_add(found, factor, total)
        return total

    return list_rows, window_of


_WORD = Vector("int32", 1)
_GROUP_FIELDS = len(Group._fields)


@inline
def element_at(element: int, run: int) -> tuple[int, int]:
    """Return an element's output and its channel. Numba's `divmod` would be able to raise."""
    return element // run, element % run


@inline
def next_element(output: int, channel: int, run: int) -> tuple[int, int]:
    return (output, channel + 1) if channel + 1 < run else (output + 1, 0)


def build_table(lane_size: int) -> Kernel:
    """Make the kernel that fills a `Groups`.

    It returns the number of groups. Without `Groups.slots` it only counts them.
    """
    words = lane_size // 4

    @inline
    def fill_slots(
        job: Grouping, held: Range, window: int, first: int, slots: int, taps: int
    ) -> None:
        """Lanes beyond the group get places outside the window. What they make is not kept."""
        table, register = job.table, job.register_bytes // 4
        output, channel = element_at(first, job.run)
        for lane in range(0, register, words):
            count = load_integer(table.counts, output)
            for tap in range(taps):
                live_tap = min(tap, count - 1)
                place = sample_in(held, table, output, live_tap) * job.run + channel - window
                weight = output * table.weight_row_stride + live_tap * table.weight_tap_stride
                for word in range(words):
                    at = 2 * tap * register + lane + word
                    store(slots, at, splat(_WORD, place * words + word if tap < count else -1))
                    store(slots, at + register, load(_WORD, table.weights, weight * words + word))
            output, channel = next_element(output, channel, job.run)

    def kernel(address: int) -> int:
        job = load_record(Grouping, address, 0)
        groups, lanes = load_record(Groups, job.groups, 0), job.register_bytes // lane_size
        count, width = 0, groups.pieces * lanes
        for tile in range(job.tiles):
            held, outputs = tile_range(job.samples, tile), tile_range(job.outputs, tile)
            element, end = outputs[0] * job.run, outputs[1] * job.run
            store_integer(groups.first_groups, outputs[0], count)
            while element < end:
                stop, lowest = _extent(job, held, element, min(element + lanes, end), width)
                if groups.slots:
                    window = min(lowest, (held[1] - held[0]) * job.run - width)
                    first = min(element, end - lanes)
                    group = Group(window, first - outputs[0] * job.run, element - first)
                    for field in range(_GROUP_FIELDS):
                        store_integer(groups.starts, count * _GROUP_FIELDS + field, group[field])
                    slots = groups.slots + count * groups.slot_count * 2 * job.register_bytes
                    fill_slots(job, held, window, first, slots, groups.slot_count)
                element, count = stop, count + 1
            store_integer(groups.first_groups, outputs[1], count)
        return count

    return kernel


@inline
def _extent(job: Grouping, held: Range, start: int, end: int, width: int) -> tuple[int, int]:
    """Return the first element whose taps no longer fit the window, and where the window begins."""
    table, stop = job.table, start
    output, channel = element_at(start, job.run)
    lowest = highest = sample_in(held, table, output, 0) * job.run + channel
    while stop < end:
        last_tap = load_integer(table.counts, output) - 1
        low = min(lowest, sample_in(held, table, output, 0) * job.run + channel)
        highest = max(highest, sample_in(held, table, output, last_tap) * job.run + channel)
        if highest - low >= width:
            break
        stop, lowest = stop + 1, low
        output, channel = next_element(output, channel, job.run)
    return stop, lowest
