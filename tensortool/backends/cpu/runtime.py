"""What a program needs while it runs: memory, helper threads, and caches of bounded size.

Helpers wait in machine code, and spin briefly before they sleep, so they start without the GIL.
"""

import array
import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.records import CACHE_LINE, COUNTER_SPACING, Helper
from tensortool.core.axes import MOST_CHANNELS
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import TooLargeError
from tensortool.system import native

HUGE_PAGE = 2 << 20
# From this size on, malloc maps new pages instead of reusing freed ones.
ALWAYS_FRESH_BYTES = 31 << 20
# A thread keeps its scratch memory between calls, unless each worker's is larger than this.
MOST_KEPT_SCRATCH = 8 << 20

_local = threading.local()
_integer_at, _DATA_OFFSET = ctypes.c_ssize_t.from_address, object.__basicsize__


def allocate(shape: Shape, dtype: DType, zeroed: bool = False) -> np.ndarray:
    """Return a new array. A large one is aligned to huge pages."""
    make, size = np.zeros if zeroed else np.empty, math.prod(shape) * dtype.itemsize
    try:
        if size < ALWAYS_FRESH_BYTES:
            return make(shape, dtype)
        # Unaligned, both ends would be faulted in as small pages, a millisecond in all.
        memory = make(size + 2 * HUGE_PAGE, np.uint8)
    except MemoryError as error:
        raise TooLargeError(
            f"an array of shape {shape} and type {dtype} needs {size / 2**30:,.1f} GiB, "
            "which cannot be allocated"
        ) from error
    return np.ndarray(shape, dtype, memory, -address_of(memory) % HUGE_PAGE)


def address_of(array: np.ndarray) -> int:
    """Return the address of an array's first element.

    Read the pointer as NumPy's C interface does: `array.ctypes.data` takes five times longer.
    """
    return _integer_at(id(array) + _DATA_OFFSET).value


def scale_by_alpha(pixels: np.ndarray, divides: bool, out: np.ndarray | None = None) -> np.ndarray:
    """Multiply or divide contiguous uint8 pixels by their last channel, of two or of four."""
    channels, result = pixels.shape[-1], np.empty(pixels.shape, np.uint8) if out is None else out
    kernel = cache.function(3, "alpha.scale_by_alpha", channels, divides)
    kernel(address_of(pixels), address_of(result), pixels.size // channels)
    return result


def standardize(planes: np.ndarray, numbers: np.ndarray) -> np.ndarray | None:
    """Scale each uint8 plane by its row of float32 `numbers`: full intensity, mean and deviation.

    Return None unless the planes are the channels of whole rows of pixels, or have no gaps.
    """
    if not (planes.ndim == 3 and planes.dtype == np.uint8 and planes.size):
        return None
    (count, height, width), (stride, row_stride, step) = planes.shape, planes.strides
    if not (1 <= step <= MOST_CHANNELS and row_stride == width * step):
        return None
    result = np.empty(planes.shape, np.float32)
    kernel = cache.function(6, "standardize.planes", step)
    arguments = stride, count, height * width, address_of(numbers), address_of(result)
    kernel(address_of(planes), *arguments)
    return result


def scratch(size: int, workers: int) -> tuple[int, Any]:
    """Return the aligned address of `size` bytes for each worker, and what keeps them alive."""
    held: tuple[int, np.ndarray] | None = getattr(_local, "scratch", None)
    if held is None or held[1].size < size * workers + CACHE_LINE:
        memory = allocate((size * workers + CACHE_LINE,), np.dtype(np.uint8))
        held = aligned(address_of(memory)), memory
        if size <= MOST_KEPT_SCRATCH:
            _local.scratch = held
    return held


def aligned(offset: int) -> int:
    return offset + -offset % CACHE_LINE


T = TypeVar("T")


class BoundedCache(Generic[T]):
    """A cache that is bounded by the bytes it holds, as well as by its number of entries.

    `slot(*key)` gives a list, which holds what was kept under that key or is empty.

    It starts afresh after `capacity` bytes. That needs no lock, so threads and forks are safe.
    """

    def __init__(self, capacity: int, entries: int = 256) -> None:
        # With few entries, a run of new keys reuses memory and never wakes the garbage collector.
        self._slots = functools.lru_cache(entries)(lambda *_key: [])
        self.slot: Callable[..., list[T]] = self._slots
        self._capacity, self._size = capacity, 0

    def keep(self, slot: list[T], value: T, size: int) -> None:
        slot[:] = (value,)
        self._size += size
        if self._size > self._capacity:
            self._slots.cache_clear()
            self._size = 0


# The record of each helper that no caller is using.
_idle: list[int] = []
# A child inherits this list but none of the threads.
native.at_fork(after_in_child=_idle.clear)


def run_job(job: tuple[int, ...], workers: int) -> None:
    """Run a program's machine code on this thread and on helpers, which wait in `tiles.server`.

    `job` is the fields of a `Job` before `workers`. The caller always works too, so calls may come
    from any thread.
    """
    if workers == 1:
        record = array.array("q", (*job, 1, 0))
        cache.function(2, "tiles.runner")(record.buffer_info()[0], 0)
        return
    helpers: list[int] = []
    try:
        while len(helpers) < workers - 1 and (helper := _idle_helper()):
            helpers.append(helper)
        record = array.array("q", (*job, 1 + len(helpers), *helpers))
        record.frombytes(bytes(COUNTER_SPACING * workers))
        cache.function(1, "tiles.leader")(record.buffer_info()[0])
    finally:
        _idle.extend(helpers)


def _idle_helper() -> int | None:
    try:
        return _idle.pop()
    except IndexError:
        return _start_helper()


def _start_helper() -> int | None:
    # The interpreter's locks work without the GIL, and alike on every system.
    api = ctypes.pythonapi
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))
    acquire, release = api["PyThread_acquire_lock"], api["PyThread_release_lock"]
    locks = allocate(), allocate()
    for lock in locks:
        acquire(ctypes.c_void_p(lock), 0)
    functions = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (acquire, release))
    record = array.array("q", Helper(0, 0, *locks, *functions))
    serve = cache.function(1, "tiles.server")
    try:
        threading.Thread(target=lambda: serve(record.buffer_info()[0]), daemon=True).start()
    except RuntimeError:
        # No thread can start once the interpreter is exiting; the caller then does it all.
        return None
    return record.buffer_info()[0]
