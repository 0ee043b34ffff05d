"""Building the table that `shuffled` reads."""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.permute_tables import element_at, next_element
from tensortool.backends.cpu.kernels.sweep import Kernel, sample_in, tile_range
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    greater,
    lane_numbers,
    multiply_add,
    reduce_min,
    select,
    splat,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_record,
    local_memory,
    store,
    store_integer,
)
from tensortool.backends.cpu.records import FIELD_BYTES, PIECE_BYTES, Grouping, Groups

_WORD, _WORDS = Vector("int32", 1), Vector("int32", PIECE_BYTES // 4)
# Beyond any place in a row.
_TAKEN = 2**31 - 1
# For each lane of a group, the place in bytes of its first tap.
_places = local_memory(4 * 64)


def build(size: int, halves: int) -> Kernel:
    """Make the kernel that fills a `Groups`, and returns whether its `pieces` were enough.

    It serves picks of elements of `size` bytes, or uint8 with weights in one or two `halves`.
    """
    # Fixed point widens each sample to 16 bits, and puts two taps side by side.
    lane_size, taps = (2, 2) if halves else (size, 1)
    fill_slot = _slot_filler(size, lane_size)

    def kernel(address: int) -> int:
        job, places = load_record(Grouping, address, 0), _places()
        table, groups, run = job.table, load_record(Groups, job.groups, 0), job.run
        lanes, register = job.register_bytes // (lane_size * taps), job.register_bytes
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
        return 1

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
