"""Tables that let a pass with few taps run along rows as they lie, by shuffling bytes.

A *group* is a register's worth of neighbouring outputs, and a *slot* is one tap of a group, or
one pair of taps in fixed point. Each 16-byte *part* of the register takes the samples of a slot
from 16 bytes of the row or, failing that, from two such *pieces*.
"""

from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.lower.tables import KernelTable
from tensortool.backends.cpu.records import PIECE_BYTES, Shuffles
from tensortool.plan.taps import Integers

# Measured: transposing costs about as much as this many shuffles for each register of results.
SHUFFLES_LIKE_A_TRANSPOSE = 4
# In a mask, this asks for a zero instead of a byte of the piece.
_ZERO = 0x80


class Shuffled(NamedTuple):
    slots: int
    pieces: int
    record: Shuffles
    arrays: tuple[np.ndarray, ...]


def shuffles_for(
    table: KernelTable,
    samples: Integers,
    outputs: Integers,
    run: int,
    size: int,
    register_bytes: int,
) -> Shuffled | None:
    """Build the tables for tiles with these ranges, if shuffling can and should do the pass.

    Elements are `size` bytes long, and there are `run` of them to a sample.
    """
    taps = table.taps
    is_paired, parts = taps.weight is not None, register_bytes // PIECE_BYTES
    # Fixed point widens each sample to 16 bits, and puts two taps side by side.
    lane_size, taps_per_slot = (2, 2) if is_paired else (size, 1)
    width, piece = register_bytes // (lane_size * taps_per_slot), PIECE_BYTES // size
    # Transposing costs the more, the more samples there are to an output; shuffling does not.
    affordable = SHUFFLES_LIKE_A_TRANSPOSE * max(table.in_length / table.out_length, 1)
    most_pieces = affordable * size / (table.most_taps * lane_size)
    if (
        most_pieces < 1
        or np.diff(outputs).min() * run < width
        or np.diff(samples).min() * run < piece
    ):
        return None

    first_groups, tile, start = _groups(outputs * run, width)
    output, channel = np.divmod(start + np.arange(width)[:, None], run)
    tap = np.arange(table.most_taps)[:, None, None]
    sample = (taps.first[output] + tap * taps.step).clip(0, table.in_length - 1)
    wanted = _by_part((sample - samples[tile, 0]) * run + channel, taps_per_slot, parts)
    covered = _cover(wanted, piece, (samples[:, 1] - samples[:, 0])[tile] * run)
    if covered is None or covered[0].shape[1] > most_pieces:
        return None
    starts, places = covered

    masks = _masks(places, size, lane_size)
    weights = np.empty(0)
    if taps.weight is not None:
        each_tap = np.broadcast_to(taps.weight, (table.out_length, table.most_taps))
        weights = _by_part(each_tap.T[:, output], taps_per_slot, parts)
    lookup = np.zeros(table.out_length, np.int64)
    lookup[outputs[:, 0]] = first_groups
    arrays = lookup, *(np.ascontiguousarray(each.T) for each in (starts * size, masks, weights))
    return Shuffled(wanted.shape[2], starts.shape[1], Shuffles(*map(address_of, arrays)), arrays)


def _groups(ranges: Integers, width: int) -> tuple[Integers, Integers, Integers]:
    """Return each tile's first group, and each group's tile and first element."""
    counts = -((ranges[:, 0] - ranges[:, 1]) // width)
    first_groups = counts.cumsum() - counts
    tile = np.repeat(np.arange(len(ranges)), counts)
    start = ranges[tile, 0] + (np.arange(len(tile)) - first_groups[tile]) * width
    # A tile's last group overlaps the one before it rather than pass the end.
    return first_groups, tile, np.minimum(start, ranges[tile, 1] - width)


def _by_part(table: np.ndarray, taps_per_slot: int, parts: int) -> np.ndarray:
    """Rearrange [tap, element, group] as [lane, part, slot, group]; NumPy likes groups last."""
    taps, width, groups = table.shape
    split = table.reshape(taps // taps_per_slot, taps_per_slot, parts, width // parts, groups)
    return split.transpose(3, 1, 2, 0, 4).reshape(-1, parts, taps // taps_per_slot, groups)


def _cover(wanted: Integers, piece: int, row_length: Integers) -> tuple[Integers, Integers] | None:
    """Return where each piece starts, and each lane's place in it, or -1 if in the other piece.

    The results have an axis for the pieces after that for the parts. No piece leaves its row.
    """
    lower = np.minimum(wanted.min(axis=0), row_length - piece)
    in_lower = wanted - lower
    is_beyond = in_lower >= piece
    if not is_beyond.any():
        return lower[:, None], in_lower[:, :, None]
    upper = np.maximum(wanted.max(axis=0) - piece + 1, 0)
    in_upper = wanted - upper
    if (is_beyond & (in_upper < 0)).any():
        return None
    places = np.where(is_beyond, -1, in_lower), np.where(is_beyond, in_upper, -1)
    return np.stack([lower, upper], axis=1), np.stack(places, axis=2)


def _masks(places: Integers, size: int, lane_size: int) -> np.ndarray:
    """Spell out each place as the bytes of its element, then zeros for the rest of the lane."""
    spelling = np.full((PIECE_BYTES // size + 1, lane_size), _ZERO, np.uint8)
    spelling[:-1, :size] = np.arange(PIECE_BYTES).reshape(-1, size)
    masks: np.ndarray = spelling.view(f"u{lane_size}")[:, 0][places]
    return masks
