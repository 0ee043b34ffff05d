"""Memory for results and for scratch."""

import math
import threading
from typing import Any

import numpy as np

from tensortool.backends.cpu.records import CACHE_LINE
from tensortool.errors import TooLargeError
from tensortool.plan.passes import DType, Shape

# A thread keeps its scratch memory between calls, unless it is larger than this.
MOST_KEPT_SCRATCH = 8 << 20

_local = threading.local()


def allocate(shape: Shape, dtype: DType, zeroed: bool = False) -> np.ndarray:
    try:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    except MemoryError as error:
        gibibytes = math.prod(shape) * dtype.itemsize / 2**30
        raise TooLargeError(
            f"an array of shape {shape} and type {dtype} needs {gibibytes:,.1f} GiB, "
            "which cannot be allocated"
        ) from error


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def scratch(size: int) -> tuple[int, Any]:
    """Return the aligned address of this thread's scratch memory, and what keeps it alive."""
    held: tuple[int, np.ndarray] | None = getattr(_local, "scratch", None)
    if held is None or held[1].size < size + CACHE_LINE:
        memory = allocate((size + CACHE_LINE,), np.dtype(np.uint8))
        held = aligned(address_of(memory)), memory
        if size <= MOST_KEPT_SCRATCH:
            _local.scratch = held
    return held


def aligned(offset: int) -> int:
    return offset + -offset % CACHE_LINE
