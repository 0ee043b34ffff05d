"""Everything that is asked of numba-cuda and of a real GPU.

Kernels take bare pointers and have their signatures declared, which spares every launch
Numba's typing of its arguments and its unpacking of arrays.
"""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numpy as np
from numba import cuda
from numba.cuda import libdevice, types
from numba.cuda.cudadrv.driver import device_memset
from numba.cuda.np.numpy_support import carray, from_dtype
from numpy.typing import NDArray

from tensortool.backends.cuda.grid import Kernel, spread
from tensortool.backends.cuda.views import Strides, View
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK_THREADS = 256
# Numba warns of a smaller grid. Surplus threads return at once.
LEAST_BLOCKS = 128

# numba-cuda compiles nothing without this alias, which NumPy 2.5 dropped.
vars(np).setdefault("row_stack", np.vstack)

is_available = cuda.is_available
ROUND_TO_EVEN = {np.float32: libdevice.rintf, np.float64: libdevice.rint}


def inline(function: Function) -> Function:
    """Make a function callable from kernels."""
    return cast(Function, cuda.jit(device=True, forceinline=True, lto=False)(function))


@inline
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return cuda.fma(a, b, c)


@inline
def atomic_max(pointer: Any, offset: Any, value: Any) -> None:
    cuda.atomic.max(carray(pointer, offset + 1), offset, value)


def signature(kernel: Kernel, index: DType) -> Any:
    def pointers(dtypes: tuple[DType, ...]) -> Any:
        return types.Tuple([types.CPointer(from_dtype(dtype)) for dtype in dtypes])

    table = types.CPointer(from_dtype(index))
    return types.void(table, pointers(kernel.inputs), pointers(kernel.outputs))


@functools.cache
def load(kernel: Kernel, index: DType, _device: int) -> Any:
    """Compile a kernel for the current device, for tables of type `index`."""
    # With nothing to link, link-time optimisation would only make the code differ from the
    # code that the tests inspect.
    return cuda.jit(signature(kernel, index), lto=False)(spread(kernel.work))


def pointer(view: View, _dtype: DType) -> Any:
    return view.address


def launch(loaded: Any, items: int, stream: int, *arguments: Any) -> None:
    blocks = max(-(-items // BLOCK_THREADS), LEAST_BLOCKS)
    loaded[blocks, BLOCK_THREADS, _stream(stream)](*arguments)


def name() -> str:
    device = cuda.get_current_device()
    return "{} (sm_{}{})".format(os.fsdecode(device.name), *device.compute_capability)


def current_device() -> int:
    return int(cuda.get_current_device().id)


def on_device(device: int) -> AbstractContextManager[Any]:
    return cast(AbstractContextManager[Any], cuda.gpus[device])


def free_bytes() -> int:
    return int(cuda.current_context().get_memory_info().free)


def empty(shape: Shape, strides: Strides, dtype: DType) -> Any:
    return cuda.device_array(shape, dtype, tuple(stride * dtype.itemsize for stride in strides))


def clear(view: View, stream: int) -> None:
    """Zero a view without gaps."""
    device_memset(_bytes(view), 0, len(view.addresses()), _stream(stream))


def upload(array: NDArray[np.uint8], view: View, stream: int) -> None:
    _bytes(view).copy_to_device(array, _stream(stream))
    wait(stream)


def download(view: View, array: NDArray[np.uint8], stream: int) -> None:
    _bytes(view).copy_to_host(array, _stream(stream))
    wait(stream)


def wait(stream: int) -> None:
    _stream(stream).synchronize()


def _bytes(view: View) -> Any:
    shape, data = (len(view.addresses()),), (view.address, False)
    interface = {"version": 3, "shape": shape, "typestr": "|u1", "data": data}
    return cuda.from_cuda_array_interface(interface, view.owner)


@functools.lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    """Numba keeps a launch configuration for each stream object, so the objects are reused."""
    return cuda.external_stream(handle)
