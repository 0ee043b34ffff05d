"""Choosing the kernel for a pass. Every choice gives the same bits; the limits were measured.

A pass with too few rows for any other kernel takes the sweep, compiled for 8 lanes or 1.
"""

import array
import ctypes
import functools
import math

import numpy as np

from tensortool.backends.cpu.compile import cache, target
from tensortool.backends.cpu.lowering import (
    KernelTable,
    LoweredPass,
    OwnTable,
    by_element,
    in_halves,
)
from tensortool.backends.cpu.records import (
    CACHE_LINE,
    FIELD_BYTES,
    LANES,
    MOST_DOWN_TAPS,
    PERMUTED_ROWS,
    PIECE_BYTES,
    Group,
    Groups,
    Rearrangement,
)
from tensortool.backends.cpu.runtime import address_of, aligned
from tensortool.backends.cpu.tiling import KernelChoice, TilePass, window_registers
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic

# With fewer rows than this, working on several at once costs more than vectors gain.
FEWEST_ROWS = 4
# From this length on, a window is scanned faster where it lies than after transposing.
LONG_WINDOW = 512
# From this many taps on, in runs this long, a window has more rows than memory keeps up with.
MANY_TAPS = 16
LONG_RUN = 256
# Gathering beats a scalar loop up to this step.
WIDEST_GATHERED_STEP = 8
# What the two buffers of a transposed pass should take together, and what one may.
STRIP_BYTES = 24 << 10
MOST_STRIP_BYTES = 2 << 20
# NEON's registers hold the totals of `LANES` outputs, and their next samples, up to this size.
MOST_NEON_LANE_BYTES = 5


def choose_all(passes: list[TilePass], is_tuned: bool) -> list[tuple[TilePass, KernelChoice]]:
    """Return the passes with their kernels. Two that one kernel makes have become one."""
    chosen = []
    while passes:
        both = fuse(passes[0], passes[1], is_tuned) if passes[1:] else None
        chosen.append(both or (passes[0], _choose(passes[0], is_tuned)))
        passes = passes[2 if both else 1 :]
    return chosen


def _choose(tile_pass: TilePass, is_tuned: bool) -> KernelChoice:
    arithmetic, run, choice = tile_pass.lowered.arithmetic, tile_pass.run, None
    if run >= LANES:
        if arithmetic is Arithmetic.FLOAT:
            choice = _running(tile_pass)
        return choice or _sweep(tile_pass, LANES)
    if tile_pass.is_packed:
        is_pool = arithmetic is Arithmetic.MAX
        choice = _scanning(tile_pass) if is_pool else in_groups(tile_pass, is_tuned)
        if choice is None and tile_pass.rows < FEWEST_ROWS:
            choice = _gathering(tile_pass)
        elif choice is None:
            choice = _by_pixels(tile_pass) or _transposing(tile_pass)
    return choice or _sweep(tile_pass, 8 if run >= 8 else 1)


def _running(tile_pass: TilePass) -> KernelChoice | None:
    (_, _, table, *_), source, result, work = tile_pass[:4]
    is_long = table.most_taps >= MANY_TAPS and table.is_inside and tile_pass.run >= LONG_RUN
    if not (is_long and result.dtype == work):
        return None
    types = source.dtype.name, work.name
    return KernelChoice(cache.address("blend.running_sum", *types, _most_lanes(tile_pass)))


def _scanning(tile_pass: TilePass) -> KernelChoice | None:
    table, is_first_pool = tile_pass.lowered.table, tile_pass.source.index_dtype is None
    shortest = LONG_WINDOW if tile_pass.rows >= LANES // 2 else LANES
    if not (is_first_pool and tile_pass.run == 1 and table.fewest_taps >= shortest):
        return None
    types = _comparable(tile_pass.source.dtype), _name(tile_pass.target.index_dtype)
    return KernelChoice(cache.address("maximum.along", *types, _most_lanes(tile_pass)))


def _gathering(tile_pass: TilePass) -> KernelChoice | None:
    arithmetic, axis, table, *_ = tile_pass.lowered
    source, result, work, run = tile_pass.source, tile_pass.target, tile_pass.work, tile_pass.run
    if arithmetic is not Arithmetic.FLOAT or not target.current().shuffles_bytes:
        return None
    lanes = target.current().register_bytes // work.itemsize
    is_near = table.in_length <= WIDEST_GATHERED_STEP * table.out_length
    fits = min(source.cuts[axis].least, result.cuts[axis].least) * run >= lanes
    # A place in a row has to fit 32 bits.
    if not (is_near and fits and table.in_length * run < 2**30):
        return None
    types = source.dtype.name, work.name, result.dtype.name
    kernel = cache.address("blend.gathered_sum", *types, lanes)
    return KernelChoice(kernel, table=by_element(table, run))


def _by_pixels(tile_pass: TilePass) -> KernelChoice | None:
    table = tile_pass.lowered.table
    if tile_pass.run == 3:
        # RGB leaves a lane in four idle, which pays only if few outputs share each sample.
        pays = 10 <= table.most_taps <= 3 * table.in_length / table.out_length
    else:
        pays = tile_pass.run == 4 and table.most_taps >= 6
    if not (pays and _suits_pairs(tile_pass.lowered) and _has("avx2")):
        return None
    return KernelChoice(cache.address("fixed.pixel_sum", tile_pass.run))


def _transposing(tile_pass: TilePass) -> KernelChoice | None:
    outputs, samples = _strip_extent(tile_pass)
    column = tile_pass.run * LANES
    if samples * column * tile_pass.source.element_size > MOST_STRIP_BYTES:
        return None
    sweep = _sweep(tile_pass, LANES)
    return KernelChoice(sweep.kernel, outputs, (samples * column, outputs * column), *sweep[3:])


def _strip_extent(tile_pass: TilePass) -> tuple[int, int]:
    """Return how many outputs to transpose at a time, and the most samples that they read."""
    _, axis, table, *_ = tile_pass.lowered
    ratio = table.in_length / table.out_length
    source, result, run = tile_pass.source, tile_pass.target, tile_pass.run
    output_bytes = (ratio * source.element_size + result.element_size) * run * LANES
    fitting = STRIP_BYTES / output_bytes
    # It may outgrow the cache somewhat to fill a block, or to transpose little twice.
    wanted = max(LANES / (result.dtype.itemsize * run), 8 * (table.most_taps / ratio - 1))
    outputs = int(max(fitting, min(math.ceil(wanted), 8 * fitting)))
    if 3 * outputs >= 2 * result.cuts[axis].most:
        return result.cuts[axis].most, source.cuts[axis].most
    outputs = outputs // 8 * 8 or max(outputs, 1)
    first = table.taps.first
    advances = first[outputs - 1 :] - first[: len(first) - outputs + 1]
    return outputs, min(advances.item(advances.argmax()) + table.most_taps, table.in_length)


def _sweep(tile_pass: TilePass, lanes: int) -> KernelChoice:
    arithmetic, _, table, *_ = tile_pass.lowered
    has_pairs = arithmetic is Arithmetic.FIXED and table.is_inside and _has("avx2")
    if not (has_pairs and lanes == LANES):
        return KernelChoice(_portable_sweep(tile_pass, min(lanes, _most_lanes(tile_pass))))
    is_short, pairs = _suits_pairs(tile_pass.lowered), table.most_taps // 2
    known_pairs, halves = pairs if is_short and pairs <= 2 else 0, 1 if is_short else 2
    register_bytes = target.current().register_bytes
    # A transposed strip has runs of `LANES` for each channel.
    run = tile_pass.run * LANES if tile_pass.run < LANES else tile_pass.run
    lanes = register_bytes if run % register_bytes == 0 or run >= LONG_RUN else LANES
    kernel = cache.address("fixed.paired_sum", known_pairs, halves, register_bytes, lanes)
    if is_short:
        return KernelChoice(kernel)
    how = Rearrangement(cache.address("tables.in_halves"))
    return KernelChoice(kernel, table=in_halves(table), rearrangement=how)


def _portable_sweep(tile_pass: TilePass, lanes: int) -> int:
    arithmetic, _, table, _, in_order = tile_pass.lowered
    source, result = tile_pass.source, tile_pass.target
    if arithmetic is Arithmetic.PICK:
        return cache.address("sweep.pick", source.dtype.itemsize, lanes)
    if arithmetic is Arithmetic.MAX:
        indices = _name(source.index_dtype), _name(result.index_dtype)
        return cache.address("maximum.across", _comparable(source.dtype), *indices, in_order, lanes)
    if arithmetic is Arithmetic.FLOAT:
        is_known = table.fewest_taps == table.most_taps in (2, 4)
        taps = table.most_taps if is_known else "inside" if table.is_inside else "any"
        types = _name(source.dtype), _name(tile_pass.work), _name(result.dtype)
        return cache.address("blend.weighted_sum", *types, taps, lanes)
    assert table.taps.weight is not None
    return cache.address("fixed.weighted_sum", table.taps.weight.dtype.name, lanes)


def _suits_pairs(lowered: LoweredPass) -> bool:
    weight = lowered.table.taps.weight
    is_short = weight is not None and weight.dtype.char == "h"
    return is_short and lowered.table.is_inside


def _most_lanes(tile_pass: TilePass) -> int:
    lane_bytes = tile_pass.work.itemsize + tile_pass.target.index_size
    return LANES // 2 if lane_bytes > MOST_NEON_LANE_BYTES and _has("neon") else LANES


def _has(feature: str) -> bool:
    return target.current().has(feature)


def _comparable(dtype: DType) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


@functools.cache
def _name(dtype: DType | None) -> str | None:
    """Name a type. NumPy takes microseconds for that, which a small call notices."""
    return None if dtype is None else dtype.name


# From these sizes on, a single run repays the table.
FEWEST_PERMUTED_ELEMENTS = 1 << 14
FEWEST_SHUFFLED_ROWS = 96
# Transposing 16 bytes of samples costs about as much as this many shuffles.
SHUFFLES_LIKE_A_TRANSPOSE = 4
MOST_PIECES = 4
# From this step on, the pieces of a group no longer lie in one register.
WIDE_STEP = 4

# Not `cache.function`, which would compile for this processor while tracing for another.
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def in_groups(tile_pass: TilePass, is_tuned: bool) -> KernelChoice | None:
    """Choose a kernel that works along rows without transposing, and build its table.

    For a packed pass, other than a pool, whose runs are shorter than `LANES`.
    """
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
    builder = cache.address("permuted.build_table", work.itemsize)
    sizes = FIELD_BYTES * len(Group._fields), table.most_taps * 2 * register_bytes
    how = Rearrangement(0, builder, register_bytes, table.most_taps, registers, *sizes)

    down = (tile_pass.down or lowered).table
    is_known = table.fewest_taps == table.most_taps == down.fewest_taps == down.most_taps in (2, 4)
    types = source.dtype.name, work.name, result.dtype.name
    options = table.most_taps if is_known else 0, registers, tile_pass.down is not None
    kernel = cache.address("permuted.weighted_sum", *types, *options)
    return KernelChoice(kernel, table=_grouped(tile_pass, how), rearrangement=how)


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

    builder = cache.address("shuffled.build_table", size, halves)
    splitter = cache.address("tables.in_halves") if halves == 2 else 0
    for pieces in tries:
        start_bytes = slots * (pieces or 1) * register_bytes // PIECE_BYTES * FIELD_BYTES
        sizes = start_bytes, slots * ((pieces or 2) + halves) * register_bytes
        how = Rearrangement(splitter, builder, register_bytes, slots, pieces, *sizes)
        if own := _grouped(tile_pass, how):
            if halves:
                kernel = cache.address("shuffled.paired_sum", halves, register_bytes, not pieces)
            else:
                kernel = cache.address("shuffled.copy", size, register_bytes)
            return KernelChoice(kernel, table=own, rearrangement=how)
    return None


def _rows_hold(tile_pass: TilePass, read: int, written: int) -> bool:
    """Tell whether the rows of every tile have this many bytes, in the work type."""
    lowered, source, result, work = tile_pass[:4]
    axis, size = lowered.dimension, tile_pass.run * work.itemsize
    return source.cuts[axis].least * size >= read and result.cuts[axis].least * size >= written


def _grouped(tile_pass: TilePass, how: Rearrangement) -> OwnTable | None:
    """Build the table of `permuted` or `shuffled`, unless its pieces are too few."""
    (_, axis, table, *_), down = tile_pass.lowered, tile_pass.down
    samples, outputs = tile_pass.source.cuts[axis], tile_pass.target.cuts[axis]
    weights = in_halves(table) if how.in_halves else table
    firsts = np.empty(table.out_length + 1, np.int64)
    counting = Groups(address_of(firsts), 0, 0, how.slot_count, how.pieces, bool(down))
    groups = array.array("q", (*counting, *(down.table.record if down else ())))
    address, tiles = groups.buffer_info()[0], (samples.address, outputs.address, outputs.positions)
    fields = *weights.record, address, *tiles, tile_pass.run, how.register_bytes
    grouping, build = array.array("q", fields), _Kernel(how.build_groups)
    count = build(grouping.buffer_info()[0])
    memory = np.empty(count * (how.start_bytes + how.slot_bytes) + CACHE_LINE, np.uint8)
    starts = address_of(memory)
    groups[1:3] = array.array("q", (starts, aligned(starts + count * how.start_bytes)))
    if not build(grouping.buffer_info()[0]):
        return None
    return OwnTable(table.record._replace(groups=address), (groups, firsts, memory), memory.nbytes)


# The kernel that halves is compiled for each number of channels up to this.
MOST_HALVED_CHANNELS = 4


def fuse(first: TilePass, second: TilePass, is_tuned: bool) -> tuple[TilePass, KernelChoice] | None:
    """Find one kernel for a pass along rows and a pass down them, so that nothing lies between."""
    is_down_first = first.lowered.dimension < second.lowered.dimension
    down, along = (first.lowered, second) if is_down_first else (second.lowered, first)
    # Each kernel rounds in the usual order: fixed point goes along the rows first.
    is_usual = is_down_first != (down.arithmetic is Arithmetic.FIXED)
    may_halve = down.table.in_length // 2 == down.table.out_length
    if not (is_usual and along.run < LANES and down.table.most_taps <= MOST_DOWN_TAPS):
        return None
    if down.arithmetic is Arithmetic.MAX or not (is_down_first or may_halve):
        return None
    both = along.with_down(down, first.source, second.target)
    if not (both.is_packed and both.run == along.run):
        return None
    choice = _halving(both, down) if may_halve else None
    if choice is None and is_down_first:
        choice = in_groups(both, is_tuned)
    return (both, choice) if choice else None


def _halving(both: TilePass, down: LoweredPass) -> KernelChoice | None:
    (arithmetic, _, table, *_), dtype = both.lowered, both.source.dtype
    # The kernel computes floats in their own type, so that must be the type of the work.
    has_type = dtype.char in "BHh" or dtype == both.work
    if not (
        has_type
        and dtype == both.target.dtype
        and both.run <= MOST_HALVED_CHANNELS
        and _averages_pairs(table)
        and _averages_pairs(down.table)
    ):
        return None
    kernel = cache.address("halving.halve", dtype.name, both.run, arithmetic is Arithmetic.FIXED)
    # It reads no table, but suits only this one.
    return KernelChoice(kernel, table=OwnTable(table.record))


def _averages_pairs(table: KernelTable) -> bool:
    """Tell whether each output is the mean of the next two samples."""
    first, _, weight, step, shift = table.taps
    if weight is None or not (table.fewest_taps == table.most_taps == 2 and table.is_inside):
        return False
    are_even = step == 1 and np.array_equal(first, np.arange(0, 2 * table.out_length, 2))
    return are_even and bool((weight[:, :2] == 2**shift / 2).all())
