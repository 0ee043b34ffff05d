"""An index map as a CSV table that people can read."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.io.output import Output

_ROWS_AT_ONCE = 1 << 14


def write_peaks(
    output: Output, values: Array, indices: Array, pooled: ArraySpec, axes: Sequence[int]
) -> None:
    """Write a row for each cell: its position, its value, and where on `axes` its maximum lay."""
    labels = [(pooled.names and pooled.names[axis]) or axis for axis in range(values.ndim)]
    # The prefixes also keep a spreadsheet from taking a name for a formula.
    headings = [*(f"cell_{n}" for n in labels), "value", *(f"peak_{labels[a]}" for a in axes)]
    _write_rows(output, [headings])
    plane = [pooled.shape[axis] for axis in axes]
    for start in range(0, values.size, _ROWS_AT_ONCE):
        run = np.arange(start, min(start + _ROWS_AT_ONCE, values.size))
        # NumPy spells a float32 with the fewest digits that give it back.
        spelt = values.flat[run].astype(str if values.dtype.kind != "b" else np.uint8)
        cells, peaks = (
            np.unravel_index(run, values.shape),
            np.unravel_index(indices.flat[run], plane),
        )
        _write_rows(output, zip(*(each.tolist() for each in (*cells, spelt, *peaks)), strict=True))


def _write_rows(output: Output, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    output.write(text.getvalue().encode())
