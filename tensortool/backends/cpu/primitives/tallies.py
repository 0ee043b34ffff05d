"""What counting votes needs: scattered loads, equality, and single numbers in memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensortool.backends.cpu.primitives.core import (
    I32,
    I64,
    Value,
    Vector,
    an_integer,
    broadcast,
    like_first,
    nothing,
    pointer,
    primitive,
    shuffle,
    vector_at,
)

_REAL = ir.DoubleType()


@primitive(like_first)
def gather(builder: Any, kind: Vector, address: Value, table: Value, first: Value) -> Any:
    """Load each lane from `address` plus a number of bytes, which `table` lists from `first` on.

    Gather instructions are no faster, take no small types, and are very slow on some processors.
    """
    lanes = kind.llvm(None)
    for lane in range(kind.lanes):
        entry = pointer(builder, table.llvm, I64, builder.add(first.llvm, I64(lane)))
        at = pointer(builder, builder.add(address.llvm, builder.load(entry)), kind.llvm.element)
        lanes = builder.insert_element(lanes, builder.load(at, align=1), I32(lane))
    return lanes


@primitive(lambda kind, _address: types.UniTuple(kind, 2))
def load_pairs(builder: Any, kind: Vector, address: Value) -> Any:
    """Load a pair of neighbours for each lane, and return the first and the second of them."""
    pairs = Vector(kind.element.name, 2 * kind.lanes)
    both = builder.load(vector_at(builder, address.llvm, pairs), align=1)
    sides = [shuffle(builder, both, both, list(range(side, pairs.lanes, 2))) for side in (0, 1)]
    return cgutils.pack_array(builder, sides)


@primitive(like_first)
def splat_real(builder: Any, kind: Vector, real: Value) -> Any:
    return broadcast(builder, real.llvm, kind.lanes)


@primitive(lambda first, _second: first.of("bool"))
def equal(builder: Any, first: Value, second: Value) -> Any:
    """Compare integers."""
    return builder.icmp_unsigned("==", first.llvm, second.llvm)


@primitive(like_first)
def add_where(builder: Any, total: Value, term: Value, mask: Value) -> Any:
    """Add floats in the lanes that the mask sets."""
    return builder.fadd(total.llvm, builder.select(mask.llvm, term.llvm, term.type.constant(0.0)))


@primitive(an_integer)
def lanes_below(builder: Any, first: Value, second: Value) -> Any:
    """Compare floats, and return a bit for each lane."""
    mask = builder.fcmp_ordered("<", first.llvm, second.llvm)
    return builder.zext(builder.bitcast(mask, ir.IntType(first.type.lanes)), I64)


@primitive(an_integer)
def lowest_bit(builder: Any, bits: Value) -> Any:
    return builder.cttz(bits.llvm, ir.IntType(1)(0))


@primitive(an_integer)
def load_bits(builder: Any, kind: Vector, address: Value) -> Any:
    """Load one element as an integer, without extending its sign."""
    element = builder.load(pointer(builder, address.llvm, kind.llvm.element), align=1)
    return builder.zext(element, I64)


@primitive(lambda *_: types.float64)
def load_real(builder: Any, address: Value, offset: Value) -> Any:
    return builder.load(pointer(builder, address.llvm, _REAL, offset.llvm))


@primitive(nothing)
def store_number(builder: Any, address: Value, offset: Value, number: Value) -> None:
    """Store an int64 or a float64."""
    builder.store(number.llvm, pointer(builder, address.llvm, number.llvm.type, offset.llvm))
