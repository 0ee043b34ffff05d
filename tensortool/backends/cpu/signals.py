"""Resizing a few long rows without tables, which would cost far more than the arithmetic."""

import array
import ctypes
import itertools
import math

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.compile import loader, target
from tensortool.backends.cpu.records import LANES, Signal
from tensortool.plan.formulas import Formulated, Interpolation
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.taps import uncropped
from tensortool.system.threads import for_each, workers_for

# Shorter tables are kept for the next call, and more rows repay theirs.
FEWEST_OUTPUTS = 1 << 15
MOST_ROWS = 16
# The kernel reads every sample, which beyond this step costs more than a table.
WIDEST_STEP = 32
# A thread takes about this many elements at a time.
PIECE = 1 << 17

# Not `loader.function`, which would compile for this processor while rehearsing for another.
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def fill_signals(plan: Plan, source: np.ndarray, result: np.ndarray, threads: int | None) -> bool:
    """Run the plan if it is one linear pass along such rows, and return whether it was."""
    axis, sampler, _ = plan.passes[0]
    if sampler.out_length < FEWEST_OUTPUTS:
        return False
    whole, in_start, out_start = uncropped(sampler)
    formula = whole.formula if isinstance(whole, Formulated) else None
    is_linear = isinstance(formula, Interpolation) and formula.mode == "linear"
    if not (formula and is_linear and _suits(plan, source, result)):
        return False
    types = plan.in_dtype.name, plan.work_dtype.name, plan.out_dtype.name
    lanes = target.current().register_bytes // plan.work_dtype.itemsize
    kernel = _Kernel(loader.address("signal.linear", *types, lanes, *formula.options))
    channels = math.prod(plan.in_shape[axis + 1 :])
    numbers = in_start, out_start, *formula.numbers
    rule, elements = array.array("d", numbers), sampler.out_length * channels
    count = max(elements // PIECE, 1)

    def fill(piece: tuple[tuple[int, ...], int]) -> None:
        row, number = piece
        arrays = address_of(source[row]), address_of(result[row])
        bounds = elements * number // count, elements * (number + 1) // count
        signal = Signal(*arrays, sampler.in_length, channels, *bounds, rule.buffer_info()[0])
        record = array.array("q", signal)
        kernel(record.buffer_info()[0])

    pieces = itertools.product(np.ndindex(plan.in_shape[:axis]), range(count))
    for_each(fill, pieces, workers_for(plan.in_bytes + plan.out_bytes, threads))
    return True


def _suits(plan: Plan, source: np.ndarray, result: np.ndarray) -> bool:
    axis, sampler, _ = plan.passes[0]
    rows = source[(0,) * axis], result[(0,) * axis]
    return (
        (plan.arithmetic, len(plan.passes)) == (Arithmetic.FLOAT, 1)
        and math.prod(plan.in_shape[:axis]) <= MOST_ROWS
        and math.prod(plan.in_shape[axis + 1 :]) < LANES
        and LANES <= sampler.in_length <= WIDEST_STEP * sampler.out_length
        # A place in a row has to fit 32 bits.
        and all(row.flags.c_contiguous and row.size < 2**30 for row in rows)
        and source.dtype.isnative
        and target.current().shuffles_bytes
    )
