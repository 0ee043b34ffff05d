"""Where work is queued: the device, the stream and the allocator of an array's own library."""

import functools
import sys
from typing import Any, Self

import numpy as np

from tensortool.backends.cuda.detection import gpu_dtype
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BareArray, Strides, View, as_bytes, dense_strides
from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, DType
from tensortool.errors import DTypeError, OptionError

DEFAULT_STREAM = 0


class Queue:
    """For GPU arrays of a library that only the array interface describes."""

    def __init__(self, device: int, stream: int = DEFAULT_STREAM, sample: Any = None) -> None:
        self.device, self.stream = device, stream
        # An array of the library, which new ones are made like.
        self.sample = sample

    def __enter__(self) -> Self:
        """Begin a call, with the queue's device current."""
        runtime.on_device(self.device).__enter__()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                self.finish()
        finally:
            runtime.on_device(self.device).__exit__(None, None, None)

    def read(self, array: Any) -> View:
        """View the array that the queue was made for."""
        return View.of(array)

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        """Return a new array and its address."""
        array = runtime.empty(shape, strides, dtype)
        return array, array.__cuda_array_interface__["data"][0]

    def finish(self) -> None:
        """End a call by waiting, since the owner may reuse memory without regard to the stream."""
        runtime.wait(self.stream)

    def empty(self, shape: Shape, dtype: DType, strides: Strides | None = None) -> View:
        strides = strides or dense_strides(shape)
        array, address = self.allocate(shape, strides, dtype)
        return View(address, shape, strides, dtype, array)

    def zeros(self, shape: Shape, dtype: DType) -> View:
        view = self.empty(shape, dtype)
        if view.size:
            runtime.clear(view.address, view.size * dtype.itemsize, self.stream)
        return view

    def upload(self, array: Array) -> View:
        view = self.empty(array.shape, array.dtype.newbyteorder("="))
        if view.size:
            contiguous = np.ascontiguousarray(array, view.dtype)
            runtime.upload(as_bytes(contiguous), view.address, self.stream)
            runtime.wait(self.stream)
        return view

    def download(self, view: View, out: Array | None = None) -> Array:
        """Copy a view in C order to the host."""
        if out is None:
            out = np.empty(view.shape, view.dtype)
        if not (out.flags.c_contiguous and out.dtype == view.dtype):
            out[...] = self.download(view)
        elif view.size:
            runtime.download(view.address, as_bytes(out), self.stream)
            runtime.wait(self.stream)
        return out

    def view(self, array: Any) -> View:
        """View a second array of a call, once the work on a stream of its own has ended."""
        other = queue_of(array)
        if (type(other), other.device) != (type(self), self.device):
            raise DTypeError("the arrays of one call must belong to the same library and GPU")
        if other.stream != self.stream:
            runtime.wait(other.stream)
        return self.read(array)

    def target(self, array: Any) -> View:
        """View an array that results are to be written to."""
        view = self.view(array)
        if array.__cuda_array_interface__["data"][1]:
            raise OptionError("`out` is read-only")
        if view.may_repeat():
            raise OptionError(
                f"the elements of `out` overlap, with strides of {view.strides}",
                hint="pass an array that is not broadcast",
            )
        return view


class OrderedQueue(Queue):
    """Its memory is freed and reused in stream order, so that a call need not wait."""

    def finish(self) -> None:
        pass


class TorchQueue(OrderedQueue):
    def read(self, array: Any) -> View:
        """Ask the tensor itself, since building its array interface takes as long as a launch."""
        shape = tuple(array.shape)
        strides = dense_strides(shape) if array.is_contiguous() else array.stride()
        return View(array.data_ptr(), shape, strides, gpu_dtype(array), array)

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        tensor = self.sample.new_empty_strided(shape, strides, dtype=_torch_dtype(dtype))
        return tensor, tensor.data_ptr()


class CupyQueue(OrderedQueue):
    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        cupy, byte_strides = sys.modules["cupy"], tuple([s * dtype.itemsize for s in strides])
        with self.sample.device:
            memory = cupy.empty(shape, dtype).data
            return cupy.ndarray(shape, dtype, memory, byte_strides), memory.ptr


def queue_of(array: Any) -> Queue:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        # Its array interface names no stream.
        device = array.get_device()
        return TorchQueue(device, torch.cuda.current_stream(device).cuda_stream, array)
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return CupyQueue(array.device.id, cupy.cuda.get_current_stream().ptr, array)
    if type(array) is BareArray and isinstance(array.queue, Queue):
        return array.queue
    interface = array.__cuda_array_interface__
    # An empty array has no address.
    address = interface["data"][0]
    device = runtime.device_of(address) if address else runtime.current_device()
    return Queue(device, interface.get("stream") or DEFAULT_STREAM)


@functools.cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)
