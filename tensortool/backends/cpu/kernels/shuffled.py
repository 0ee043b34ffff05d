"""Picks and fixed-point sums along rows, several at a time, by shuffling bytes into place.

A *group* is a register's worth of neighbouring outputs, and a *slot* is one tap of a group, or
one pair of taps in fixed point. Each 16-byte *part* of the register takes the samples of a slot
from one or more *pieces*, which are 16 bytes of the row. With AVX-512, *near* pieces come from one
load. A slot holds a register of masks for each piece, one that places near pieces, and its weights.
The arithmetic is that of the sweeps.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.permuted import element_at, next_element
from tensortool.backends.cpu.kernels.sweep import Kernel, sample_in, tile_range
from tensortool.backends.cpu.primitives import pairs
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    greater,
    lane_numbers,
    multiply_add,
    reduce_min,
    select,
    shift_right,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_integer,
    load_record,
    local_memory,
    prefetch_near,
    store,
    store_integer,
)
from tensortool.backends.cpu.primitives.shuffles import (
    load_for_each_row,
    merge,
    shuffle_near,
    shuffle_pieces,
    store_rows,
)
from tensortool.backends.cpu.records import (
    CACHE_LINE,
    FIELD_BYTES,
    GROUPS_BYTES,
    PIECE_BYTES,
    SHUFFLED_ROWS,
    Grouping,
    Groups,
    Sweep,
    Table,
)

# So many rows take so long that this is far enough to prefetch. Measured: 512 is 10% slower.
AHEAD_BYTES = 256
# `combine(shift, groups, rows, group)`, where `rows` lists the addresses of the source's rows.
Combine = Callable[[int, Groups, int, int], Any]
_rows = local_memory(FIELD_BYTES * SHUFFLED_ROWS)


def copy(element_size: int, register_bytes: int) -> Kernel:
    """Make the kernel for a pick along rows."""
    samples = _sampler(Vector("uint8", SHUFFLED_ROWS * register_bytes), register_bytes, False)

    @inline
    def combine(_shift: int, groups: Groups, rows: int, group: int) -> Any:
        return samples(groups, rows, group, groups.slots + group * groups.pieces * register_bytes)

    return _along_rows(combine, element_size, register_bytes, prefetches=True)


def paired_sum(halves: int, register_bytes: int, is_near: bool) -> Kernel:
    """Make the kernel for a uint8 filter along rows.

    A weight is one int16, or two `halves` as in `fixed.paired_sum`.
    """
    register = Vector("int32", register_bytes // 4)
    sums = Vector("int32", SHUFFLED_ROWS * register.lanes)
    shorts = Vector("int16", 2 * sums.lanes)
    samples = _sampler(shorts, register_bytes, is_near)

    @inline
    def weigh(found: Any, weights: int, total: Any) -> Any:
        return pairs.multiply_add_shorts(found, load_for_each_row(shorts, weights), total, register)

    @inline
    def combine(shift: int, groups: Groups, rows: int, group: int) -> Any:
        total, high = splat(sums, 1 << shift >> 1), splat(sums, 0)
        masks_bytes = (2 if is_near else groups.pieces) * register_bytes
        slot, end = group * groups.slot_count, (group + 1) * groups.slot_count
        while True:
            masks = groups.slots + slot * (masks_bytes + halves * register_bytes)
            found = samples(groups, rows, slot, masks)
            total = weigh(found, masks + masks_bytes, total)
            if halves == 2:
                high = weigh(found, masks + masks_bytes + register_bytes, high)
            slot += 1
            if slot == end:
                break
        total = multiply_add(high, splat(sums, 1 << 16), total)
        return pairs.pack_in_order(shift_right(total, shift), register)

    # At a narrow step memory keeps up with the arithmetic anyway.
    return _along_rows(combine, 1, register.lanes, prefetches=not is_near)


def _sampler(kind: Vector, register_bytes: int, is_near: bool) -> Callable[..., Any]:
    starts_bytes = register_bytes // PIECE_BYTES * FIELD_BYTES

    @inline
    def near(groups: Groups, rows: int, slot: int, masks: int) -> Any:
        return shuffle_near(kind, rows, load_integer(groups.starts + slot * starts_bytes, 0), masks)

    @inline
    def apart(groups: Groups, rows: int, slot: int, masks: int) -> Any:
        starts = groups.starts + slot * groups.pieces * starts_bytes
        end = starts + groups.pieces * starts_bytes
        found = shuffle_pieces(kind, rows, starts, masks)
        while starts + starts_bytes < end:
            starts, masks = starts + starts_bytes, masks + register_bytes
            found = merge(found, shuffle_pieces(kind, rows, starts, masks))
        return found

    return near if is_near else apart


def _along_rows(combine: Combine, size: int, group_bytes: int, prefetches: bool) -> Kernel:
    """Make the kernel that stores what `combine` gives for all of a target."""

    def kernel(address: int) -> int:
        sweep, rows = load_record(Sweep, address, 0), _rows()
        source, target = sweep.source, sweep.target
        groups = load_record(Groups, sweep.table.groups, 0)
        last_offset = (target.stop - target.start) * sweep.run * size - group_bytes
        read_stride, write_stride = source.row_stride * size, target.row_stride * size
        read_each = (source.stop - source.start) * group_bytes // (target.stop - target.start) + 1
        for start in range(0, sweep.rows, SHUFFLED_ROWS):
            for row in range(SHUFFLED_ROWS):
                read = _row_read(sweep, groups, min(start + row, sweep.rows - 1))
                store_integer(rows, row, source.values + read * read_stride)
            written = target.values + start * write_stride, write_stride, sweep.rows - 1 - start
            group, offset, line, goal = load_integer(groups.first_groups, target.start), 0, 0, 0
            while True:
                goal += read_each
                while prefetches and line < goal:
                    for row in range(SHUFFLED_ROWS):
                        prefetch_near(load_integer(rows, row) + line + AHEAD_BYTES)
                    line += CACHE_LINE
                if prefetches and offset % CACHE_LINE == 0:
                    for row in range(SHUFFLED_ROWS):
                        prefetch_near(written[0] + row * write_stride + offset + AHEAD_BYTES)
                store_rows(written, offset, combine(sweep.table.shift, groups, rows, group))
                if offset == last_offset:
                    break
                group, offset = group + 1, min(offset + group_bytes, last_offset)
        return 0

    return kernel


@inline
def _row_read(sweep: Sweep, groups: Groups, row: int) -> int:
    """Find the source row of an output row, which a pick down the rows may have moved."""
    if not groups.has_down:
        return row
    down = load_record(Table, sweep.table.groups + GROUPS_BYTES, 0)
    held = sweep.first_read_row, sweep.end_of_read_rows
    return sample_in(held, down, sweep.first_written_row + row, 0)


_WORD, _WORDS = Vector("int32", 1), Vector("int32", PIECE_BYTES // 4)
# Beyond any place in a row.
_TAKEN = 2**31 - 1
# For each lane of a group, the place in bytes of its first tap.
_places = local_memory(4 * 64)


def build_table(size: int, halves: int) -> Kernel:
    """Make the kernel that fills a `Groups`, as `permuted.build_table` does.

    It returns 0 if the `pieces` are too few. Without `Groups.slots` it may count a few too many.
    It serves picks of elements of `size` bytes, or uint8 with weights in one or two `halves`.
    """
    # Fixed point widens each sample to 16 bits, and puts two taps side by side.
    lane_size, taps = (2, 2) if halves else (size, 1)
    fill_slot = _slot_filler(size, lane_size)

    def kernel(address: int) -> int:
        job, places = load_record(Grouping, address, 0), _places()
        table, groups, run = job.table, load_record(Groups, job.groups, 0), job.run
        lanes, register = job.register_bytes // (lane_size * taps), job.register_bytes
        if not groups.slots:
            most: int = tile_range(job.outputs, job.tiles - 1)[1] * run // lanes + job.tiles
            return most
        masks_bytes = (groups.pieces or 2) * register
        slot_bytes = masks_bytes + halves * register
        starts_bytes = max(groups.pieces, 1) * register // PIECE_BYTES * FIELD_BYTES
        number, slots, starts = 0, groups.slots, groups.starts
        for tile in range(job.tiles):
            samples, outputs = tile_range(job.samples, tile), tile_range(job.outputs, tile)
            length, end = (samples[1] - samples[0]) * run * size, outputs[1] * run
            store_integer(groups.first_groups, outputs[0], number)
            for group in range((end - outputs[0] * run + lanes - 1) // lanes):
                # A tile's last group overlaps the one before it rather than pass the end.
                output, channel = element_at(
                    min(outputs[0] * run + group * lanes, end - lanes), run
                )
                lowest = _TAKEN
                for lane in range(lanes):
                    place = (sample_in(samples, table, output, 0) * run + channel) * size
                    lowest = min(lowest, place)
                    for tap in range(taps):
                        store(places, lane * taps + tap, splat(_WORD, place + tap * run))
                    for slot in range(groups.slot_count if halves else 0):
                        for half in range(halves):
                            at = (output * groups.slot_count + slot) * halves + half
                            weights = slots + slot * slot_bytes + masks_bytes + half * register
                            store(weights, lane, load(_WORD, table.weights, at))
                    output, channel = next_element(output, channel, run)
                for slot in range(groups.slot_count):
                    moved = slot * taps * run
                    row = places, moved, lowest + moved, length
                    if not fill_slot(row, groups.pieces, register, starts, slots):
                        return 0
                    slots, starts = slots + slot_bytes, starts + starts_bytes
                number += 1
        return number

    return kernel


def _slot_filler(size: int, lane_size: int) -> Any:
    masks = Vector(f"int{8 * lane_size}", PIECE_BYTES // lane_size)
    words = masks.of("int32")
    # A mask names each byte of a lane's element, and has 0x80 where a byte is to be zero.
    each_byte, counting, zeros = (
        int.from_bytes(bytes(lane_bytes), "little", signed=True)
        for lane_bytes in (
            [1] * size + [0] * (lane_size - size),
            [*range(size)] + [0x80] * (lane_size - size),
            [0x80] * lane_size,
        )
    )

    @inline
    def take(wanted: Any, start: int, mask_address: int) -> Any:
        """Store the mask for the piece at `start`, and return what is still wanted."""
        is_inside = greater(splat(words, start + PIECE_BYTES), wanted)
        within = convert(add(wanted, splat(words, -start)), masks)
        indices = multiply_add(within, splat(masks, each_byte), splat(masks, counting))
        store(mask_address, 0, select(is_inside, indices, splat(masks, zeros)))
        return select(is_inside, splat(words, _TAKEN), wanted)

    part_lanes = words.lanes

    @inline
    def fill_slot(row: Any, pieces: int, register: int, starts: int, slot: int) -> bool:
        places, moved, lowest, length = row
        parts, window = register // PIECE_BYTES, min(lowest, length - register)
        for part in range(parts):
            wanted = add(load(words, places, part * part_lanes), splat(words, moved))
            mask = slot + part * PIECE_BYTES
            if not pieces:
                word = min(reduce_min(wanted) - window, register - PIECE_BYTES) >> 2
                wanted = take(wanted, window + 4 * word, mask)
                store(mask + register, 0, add(lane_numbers(_WORDS), splat(_WORDS, word)))
                store_integer(starts, part, window)
            start = 0
            for piece in range(pieces):
                if reduce_min(wanted) != _TAKEN:
                    start = min(reduce_min(wanted), length - PIECE_BYTES)
                wanted = take(wanted, start, mask + piece * register)
                store_integer(starts, piece * parts + part, start)
            if reduce_min(wanted) != _TAKEN:
                return False
        return True

    return fill_slot
