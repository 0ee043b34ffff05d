"""Putting any element of one or two registers in any lane, on processors that shuffle bytes."""

from typing import Any

from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    call_intrinsic,
    primitive,
    shuffle,
    split,
)


def _register_of(kind: Vector, places: Vector) -> Vector:
    return Vector(kind.element.name, 4 * places.lanes // kind.element.itemsize)


@primitive(_register_of)
def permute(builder: Any, window: Value, places: Value) -> Any:
    """Fill a register with the 32-bit words at these places. One outside gives any value."""
    register, lanes = _register_of(window.type, places.type), places.type.lanes
    registers = split(builder, window.llvm, window.type.lanes // register.lanes)
    look_up = {4: _with_neon, 8: _with_avx2, 16: _with_avx512}[lanes]
    words = [builder.bitcast(each, places.type.of("float32").llvm) for each in registers]
    return builder.bitcast(look_up(builder, words, places), register.llvm)


@primitive(lambda _places, kind: kind.of("bool"))
def has_place(builder: Any, places: Value, kind: Vector) -> Any:
    """Tell which lanes of a register of this kind have places that are not negative."""
    integers = kind.of(f"int{8 * kind.element.itemsize}")
    lanes = builder.bitcast(places.llvm, integers.llvm)
    return builder.icmp_signed(">=", lanes, integers.constant(0))


@primitive(lambda places, kind: Vector("int32", places.lanes * kind.element.itemsize // 4))
def word_places(builder: Any, places: Value, kind: Vector) -> Any:
    """Turn the places of elements of this kind into those of their 32-bit words."""
    if kind.element.itemsize == 4:
        return places.llvm
    lanes, low = places.type.lanes, builder.add(places.llvm, places.llvm)
    high = builder.add(low, places.type.constant(1))
    return shuffle(builder, low, high, [n // 2 + n % 2 * lanes for n in range(2 * lanes)])


def _with_avx512(builder: Any, words: list[Any], places: Value) -> Any:
    first, *rest = words
    name = "x86.avx512.vpermi2var.ps.512" if rest else "x86.avx512.permvar.sf.512"
    return call_intrinsic(builder, name, first.type, first, places.llvm, *rest)


def _with_avx2(builder: Any, words: list[Any], places: Value) -> Any:
    found = [call_intrinsic(builder, "x86.avx2.permps", w.type, w, places.llvm) for w in words]
    is_in_second = builder.icmp_signed(">", places.llvm, places.type.constant(7))
    return builder.select(is_in_second, found[-1], found[0])


def _with_neon(builder: Any, words: list[Any], places: Value) -> Any:
    piece, number = Vector("uint8", 16), places.type.constant
    indices = builder.add(builder.mul(places.llvm, number(0x04040404)), number(0x03020100))
    operands = (builder.bitcast(each, piece.llvm) for each in (*words, indices))
    name = f"aarch64.neon.tbl{len(words)}.{piece.suffix}"
    return call_intrinsic(builder, name, piece.llvm, *operands)
