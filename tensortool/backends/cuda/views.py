"""GPU memory as the kernels see it: an address, a shape and strides."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError

# In elements, and of any sign.
Strides = tuple[int, ...]
# A run of host memory.
Bytes = NDArray[np.uint8]

BYTE = np.dtype(np.uint8)
# That of the driver's allocations, which arrays that share one keep.
ALIGNMENT = 256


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
        if math.gcd(address, *(byte_strides or ())) % dtype.itemsize:
            raise DTypeError("the GPU array's elements are not aligned", hint="pass a copy")
        if byte_strides is None:
            return cls(address, shape, dense_strides(shape), dtype, array)
        return cls(address, shape, tuple([s // dtype.itemsize for s in byte_strides]), dtype, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def crop(self, box: Box) -> "View":
        address = self.address + offset_of(box, self.strides) * self.dtype.itemsize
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

    def may_repeat(self) -> bool:
        """Tell whether two elements may have one address, as those of a broadcast array do."""
        reach = 1
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride < reach:
                return 0 not in self.shape
            reach += (length - 1) * stride
        return False

    def overlaps(self, other: "View") -> bool:
        ours, theirs = self.addresses(), other.addresses()
        return ours.start < theirs.stop and theirs.start < ours.stop


class BareArray:
    """A view with just what the steps ask of an array: a shape, a type, and views of it."""

    def __init__(self, view: View, stream: int | None = None, queue: Any = None) -> None:
        self.view, self.stream = view, stream
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, len(view.shape)
        # The queue whose memory this is, if the array is not a caller's.
        self.queue = queue

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.view.address, False),
            "shape": self.shape,
            "strides": tuple(stride * self.dtype.itemsize for stride in self.view.strides),
            "typestr": self.dtype.str,
            "stream": self.stream,
        }

    def __getitem__(self, index: tuple[Any, ...]) -> "BareArray":
        """Take slices and positions along the first axes. A final ellipsis changes nothing."""
        entries = [*(each for each in index if each is not ...), *[slice(None)] * self.ndim]
        address, shape, strides = self.view.address, [], []
        for entry, length, stride in zip(entries, self.shape, self.view.strides, strict=False):
            taken = range(length)[entry]
            if isinstance(taken, range):
                shape.append(len(taken))
                strides.append(stride * taken.step)
            first = taken.start if isinstance(taken, range) else taken
            address += first * stride * self.dtype.itemsize
        return self._like(View(address, tuple(shape), tuple(strides), self.dtype, self))

    def transpose(self, order: tuple[int, ...]) -> "BareArray":
        return self._like(self.view.transposed(order))

    def reshape(self, shape: Shape) -> "BareArray":
        if self.view.strides == dense_strides(self.shape):
            return self._like(self.view.reshaped(shape))
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise DTypeError("this GPU array is not in C order", hint="reshape a contiguous copy")
        kept = (s for n, s in zip(self.shape, self.view.strides, strict=True) if n != 1)
        strides = tuple(1 if length == 1 else next(kept) for length in shape)
        return self._like(self.view._replace(shape=shape, strides=strides))

    def broadcast_to(self, shape: Shape) -> "BareArray":
        strides = tuple(s * (n != 1) for n, s in zip(self.shape, self.view.strides, strict=True))
        return self._like(self.view._replace(shape=shape, strides=strides))

    def _like(self, view: View) -> "BareArray":
        return BareArray(view._replace(owner=self), self.stream, self.queue)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def as_bytes(array: NDArray[Any]) -> Bytes:
    """View an array that is in C order."""
    return np.asarray(array).reshape(-1).view(BYTE)


def offset_of(box: Box, strides: Strides) -> int:
    return sum(side.start * stride for side, stride in zip(box, strides, strict=True))


def extent(shape: Shape, strides: Strides) -> range:
    """Return the run of offsets that holds every element."""
    if 0 in shape:
        return range(0)
    ends = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return range(sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1)


@functools.lru_cache(maxsize=1024)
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
