"""A sampler's taps as the kernels take them, built by `kernels.tables` where that can be done."""

import array
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.compile import loader
from tensortool.plan.fixed_point import FixedPoint
from tensortool.plan.formulas import Formula, Formulated
from tensortool.plan.taps import Floats, Integers, Sampler, Taps, uncropped

# A formula is evaluated for this many outputs at a time.
OUTPUTS_AT_ONCE = 8


class _Evaluated(NamedTuple):
    # Each output's first tap, and then each output's count.
    columns: Integers
    # Shape (taps, outputs).
    weights: Floats
    most_taps: int
    largest_weight: float


def kernel_taps(sampler: Sampler) -> Taps:
    """Return the taps of all outputs. In fixed point they all have one even number of them."""
    whole, in_start, out_start = uncropped(sampler)
    if type(whole) is FixedPoint:
        # The scale depends on all weights of the axis, which for a band of a long one are too many.
        formula = _compilable(whole.exact) if whole is sampler or whole.is_short else None
        if formula is None:
            return _from_numpy(sampler)
        exact = _evaluate(formula, 0, whole.out_length, in_start)
        shift = whole.shift_for(exact.largest_weight)
        return _in_pairs(sampler, exact, out_start, shift, whole.dtype)
    formula = _compilable(whole) if sampler.out_length >= OUTPUTS_AT_ONCE else None
    if formula is None:
        return sampler.taps(0, sampler.out_length)
    columns, weights, most, _ = _evaluate(formula, out_start, sampler.out_length, in_start)
    return Taps(columns[0], columns[1], weights[:most].T)


def _compilable(sampler: Sampler) -> Formula | None:
    """Lanczos needs a sine, which a kernel has no library to take from."""
    if type(sampler) is not Formulated or sampler.out_length < OUTPUTS_AT_ONCE:
        return None
    return None if sampler.formula.mode == "lanczos" else sampler.formula


def _evaluate(formula: Formula, start: int, outputs: int, origin: int) -> _Evaluated:
    reach, numbers = formula.reach, array.array("d", formula.numbers)
    columns, weights = np.empty((2, outputs), np.int64), np.empty((reach, outputs), formula.real)
    largest = array.array("d", bytes(8 * OUTPUTS_AT_ONCE))
    kernel = loader.function(8, "tables.evaluate", OUTPUTS_AT_ONCE, *formula.options)
    results = address_of(columns), address_of(weights), largest.buffer_info()[0]
    most = kernel(numbers.buffer_info()[0], start, outputs, reach, origin, *results)
    return _Evaluated(columns, weights, most, max(largest))


def _from_numpy(sampler: Sampler) -> Taps:
    first, count, weight, _, shift = sampler.taps(0, sampler.out_length)
    assert weight is not None
    weights = np.multiply(weight.T, 2.0**-shift, dtype=np.float64, order="C")
    exact = _Evaluated(np.array([first, count]), weights, int(count.max()), 0.0)
    return _in_pairs(sampler, exact, 0, shift, weight.dtype.name)


def _in_pairs(sampler: Sampler, exact: _Evaluated, start: int, shift: int, dtype: str) -> Taps:
    """Round the rows from `start` on, and pad them so that the loop over taps is predictable."""
    columns, weights, most, _ = exact
    outputs, width, stride = sampler.out_length, most + most % 2, weights.shape[1]
    weight, firsts = np.empty((outputs, width), dtype), address_of(columns) + 8 * start
    given = firsts, firsts + 8 * stride, address_of(weights) + 8 * start, stride
    kernel = loader.function(9, "tables.in_pairs", dtype)
    kernel(*given, outputs, sampler.in_length, shift, width, address_of(weight))
    rows = slice(start, start + outputs)
    return Taps(columns[0, rows], columns[1, rows], weight, 1, shift)
