"""The kernel that takes a plan's lengths, builds its tables and its program, and runs that.

It writes all of them into scratch memory, from `free` on, and stops before it would pass `end`.
"""

import math
from collections.abc import Callable

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.memory import (
    call,
    call_on,
    load_integer,
    load_real,
    load_record,
    local_memory,
    store_integer,
    store_record,
)
from tensortool.backends.cpu.records import (
    CACHE_LINE,
    CALL_BYTES,
    DONE,
    FIELD_BYTES,
    GROUPS_BYTES,
    HEADER_BYTES,
    INSTRUCTION_BYTES,
    JOB_BYTES,
    LANES,
    SIDE_BYTES,
    TABLE_BYTES,
    UNSUITED,
    Call,
    Grouping,
    Groups,
    Header,
    Instruction,
    Job,
    PassKind,
    PassLengths,
    Rearrangement,
    Side,
    Table,
    Transposer,
)
from tensortool.plan.formulas import Stepping, shift_for, stepping

_shift_for, _stepping = inline(shift_for), inline(stepping)
_RANGE_BYTES = 2 * FIELD_BYTES
# NumPy's arrays have up to 64 dimensions.
_lengths = local_memory(64 * FIELD_BYTES)
_summary = local_memory((1 + len(Stepping._fields)) * FIELD_BYTES)
# Stands for the end of the memory taken, where a table does not suit the kernel of its kind.
_REFUSED = -1


def entry() -> Callable[..., int]:
    """Make the kernel that runs a `Call`, given that and the `PassLengths` of each pass."""
    return _run


def _run(
    address: int, owns: int, source: int, target: int, scratch: int, scratch_bytes: int
) -> int:
    asked, lengths, end = load_record(Call, address, 0), _lengths(), scratch + scratch_bytes
    rank = load_record(Header, asked.program, 0).rank
    job = scratch + asked.program_bytes
    ranges = job + JOB_BYTES + FIELD_BYTES
    free = _aligned(ranges + (asked.pass_count + 1) * rank * _RANGE_BYTES)
    if free > end:
        return free - scratch
    for field in range(asked.program_bytes // FIELD_BYTES):
        store_integer(scratch, field, load_integer(asked.program, field))
    side = scratch + HEADER_BYTES + rank * FIELD_BYTES
    _describe_source(asked, address + CALL_BYTES, side, rank, lengths, ranges)

    down, has_down = _no_table(), 0
    new_lengths = address + CALL_BYTES + 2 * asked.axis_count * FIELD_BYTES
    for number in range(asked.pass_count):
        kind, own = (
            load_record(PassKind, asked.passes, number),
            load_record(PassLengths, owns, number),
        )
        samples, outputs = (
            load_integer(lengths, kind.dimension),
            load_integer(new_lengths, kind.axis),
        )
        store_integer(lengths, kind.dimension, outputs)
        if not own.all_samples:
            own = PassLengths(samples, outputs, 0, 0, own.step, own.table)
        if own.table:
            table = load_record(Table, own.table, 0)
        elif kind.rule.in_pairs:
            table, free = _in_fixed_point(kind, own, samples, outputs, free, end)
        else:
            table, free = _in_floats(kind, own, outputs, free, end)
        if free == _REFUSED or free > end:
            break
        if kind.is_fused:
            down, has_down = table, 1
            continue
        at = side + SIDE_BYTES + 2 * rank * FIELD_BYTES
        after = at + INSTRUCTION_BYTES + rank * FIELD_BYTES
        read, ranges = ranges + kind.dimension * _RANGE_BYTES, ranges + rank * _RANGE_BYTES
        elements, run = _describe(after, rank, lengths, ranges), 1
        for dimension in range(kind.dimension + 1, rank):
            run *= load_integer(lengths, dimension)
        if kind.rearrangement.in_halves:
            table, free = _in_halves(kind.rearrangement, table, outputs, free, end)
        if kind.rearrangement.build_groups:
            tile = read, ranges + kind.dimension * _RANGE_BYTES, outputs, run
            table, free = _in_groups(kind.rearrangement, table, tile, down, has_down, free, end)
        if free == _REFUSED or free > end:
            break
        before, written = load_record(Side, side, 0), load_record(Side, after, 0)
        kernel, _, strip, to_columns, to_rows = load_record(Instruction, at, 0)
        if strip:
            widest = _widest_strip(table, outputs, strip, kind.most_taps)
            to_columns = Transposer(to_columns.for_values, 0, free - scratch, 0)
            free = _aligned(free + widest * run * LANES * before.value_size)
            to_rows = Transposer(to_rows.for_values, 0, free - scratch, 0)
            free = _aligned(free + strip * run * LANES * written.value_size)
        store_record(at, Instruction(kernel, table, strip, to_columns, to_rows))
        if written.values >= 0:
            store_record(after, Side(free - scratch, 0, written.value_size, 0))
            free = _aligned(free + elements * written.value_size)
        side, has_down = after, 0

    if free == _REFUSED or free > end:
        return UNSUITED if free == _REFUSED else free - scratch
    store_record(job, Job(asked.runner, scratch, source, target, 0, scratch, 0, 1))
    store_integer(job + JOB_BYTES, 0, 0)
    call_on(asked.runner, (job, 0))
    return DONE


@inline
def _aligned(address: int) -> int:
    return (address + CACHE_LINE - 1) & -CACHE_LINE


@inline
def _describe(side: int, rank: int, lengths: int, ranges: int) -> int:
    """Give a `Side` the ranges and strides of one packed tile, and return its elements."""
    elements = 1
    for dimension in range(rank - 1, -1, -1):
        length, whole = load_integer(lengths, dimension), ranges + dimension * _RANGE_BYTES
        store_record(whole, (0, length))
        store_integer(side + SIDE_BYTES, dimension, whole)
        store_integer(side + SIDE_BYTES, rank + dimension, elements)
        elements *= length
    return elements


@inline
def _describe_source(
    asked: Call, shape: int, side: int, rank: int, lengths: int, ranges: int
) -> None:
    """Join the source's axes into dimensions, each with the stride of its innermost axis."""
    for dimension in range(rank):
        store_integer(lengths, dimension, 1)
    for axis in range(asked.axis_count):
        dimension, length = load_integer(asked.dimensions, axis), load_integer(shape, axis)
        store_integer(lengths, dimension, length * load_integer(lengths, dimension))
    _describe(side, rank, lengths, ranges)
    size = load_record(Side, side, 0).value_size
    for axis in range(asked.axis_count):
        if load_integer(shape, axis) > 1:
            stride = load_integer(shape, asked.axis_count + axis) // size
            store_integer(side + SIDE_BYTES, rank + load_integer(asked.dimensions, axis), stride)


@inline
def _evaluate(kind: PassKind, own: PassLengths, start: int, outputs: int, columns: int) -> float:
    """Write a formula's first taps, counts and weights. Return the largest weight.

    That is NaN if an output has more or fewer taps than the kernel allows.
    """
    rule, summary = kind.rule, _summary()
    store_integer(summary, 0, own.step)
    how = load_real(summary, 0), rule.aligns_corners, rule.is_single, rule.radius
    store_record(summary + FIELD_BYTES, _stepping(own.all_samples, own.all_outputs, *how))
    counts, weights = columns + outputs * FIELD_BYTES, columns + 2 * outputs * FIELD_BYTES
    formula = summary, start, outputs, kind.most_taps, own.in_start, columns, weights
    suits = call_on(rule.evaluate, formula) <= kind.most_taps
    for output in range(outputs if kind.fewest_taps else 0):
        suits &= load_integer(counts, output) >= kind.fewest_taps
    largest: float = load_real(summary, 0) if suits else math.nan
    return largest


@inline
def _in_floats(
    kind: PassKind, own: PassLengths, outputs: int, free: int, end: int
) -> tuple[Table, int]:
    """Build the table of a formula that picks, or that blends in its own type."""
    row_bytes = outputs * FIELD_BYTES
    table = Table(free, free + row_bytes, free + 2 * row_bytes, 1, outputs, 1, 0, 0, 0, 0, 0)
    free = _aligned(free + (2 + kind.most_taps) * row_bytes)
    if free <= end and math.isnan(_evaluate(kind, own, own.out_start, outputs, table.firsts)):
        free = _REFUSED
    return table, free


@inline
def _in_fixed_point(
    kind: PassKind, own: PassLengths, samples: int, outputs: int, free: int, end: int
) -> tuple[Table, int]:
    """Build the table of a formula in fixed point. Its scale depends on the whole axis."""
    width, row_bytes = kind.most_taps, own.all_outputs * FIELD_BYTES
    firsts, counts = free, free + outputs * FIELD_BYTES
    weights = counts + outputs * FIELD_BYTES
    free = _aligned(weights + outputs * width * kind.rule.weight_size)
    # The exact table is needed only here, so what comes next takes its place.
    needed = free + (2 + width) * row_bytes
    if needed > end:
        return _no_table(), needed
    largest = _evaluate(kind, own, 0, own.all_outputs, free)
    if math.isnan(largest) or width > samples:
        return _no_table(), _REFUSED
    shift, start = _shift_for(largest, kind.rule.weight_size), own.out_start * FIELD_BYTES
    exact = free + start, free + 2 * row_bytes + start, own.all_outputs, width
    if call_on(kind.rule.in_pairs, (*exact, outputs, samples, shift, firsts, counts, weights)):
        return _no_table(), _REFUSED
    return Table(firsts, counts, weights, width, 1, 1, shift, 0, 0, 0, 0), free


@inline
def _no_table() -> Table:
    return Table(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


@inline
def _in_halves(
    how: Rearrangement, table: Table, outputs: int, free: int, end: int
) -> tuple[Table, int]:
    count = outputs * table.weight_row_stride
    taken = _aligned(free + 4 * count)
    if taken <= end:
        call_on(how.in_halves, (table.weights, count, free))
    return _pointing(table, free, 0), taken


@inline
def _in_groups(
    how: Rearrangement,
    table: Table,
    tile: tuple[int, int, int, int],
    down: Table,
    has_down: int,
    free: int,
    end: int,
) -> tuple[Table, int]:
    """Build a `Groups`. `tile` is the ranges read and written, the outputs and the run."""
    read, written, outputs, run = tile
    groups, firsts = free, free + GROUPS_BYTES + TABLE_BYTES
    starts = firsts + (outputs + 1) * FIELD_BYTES
    if starts > end:
        return table, starts
    grouping = Grouping(table, groups, read, written, 1, run, how.register_bytes)
    store_record(groups + GROUPS_BYTES, down)
    store_record(groups, Groups(firsts, starts, 0, how.slot_count, how.pieces, has_down))
    count = call(how.build_groups, grouping)
    slots = _aligned(starts + count * how.start_bytes)
    free = _aligned(slots + count * how.slot_bytes)
    store_record(groups, Groups(firsts, starts, slots, how.slot_count, how.pieces, has_down))
    if free <= end and not call(how.build_groups, grouping):
        free = _REFUSED
    return _pointing(table, table.weights, groups), free


@inline
def _pointing(table: Table, weights: int, groups: int) -> Table:
    firsts, counts, _, row_stride, tap_stride, step, shift, _, _, _, _ = table
    return Table(firsts, counts, weights, row_stride, tap_stride, step, shift, 0, 0, 0, groups)


@inline
def _widest_strip(table: Table, outputs: int, strip: int, most_taps: int) -> int:
    """Return the most samples that a strip of outputs reads."""
    widest = 0
    for number in range((outputs + strip - 1) // strip):
        last = load_integer(table.firsts, min((number + 1) * strip, outputs) - 1)
        widest = max(widest, last - load_integer(table.firsts, number * strip))
    return widest + most_taps
