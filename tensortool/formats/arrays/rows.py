"""A `.npy` file whose rows many processes write, and of which some rows may be left out."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from tensortool.core import system
from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.arrays.npy_header import build_header
from tensortool.formats.arrays.raw import RawSink
from tensortool.formats.io.output import Output, write_errors

# Gives the sink for the row of that number, in any process. Picklable.
OpenRow = Callable[[int], AbstractContextManager[Sink]]

_COPY_BYTES = 4 << 20


class Rows:
    """Room in a staged output for `count` arrays like `row`."""

    def __init__(self, output: Output, row: ArraySpec, count: int) -> None:
        self._output, self._row = output, row
        whole = self._stacked(count)
        open_whole = RawSink(output, whole, build_header(whole)).share()
        assert open_whole is not None
        self.open_row: OpenRow = functools.partial(_open_row, open_whole)

    def keep(self, rows: Sequence[int]) -> None:
        """Close the gaps between these rows, which are in ascending order, and drop all others."""
        # A header leaves room for the first axis to change, so its length stays the same.
        header, size = build_header(self._stacked(len(rows))), self._row.nbytes
        with (
            write_errors(self._output.path),
            open(self._output.share(), "r+b", opener=system.open_descriptor) as file,
        ):
            file.write(header)
            for new, old in enumerate(rows):
                for start in range(0, size if new != old else 0, _COPY_BYTES):
                    file.seek(len(header) + old * size + start)
                    piece = file.read(min(_COPY_BYTES, size - start))
                    file.seek(len(header) + new * size + start)
                    file.write(piece)
            file.truncate(len(header) + len(rows) * size)

    def _stacked(self, count: int) -> ArraySpec:
        return ArraySpec((count, *self._row.shape), self._row.dtype)


class _RowSink(Sink):
    def __init__(self, whole: Sink, row: int) -> None:
        self._whole, self._row = whole, row

    def write(self, box: Box, values: Array) -> None:
        self._whole.write((slice(self._row, self._row + 1), *box), values[None])


@contextlib.contextmanager
def _open_row(open_whole: Callable[[], AbstractContextManager[Sink]], row: int) -> Iterator[Sink]:
    with open_whole() as whole:
        yield _RowSink(whole, row)
