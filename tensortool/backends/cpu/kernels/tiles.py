"""The kernel that Python calls: it takes tiles and runs a program's instructions on each."""

from collections.abc import Callable

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.grouping import tile_range
from tensortool.backends.cpu.kernels.strips import sweep_transposed
from tensortool.backends.cpu.primitives.memory import call, load_record, take_number
from tensortool.backends.cpu.records import (
    AXIS,
    COUNTER_SPACING,
    FIELD_BYTES,
    JOB_BYTES,
    ROWS,
    RUN,
    Ahead,
    Block,
    Dimension,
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
            tile = first + take_number(counters + share * COUNTER_SPACING)
            if tile >= end:
                break
            for number in range(header.instruction_count):
                instruction = load_record(Instruction, header.instructions, number)
                _run_instruction(instruction, tile, job.source, job.values, job.indices, scratch)
    return 0


@inline
def _run_instruction(
    instruction: Instruction, tile: int, source: int, values: int, indices: int, scratch: int
) -> None:
    """Sweep once for each element of the dimensions that are neither rows nor part of a run."""
    number = 0
    while True:
        rows, run, read, write, remaining = 1, 1, 0, 0, number
        samples = outputs = read_rows = written_rows = (0, 0)
        for position in range(instruction.rank):
            dimension = load_record(Dimension, instruction.dimensions, position)
            place = tile // dimension.period % dimension.positions
            reads, writes = (
                tile_range(dimension.source_ranges, place),
                tile_range(dimension.target_ranges, place),
            )
            extent, index = writes[1] - writes[0], 0
            if dimension.role == AXIS:
                samples, outputs = reads, writes
            elif dimension.role == ROWS:
                rows, read_rows, written_rows = rows * extent, reads, writes
            elif dimension.role == RUN:
                run *= extent
            else:
                remaining, index = remaining // extent, remaining % extent
            # The caller's arrays hold all tiles; scratch memory holds only this one.
            read += (index + reads[0] * (instruction.source.values < 0)) * dimension.source_stride
            write += (index + writes[0] * (instruction.target.values < 0)) * dimension.target_stride
        if remaining:
            return
        sweep = Sweep(
            _block(instruction.source, source, indices, scratch, read, samples),
            _block(instruction.target, values, indices, scratch, write, outputs),
            instruction.table,
            rows,
            run,
            Ahead(0, 0, 0, 0, 0),
            read_rows[0],
            read_rows[1],
            written_rows[0],
        )
        if instruction.strip_outputs:
            sweep_transposed(instruction, sweep, scratch)
        else:
            call(instruction.kernel, sweep)
        number += 1


@inline
def _block(
    side: Side, values: int, indices: int, scratch: int, offset: int, held: tuple[int, int]
) -> Block:
    if side.values >= 0:
        values, indices = scratch + side.values, scratch + side.indices
    return Block(
        values + offset * side.value_size,
        indices + offset * side.index_size,
        side.row_stride,
        side.sample_stride,
        held[0],
        held[1],
    )
