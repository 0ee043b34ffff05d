"""What `driver` offers, on Numba's CUDA simulator: host memory, and kernels run as Python."""

import contextlib
import ctypes
import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import cuda
from numba.extending import intrinsic
from numpy.typing import NDArray

from tensortool.backends.cuda.grid import Kernel, spread
from tensortool.backends.cuda.views import Strides, View, extent
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType

# Each is a Python thread, so there are few; but enough that items do not run in order.
THREADS = 3
ROUND_TO_EVEN = {np.float32: np.rint, np.float64: np.rint}

# The simulator runs one kernel at a time.
_launching = threading.Lock()
_updating = threading.Lock()


class Pointer:
    """A pointer that refuses to leave its view, where a GPU would read or write at random."""

    def __init__(self, view: View, dtype: DType) -> None:
        self.memory = _bytes(view).view(dtype)
        self.lowest = extent(view.shape, view.strides).start

    def __getitem__(self, offset: int) -> Any:
        return self.memory[self._position(offset)]

    def __setitem__(self, offset: int, value: Any) -> None:
        self.memory[self._position(offset)] = value

    def _position(self, offset: int) -> int:
        if offset < self.lowest:
            raise IndexError(f"offset {offset} lies before the array")
        return int(offset) - self.lowest


class DeviceArray:
    """Host memory that passes for a GPU array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.__cuda_array_interface__ = array.__array_interface__

    def copy_to_host(self) -> NDArray[Any]:
        return self.array.copy()


def _fused_multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return c(a, b, c), lambda _target, builder, _signature, arguments: builder.fma(*arguments)


_fma = intrinsic(_fused_multiply_add)
_compiled_fma = numba.njit(lambda a, b, c: _fma(a, b, c))


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Round once, as a GPU does and NumPy does not."""
    return type(c)(_compiled_fma(a, b, c))


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def atomic_max(pointer: Pointer, offset: int, value: Any) -> None:
    with _updating:
        pointer[offset] = max(pointer[offset], value)


@functools.cache
def load(kernel: Kernel, _index: DType, _device: int) -> Any:
    # A GPU does not warn of infinities or NaN.
    return cuda.jit(spread(np.errstate(all="ignore")(kernel.work)))


pointer = Pointer


def launch(loaded: Any, _items: int, _stream: int, *arguments: Any) -> None:
    with _launching:
        loaded[1, THREADS](*arguments)


def name() -> str:
    return "the CUDA simulator"


def current_device() -> int:
    return 0


on_device = contextlib.nullcontext


def free_bytes() -> int:
    return sys.maxsize


def empty(shape: Shape, strides: Strides, dtype: DType) -> DeviceArray:
    # Fresh host memory is often zero, which would hide an output that no thread writes.
    memory = np.full(math.prod(shape) * dtype.itemsize, 0xA5, np.uint8)
    byte_strides = tuple(stride * dtype.itemsize for stride in strides)
    return DeviceArray(np.ndarray(shape, dtype, memory, strides=byte_strides))


def clear(view: View, _stream: int) -> None:
    _bytes(view).fill(0)


def upload(array: NDArray[np.uint8], view: View, _stream: int) -> None:
    _bytes(view)[:] = array


def download(view: View, array: NDArray[np.uint8], _stream: int) -> None:
    array[:] = _bytes(view)


def wait(_stream: int) -> None:
    """Simulated kernels have finished when their launch returns."""


def _bytes(view: View) -> NDArray[np.uint8]:
    addresses = view.addresses()
    memory = (ctypes.c_uint8 * len(addresses)).from_address(addresses.start)
    return np.frombuffer(memoryview(memory), np.uint8)
