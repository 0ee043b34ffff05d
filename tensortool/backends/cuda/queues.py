"""Where work is queued: the device, the stream and the allocator of an array's own library."""

import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import Strides, View, dense_strides
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError

DEFAULT_STREAM = 0


@dataclass(frozen=True)
class Queue:
    """For host arrays, and for GPU arrays of a library that only the array interface describes."""

    device: int
    stream: int = DEFAULT_STREAM

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> Any:
        return runtime.empty(shape, strides, dtype)

    def finish(self) -> None:
        """Wait, since the owner may reuse its memory without regard to the stream."""
        runtime.wait(self.stream)

    def empty(self, shape: Shape, dtype: DType, strides: Strides | None = None) -> View:
        strides = strides or dense_strides(shape)
        array = self.allocate(shape, strides, dtype)
        return View(array.__cuda_array_interface__["data"][0], shape, strides, dtype, array)

    def zeros(self, shape: Shape, dtype: DType) -> View:
        view = self.empty(shape, dtype)
        if view.size:
            runtime.clear(view, self.stream)
        return view

    def upload(self, array: NDArray[Any]) -> View:
        view = self.empty(array.shape, array.dtype.newbyteorder("="))
        if view.size:
            runtime.upload(_bytes(np.ascontiguousarray(array, view.dtype)), view, self.stream)
        return view

    def download(self, view: View, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Copy a view in C order to the host."""
        if out is None:
            out = np.empty(view.shape, view.dtype)
        if not (out.flags.c_contiguous and out.dtype == view.dtype):
            out[...] = self.download(view)
        elif view.size:
            runtime.download(view, _bytes(out), self.stream)
        return out

    def view(self, array: Any) -> View:
        """View a second array of a call, which must be queued like the first."""
        if queue_of(array) != self:
            raise DTypeError(
                "the arrays of one call must belong to the same library, GPU and stream"
            )
        return View.of(array)


@dataclass(frozen=True)
class LibraryQueue(Queue):
    """A library that frees and reuses memory in stream order, so that nothing need wait."""

    sample: Any = field(default=None, compare=False)

    def finish(self) -> None:
        pass


class TorchQueue(LibraryQueue):
    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> Any:
        torch_dtype = getattr(sys.modules["torch"], dtype.name)
        return self.sample.new_empty_strided(shape, strides, dtype=torch_dtype)


class CupyQueue(LibraryQueue):
    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> Any:
        cupy, byte_strides = sys.modules["cupy"], tuple(s * dtype.itemsize for s in strides)
        with self.sample.device:
            return cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, byte_strides)


def queue_of(array: Any) -> Queue:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        # Its array interface names no stream.
        stream = torch.cuda.current_stream(array.device).cuda_stream
        return TorchQueue(array.get_device(), stream, array)
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return CupyQueue(array.device.id, cupy.cuda.get_current_stream().ptr, array)
    stream = array.__cuda_array_interface__.get("stream")
    return Queue(runtime.current_device(), stream or DEFAULT_STREAM)


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(array).reshape(-1).view(np.uint8)
