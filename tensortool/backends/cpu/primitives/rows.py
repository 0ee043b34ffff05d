"""Vectors that hold one register from each of several rows, filled by AVX2's byte shuffle.

`rows` is always as in `core.row_address`.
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

_PIECE, _REGISTER = Vector("uint8", PIECE_BYTES), Vector("uint8", 2 * PIECE_BYTES)


@primitive(like_first)
def shuffle_rows(builder: Any, kind: Vector, rows: Value, starts: Value, mask: Value) -> Any:
    """Fill each row's register from the pieces at two byte offsets, as the mask says."""
    offsets = [builder.load(pointer(builder, starts.llvm, I64, I64(half))) for half in range(2)]
    picks = builder.load(vector_at(builder, mask.llvm, _REGISTER), align=1)
    registers = []
    for row in range(SHUFFLED_ROWS):
        address = row_address(builder, rows, row)
        pieces = [
            builder.load(vector_at(builder, builder.add(address, offset), _PIECE), align=1)
            for offset in offsets
        ]
        both = concatenate(builder, *pieces)
        registers.append(call_intrinsic(builder, "x86.avx2.pshuf.b", _REGISTER.llvm, both, picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


@primitive(like_first)
def merge(builder: Any, first: Value, second: Value) -> Any:
    """Join two vectors of which one is zero in every lane."""
    bits = first.type.of(f"uint{8 * first.type.element.itemsize}").llvm
    joined = builder.or_(builder.bitcast(first.llvm, bits), builder.bitcast(second.llvm, bits))
    return builder.bitcast(joined, first.type.llvm)


@primitive(like_first)
def load_for_each_row(builder: Any, kind: Vector, address: Value) -> Any:
    register = builder.load(vector_at(builder, address.llvm, _REGISTER), align=1)
    return builder.bitcast(concatenate(builder, *[register] * SHUFFLED_ROWS), kind.llvm)


@primitive(nothing)
def store_rows(builder: Any, rows: Value, offset: Value, vector: Value) -> None:
    kind = Vector(vector.type.element.name, vector.type.lanes // SHUFFLED_ROWS)
    for row, part in enumerate(split(builder, vector.llvm, SHUFFLED_ROWS)):
        address = builder.add(row_address(builder, rows, row), offset.llvm)
        builder.store(part, vector_at(builder, address, kind), align=1)
