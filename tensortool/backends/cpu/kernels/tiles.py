"""The kernels that run a program: they share out its tiles, and run each one's passes.

Threads share a job without the GIL, so that a second thread helps even a short one.

A pass whose runs are too short for vectors is run on a transposed *strip* of rows, where it is a
pass over runs of `LANES`. A strip with fewer rows repeats its last one, whose copies are computed
alike and written back to the same place.
"""

from collections.abc import Callable

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, tile_range
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    call,
    call_with,
    fetch_add,
    load_integer,
    load_record,
    store_integer,
)
from tensortool.backends.cpu.primitives.shuffles import transpose_block
from tensortool.backends.cpu.records import (
    AXIS,
    CACHE_LINE,
    COUNTER_SPACING,
    FIELD_BYTES,
    HEADER_BYTES,
    INSTRUCTION_BYTES,
    JOB_BYTES,
    LANES,
    ROWS,
    RUN,
    SIDE_BYTES,
    Ahead,
    Block,
    Header,
    Helper,
    Instruction,
    Job,
    Side,
    Strip,
    Sweep,
    Transposer,
)


def runner() -> Callable[..., int]:
    """Make the kernel that does one worker's part of a `Job`."""
    return _run_tiles


def _run_tiles(address: int, worker: int) -> int:
    """Work through this worker's share of the tiles, then help with the others' shares.

    Shares are contiguous, so that two threads seldom fault in the same page of the output.
    """
    job = load_record(Job, address, 0)
    header, workers = load_record(Header, job.header, 0), job.workers
    scratch = job.scratch + worker * job.scratch_bytes
    counters = address + JOB_BYTES + (workers - 1) * FIELD_BYTES
    for helped in range(worker, worker + workers):
        share = helped % workers
        first, end = (
            header.tile_count * share // workers,
            header.tile_count * (share + 1) // workers,
        )
        while True:
            tile = first + fetch_add(counters + share * COUNTER_SPACING)
            if tile >= end:
                break
            read = job.header + HEADER_BYTES + header.rank * FIELD_BYTES
            for _ in range(header.instruction_count):
                read = _run_instruction(job, header.rank, read, tile, scratch)
    return 0


@inline
def _run_instruction(job: Job, rank: int, before: int, tile: int, scratch: int) -> int:
    """Run the instruction that follows the `Side` at `before`, and return the next one's address.

    It sweeps once for each element of the dimensions that are neither rows nor part of a run.
    """
    address = before + SIDE_BYTES + 2 * rank * FIELD_BYTES
    roles = address + INSTRUCTION_BYTES
    after = roles + rank * FIELD_BYTES
    instruction = load_record(Instruction, address, 0)
    source, target = load_record(Side, before, 0), load_record(Side, after, 0)
    number = 0
    while True:
        rows, run, read, write, remaining, outer_tiles = 1, 1, 0, 0, number, tile
        samples = outputs = read_rows = written_rows = row_strides = sample_strides = (0, 0)
        for dimension in range(rank - 1, -1, -1):
            positions = load_integer(job.header + HEADER_BYTES, dimension)
            outer_tiles, place = outer_tiles // positions, outer_tiles % positions
            reads, read_stride = _along(before, rank, dimension, place)
            writes, write_stride = _along(after, rank, dimension, place)
            role, extent, index = load_integer(roles, dimension), writes[1] - writes[0], 0
            if role == AXIS:
                samples, outputs, sample_strides = reads, writes, (read_stride, write_stride)
            elif role == ROWS:
                rows, read_rows, written_rows = rows * extent, reads, writes
                if row_strides[0] == 0:
                    row_strides = read_stride, write_stride
            elif role == RUN:
                run *= extent
            else:
                remaining, index = remaining // extent, remaining % extent
            # The caller's arrays hold all tiles; scratch memory holds only this one.
            read += (index + reads[0] * (source.values < 0)) * read_stride
            write += (index + writes[0] * (target.values < 0)) * write_stride
        if remaining:
            return after
        read_at = _addresses(source, job.source, job.indices, scratch, read)
        written_at = _addresses(target, job.values, job.indices, scratch, write)
        sweep = Sweep(
            Block(
                read_at[0], read_at[1], row_strides[0], sample_strides[0], samples[0], samples[1]
            ),
            Block(
                written_at[0],
                written_at[1],
                row_strides[1],
                sample_strides[1],
                outputs[0],
                outputs[1],
            ),
            instruction.table,
            rows,
            run,
            Ahead(0, 0, 0, 0, 0),
            read_rows[0],
            read_rows[1],
            written_rows[0],
        )
        if instruction.strip_outputs:
            sweep_transposed(instruction, source, target, sweep, scratch)
        else:
            call(instruction.kernel, sweep)
        number += 1


@inline
def _along(side: int, rank: int, dimension: int, place: int) -> tuple[tuple[int, int], int]:
    """Return a tile's range along one dimension of the `Side` at this address, and the stride."""
    ranges = load_integer(side + SIDE_BYTES, dimension)
    return tile_range(ranges, place), load_integer(side + SIDE_BYTES, rank + dimension)


@inline
def _addresses(side: Side, values: int, indices: int, scratch: int, offset: int) -> tuple[int, int]:
    if side.values >= 0:
        values, indices = scratch + side.values, scratch + side.indices
    return values + offset * side.value_size, indices + offset * side.index_size


@inline
def sweep_transposed(
    instruction: Instruction, before: Side, after: Side, sweep: Sweep, scratch: int
) -> None:
    """Run a pass on transposed strips.

    Work through a few outputs at a time, so that the transposed buffers stay in L1.
    """
    run = sweep.run * LANES
    for strip in range((sweep.rows + LANES - 1) // LANES):
        start = sweep.target.start
        while start < sweep.target.stop:
            stop = min(start + instruction.strip_outputs, sweep.target.stop)
            first, end = _samples_read(sweep, start, stop)
            source = _strip_block(instruction.to_columns, scratch, run, first, end)
            target = _strip_block(instruction.to_rows, scratch, run, start, stop)
            _transpose(instruction.to_columns, before, sweep, sweep.source, source, strip * LANES)
            ahead = _needed_next(before, after, sweep, source, target, strip * LANES)
            call(instruction.kernel, Sweep(source, target, sweep.table, 1, run, ahead, 0, 0, 0))
            _transpose(instruction.to_rows, after, sweep, sweep.target, target, strip * LANES)
            start = stop


@inline
def _samples_read(sweep: Sweep, start: int, stop: int) -> tuple[int, int]:
    table, lowest, highest = sweep.table, sweep.source.start, sweep.source.stop - 1
    first = load_integer(table.firsts, start)
    steps = load_integer(table.counts, stop - 1) - 1
    last = load_integer(table.firsts, stop - 1) + steps * table.step
    return min(max(first, lowest), highest), min(max(last, lowest), highest) + 1


@inline
def _needed_next(
    before: Side, after: Side, sweep: Sweep, source: Block, target: Block, row: int
) -> Ahead:
    """Find what the next transposition takes from main memory, in more rows than a processor
    follows by itself."""
    side, block, outputs = before, sweep.source, target.stop - target.start
    if side.values < 0:
        start, count = source.stop, source.stop - source.start
        if target.stop == sweep.target.stop:
            start, row = block.start, row + LANES
    else:
        side, block = after, sweep.target
        start, count = target.start, outputs * (after.values < 0)
    offset = row * block.row_stride + (start - block.start) * sweep.run
    row_bytes, width = block.row_stride * side.value_size, count * sweep.run * side.value_size
    row_lines = (width + CACHE_LINE - 1) // CACHE_LINE
    lines = row_lines * LANES
    if row_bytes <= row_lines * CACHE_LINE:
        row_lines = lines = row_bytes * LANES // CACHE_LINE
    address = block.values + offset * side.value_size
    return Ahead(address, row_bytes, row_lines, lines, (lines + outputs - 1) // outputs)


@inline
def _strip_block(transposer: Transposer, scratch: int, run: int, start: int, stop: int) -> Block:
    return Block(scratch + transposer.values, scratch + transposer.indices, 0, run, start, stop)


@inline
def _transpose(
    transposer: Transposer, side: Side, sweep: Sweep, block: Block, strip: Block, row: int
) -> None:
    offset = row * block.row_stride + (strip.start - block.start) * sweep.run
    rows, columns = min(LANES, sweep.rows - row), (strip.stop - strip.start) * sweep.run
    values = block.values + offset * side.value_size
    call(transposer.for_values, Strip(values, block.row_stride, rows, strip.values, columns))
    if side.index_size:
        indices = block.indices + offset * side.index_size
        call(transposer.for_indices, Strip(indices, block.row_stride, rows, strip.indices, columns))


def to_columns(element_size: int) -> Kernel:
    """Make the kernel that copies a strip into a buffer that holds it column by column."""
    side = 16 // element_size
    blocks = _mover(element_size, _squares_at_once() * side, side, inward=True)
    singles = _mover(element_size, 1, 1, inward=True)

    def kernel(address: int) -> int:
        strip = load_record(Strip, address, 0)
        return blocks(strip) if strip.column_count >= side else singles(strip)

    return kernel


def to_rows(element_size: int) -> Kernel:
    """Make the kernel that copies such a buffer back into rows."""
    side = 16 // element_size
    width = _squares_at_once() * side
    blocks = _mover(element_size, side, width, inward=False)
    squares = _mover(element_size, side, side, inward=False)
    singles = _mover(element_size, 1, 1, inward=False)

    def kernel(address: int) -> int:
        strip = load_record(Strip, address, 0)
        if strip.column_count >= width:
            return blocks(strip)
        return squares(strip) if strip.column_count >= side else singles(strip)

    return kernel


def _squares_at_once() -> int:
    """Return how many squares to transpose together.

    A square has rows of 16 bytes. Two of them would spill unless a register holds both rows.
    """
    return min(target.current().register_bytes // 16, 2)


def _mover(size: int, height: int, width: int, inward: bool) -> Callable[[Strip], int]:
    """Make the function that moves a strip in blocks of `height` rows and `width` columns."""
    in_a_row, in_a_column = Vector(f"uint{8 * size}", width), Vector(f"uint{8 * size}", height)

    @inline
    def move(strip: Strip) -> int:
        row_bytes, last_row = strip.row_stride * size, strip.row_count - 1
        for group in range((LANES if inward else strip.row_count + height - 1) // height):
            lane = group * height
            row = min(lane, last_row)
            column, last_column = 0, strip.column_count - width
            while True:
                rows = strip.rows + row * row_bytes + column * size, row_bytes, last_row - row
                columns = strip.columns + (column * LANES + lane) * size, LANES * size, width
                if inward:
                    transpose_block(in_a_row, in_a_column, rows, columns)
                else:
                    transpose_block(in_a_column, in_a_row, columns, rows)
                if column == last_column:
                    break
                column = min(column + width, last_column)
        return 0

    return move


# Trying a lock this often takes about as long as falling asleep and being woken.
TRIES = 3000
_JOB, _WORKER = Helper._fields.index("job"), Helper._fields.index("worker")


@inline
def _wait(helper: Helper, lock: int) -> None:
    tries = 0
    while not call_with(helper.acquire, lock, tries // TRIES):
        tries += 1


def leader() -> Kernel:
    """Make the kernel that offers a job to the helpers and works on it too.

    No helper that has yet to start is waited for.
    """

    def kernel(address: int) -> int:
        job = load_record(Job, address, 0)
        for worker in range(1, job.workers):
            record = load_integer(address + JOB_BYTES, worker - 1)
            store_integer(record, _JOB, address)
            store_integer(record, _WORKER, worker)
            helper = load_record(Helper, record, 0)
            call_with(helper.release, helper.offered, 0)
        call_with(job.kernel, address, 0)
        for worker in range(1, job.workers):
            helper = load_record(Helper, load_integer(address + JOB_BYTES, worker - 1), 0)
            is_withdrawn = call_with(helper.acquire, helper.offered, 0)
            if not is_withdrawn:
                _wait(helper, helper.finished)
        return 0

    return kernel


def server() -> Kernel:
    """Make the kernel in which a helper thread takes up jobs, for as long as the process lives."""

    def kernel(address: int) -> int:
        helper = load_record(Helper, address, 0)
        while helper.offered:
            _wait(helper, helper.offered)
            helper = load_record(Helper, address, 0)
            call_with(load_record(Job, helper.job, 0).kernel, helper.job, helper.worker)
            call_with(helper.release, helper.finished, 0)
        return 0

    return kernel
