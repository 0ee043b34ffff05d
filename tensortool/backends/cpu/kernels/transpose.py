"""Moving a strip of rows into a buffer that holds it column by column, and back.

In that buffer a pass along the rows is a pass over runs of `LANES`. A strip with fewer rows
repeats its last one, whose copies are computed alike and written back to the same place.
"""

from collections.abc import Callable

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load_record
from tensortool.backends.cpu.primitives.transposition import transpose_block
from tensortool.backends.cpu.records import LANES, Strip


def to_columns(element_size: int) -> Kernel:
    side = 16 // element_size
    blocks = _mover(element_size, _squares_at_once() * side, side, inward=True)
    singles = _mover(element_size, 1, 1, inward=True)

    def kernel(address: int) -> int:
        strip = load_record(Strip, address, 0)
        return blocks(strip) if strip.column_count >= side else singles(strip)

    return kernel


def to_rows(element_size: int) -> Kernel:
    side = 16 // element_size
    width = _squares_at_once() * side
    blocks = _mover(element_size, side, width, inward=False)
    squares = _mover(element_size, side, side, inward=False)
    singles = _mover(element_size, 1, 1, inward=False)

    def kernel(address: int) -> int:
        strip = load_record(Strip, address, 0)
        if strip.column_count >= width:
            return blocks(strip)
        return squares(strip) if strip.column_count >= side else singles(strip)

    return kernel


def _squares_at_once() -> int:
    """A square has rows of 16 bytes. Two of them would spill unless a register holds both rows."""
    return min(target.current().register_bytes // 16, 2)


def _mover(size: int, height: int, width: int, inward: bool) -> Callable[[Strip], int]:
    """Make the function that moves a strip in blocks of `height` rows and `width` columns."""
    in_a_row, in_a_column = Vector(f"uint{8 * size}", width), Vector(f"uint{8 * size}", height)

    @inline
    def move(strip: Strip) -> int:
        row_bytes, last_row = strip.row_stride * size, strip.row_count - 1
        for group in range((LANES if inward else strip.row_count + height - 1) // height):
            lane = group * height
            row = min(lane, last_row)
            column, last_column = 0, strip.column_count - width
            while True:
                rows = strip.rows + row * row_bytes + column * size, row_bytes, last_row - row
                columns = strip.columns + (column * LANES + lane) * size, LANES * size, width
                if inward:
                    transpose_block(in_a_row, in_a_column, rows, columns)
                else:
                    transpose_block(in_a_column, in_a_row, columns, rows)
                if column == last_column:
                    break
                column = min(column + width, last_column)
        return 0

    return move
