"""Where work is queued: on the stream of a GPU array's own library, or on a lane.

Host arrays reach a GPU by *lanes*. A lane is a stream with its own share of pinned and of device
memory, which are allocated once. While one lane copies, another can compute.
"""

import contextlib
import functools
import math
import sys
import threading
import weakref
from collections.abc import Iterator
from queue import LifoQueue
from typing import Any, Self

import numpy as np

from tensortool.backends.cuda.detection import gpu_dtype
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import (
    BYTE,
    BareArray,
    Bytes,
    Strides,
    View,
    aligned,
    as_bytes,
    dense_strides,
)
from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, DType
from tensortool.errors import DTypeError, OptionError

DEFAULT_STREAM = 0


class Queue:
    """The device, stream and allocator of a call. This class needs only the array interface."""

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
    """A queue whose memory is freed and reused in stream order, so that a call need not wait."""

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


# One to fill on the host, and one for each of the GPU's upload, kernels and download.
LANES = 4
# A band's input and results together. Larger transfers are no faster.
MOST_BAND_BYTES = 16 << 20
# A lane's device memory also holds what lies between passes, such as uint8 values as float32.
ROOM_PER_BAND_BYTE = 8
# The lanes take a quarter of the free memory at most, and leave the rest for larger arrays.
FREE_PER_BAND_BYTE = 4 * LANES * ROOM_PER_BAND_BYTE

_making = threading.Lock()


class Lane(OrderedQueue):
    """A queue for host arrays, with memory of its own to copy them through.

    Its arrays are valid while the lane is held. One too large for it is allocated as usual.
    """

    def __init__(self, device: int, room: View, staging: Bytes) -> None:
        super().__init__(device, runtime.new_stream())
        self._room, self._staging = room, staging
        # The start and end of each array in the room, for as long as it lives.
        self._taken: weakref.WeakKeyDictionary[BareArray, tuple[int, int]]
        self._taken = weakref.WeakKeyDictionary()
        # How much of the pinned memory queued copies may still use.
        self._staged = 0

    def allocate(self, shape: Shape, strides: Strides, dtype: DType) -> tuple[Any, int]:
        size = math.prod(shape) * dtype.itemsize
        start = self._find_room(size)
        if start is None:
            owner, address = super().allocate(shape, strides, dtype)
        else:
            owner, address = self._room.owner, self._room.address + start
        array = BareArray(View(address, shape, strides, dtype, owner), queue=self)
        if start is not None:
            self._taken[array] = start, start + aligned(size)
        return array, address

    def upload(self, array: Array) -> View:
        if not 0 < array.nbytes <= self._staging.size:
            return super().upload(array)
        if self._staged + array.nbytes > self._staging.size:
            self._wait()
        view = self.empty(array.shape, array.dtype.newbyteorder("="))
        staging = self._staging[self._staged : self._staged + array.nbytes]
        self._staged += aligned(array.nbytes)
        np.copyto(staging.view(view.dtype).reshape(view.shape), array)
        runtime.upload(staging, view.address, self.stream)
        return view

    def download(self, view: View, out: Array | None = None) -> Array:
        size = view.size * view.dtype.itemsize
        if not 0 < size <= self._staging.size:
            return super().download(view, out)
        if out is None:
            out = np.empty(view.shape, view.dtype)
        # The stream's uploads will have read the pinned memory before this writes it.
        self._staged = self._staging.size
        runtime.download(view.address, self._staging[:size], self.stream)
        self._wait()
        out[...] = self._staging[:size].view(view.dtype).reshape(view.shape)
        return out

    def _wait(self) -> None:
        runtime.wait(self.stream)
        self._staged = 0

    def _find_room(self, size: int) -> int | None:
        start = 0
        for first, last in sorted(self._taken.values()):
            if start + size <= first:
                break
            start = max(start, last)
        return start if start + size <= self._room.size else None


class Lanes:
    """All the lanes of one device."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._idle: LifoQueue[Lane] = LifoQueue()
        with runtime.on_device(device):
            band = min(aligned(runtime.free_bytes() // FREE_PER_BAND_BYTE), MOST_BAND_BYTES)
            self.band_bytes, self.room_bytes = band, ROOM_PER_BAND_BYTE * band
            rooms = Queue(device).empty((LANES * self.room_bytes,), BYTE)
            for number, staging in enumerate(np.split(runtime.pinned(LANES * band), LANES)):
                room = slice(number * self.room_bytes, (number + 1) * self.room_bytes)
                self._idle.put(Lane(device, rooms.crop((room,)), staging))

    @contextlib.contextmanager
    def take(self) -> Iterator[Lane]:
        """Wait for an idle lane, and make its device current. A thread holds one at most."""
        lane = self._idle.get()
        try:
            with runtime.on_device(self.device):
                yield lane
        finally:
            self._idle.put(lane)


def lanes_of(device: int) -> Lanes:
    with _making:
        return _lanes_of(device)


_lanes_of = functools.cache(Lanes)
