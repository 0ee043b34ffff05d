"""Memory for results and for scratch."""

import ctypes
import math
import threading
from typing import Any

import numpy as np

from tensortool.backends.cpu.records import CACHE_LINE
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import TooLargeError

HUGE_PAGE = 2 << 20
# From this size on, malloc maps new pages instead of reusing freed ones.
ALWAYS_FRESH_BYTES = 31 << 20
# A thread keeps its scratch memory between calls, unless each worker's is larger than this.
MOST_KEPT_SCRATCH = 8 << 20

_local = threading.local()
_integer_at, _DATA_OFFSET = ctypes.c_ssize_t.from_address, object.__basicsize__


def allocate(shape: Shape, dtype: DType, zeroed: bool = False) -> np.ndarray:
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
    """Read the pointer as NumPy's C interface does: `array.ctypes.data` takes five times longer."""
    return _integer_at(id(array) + _DATA_OFFSET).value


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
