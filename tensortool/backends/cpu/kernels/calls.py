"""The kernel that takes a plan's lengths, builds its tables and its program, and runs that.

It writes all of them into scratch memory, from `free` on, and stops before it would pass `end`.
"""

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
from tensortool.plan.formulas import shift_for

_shift_for = inline(shift_for)
_RANGE_BYTES = 2 * FIELD_BYTES
# NumPy's arrays have up to 64 dimensions.
_lengths = local_memory(64 * FIELD_BYTES)
# Stands for the end of the memory taken, where a table does not suit the kernel of its kind.
_REFUSED = -1


def entry() -> Callable[..., int]:
    """Make the kernel that runs a `Call`."""
    return _run


def _run(address: int, source: int, target: int, scratch: int, scratch_bytes: int) -> int:
    asked, lengths, end = load_record(Call, address, 0), _lengths(), scratch + scratch_bytes
    rank = load_record(Header, asked.program, 0).rank
    job = scratch + asked.program_bytes
    ranges = job + JOB_BYTES + FIELD_BYTES
    free = _aligned(ranges + (asked.pass_count + 1) * rank * _RANGE_BYTES)
    if free > end:
        return free - scratch
    for field in range(asked.program_bytes // FIELD_BYTES):
        store_integer(scratch, field, load_integer(asked.program, field))
    for dimension in range(rank):
        store_integer(lengths, dimension, load_integer(address + CALL_BYTES, dimension))
    side = scratch + HEADER_BYTES + rank * FIELD_BYTES
    _describe(side, rank, lengths, ranges)
    store_integer(side + SIDE_BYTES, rank, asked.outer_stride)

    down, has_down = Table(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), 0
    for number in range(asked.pass_count):
        kind = load_record(PassKind, asked.passes, number)
        own = load_record(PassLengths, address + CALL_BYTES + rank * FIELD_BYTES, number)
        table, samples = own.table, load_integer(lengths, kind.dimension)
        store_integer(lengths, kind.dimension, own.outputs)
        if kind.evaluate:
            table, free = _evaluated(kind, own, asked.numbers, samples, free, end)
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
            table, free = _in_halves(kind.rearrangement, table, own.outputs, free, end)
        if kind.rearrangement.build_groups:
            tile = read, ranges + kind.dimension * _RANGE_BYTES, own.outputs, run
            table, free = _in_groups(kind.rearrangement, table, tile, down, has_down, free, end)
        if free == _REFUSED or free > end:
            break
        before, written = load_record(Side, side, 0), load_record(Side, after, 0)
        kernel, _, strip, to_columns, to_rows = load_record(Instruction, at, 0)
        if strip:
            widest = _widest_strip(table, own.outputs, strip, kind.most_taps)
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
def _evaluated(
    kind: PassKind, own: PassLengths, numbers: int, samples: int, free: int, end: int
) -> tuple[Table, int]:
    """Build the table of a formula in fixed point. Its scale depends on the whole axis."""
    width, row_bytes = kind.most_taps, own.all_outputs * FIELD_BYTES
    firsts, counts = free, free + own.outputs * FIELD_BYTES
    weights = counts + own.outputs * FIELD_BYTES
    free = _aligned(weights + own.outputs * width * kind.weight_size)
    # The exact table is needed only here, so what comes next takes its place.
    needed = free + (2 + own.reach) * row_bytes
    if needed > end:
        return own.table, needed
    summary, exact_weights = numbers + own.numbers * FIELD_BYTES, free + 2 * row_bytes
    formula = summary, 0, own.all_outputs, own.reach, own.in_start, free, exact_weights
    taps = call_on(kind.evaluate, formula)
    shift = _shift_for(load_real(summary, 0), kind.weight_size)
    skipped = own.out_start * FIELD_BYTES
    exact = free + skipped, exact_weights + skipped, own.all_outputs, taps
    rounded = own.outputs, samples, shift, firsts, counts, weights
    if taps + taps % 2 != width or call_on(kind.in_pairs, exact + rounded):
        return own.table, _REFUSED
    return Table(firsts, counts, weights, width, 1, 1, shift, 0, 0, 0, 0), free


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
