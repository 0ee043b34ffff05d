"""Vectors that hold one register from each of several rows, with any element in any lane.

`rows` is always as in `core.row_address`, and `places` has one int32 for each lane of a register.
"""

from typing import Any

from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    call_intrinsic,
    concatenate,
    like_first,
    nothing,
    pointer,
    primitive,
    row_address,
    shuffle,
    split,
)

_PERMUTES = {8: "x86.avx2.permps", 16: "x86.avx512.permvar.sf.512"}


@primitive(like_first)
def load_rows(builder: Any, kind: Vector, rows: Value, offset: Value, places: Value) -> Any:
    """Load neighbouring elements of each row, as many as there are `places`."""
    register, loaded = Vector(kind.element.name, places.type.lanes), []
    for row in range(kind.lanes // register.lanes):
        start = pointer(builder, row_address(builder, rows, row), kind.llvm.element, offset.llvm)
        loaded.append(builder.load(builder.bitcast(start, register.llvm.as_pointer()), align=1))
    return concatenate(builder, *loaded)


@primitive(nothing)
def store_in_rows(builder: Any, rows: Value, offset: Value, vector: Value, places: Value) -> None:
    """The opposite of `load_rows`."""
    registers = split(builder, vector.llvm, vector.type.lanes // places.type.lanes)
    for row, register in enumerate(registers):
        address = row_address(builder, rows, row)
        start = pointer(builder, address, register.type.element, offset.llvm)
        builder.store(register, builder.bitcast(start, register.type.as_pointer()), align=1)


@primitive(like_first)
def permute_rows(builder: Any, vector: Value, places: Value) -> Any:
    """Reorder each row's register of floats, with AVX2 or AVX-512. Places wrap round."""
    lanes, order = places.type.lanes, places.llvm
    words = Vector("float32", lanes * vector.type.element.itemsize // 4)
    if words.lanes > lanes:
        low = builder.add(order, order)
        high = builder.add(low, places.type.constant(1))
        order = shuffle(builder, low, high, [n // 2 + n % 2 * lanes for n in range(words.lanes)])
    name = _PERMUTES[words.lanes]
    permuted = [
        call_intrinsic(builder, name, words.llvm, builder.bitcast(register, words.llvm), order)
        for register in split(builder, vector.llvm, vector.type.lanes // lanes)
    ]
    return builder.bitcast(concatenate(builder, *permuted), vector.type.llvm)


@primitive(lambda _mask, chosen, _other: chosen)
def select_rows(builder: Any, mask: Value, chosen: Value, other: Value) -> Any:
    """Choose the same lanes in every row."""
    rows = chosen.type.lanes // mask.type.lanes
    pairs = zip(split(builder, chosen.llvm, rows), split(builder, other.llvm, rows), strict=True)
    return concatenate(builder, *(builder.select(mask.llvm, *pair) for pair in pairs))


@primitive(like_first)
def for_each_row(builder: Any, kind: Vector, register: Value) -> Any:
    return concatenate(builder, *[register.llvm] * (kind.lanes // register.type.lanes))
