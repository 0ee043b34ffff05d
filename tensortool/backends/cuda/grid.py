"""The one CUDA entry point, which hands numbered items of work to threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from tensortool.core.spec import DType

# Indexed like C's: no shape, no bounds, and a negative offset points backwards.
Pointer = Any
Pointers = tuple[Pointer, ...]
# Takes the table, an item, and the inputs and outputs.
Work = Callable[[Pointer, Any, Pointers, Pointers], None]

# Items are counted in 32 bits, with room for the last step of the loop.
MOST_ITEMS = 1 << 30
# Where a table holds the number of items.
ITEMS = 0


class Kernel(NamedTuple):
    work: Work
    # What the pointers point to.
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]


def spread(work: Work) -> Callable[[Pointer, Pointers, Pointers], None]:
    def kernel(table: Pointer, inputs: Pointers, outputs: Pointers) -> None:
        item, items = np.int32(cuda.grid(1)), np.int32(table[ITEMS])
        # A `range` would divide to count its steps.
        while item < items:
            work(table, item, inputs, outputs)
            item = np.int32(item + cuda.gridsize(1))

    return kernel


def bits(dtype: DType) -> DType:
    """Return the type in which values are moved unchanged."""
    return np.dtype(f"u{dtype.itemsize}")
