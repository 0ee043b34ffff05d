"""Conversions between element types.

None relies on an instruction that its level lacks: LLVM would call a helper function
instead, and a cached kernel has no library to find it in.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.primitives.core import Value, Vector, call_intrinsic, primitive


@primitive(lambda _vector, kind: kind)
def convert(builder: Any, vector: Value, kind: Vector) -> Any:
    """Convert as NumPy does, except that narrowing to integers rounds and saturates."""
    return _convert(builder, vector, kind)


@primitive(lambda _vector, kind: kind)
def truncate(builder: Any, vector: Value, kind: Vector) -> Any:
    """Convert floats that are known to fit these signed integers."""
    return builder.fptosi(vector.llvm, kind.llvm)


def comparable(builder: Any, vector: Value) -> Value:
    """Return the vector in a type that processors can compare, without changing any value."""
    if vector.type.element != np.float16:
        return vector
    return Value(vector.type.of("float32"), _widen_half(builder, vector))


def _convert(builder: Any, vector: Value, kind: Vector) -> Any:
    if vector.type == kind:
        return vector.llvm
    vector = comparable(builder, vector)
    old, new = vector.type.element, kind.element
    if new == np.float16:
        return _narrow_to_half(builder, _convert(builder, vector, kind.of("float32")), kind)
    if old.kind == "f" and new.kind == "f":
        resize = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
        return resize(vector.llvm, kind.llvm)
    if old.kind == "f":
        return _round_to_integer(builder, vector, kind)
    if new.kind == "f":
        return (builder.sitofp if old.kind == "i" else builder.uitofp)(vector.llvm, kind.llvm)
    if new.itemsize > old.itemsize:
        return (builder.sext if old.kind == "i" else builder.zext)(vector.llvm, kind.llvm)
    return saturate(builder, vector, kind)


def saturate(builder: Any, vector: Value, kind: Vector) -> Any:
    """Narrow signed integers by halving their width, since that is what processors can do."""
    while vector.type != kind:
        size = vector.type.element.itemsize // 2
        narrow = kind.of(f"int{8 * size}") if size > kind.element.itemsize else kind
        clipped = _clip_to_range(builder, vector, narrow.element)
        vector = Value(narrow, builder.trunc(clipped, narrow.llvm))
    return vector.llvm


def clip(builder: Any, vector: Value, lowest: Any, highest: Any) -> Any:
    """Keep floats or signed integers between two bounds. NaN becomes the lowest."""
    compare = builder.fcmp_ordered if vector.type.element.kind == "f" else builder.icmp_signed
    lanes = vector.llvm
    for inside, bound in ((">", lowest), ("<", highest)):
        lanes = builder.select(compare(inside, lanes, bound), lanes, bound)
    return lanes


def _clip_to_range(builder: Any, vector: Value, into: np.dtype[Any]) -> Any:
    limits, number = np.iinfo(into), vector.type.constant
    return clip(builder, vector, number(limits.min), number(limits.max))


def _round_to_integer(builder: Any, vector: Value, kind: Vector) -> Any:
    """Round half to even, by adding a number so large that the sum has no fraction."""
    real = vector.type
    no_fraction = 2.0 ** np.finfo(real.element).nmant
    if kind.element.itemsize < 8:
        # The integer is then the low bits of the sum.
        clipped = _clip_to_range(builder, vector, kind.element)
        total = builder.fadd(clipped, real.constant(1.5 * no_fraction))
        bits = builder.bitcast(total, real.of(f"int{8 * real.element.itemsize}").llvm)
        return builder.trunc(bits, kind.llvm)
    large = real.constant(no_fraction)
    signed = call_intrinsic(builder, f"copysign.{real.suffix}", real.llvm, large, vector.llvm)
    size = call_intrinsic(builder, f"fabs.{real.suffix}", real.llvm, vector.llvm)
    rounded = builder.fsub(builder.fadd(vector.llvm, signed), signed)
    whole = builder.select(builder.fcmp_ordered("<", size, large), rounded, vector.llvm)
    name = "fptosi" if kind.element.kind == "i" else "fptoui"
    return call_intrinsic(builder, f"{name}.sat.{kind.suffix}.{real.suffix}", kind.llvm, whole)


# float32 has 13 more fraction bits than float16, and an exponent biased by 112 more.
_EXTRA_BITS, _EXTRA_BIAS = 13, 112 << 23
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
# The last bit of 0.5 in float32 is worth as much as that of a subnormal float16.
_POINT_FIVE = 0x3F000000
_SINGLE_NAN = 0x7FC00000


def _halves(kind: Vector) -> Any:
    return ir.VectorType(ir.HalfType(), kind.lanes)


def _widen_half(builder: Any, vector: Value) -> Any:
    single, word = vector.type.of("float32"), vector.type.of("int32")
    if target.current().converts_halves:
        return builder.fpext(builder.bitcast(vector.llvm, _halves(single)), single.llvm)
    number = word.constant
    bits = builder.zext(vector.llvm, word.llvm)
    sign = builder.shl(builder.and_(bits, number(_HALF_SIGN)), number(16))
    size = builder.and_(bits, number(_HALF_SIGN - 1))

    is_finite = builder.icmp_signed("<", size, number(_HALF_INFINITY))
    bias = builder.select(is_finite, number(_EXTRA_BIAS), number(2 * _EXTRA_BIAS))
    normal = builder.add(builder.shl(size, number(_EXTRA_BITS)), bias)
    offset = builder.bitcast(builder.or_(size, number(_POINT_FIVE)), single.llvm)
    subnormal = builder.bitcast(builder.fsub(offset, single.constant(0.5)), word.llvm)

    is_subnormal = builder.icmp_signed("<", size, number(_HALF_LEAST_NORMAL))
    widened = builder.or_(builder.select(is_subnormal, subnormal, normal), sign)
    return builder.bitcast(widened, single.llvm)


def _narrow_to_half(builder: Any, lanes: Any, kind: Vector) -> Any:
    single, word = kind.of("float32"), kind.of("int32")
    number = word.constant
    bits = builder.bitcast(lanes, word.llvm)
    is_nan = builder.fcmp_unordered("uno", lanes, lanes)
    if target.current().converts_halves:
        # The processor would keep a NaN's payload.
        plain_nan = builder.or_(builder.and_(bits, number(-1 << 31)), number(_SINGLE_NAN))
        lanes = builder.select(is_nan, builder.bitcast(plain_nan, single.llvm), lanes)
        return builder.bitcast(builder.fptrunc(lanes, _halves(kind)), kind.llvm)
    sign = builder.and_(builder.lshr(bits, number(16)), number(_HALF_SIGN))
    size = builder.and_(bits, number(0x7FFFFFFF))

    odd = builder.and_(builder.lshr(size, number(_EXTRA_BITS)), number(1))
    nearly_half = number((1 << _EXTRA_BITS - 1) - 1 - _EXTRA_BIAS)
    normal = builder.ashr(builder.add(builder.add(size, nearly_half), odd), number(_EXTRA_BITS))
    offset = builder.fadd(builder.bitcast(size, single.llvm), single.constant(0.5))
    subnormal = builder.sub(builder.bitcast(offset, word.llvm), number(_POINT_FIVE))

    half = normal
    for condition, value in (
        (builder.icmp_signed("<", normal, number(_HALF_LEAST_NORMAL)), subnormal),
        (builder.icmp_signed(">", normal, number(_HALF_INFINITY)), number(_HALF_INFINITY)),
        (is_nan, number(_HALF_NAN)),
    ):
        half = builder.select(condition, value, half)
    return builder.trunc(builder.or_(half, sign), kind.llvm)
