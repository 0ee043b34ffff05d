"""An array in memory, as a source and as a sink."""

import numpy as np

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.spec import Array, ArraySpec


def view(array: Array, box: Box) -> Array:
    """Index by a box. NumPy would make a scalar of an array with no axes."""
    return array[box] if box else array


class ArraySource(Source):
    access = Access.RANDOM

    def __init__(self, array: Array, spec: ArraySpec) -> None:
        self.spec, self.chunks, self._array = spec, (1,) * array.ndim, array

    def read(self, box: Box, out: Array | None = None) -> Array:
        return view(self._array, box)


class ArraySink(Sink):
    def __init__(self, spec: ArraySpec) -> None:
        self.array = np.empty(spec.shape, spec.dtype)

    def write(self, box: Box, values: Array) -> None:
        self.array[box] = values
