"""Running a pass whose runs are too short for vectors on transposed strips of rows."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.primitives.memory import call, load_integer
from tensortool.backends.cpu.records import (
    CACHE_LINE,
    LANES,
    Ahead,
    Block,
    Instruction,
    Side,
    Strip,
    Sweep,
    Transposer,
)


@inline
def sweep_transposed(
    instruction: Instruction, before: Side, after: Side, sweep: Sweep, scratch: int
) -> None:
    """Work through a few outputs at a time, so that the transposed buffers stay in L1."""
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
