"""Vectors that hold one register from each of several rows, filled by a byte shuffle.

`listed` is the address of the rows' addresses, and `rows` is as in `core.row_address`.
"""

from typing import Any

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
_SHUFFLES = {16: "aarch64.neon.tbl1.v16i8", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}


def _register(kind: Vector) -> Vector:
    return Vector("uint8", kind.lanes * kind.element.itemsize // SHUFFLED_ROWS)


@primitive(like_first)
def shuffle_pieces(builder: Any, kind: Vector, listed: Value, starts: Value, mask: Value) -> Any:
    """Fill each part of each row's register from the piece at a byte offset, as the mask says."""
    register = _register(kind)
    offsets = _integers(builder, starts, register.lanes // PIECE_BYTES)
    picks, registers = _load(builder, register, mask.llvm, I64(0)), []
    for row in _integers(builder, listed, SHUFFLED_ROWS):
        pieces = concatenate(builder, *(_load(builder, _PIECE, row, at) for at in offsets))
        registers.append(_look_up(builder, pieces, picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


@primitive(like_first)
def shuffle_near(builder: Any, kind: Vector, listed: Value, start: Value, mask: Value) -> Any:
    """The same with AVX-512, for pieces in one register, whose words the next mask places."""
    register = _register(kind)
    words = Vector("int32", register.lanes // 4)
    picks, registers = _load(builder, register, mask.llvm, I64(0)), []
    places = _load(builder, words, mask.llvm, I64(register.lanes))
    for row in _integers(builder, listed, SHUFFLED_ROWS):
        window = _load(builder, words, row, start.llvm)
        pieces = call_intrinsic(builder, "x86.avx512.permvar.si.512", words.llvm, window, places)
        registers.append(_look_up(builder, builder.bitcast(pieces, register.llvm), picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


def _integers(builder: Any, address: Value, count: int) -> list[Any]:
    return [builder.load(pointer(builder, address.llvm, I64, I64(n))) for n in range(count)]


def _load(builder: Any, kind: Vector, address: Any, offset: Any) -> Any:
    return builder.load(vector_at(builder, builder.add(address, offset), kind), align=1)


def _look_up(builder: Any, pieces: Any, picks: Any) -> Any:
    """Each piece is the table for its part of `picks`. A pick of 0x80 gives zero."""
    return call_intrinsic(builder, _SHUFFLES[picks.type.count], picks.type, pieces, picks)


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
    """Store each row's part of a vector of bytes."""
    # As words, since NEON would take a part of four bytes apart.
    words = Vector("int32", vector.type.lanes // 4)
    kind = Vector("int32", words.lanes // SHUFFLED_ROWS)
    parts = split(builder, builder.bitcast(vector.llvm, words.llvm), SHUFFLED_ROWS)
    for row, part in enumerate(parts):
        address = builder.add(row_address(builder, rows, row), offset.llvm)
        builder.store(part, vector_at(builder, address, kind), align=1)
