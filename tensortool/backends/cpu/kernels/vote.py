"""Votes among labels. Each output holds its centre's label, and is corrected if that loses.

A label with half of the weight cannot lose, which settles nearly all windows, eight at a time and
without a branch. The others are counted in a hash table, at one cost however many labels exist.
"""

from collections.abc import Callable

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.arithmetic import (
    add_where,
    equal,
    greater,
    lane_bits,
    lowest_bit,
    multiply,
    multiply_add,
    select,
    splat,
)
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    gather,
    load,
    load_bits,
    load_integer,
    load_neighbours,
    load_one,
    load_real,
    load_record,
    store,
    store_integer,
)
from tensortool.backends.cpu.records import VoteArguments
from tensortool.plan.centres import TIE

AT_ONCE = 8
_REAL = Vector("float64", 1)
# 2**64 over the golden ratio, as an int64: multiples of it spread evenly.
_SPREAD = 0x9E3779B97F4A7C15 - (1 << 64)


@inline
def _list_lines(job: VoteArguments, plane: int, row: int) -> int:
    """Note the address and the weight of each line that a row of outputs reads, and count them."""
    planes, rows, count = job.planes, job.rows, 0
    for outer in range(planes.taps):
        outer_at = outer * planes.length + plane
        start = job.source + load_integer(planes.offsets, outer_at)
        for inner in range(rows.taps):
            at = inner * rows.length + row
            weight = load_real(planes.weights, outer_at) * load_real(rows.weights, at)
            if weight > 0:
                store_integer(job.lines, 2 * count, start + load_integer(rows.offsets, at))
                store(job.lines, 2 * count + 1, splat(_REAL, weight))
                count += 1
    return count


@inline
def _add_vote(job: VoteArguments, label: int, weight: float, used: int) -> int:
    """A slot is a label and its total, which is 0 while it is free. Return how many are used."""
    slot = (label * _SPREAD >> 32) & job.last_slot
    while load_real(job.slots, 2 * slot + 1) > 0 and load_integer(job.slots, 2 * slot) != label:
        slot = (slot + 1) & job.last_slot
    total: float = load_real(job.slots, 2 * slot + 1)
    store_integer(job.slots, 2 * slot, label)
    store(job.slots, 2 * slot + 1, splat(_REAL, total + weight))
    store_integer(job.used, used, slot)
    return used + (total == 0)


@inline
def _winner(job: VoteArguments, used: int, centre: int) -> int:
    """Find the winner, and free the slots."""
    best, most, at_centre = centre, 0.0, -1.0
    for number in range(used):
        slot = load_integer(job.used, number)
        label, total = load_integer(job.slots, 2 * slot), load_real(job.slots, 2 * slot + 1)
        store(job.slots, 2 * slot + 1, splat(_REAL, 0.0))
        if total > TIE and not (job.has_nodata and label == job.nodata):
            at_centre = total if label == centre else at_centre
            is_smaller = label ^ job.sign < best ^ job.sign
            if total > most + TIE or (total >= most - TIE and is_smaller):
                best, most = label, total
    return centre if at_centre >= most - TIE else best


def vote(element_size: int) -> Callable[[int, int], int]:
    """Make the kernel that corrects each output whose centre's label loses the vote.

    Labels are compared as bits, so one kernel serves all types of a size.

    Its second argument says whether each output of a row reads the next two elements.
    """
    labels, one_label = (Vector(f"uint{8 * element_size}", lanes) for lanes in (AT_ONCE, 1))
    reals = labels.of("float64")

    @inline
    def share_of_any(job: VoteArguments, lines: int, column: int, centres: Vector) -> Vector:
        columns = job.columns
        share: Vector = splat(reals, 0.0)
        for tap in range(columns.taps):
            at, down = tap * columns.length + column, splat(reals, 0.0)
            for line in range(lines):
                found = gather(labels, load_integer(job.lines, 2 * line), columns.offsets, at)
                weight = load_one(reals, job.lines, 2 * line + 1)
                down = add_where(down, weight, equal(found, centres))
            share = multiply_add(down, load(reals, columns.weights, at), share)
        return share

    @inline
    def share_of_pairs(job: VoteArguments, lines: int, column: int, centres: Vector) -> Vector:
        columns = job.columns
        offset, left = load_integer(columns.offsets, column), splat(reals, 0.0)
        right = left
        for line in range(lines):
            firsts, seconds = load_neighbours(labels, load_integer(job.lines, 2 * line) + offset)
            weight = load_one(reals, job.lines, 2 * line + 1)
            left = add_where(left, weight, equal(firsts, centres))
            right = add_where(right, weight, equal(seconds, centres))
        first = multiply(left, load(reals, columns.weights, column))
        second_weights = load(reals, columns.weights, columns.length + column)
        share: Vector = multiply_add(right, second_weights, first)
        return share

    @inline
    def contested(
        job: VoteArguments, lines: int, column: int, row_start: int, in_pairs: int
    ) -> int:
        """Return a bit for each output from `column` on whose centre may lose."""
        centres = load(labels, row_start, column)
        if in_pairs:
            share = share_of_pairs(job, lines, column, centres)
        else:
            share = share_of_any(job, lines, column, centres)
        enough = splat(reals, (1 - TIE) / 2)
        if job.has_nodata:
            is_hole = equal(centres, splat(labels, job.nodata))
            enough = select(is_hole, splat(reals, 1 - TIE), enough)
        short: int = lane_bits(greater(enough, share))
        return short

    @inline
    def count(job: VoteArguments, lines: int, column: int, row_start: int) -> None:
        columns, used = job.columns, 0
        for line in range(lines):
            start, down = load_integer(job.lines, 2 * line), load_real(job.lines, 2 * line + 1)
            for tap in range(columns.taps):
                at = tap * columns.length + column
                weight = down * load_real(columns.weights, at)
                if weight > 0:
                    label = load_bits(one_label, start + load_integer(columns.offsets, at))
                    used = _add_vote(job, label, weight, used)
        centre = load_bits(one_label, row_start + column * element_size)
        store(row_start, column, splat(one_label, _winner(job, used, centre)))

    def kernel(address: int, in_pairs: int) -> int:
        job = load_record(VoteArguments, address, 0)
        length, row_start = job.columns.length, job.labels
        for plane in range(job.planes.length):
            for row in range(job.rows.length):
                lines = _list_lines(job, plane, row)
                for done in range(0, length, AT_ONCE):
                    if length < AT_ONCE:
                        column, left = 0, (1 << length) - 1
                    else:
                        # The last vector overlaps the one before it rather than pass the end.
                        column = min(done, length - AT_ONCE)
                        left = contested(job, lines, column, row_start, in_pairs)
                        left &= -1 << (done - column)
                    while left:
                        count(job, lines, column + lowest_bit(left), row_start)
                        left &= left - 1
                row_start += length * element_size
        return 0

    return kernel
