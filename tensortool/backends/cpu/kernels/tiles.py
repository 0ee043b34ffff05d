"""The kernel that Python calls: it takes tiles and runs a program's instructions on each."""

from collections.abc import Callable

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.strips import sweep_transposed
from tensortool.backends.cpu.kernels.sweep import tile_range
from tensortool.backends.cpu.primitives.memory import call, fetch_add, load_integer, load_record
from tensortool.backends.cpu.records import (
    AXIS,
    COUNTER_SPACING,
    FIELD_BYTES,
    HEADER_BYTES,
    INSTRUCTION_BYTES,
    JOB_BYTES,
    ROWS,
    RUN,
    SIDE_BYTES,
    Ahead,
    Block,
    Header,
    Instruction,
    Job,
    Side,
    Sweep,
)


def runner() -> Callable[..., int]:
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
