"""Steps of `prepare` that have a few numbers for each channel. Those are one pass's weights."""

import functools

import numpy as np

from tensortool.backends.cuda.grid import Kernel, Pointer, Pointers
from tensortool.backends.cuda.kernels.walk import Axes, Place, along, each_output
from tensortool.core.spec import DType

FLOAT32 = np.dtype(np.float32)


@functools.cache
def standardize(dtype: DType) -> Kernel:
    """The numbers are the full intensity, the mean and the deviation."""

    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        axis, channel, numbers = axes[0], place.rows[0], inputs[1]
        value = np.float32(inputs[0][along(place.source, channel, axis.stride)]) / numbers[channel]
        value -= numbers[along(channel, 1, axis.weight_stride)]
        outputs[0][place.target] = value / numbers[along(channel, 2, axis.weight_stride)]

    return Kernel(each_output(work), (dtype, FLOAT32), (FLOAT32,))


@functools.cache
def fill(dtype: DType) -> Kernel:
    def work(table: Pointer, axes: Axes, place: Place, inputs: Pointers, outputs: Pointers) -> None:
        outputs[0][place.target] = inputs[0][place.rows[0]]

    stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    return Kernel(each_output(work), (stored,), (stored,))
