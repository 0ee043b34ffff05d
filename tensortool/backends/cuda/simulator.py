"""What `driver` offers, on Numba's CUDA simulator: host memory, and kernels run as Python."""

import contextlib
import ctypes
import functools
import math
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from tensortool.backends.cuda.kernels.grid import Kernel, spread
from tensortool.backends.cuda.views import Bytes, Strides
from tensortool.core.boxes import Shape
from tensortool.core.resources import ignore
from tensortool.core.spec import DType

# Each is a Python thread, so there are few; but enough that items do not run in order.
THREADS = 3
MEMORY_BYTES = 64 << 20
_POISONED_BYTES = 1 << 20

# Work is done by the time that it has been queued, so there is nothing to wait for.
wait = wait_for_device = ignore
on_device = beside_capture = contextlib.nullcontext


class Pointer:
    def __init__(self, address: int, dtype: DType) -> None:
        self.address, self.dtype = address, dtype

    def __getitem__(self, offset: int) -> Any:
        return self._element(offset)[0]

    def __setitem__(self, offset: int, value: Any) -> None:
        self._element(offset)[0] = value

    def _element(self, offset: int) -> NDArray[Any]:
        size = self.dtype.itemsize
        return _memory(self.address + int(offset) * size, size).view(self.dtype)


class DeviceArray:
    """Host memory that passes for a GPU array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.__cuda_array_interface__ = array.__array_interface__

    def copy_to_host(self) -> NDArray[Any]:
        return self.array.copy()


class Function:
    def __init__(self, kernel: Kernel, index: DType, _device: int) -> None:
        # A GPU does not warn of infinities or NaN.
        self._entry = cuda.jit(spread(np.errstate(all="ignore")(kernel.work)))
        self._dtypes, self._inputs = (index, *kernel.inputs, *kernel.outputs), len(kernel.inputs)

    def launch(self, _items: int, _stream: int, addresses: tuple[int, ...]) -> None:
        table, *rest = map(Pointer, addresses, self._dtypes)
        self._entry[1, THREADS](table, tuple(rest[: self._inputs]), tuple(rest[self._inputs :]))


load = functools.cache(Function)


def count_kernels() -> int:
    return load.cache_info().misses


def name() -> str:
    return "the CUDA simulator"


def current_device() -> int:
    return 0


def device_of(_address: int) -> int:
    return 0


def free_bytes() -> int:
    return MEMORY_BYTES


def empty(shape: Shape, strides: Strides, dtype: DType) -> DeviceArray:
    memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    # Fresh host memory is often zero, which would hide an output that no thread writes.
    memory[:_POISONED_BYTES] = 0xA5
    byte_strides = tuple(stride * dtype.itemsize for stride in strides)
    return DeviceArray(np.ndarray(shape, dtype, memory, strides=byte_strides))


def pinned(size: int) -> Bytes:
    return np.empty(size, np.uint8)


def new_stream() -> int:
    return 0


def is_capturing(_stream: int) -> bool:
    return False


def clear(address: int, size: int, _stream: int) -> None:
    _memory(address, size).fill(0)


def upload(array: Bytes, address: int, _stream: int) -> None:
    _memory(address, array.size)[:] = array


def download(address: int, array: Bytes, _stream: int) -> None:
    array[:] = _memory(address, array.size)


def _memory(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
