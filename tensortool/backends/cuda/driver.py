"""Everything that is asked of a real GPU.

Memory comes from numba-cuda. All else goes straight to the driver, since Numba's launches and
context switches take many times as long as the driver's.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from cuda.bindings import driver as api
from numba import cuda

from tensortool.backends.cuda import compiler
from tensortool.backends.cuda.kernels.grid import Kernel
from tensortool.backends.cuda.views import Bytes, Strides
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType

BLOCK_THREADS = 256

is_available = cuda.is_available

_loading = threading.Lock()


class Function:
    """A kernel that is loaded on the current device. One thread at a time may launch it."""

    def __init__(self, kernel: Kernel, index: DType) -> None:
        entry, code = compiler.cubin(kernel, index, cuda.get_current_device().compute_capability)
        module = _checked(api.cuModuleLoadData(code))
        self._handle = _checked(api.cuModuleGetFunction(module, entry))
        count = 1 + len(kernel.inputs) + len(kernel.outputs)
        self._arguments = (ctypes.c_uint64 * count)()
        # The driver takes the address of each argument.
        self._places = ctypes.addressof(self._arguments) + 8 * np.arange(count, dtype=np.uint64)
        self._first_place = self._places.ctypes.data

    def launch(self, items: int, stream: int, addresses: tuple[int, ...]) -> None:
        self._arguments[:] = list(addresses)
        grid = -(-items // BLOCK_THREADS), 1, 1, BLOCK_THREADS, 1, 1
        _checked(api.cuLaunchKernel(self._handle, *grid, 0, stream, self._first_place, 0))


def load(kernel: Kernel, index: DType, device: int) -> Function:
    """Return a kernel for tables of type `index`. Threads that ask together share one compile."""
    with _loading:
        return _load(kernel, index, device)


def count_kernels() -> int:
    """Return how many kernels have been loaded so far."""
    return _load.cache_info().misses


def name() -> str:
    with on_device(current_device()):
        device = cuda.get_current_device()
        return "{} (sm_{}{})".format(os.fsdecode(device.name), *device.compute_capability)


def current_device() -> int:
    has_context = int(_checked(api.cuCtxGetCurrent()))
    return int(_checked(api.cuCtxGetDevice())) if has_context else 0


def device_of(address: int) -> int:
    attribute = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(api.cuPointerGetAttribute(attribute, address)))


class _Context:
    """A device's primary context. Numba's own switch to one would drop the caller's."""

    def __init__(self, device: int) -> None:
        self._handle = _checked(api.cuDevicePrimaryCtxRetain(_checked(api.cuDeviceGet(device))))

    def __enter__(self) -> None:
        _checked(api.cuCtxPushCurrent(self._handle))

    def __exit__(self, *_: object) -> None:
        _checked(api.cuCtxPopCurrent())


on_device = functools.cache(_Context)


def free_bytes() -> int:
    return int(cuda.current_context().get_memory_info().free)


def empty(shape: Shape, strides: Strides, dtype: DType) -> Any:
    return cuda.device_array(shape, dtype, tuple([stride * dtype.itemsize for stride in strides]))


def pinned(size: int) -> Bytes:
    """Return host memory that the GPU can copy to and from while the host goes on."""
    return cast(Bytes, cuda.pinned_array(size, np.uint8))


def new_stream() -> int:
    """Return a stream that does not wait for the default one."""
    return int(_checked(api.cuStreamCreate(api.CUstream_flags.CU_STREAM_NON_BLOCKING)))


def clear(address: int, size: int, stream: int) -> None:
    _checked(api.cuMemsetD8Async(address, 0, size, stream))


def upload(array: Bytes, address: int, stream: int) -> None:
    """Queue a copy. A pinned array must stay unchanged until that has run."""
    _checked(api.cuMemcpyHtoDAsync(address, array.ctypes.data, array.size, stream))


def download(address: int, array: Bytes, stream: int) -> None:
    _checked(api.cuMemcpyDtoHAsync(array.ctypes.data, address, array.size, stream))


def wait(stream: int) -> None:
    _checked(api.cuStreamSynchronize(stream))


def wait_for_device() -> None:
    _checked(api.cuCtxSynchronize())


def is_capturing(stream: int) -> bool:
    """Tell whether a stream's work is being recorded as a CUDA graph. The default's never is."""
    return bool(stream and _checked(api.cuStreamIsCapturing(stream)))


@contextlib.contextmanager
def beside_capture() -> Iterator[None]:
    """Let this thread allocate, and wait for streams of its own, while a graph is captured."""
    relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    earlier = _checked(api.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        _checked(api.cuThreadExchangeStreamCaptureMode(earlier))


@functools.cache
def _load(kernel: Kernel, index: DType, _device: int) -> Function:
    return Function(kernel, index)


def _checked(returned: tuple[Any, ...]) -> Any:
    """Return the value, if any, that follows a driver call's status."""
    if returned[0]:
        raise RuntimeError(returned[0].name)
    return returned[-1]
