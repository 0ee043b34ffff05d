"""Choosing a kernel that works along rows without transposing, and building its table of groups."""

import array
import ctypes
import functools

import numpy as np

from tensortool.backends.cpu.buffers import address_of, aligned
from tensortool.backends.cpu.compile import loader, target
from tensortool.backends.cpu.lower.permutes import window_registers
from tensortool.backends.cpu.lower.tables import OwnTable, in_halves
from tensortool.backends.cpu.lower.tile_pass import KernelChoice, TilePass
from tensortool.backends.cpu.records import (
    CACHE_LINE,
    FIELD_BYTES,
    PERMUTED_ROWS,
    PIECE_BYTES,
    Group,
    Table,
)
from tensortool.plan.passes import Arithmetic

# From these sizes on, a single run repays the table.
FEWEST_PERMUTED_ELEMENTS = 1 << 14
FEWEST_SHUFFLED_ROWS = 96
# Transposing 16 bytes of samples costs about as much as this many shuffles.
SHUFFLES_LIKE_A_TRANSPOSE = 4
MOST_PIECES = 4
# From this step on, the pieces of a group no longer lie in one register.
WIDE_STEP = 4

# Not `loader.function`, which would compile for this processor while rehearsing for another.
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def in_groups(tile_pass: TilePass, is_tuned: bool) -> KernelChoice | None:
    """For a packed pass, other than a pool, whose runs are shorter than `LANES`."""
    (arithmetic, _, table, *_), rows = tile_pass.lowered, tile_pass.rows
    # A place in a row has to fit 32 bits.
    is_short = table.in_length * tile_pass.run * tile_pass.work.itemsize < 2**30
    all_rows = rows * tile_pass.target.cuts[tile_pass.row_dimension].positions
    if arithmetic is Arithmetic.FLOAT:
        is_large = all_rows * table.out_length * tile_pass.run >= FEWEST_PERMUTED_ELEMENTS
    else:
        is_large = all_rows >= FEWEST_SHUFFLED_ROWS
    pays = rows >= PERMUTED_ROWS and (is_tuned or is_large)
    if not (is_short and pays and target.current().shuffles_bytes):
        return None
    if arithmetic is Arithmetic.FLOAT:
        return _permuting(tile_pass)
    return _shuffling(tile_pass) if arithmetic is Arithmetic.PICK or table.is_inside else None


def _permuting(tile_pass: TilePass) -> KernelChoice | None:
    lowered, source, result, work = tile_pass[:4]
    register_bytes, table = target.current().register_bytes, lowered.table
    registers = window_registers(lowered, tile_pass.run, work.itemsize)
    if not (registers and _rows_hold(tile_pass, registers * register_bytes, register_bytes)):
        return None
    builder = loader.address("permute_tables.build", work.itemsize)
    shape = register_bytes, table.most_taps, registers

    down = (tile_pass.down or lowered).table
    is_known = table.fewest_taps == table.most_taps == down.fewest_taps == down.most_taps in (2, 4)
    types = source.dtype.name, work.name, result.dtype.name
    options = table.most_taps if is_known else 0, registers, tile_pass.down is not None
    kernel = loader.address("permuted.weighted_sum", *types, *options)
    build = functools.partial(_places, builder, shape)
    return KernelChoice(kernel, table=build(tile_pass), rebuild=build)


def _places(builder: int, shape: tuple[int, int, int], tile_pass: TilePass) -> OwnTable | None:
    """Build the table of `permuted`, unless the pass wants another window than that in `shape`."""
    lowered, (register_bytes, taps, registers) = tile_pass.lowered, shape
    if window_registers(lowered, tile_pass.run, tile_pass.work.itemsize) != registers:
        return None
    count, _ = _build(builder, tile_pass, lowered.table.record, shape, 0, 0)
    sizes = count * len(Group._fields), count * taps * 2 * register_bytes
    return _build(builder, tile_pass, lowered.table.record, shape, *sizes)[1]


def _shuffling(tile_pass: TilePass) -> KernelChoice | None:
    table = tile_pass.lowered.table
    size, register_bytes = tile_pass.work.itemsize, target.current().register_bytes
    halves = 0 if table.taps.weight is None else table.taps.weight.itemsize // 2
    if halves == 2 and target.current().has("neon"):
        # Two totals for each row would not fit its registers.
        return None
    if not halves:
        # A pick gains nothing from the widest registers.
        register_bytes = min(register_bytes, 32)
    lanes, slots = register_bytes // (4 if halves else size), max(table.most_taps // 2, 1)
    # Transposing costs the more, the more samples there are to an output; shuffling does not.
    step = table.in_length / table.out_length
    affordable = SHUFFLES_LIKE_A_TRANSPOSE * max(step, 1) / (4 * slots if halves else 1)
    may_be_near = register_bytes == 64 and step < WIDE_STEP
    tries = range(0 if may_be_near else 1, min(int(affordable), MOST_PIECES) + 1)
    if not (tries and _rows_hold(tile_pass, register_bytes, lanes * size)):
        return None

    builder = loader.address("shuffle_tables.build", size, halves)
    for pieces in tries:
        build = functools.partial(_masks, builder, halves, lanes, (register_bytes, slots, pieces))
        if own := build(tile_pass):
            if halves:
                kernel = loader.address("shuffled.paired_sum", halves, register_bytes, not pieces)
            else:
                kernel = loader.address("shuffled.copy", size, register_bytes)
            return KernelChoice(kernel, table=own, rebuild=build)
    return None


def _masks(
    builder: int, halves: int, lanes: int, shape: tuple[int, int, int], tile_pass: TilePass
) -> OwnTable | None:
    """Build the table of `shuffled`, unless the pieces in `shape` are too few."""
    (_, axis, table, _, _), (register_bytes, slots, pieces) = tile_pass.lowered, shape
    weights = in_halves(table) if halves == 2 else table
    groups = table.out_length * tile_pass.run // lanes + tile_pass.target.cuts[axis].positions
    starts = groups * slots * (pieces or 1) * register_bytes // PIECE_BYTES
    slot_bytes = groups * slots * ((pieces or 2) + halves) * register_bytes
    fits, own = _build(builder, tile_pass, weights.record, shape, starts, slot_bytes)
    return own if fits else None


def _rows_hold(tile_pass: TilePass, read: int, written: int) -> bool:
    """Tell whether the rows of every tile have this many bytes, in the work type."""
    lowered, source, result, work = tile_pass[:4]
    axis, size = lowered.dimension, tile_pass.run * work.itemsize
    return source.cuts[axis].least * size >= read and result.cuts[axis].least * size >= written


def _build(
    builder: int,
    tile_pass: TilePass,
    table: Table,
    shape: tuple[int, int, int],
    start_count: int,
    slot_bytes: int,
) -> tuple[int, OwnTable]:
    """Return what the builder does, and the table.

    `shape` is a register's bytes, the slots and the pieces. Without `slot_bytes` it only counts.
    """
    axis, down = tile_pass.lowered.dimension, tile_pass.down
    samples, outputs = tile_pass.source.cuts[axis], tile_pass.target.cuts[axis]
    first_count, (register_bytes, *each_group) = tile_pass.lowered.table.out_length + 1, shape
    memory = np.empty(
        first_count + start_count + (slot_bytes + CACHE_LINE) // FIELD_BYTES, np.int64
    )
    firsts = address_of(memory)
    starts = firsts + FIELD_BYTES * first_count
    slots = slot_bytes and aligned(starts + FIELD_BYTES * start_count)
    fields = firsts, starts, slots, *each_group, bool(down), *(down.table.record if down else ())
    groups = array.array("q", fields)
    address, tiles = groups.buffer_info()[0], (samples.address, outputs.address, outputs.positions)
    grouping = array.array("q", (*table, address, *tiles, tile_pass.run, register_bytes))
    result: int = _Kernel(builder)(grouping.buffer_info()[0])
    return result, OwnTable(Table(*table[:-1], address), (groups, memory), memory.nbytes)
