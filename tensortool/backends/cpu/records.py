"""The records through which Python and the kernels talk. Every field is an int64.

Fields that name a buffer or a record hold its address. Strides count elements, not bytes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

# Elements that a kernel works on at once: four 256-bit registers of float32, or one of uint8.
LANES = 32
# A byte shuffle picks within this many bytes; this many rows share each load of its mask.
PIECE_BYTES = 16
SHUFFLED_ROWS = 8
# This many rows share each load of a group's table, and are each made from at most this many.
PERMUTED_ROWS = 4
MOST_DOWN_TAPS = 12
CACHE_LINE = 64
# Bytes between two threads' tile counters, which keeps them on cache lines of their own.
COUNTER_SPACING = 128
FIELD_BYTES = 8


class Table(NamedTuple):
    """A `plan.taps.Taps`, and what a pool needs to number its samples."""

    firsts: int
    counts: int
    weights: int
    weight_row_stride: int
    weight_tap_stride: int
    step: int
    shift: int
    index_stride: int
    index_origin: int
    # For `blend.gathered_sum`: the channel of each element of a row, from the first on, as int32.
    channels: int = 0
    # For `permuted` and `shuffled`: a `Groups`.
    groups: int = 0


class Groups(NamedTuple):
    """A table cut into groups of neighbouring outputs, each of which fills up to a register.

    If the kernel also makes a pass down the rows, that pass's `Table` follows in memory.
    """

    # For the first output of each tile, and for the end of the axis: the next group's number.
    first_groups: int
    # For `permuted`, each `Group`. For `shuffled`, where in a row each piece of each slot begins.
    starts: int
    # Registers of places or masks, and of weights, for each of a group's `slot_count` slots.
    slots: int
    slot_count: int
    # The registers of a window, or the pieces of a part; 0 for one piece that is near the others.
    pieces: int
    has_down: int


class Group(NamedTuple):
    """Outputs whose taps all lie in one window of a row. Places count elements within a tile."""

    window: int
    # Where the register is stored. At a row's end it moves back, and `kept` lanes change nothing.
    offset: int
    kept: int


class Grouping(NamedTuple):
    """The work of filling a `Groups`."""

    table: Table
    groups: int
    # The start and stop of each tile's samples and outputs.
    samples: int
    outputs: int
    tiles: int
    run: int
    register_bytes: int


class Block(NamedTuple):
    """Where a pass reads or writes: a rows x samples x run block whose runs are contiguous."""

    values: int
    # The index map, laid out as the values are, where there is one.
    indices: int
    row_stride: int
    sample_stride: int
    # The samples that the block holds, numbered along the whole axis.
    start: int
    stop: int


class Ahead(NamedTuple):
    """Rows of memory that will be needed next, to be prefetched a few lines at a time."""

    address: int
    row_bytes: int
    row_lines: int
    lines: int
    lines_each_time: int


class Sweep(NamedTuple):
    """One call of a pass kernel: fill `target` from `source`."""

    source: Block
    target: Block
    table: Table
    rows: int
    run: int
    ahead: Ahead
    # For a kernel that also makes a pass down the rows: which of those the two blocks hold.
    first_read_row: int
    end_of_read_rows: int
    first_written_row: int


class Strip(NamedTuple):
    """Up to `LANES` rows of an array, and the buffer that holds them column by column."""

    rows: int
    row_stride: int
    row_count: int
    columns: int
    column_count: int


class Header(NamedTuple):
    """Where a program starts: every tile goes through all of its instructions.

    In memory there follow the number of tiles along each dimension, and the source's `Side`; then
    each `Instruction`, with the `Side` that it writes and the next one reads.
    """

    rank: int
    instruction_count: int
    tile_count: int


class Side(NamedTuple):
    """A tile before or after an instruction.

    In memory there follow the address of each dimension's ranges, which are a start and a stop
    for each tile along it, and then each dimension's stride.
    """

    # Where the values and the indices lie in scratch memory; negative for the caller's arrays.
    values: int
    indices: int
    value_size: int
    index_size: int


class Transposer(NamedTuple):
    """The kernels that transpose one side's values and indices, and their strips in scratch."""

    for_values: int
    for_indices: int
    values: int
    indices: int


# A dimension is the pass's own, part of its rows or of its run, or looped over around it.
AXIS, ROWS, RUN, LOOP = range(4)


class Instruction(NamedTuple):
    """How to run one pass over any tile. In memory each dimension's role follows."""

    kernel: int
    table: Table
    # How many outputs are transposed at a time; 0 when the pass runs on the rows as they lie.
    strip_outputs: int
    to_columns: Transposer
    to_rows: Transposer


class Job(NamedTuple):
    """One run of a program. In memory a `Helper`'s address follows for every worker but the first,
    and then each worker's tile counter."""

    # The kernel that each worker calls with this record and its own number.
    kernel: int
    header: int
    source: int
    values: int
    indices: int
    # Each worker has `scratch_bytes` of it.
    scratch: int
    scratch_bytes: int
    workers: int


class Rearrangement(NamedTuple):
    """How a kernel's own table is made from that of its pass. A kernel not needed is 0."""

    in_halves: int = 0
    # The kernel that takes a `Grouping`, and what it is to be told.
    build_groups: int = 0
    register_bytes: int = 0
    slot_count: int = 0
    pieces: int = 0
    # What each group takes of `Groups.starts` and `Groups.slots`.
    start_bytes: int = 0
    slot_bytes: int = 0


class Rule(NamedTuple):
    """How to make the table of a `plan.formulas.Formula`. For a table that is given, all is 0."""

    # For `stepping`.
    aligns_corners: int = 0
    is_single: int = 0
    radius: int = 0
    # The kernels that evaluate the formula, and that round its weights to fixed point.
    evaluate: int = 0
    in_pairs: int = 0
    weight_size: int = 0


class PassKind(NamedTuple):
    """What a pass has in common with that of every plan of its kind."""

    axis: int
    dimension: int
    # What its kernel allows of an output.
    fewest_taps: int
    most_taps: int
    rule: Rule
    # Whether the next pass's kernel makes this one too.
    is_fused: int
    rearrangement: Rearrangement


class PassLengths(NamedTuple):
    """What a pass has of its own."""

    # For a part of an axis: the whole's lengths, and where its first sample and output lie there.
    all_samples: int
    all_outputs: int
    in_start: int
    out_start: int
    # The formula's, as the bits of a float64.
    step: int
    # The address of its `Table`, if it has no `Rule`.
    table: int


class Call(NamedTuple):
    """A plan to be run as an earlier one of its kind was. Its target has no gaps.

    In memory there follow the source's shape, its strides in bytes, and the target's shape.
    """

    runner: int
    # The earlier plan's program, which is one tile, and each `PassKind`.
    program: int
    program_bytes: int
    passes: int
    pass_count: int
    # For each axis, the dimension that it is a part of.
    dimensions: int
    axis_count: int


# What running a `Call` returns. Any greater number is bytes of scratch memory that it needs.
DONE, UNSUITED = range(2)


class Helper(NamedTuple):
    """A thread that waits in machine code, and the work that it is offered."""

    job: int
    worker: int
    # Two of the interpreter's locks, released as signals, and its functions for them.
    offered: int
    finished: int
    acquire: int
    release: int


class Signal(NamedTuple):
    """One row of `length` samples, from which to make the elements from `start` to `stop`."""

    source: int
    target: int
    length: int
    channels: int
    start: int
    stop: int
    # As float64: the numbers of the first sample and output, and the formula's `Stepping`.
    numbers: int


class Scatter(NamedTuple):
    """An unpool of planes x samples x channels, into the flat indices from `start` to `stop`."""

    values: int
    indices: int
    target: int
    planes: int
    samples: int
    channels: int
    plane_size: int
    # The target holds `held` flat indices of each plane, from `first_held` on.
    first_held: int
    held: int
    start: int
    stop: int


class VoteAxis(NamedTuple):
    """One axis of a vote: offsets in bytes and float64 weights, both `taps` x `length` outputs."""

    offsets: int
    weights: int
    taps: int
    length: int


class VoteArguments(NamedTuple):
    """A vote for each of planes x rows x columns of contiguous labels."""

    source: int
    labels: int
    planes: VoteAxis
    rows: VoteAxis
    columns: VoteAxis
    # Scratch: the lines that a row reads, a zeroed hash table, and a list of its used slots.
    lines: int
    slots: int
    used: int
    last_slot: int
    # Flipping this bit puts the labels in the order of int64.
    sign: int
    has_nodata: int
    nodata: int


GROUPS_BYTES = FIELD_BYTES * len(Groups._fields)


def _bytes_of(record: type) -> int:
    kinds = record.__annotations__.values()
    return sum(FIELD_BYTES if kind is int else _bytes_of(kind) for kind in kinds)


HEADER_BYTES, SIDE_BYTES, INSTRUCTION_BYTES, JOB_BYTES, TABLE_BYTES, CALL_BYTES = map(
    _bytes_of, (Header, Side, Instruction, Job, Table, Call)
)


def flatten(record: tuple[Any, ...]) -> Iterator[int]:
    """Yield a record's fields as they lie in memory."""
    for field in record:
        yield from flatten(field) if isinstance(field, tuple) else (field,)
