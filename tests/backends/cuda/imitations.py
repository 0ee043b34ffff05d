"""PyTorch's and CuPy's arrays for the simulator and the stand-in, whose memory is the host's."""

import contextlib
import ctypes
import math
from types import SimpleNamespace

import numpy as np
import torch

from tensortool.backends.cuda.runtime import runtime
from tests.backends.cuda.arrays import default_queue


def new_stream():
    with default_queue():
        handle = runtime.new_stream()
    return SimpleNamespace(cuda_stream=handle, ptr=handle)


def device_memory(size):
    with default_queue() as queue:
        view = queue.empty((size,), np.dtype(np.uint8))
    memory = (ctypes.c_uint8 * size).from_address(view.address)
    memory.view, memory.ptr = view, view.address
    return memory


class CudaTensor(torch.Tensor):
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def get_device(self):
        return 0

    def new_empty_strided(self, shape, strides, dtype):
        flat = torch.frombuffer(device_memory(math.prod(shape) * dtype.itemsize), dtype=dtype)
        return flat.as_strided(shape, strides).as_subclass(CudaTensor)


def tensor(x):
    x = torch.as_tensor(x)
    return CudaTensor.new_empty_strided(None, x.shape, x.stride(), x.dtype).copy_(x)


class CupyDevice(contextlib.nullcontext):
    id = 0


class CupyArray(np.ndarray):
    device = CupyDevice()
    __cuda_array_interface__ = np.ndarray.__array_interface__

    def __new__(cls, shape, dtype, memptr, strides):
        return super().__new__(cls, shape, dtype, memptr, strides=strides)


def cupy(stream):
    """Imitate the module, with this stream current."""

    def empty(shape, dtype):
        return SimpleNamespace(data=device_memory(math.prod(shape) * dtype.itemsize))

    cuda = SimpleNamespace(get_current_stream=lambda: stream)
    return SimpleNamespace(ndarray=CupyArray, empty=empty, cuda=cuda)


def cupy_array(x):
    array = CupyArray(x.shape, x.dtype, device_memory(x.nbytes), x.strides)
    array[...] = x
    return array
