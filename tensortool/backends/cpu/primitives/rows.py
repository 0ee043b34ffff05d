"""Vectors that hold one register from each of several rows, filled by a byte shuffle.

`rows` is always as in `core.row_address`.
"""

from typing import Any

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.primitives.core import (
    I64,
    Value,
    Vector,
    call_intrinsic,
    concatenate,
    like_first,
    nothing,
    pointer,
    primitive,
    row_address,
    split,
    vector_at,
)
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS

_PIECE = Vector("uint8", PIECE_BYTES)
_SHUFFLES = {32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}


def _register(kind: Vector) -> Vector:
    return Vector("uint8", kind.lanes * kind.element.itemsize // SHUFFLED_ROWS)


@primitive(like_first)
def shuffle_rows(builder: Any, kind: Vector, rows: Value, starts: Value, mask: Value) -> Any:
    """Fill each part of each row's register from the piece at a byte offset, as the mask says."""
    register = _register(kind)
    parts = range(register.lanes // PIECE_BYTES)
    offsets = [builder.load(pointer(builder, starts.llvm, I64, I64(part))) for part in parts]
    picks = builder.load(vector_at(builder, mask.llvm, register), align=1)
    registers = []
    for row in range(SHUFFLED_ROWS):
        address = row_address(builder, rows, row)
        pieces = [
            builder.load(vector_at(builder, builder.add(address, offset), _PIECE), align=1)
            for offset in offsets
        ]
        registers.append(_look_up(builder, pieces, picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


def _look_up(builder: Any, pieces: list[Any], picks: Any) -> Any:
    """Each piece is the table for its part of `picks`. A pick of 0x80 gives zero."""
    if not target.current().has("neon"):
        name = _SHUFFLES[picks.type.count]
        return call_intrinsic(builder, name, picks.type, concatenate(builder, *pieces), picks)
    parts = zip(pieces, split(builder, picks, len(pieces)), strict=True)
    name = f"aarch64.neon.tbl1.{_PIECE.suffix}"
    return concatenate(builder, *(call_intrinsic(builder, name, _PIECE.llvm, *p) for p in parts))


@primitive(like_first)
def merge(builder: Any, first: Value, second: Value) -> Any:
    """Join two vectors of integers, of which one is zero in every lane."""
    return builder.or_(first.llvm, second.llvm)


@primitive(like_first)
def load_for_each_row(builder: Any, kind: Vector, address: Value) -> Any:
    register = builder.load(vector_at(builder, address.llvm, _register(kind)), align=1)
    return builder.bitcast(concatenate(builder, *[register] * SHUFFLED_ROWS), kind.llvm)


@primitive(nothing)
def store_rows(builder: Any, rows: Value, offset: Value, vector: Value) -> None:
    kind = Vector(vector.type.element.name, vector.type.lanes // SHUFFLED_ROWS)
    for row, part in enumerate(split(builder, vector.llvm, SHUFFLED_ROWS)):
        address = builder.add(row_address(builder, rows, row), offset.llvm)
        builder.store(part, vector_at(builder, address, kind), align=1)
