"""An index map as a CSV table that people can read."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.spec import Array
from tensortool.formats.io.output import Output

_ROWS_AT_ONCE = 1 << 14


class PeakWriter:
    """Writes a row for each output cell: its position, its value, and where its maximum lay."""

    def __init__(
        self,
        output: Output,
        in_shape: Shape,
        out_shape: Shape,
        axes: Sequence[int],
        names: Sequence[str | None] | None,
    ) -> None:
        self._output = output
        self._out_shape = out_shape
        self._plane = [in_shape[axis] for axis in sorted(axes)]
        self._cells_written = 0
        labels = [(names and names[axis]) or axis for axis in range(len(in_shape))]
        # The prefixes also keep a spreadsheet from taking a name for a formula.
        cell = [f"cell_{label}" for label in labels]
        self._write_rows([[*cell, "value", *(f"peak_{labels[axis]}" for axis in sorted(axes))]])

    def write(self, values: Array, indices: Array) -> None:
        """Add the next cells in C order: the whole result, or one band of it."""
        values, indices = values.reshape(-1), indices.reshape(-1)
        for start in range(0, values.size, _ROWS_AT_ONCE):
            run = slice(start, start + _ROWS_AT_ONCE)
            self._write_cells(values[run], indices[run])

    def _write_cells(self, values: Array, indices: Array) -> None:
        cells = np.unravel_index(np.arange(values.size) + self._cells_written, self._out_shape)
        # NumPy spells a float32 with the fewest digits that give it back.
        spelt = values.astype(str if values.dtype.kind != "b" else np.uint8)
        columns = [*cells, spelt, *np.unravel_index(indices, self._plane)]
        self._write_rows(zip(*(column.tolist() for column in columns), strict=True))
        self._cells_written += values.size

    def _write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self._output.write(text.getvalue().encode())
