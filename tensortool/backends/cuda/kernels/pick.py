"""Nearest modes and plain copies: each output is one sample, bit for bit."""

import functools
from typing import Any

from tensortool.backends.cuda.grid import Kernel, Pointer, Pointers, bits
from tensortool.backends.cuda.kernels.columns import Filter, Form, columns
from tensortool.backends.cuda.kernels.intrinsics import gpu
from tensortool.backends.cuda.kernels.walk import Axes, Axis, Integer, Place, each_output
from tensortool.core.spec import DType


def pick(form: Form, dtype: DType) -> Kernel:
    return _pick(form, bits(dtype))


@functools.cache
def _pick(form: Form, dtype: DType) -> Kernel:
    how = Filter(dtype.type, _no_weights, _only_tap, _unchanged)
    return Kernel(columns(how, form) if form.depth else each_output(_copy), (dtype,), (dtype,))


def _copy(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
    outputs[0][place.target] = inputs[0][place.source]


@gpu.inline
def _no_weights(axis: Axis, row: Integer, table: Pointer, inputs: Pointers) -> int:
    return 0


@gpu.inline
def _only_tap(values: tuple[Any, ...], weights: int, axis: Axis) -> Any:
    return values[0]


@gpu.inline
def _unchanged(value: Any) -> Any:
    return value
