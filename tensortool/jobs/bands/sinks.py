"""Where the bands of the results go: straight into a `.npy`, or into an array to encode."""

import math
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, DType
from tensortool.formats.arrays.npy import NpyWriter
from tensortool.formats.io.output import Output
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import NPY, index_map_format, output_format
from tensortool.formats.writing import write_array, write_index_map


class Destination(NamedTuple):
    """An open output, which its owner commits, and how to write it."""

    output: Output
    metadata: Metadata
    options: WriteOptions
    note: Note


class Sink:
    """One result, on its way to a destination or only to the caller."""

    def __init__(
        self, to: Destination | None, shape: Shape, dtype: DType, is_index_map: bool, held: bool
    ) -> None:
        self.to, self.shape, self.dtype = to, shape, dtype
        self._is_index_map = is_index_map
        self._held = held
        self._writer: NpyWriter | None = None
        self._array: Array | None = None
        self._filled = 0

    @property
    def streams(self) -> bool:
        """Whether bands can be written as they come, so that the result is never held."""
        if self._held or self.to is None:
            return not self._held
        if self._is_index_map:
            return index_map_format(self.to.output.path) is NPY
        options = self.to.options
        return output_format(self.to.output.path, options.format) is NPY and (
            not options.changes_values
        )

    def check_holding(self, max_memory: int) -> None:
        what = "an index map" if self._is_index_map else "a result"
        what += f" of shape {self.shape}, which has to be held whole,"
        check_memory(what, math.prod(self.shape) * self.dtype.itemsize, max_memory)

    def open(self) -> None:
        if not self.streams:
            self._array = np.empty(self.shape, self.dtype)
        elif self.to is not None:
            self._writer = self.start_npy()

    def start_npy(self) -> NpyWriter:
        assert self.to is not None
        output, metadata, options, note = self.to
        if self._is_index_map:
            metadata = Metadata(axes=metadata.axes)
        return NpyWriter(output, self.shape, self.dtype, metadata, options, note)

    def write(self, band: Array) -> None:
        if self._writer is not None:
            self._writer.write(band)
        elif self._array is not None:
            self._array.reshape(-1)[self._filled :][: band.size].reshape(band.shape)[...] = band
            self._filled += band.size

    def finish(self) -> Array | None:
        """Return the result if it was held."""
        if self._array is not None:
            self.write_whole(self._array)
        return self._array

    def write_whole(self, array: Array) -> None:
        if self.to is not None:
            output, metadata, options, note = self.to
            write = write_index_map if self._is_index_map else write_array
            write(output, array.reshape(self.shape), metadata, options, note)
