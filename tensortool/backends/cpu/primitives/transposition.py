"""Transposing a small block in registers."""

from typing import Any

from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    concatenate,
    interleave,
    nothing,
    primitive,
    row_address,
    vector_at,
)


@primitive(nothing)
def transpose_block(
    builder: Any, read: Vector, written: Vector, source: Value, target: Value
) -> None:
    """Transpose `written.lanes` rows of type `read` into `read.lanes` rows of type `written`.

    `read` is 128 bits wide or one lane, and `written` once or twice as wide. `source` and
    `target` are (address, stride, last row); later rows stand for the last one.
    """
    count = read.lanes
    rows = [builder.load(_row(builder, source, read, row), align=1) for row in range(written.lanes)]
    if written.lanes > count:
        # Two blocks side by side, so that no shuffle has to cross the middle of a register.
        rows = [concatenate(builder, rows[row], rows[row + count]) for row in range(count)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
        rows = [mixed for pair in pairs for mixed in interleave(builder, *pair)]
    for row, vector in enumerate(rows):
        builder.store(vector, _row(builder, target, written, row), align=1)


def _row(builder: Any, block: Value, kind: Vector, row: int) -> Any:
    return vector_at(builder, row_address(builder, block, row), kind)
