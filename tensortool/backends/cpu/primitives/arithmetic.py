"""Arithmetic, comparisons and rounded means, lane by lane."""

from typing import Any

from llvmlite import ir

from tensortool.backends.cpu.primitives.conversion import clip, comparable
from tensortool.backends.cpu.primitives.core import (
    I64,
    Value,
    Vector,
    an_integer,
    broadcast,
    call_intrinsic,
    like_first,
    primitive,
)


@primitive(like_first)
def splat(builder: Any, kind: Vector, number: Value) -> Any:
    """Put an integer, or a float64, in every lane."""
    is_real = kind.element.kind == "f"
    element = number.llvm if is_real else builder.trunc(number.llvm, kind.llvm.element)
    return broadcast(builder, element, kind.lanes)


@primitive(like_first)
def negative_zero(_builder: Any, kind: Vector) -> Any:
    """The start of a sum that changes no bit of its first term."""
    return kind.constant(-0.0)


@primitive(like_first)
def add(builder: Any, first: Value, second: Value) -> Any:
    return (builder.fadd if first.type.element.kind == "f" else builder.add)(
        first.llvm, second.llvm
    )


@primitive(like_first)
def add_where(builder: Any, total: Value, term: Value, mask: Value) -> Any:
    """Add floats in the lanes that the mask sets."""
    return builder.fadd(total.llvm, builder.select(mask.llvm, term.llvm, term.type.constant(0.0)))


@primitive(like_first)
def subtract(builder: Any, first: Value, second: Value) -> Any:
    """Subtract floats."""
    return builder.fsub(first.llvm, second.llvm)


@primitive(like_first)
def clamp(builder: Any, vector: Value, highest: Value) -> Any:
    """Keep floats or signed integers from 0 to `highest`."""
    return clip(builder, vector, vector.type.constant(0), highest.llvm)


@primitive(like_first)
def lane_numbers(_builder: Any, kind: Vector) -> Any:
    return ir.Constant(kind.llvm, list(range(kind.lanes)))


@primitive(an_integer)
def lane(builder: Any, vector: Value, number: Value) -> Any:
    """Return one of the lanes of signed integers."""
    return builder.sext(builder.extract_element(vector.llvm, number.llvm), I64)


@primitive(an_integer)
def reduce_min(builder: Any, vector: Value) -> Any:
    """Return the least of signed integers."""
    kind = vector.type
    name = f"vector.reduce.smin.{kind.suffix}"
    return builder.sext(call_intrinsic(builder, name, kind.llvm.element, vector.llvm), I64)


@primitive(lambda vector: vector.of("int32"))
def low_words(builder: Any, vector: Value) -> Any:
    """Narrow int64 lanes that are known to fit."""
    return builder.trunc(vector.llvm, vector.type.of("int32").llvm)


@primitive(like_first)
def multiply(builder: Any, first: Value, second: Value) -> Any:
    """Multiply floats."""
    return builder.fmul(first.llvm, second.llvm)


@primitive(like_first)
def divide_unless_zero(builder: Any, weight: Value, total: Value) -> Any:
    is_zero = builder.fcmp_ordered("==", total.llvm, total.type.constant(0))
    return builder.select(is_zero, weight.llvm, builder.fdiv(weight.llvm, total.llvm))


@primitive(like_first)
def multiply_add(builder: Any, first: Value, second: Value, total: Value) -> Any:
    """`first * second + total`, in one rounding where the processor can."""
    kind = first.type
    if kind.element.kind != "f":
        return builder.add(builder.mul(first.llvm, second.llvm), total.llvm)
    operands = first.llvm, second.llvm, total.llvm
    return call_intrinsic(builder, f"fmuladd.{kind.suffix}", kind.llvm, *operands)


@primitive(like_first)
def shift_right(builder: Any, vector: Value, bits: Value) -> Any:
    amount = builder.trunc(bits.llvm, vector.type.llvm.element)
    return builder.ashr(vector.llvm, broadcast(builder, amount, vector.type.lanes))


@primitive(lambda first, _second: first.of("bool"))
def greater(builder: Any, first: Value, second: Value) -> Any:
    """Compare floats or signed integers."""
    compare = builder.fcmp_ordered if first.type.element.kind == "f" else builder.icmp_signed
    return compare(">", first.llvm, second.llvm)


@primitive(lambda first, _second: first.of("bool"))
def equal(builder: Any, first: Value, second: Value) -> Any:
    """Compare integers."""
    return builder.icmp_unsigned("==", first.llvm, second.llvm)


@primitive(lambda candidate, _best: candidate.of("bool"))
def beats(builder: Any, candidate: Value, best: Value) -> Any:
    """PyTorch's rule for a later sample to take over: it is greater, or it is NaN."""
    return _beats(builder, candidate, best)


@primitive(lambda candidate, *_: candidate.of("bool"))
def beats_in_any_order(
    builder: Any, candidate: Value, index: Value, best: Value, best_index: Value
) -> Any:
    """The same rule where the indices tell which of two samples is the later."""
    is_later = builder.icmp_signed(">", index.llvm, best_index.llvm)
    later_wins, earlier_loses = _beats(builder, candidate, best), _beats(builder, best, candidate)
    return builder.select(is_later, later_wins, builder.not_(earlier_loses))


@primitive(lambda _mask, chosen, _other: chosen)
def select(builder: Any, mask: Value, chosen: Value, other: Value) -> Any:
    return builder.select(mask.llvm, chosen.llvm, other.llvm)


@primitive(an_integer)
def lane_bits(builder: Any, mask: Value) -> Any:
    """Return a mask as an integer, with a bit for each lane."""
    return _bits(builder, mask.llvm)


@primitive(an_integer)
def lowest_bit(builder: Any, bits: Value) -> Any:
    return builder.cttz(bits.llvm, ir.IntType(1)(0))


@primitive(lambda vector: Vector(vector.element.name, 1))
def reduce_max(builder: Any, vector: Value) -> Any:
    """Return the largest of floats or signed integers, as a vector of one lane."""
    kind = vector.type
    reduction = f"vector.reduce.{'fmax' if kind.element.kind == 'f' else 'smax'}.{kind.suffix}"
    return broadcast(builder, call_intrinsic(builder, reduction, kind.llvm.element, vector.llvm), 1)


@primitive(an_integer)
def winning_lane(builder: Any, vector: Value) -> Any:
    """Return the lane of the last NaN, or else of the first maximum."""
    kind, lanes = comparable(builder, vector)
    reduction = {"f": "fmax", "i": "smax", "u": "umax"}[kind.element.kind]
    largest = call_intrinsic(
        builder, f"vector.reduce.{reduction}.{kind.suffix}", kind.llvm.element, lanes
    )
    compare = builder.fcmp_ordered if kind.element.kind == "f" else builder.icmp_signed
    maxima = _bits(builder, compare("==", lanes, broadcast(builder, largest, kind.lanes)))
    first_maximum = builder.cttz(maxima, ir.IntType(1)(0))
    if kind.element.kind != "f":
        return first_maximum
    nans = _bits(builder, builder.fcmp_unordered("uno", lanes, lanes))
    last_nan = builder.sub(I64(63), builder.ctlz(nans, ir.IntType(1)(0)))
    return builder.select(builder.icmp_unsigned("!=", nans, I64(0)), last_nan, first_maximum)


def _beats(builder: Any, later: Value, earlier: Value) -> Any:
    new, old = comparable(builder, later), comparable(builder, earlier)
    if new.type.element.kind == "f":
        greater = builder.fcmp_ordered(">", new.llvm, old.llvm)
        return builder.or_(greater, builder.fcmp_unordered("uno", new.llvm, new.llvm))
    compare = builder.icmp_signed if new.type.element.kind == "i" else builder.icmp_unsigned
    return compare(">", new.llvm, old.llvm)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


@primitive(like_first)
def mean_of_means(builder: Any, a: Value, b: Value, c: Value, d: Value) -> Any:
    """The mean of `a` and `b`, that of `c` and `d`, and then of both, each rounded half up."""
    return _mean_of_means(builder, a.type, a.llvm, b.llvm, c.llvm, d.llvm)


@primitive(like_first)
def mean_of_four(builder: Any, a: Value, b: Value, c: Value, d: Value) -> Any:
    """The mean of four vectors of integers, rounded half to even without widening them."""
    number, high = a.type.constant, _mean_of_means(builder, a.type, a.llvm, b.llvm, c.llvm, d.llvm)
    # That is too high by up to four quarters, which wrapping arithmetic still counts correctly.
    total = builder.add(builder.add(a.llvm, b.llvm), builder.add(c.llvm, d.llvm))
    quarters = builder.sub(builder.shl(high, number(2)), total)
    excess = builder.add(quarters, builder.and_(high, number(1)))
    return builder.add(high, builder.sext(builder.icmp_signed(">", excess, number(2)), high.type))


@primitive(like_first)
def halves_added(builder: Any, first: Value, second: Value) -> Any:
    """The mean of two vectors of floats, rounded as a sum of two taps is."""
    kind = first.type
    operands = second.llvm, kind.constant(0.5), builder.fmul(first.llvm, kind.constant(0.5))
    return call_intrinsic(builder, f"fmuladd.{kind.suffix}", kind.llvm, *operands)


def _mean_of_means(builder: Any, kind: Vector, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Processors average unsigned integers in one instruction, so signed ones are moved up."""
    wide = kind.of(f"uint{16 * kind.element.itemsize}")
    sign = kind.constant(-1 << 8 * kind.element.itemsize - 1 if kind.element.kind == "i" else 0)

    def mean(first: Any, second: Any) -> Any:
        total = builder.add(builder.zext(first, wide.llvm), builder.zext(second, wide.llvm))
        halved = builder.lshr(builder.add(total, wide.constant(1)), wide.constant(1))
        return builder.trunc(halved, kind.llvm)

    a, b, c, d = (builder.xor(each, sign) for each in (a, b, c, d))
    return builder.xor(mean(mean(a, b), mean(c, d)), sign)
