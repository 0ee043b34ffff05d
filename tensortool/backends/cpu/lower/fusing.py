"""Finding one kernel for a pass along rows and a pass down them, so that nothing lies between."""

import numpy as np

from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.lower.groups import in_groups
from tensortool.backends.cpu.lower.passes import LoweredPass
from tensortool.backends.cpu.lower.tables import KernelTable, OwnTable
from tensortool.backends.cpu.lower.tile_pass import KernelChoice, TilePass
from tensortool.backends.cpu.records import LANES, MOST_DOWN_TAPS
from tensortool.plan.passes import Arithmetic

# The kernel that halves is compiled for each number of channels up to this.
MOST_HALVED_CHANNELS = 4


def fuse(first: TilePass, second: TilePass, is_tuned: bool) -> tuple[TilePass, KernelChoice] | None:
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
    is_small = dtype == both.target.dtype and dtype.char in "BHh"
    if not (
        is_small
        and both.run <= MOST_HALVED_CHANNELS
        and _averages_pairs(table)
        and _averages_pairs(down.table)
    ):
        return None
    kernel = loader.address("halving.means", dtype.name, both.run, arithmetic is Arithmetic.FIXED)
    # It reads no table, but suits only this one.
    return KernelChoice(kernel, table=OwnTable(table.record))


def _averages_pairs(table: KernelTable) -> bool:
    """Tell whether each output is the mean of the next two samples."""
    first, _, weight, step, shift = table.taps
    if weight is None or not (table.fewest_taps == table.most_taps == 2 and table.is_inside):
        return False
    are_even = step == 1 and np.array_equal(first, np.arange(0, 2 * table.out_length, 2))
    return are_even and bool((weight[:, :2] == 2**shift / 2).all())
