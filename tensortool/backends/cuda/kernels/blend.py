"""Float filters: fused multiply-adds in tap order, rounded once to the output type."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensortool.backends.cuda.grid import Kernel
from tensortool.backends.cuda.kernels.columns import Form
from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.kernels.sums import Rule, summing
from tensortool.backends.cuda.kernels.walk import Axis
from tensortool.core.spec import DType


@functools.cache
def blend(form: Form, source: DType, work: DType, target: DType) -> Kernel:
    real = work.type

    @gpu.inline
    def start(axis: Axis) -> Any:
        # Unlike 0.0, this leaves the sign of a zero product as it is.
        return real(-0.0)

    to_output = conversion(work, target)
    rule = Rule(real, start, gpu.multiply_add, _unrounded, to_output, ignores_zeros=False)
    return Kernel(summing(rule, form), (source, work), (target,))


@gpu.inline
def _unrounded(total: Any, axis: Axis) -> Any:
    return total


def conversion(work: DType, target: DType) -> Callable[[Any], Any]:
    real, output = work.type, target.type
    if target.kind == "f":
        return gpu.inline(lambda value: output(value))
    lowest, highest = output(np.iinfo(target).min), output(np.iinfo(target).max)
    # The float may lie just above the integer, so a value that reaches it is not converted.
    floor, ceiling, round_to_even = real(lowest), real(highest), gpu.ROUND_TO_EVEN[real]

    @gpu.inline
    def saturate(value: Any) -> Any:
        if value != value:
            return output(0)
        if value >= ceiling:
            return highest
        return output(round_to_even(max(value, floor)))

    return saturate
