"""Whether a float pass along rows can be made by `kernels.permuted`, and should."""

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.lower.passes import LoweredPass
from tensortool.plan.passes import Arithmetic

# Permuting beats transposing up to this many taps for each lane that a group fills.
MOST_TAPS_A_LANE = 1


def window_registers(lowered: LoweredPass, run: int, lane_size: int) -> int:
    """Return how long a group's window is to be, or 0 for another kernel."""
    table, level = lowered.table, target.current()
    if lowered.arithmetic is not Arithmetic.FLOAT or not level.shuffles_bytes:
        return 0
    lanes, step = level.register_bytes // lane_size, table.in_length / table.out_length

    def filled(window: int) -> int:
        further_samples = window // run - table.most_taps
        return 0 if further_samples < 0 else min(run * (1 + int(further_samples / step)), lanes)

    if table.most_taps > MOST_TAPS_A_LANE * filled(2 * lanes):
        return 0
    return 1 if step <= 1 and filled(lanes) == lanes else 2
