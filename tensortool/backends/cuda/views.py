"""GPU memory as the kernels see it: an address, a shape and strides."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError

# In elements, and of any sign.
Strides = tuple[int, ...]


class View(NamedTuple):
    # Of the first element.
    address: int
    shape: Shape
    strides: Strides
    dtype: DType
    # The array whose memory this is, which lives as long as the view does.
    owner: Any

    @classmethod
    def of(cls, array: Any) -> "View":
        interface = array.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        address, byte_strides = interface["data"][0], interface.get("strides")
        if not dtype.isnative or interface.get("mask") is not None:
            raise DTypeError("a GPU array must have the native byte order and no mask")
        if any(number % dtype.itemsize for number in (address, *(byte_strides or ()))):
            raise DTypeError("the GPU array's elements are not aligned", hint="pass a copy")
        if byte_strides is None:
            return cls(address, shape, dense_strides(shape), dtype, array)
        return cls(address, shape, tuple(s // dtype.itemsize for s in byte_strides), dtype, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def crop(self, box: Box) -> "View":
        offset = sum(side.start * stride for side, stride in zip(box, self.strides, strict=True))
        address = self.address + offset * self.dtype.itemsize
        return self._replace(address=address, shape=box_shape(box))

    def transposed(self, order: tuple[int, ...]) -> "View":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def reshaped(self, shape: Shape) -> "View":
        """Only for a view in C order."""
        return self._replace(shape=shape, strides=dense_strides(shape))

    def addresses(self) -> range:
        """Return the run of bytes that holds every element."""
        offsets, itemsize = extent(self.shape, self.strides), self.dtype.itemsize
        return range(
            self.address + offsets.start * itemsize, self.address + offsets.stop * itemsize
        )

    def overlaps(self, other: "View") -> bool:
        ours, theirs = self.addresses(), other.addresses()
        return ours.start < theirs.stop and theirs.start < ours.stop


def extent(shape: Shape, strides: Strides) -> range:
    """Return the run of offsets that holds every element."""
    if 0 in shape:
        return range(0)
    ends = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return range(sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1)


def dense_strides(shape: Shape, like: Strides | None = None) -> Strides:
    """Lay out `shape` without gaps, with its axes in the memory order of `like`, or in C order.

    Keeping the input's order lets reads and writes both be coalesced, as with channels last.
    """
    order = list(range(len(shape)))
    if like is not None and 0 not in like:
        order.sort(key=lambda axis: -abs(like[axis]))
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)
