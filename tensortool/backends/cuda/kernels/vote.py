"""Votes among labels. Each output holds its centre's label, and is corrected if that loses.

A thread has no room for a table, so it scans its window once for each label there, smallest
first. Nearly all windows are settled by the first scan, which finds half the weight at the centre.
"""

import functools
from typing import Any

import numpy as np

from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.kernels.grid import (
    Axes,
    Kernel,
    Place,
    Pointer,
    Pointers,
    along,
    divide,
    each_output,
    sample_offset,
)
from tensortool.core.spec import DType
from tensortool.plan.centres import TIE

WEIGHT = np.dtype(np.float64)


@functools.cache
def vote(depth: int, dtype: DType, nodata: int | None) -> Kernel:
    dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    lowest, has_nodata = dtype.type(np.iinfo(dtype).min), nodata is not None
    hole = dtype.type(nodata or 0)

    @gpu.inline
    def scan(table: Pointer, axes: Axes, place: Place, inputs: Pointers, label: Any) -> Any:
        """Return a label's weight, and the next larger label, or the same if there is none."""
        taps = type(place.source)(1)
        for level in range(depth):
            taps = type(taps)(taps * table[axes[level].count_at + place.rows[level]])
        total, following = 0.0, label
        for number in range(taps):
            offset, weight, rest = place.source, 1.0, type(taps)(number)
            for level in range(depth):
                axis, row = axes[level], place.rows[level]
                rest, tap = divide(rest, table[axis.count_at + row])
                sample = along(table[axis.first_at + row], tap, axis.step)
                offset = sample_offset(offset, axis, sample)
                weight *= inputs[1][along(axis.weight_at + row, tap, axis.weight_stride)]
            found = inputs[0][offset]
            if found == label:
                total += weight
            elif found > label and (following == label or found < following):
                following = found
        return (0.0 if has_nodata and label == hole else total), following

    def count(
        table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers
    ) -> None:
        centre = outputs[0][place.target]
        at_centre, _ = scan(table, axes, place, inputs, centre)
        if at_centre >= (1 - TIE) / 2:
            return
        best, most, label = centre, 0.0, lowest
        while True:
            total, following = scan(table, axes, place, inputs, label)
            if total > most + TIE:
                best, most = label, total
            if following == label:
                break
            label = following
        if most > at_centre + TIE:
            outputs[0][place.target] = best

    return Kernel(each_output(count), (dtype, WEIGHT), (dtype,))
