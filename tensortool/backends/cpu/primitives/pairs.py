"""Weighing bytes in fixed point two taps at a time, as one instruction of x86 does.

`multiply_add_shorts` and `pack_in_order` also serve NEON; the rest needs AVX2.
"""

from typing import Any

from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.primitives.conversion import saturate
from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    call_intrinsic,
    concatenate,
    interleave,
    primitive,
    shuffle,
    split,
)

# One register of AVX2. A `register` is `WORDS`, or twice as many for AVX-512.
BYTES, WORDS = Vector("uint8", 32), Vector("int32", 8)


@primitive(lambda _first, _second, _weights, total: total)
def multiply_add_pairs(
    builder: Any, first: Value, second: Value, weights: Value, total: Value
) -> Any:
    """`first * w0 + second * w1 + total`, where each lane of `weights` is two int16."""
    shorts = Vector("int16", 2 * weights.type.lanes).llvm
    if first.type.lanes == 4 * weights.type.lanes:
        halves = interleave(builder, first.llvm, second.llvm)
        samples = [
            pairs for half in halves for pairs in interleave(builder, half, first.type.constant(0))
        ]
    else:
        samples = [
            *interleave(builder, *(builder.zext(tap.llvm, shorts) for tap in (first, second)))
        ]
    factors = builder.bitcast(weights.llvm, shorts)
    products = [
        _multiply_pairs(builder, builder.bitcast(each, shorts), factors) for each in samples
    ]
    return builder.add(concatenate(builder, *products), total.llvm)


@primitive(lambda total, _register: total.of("uint8"))
def pack(builder: Any, total: Value, register: Vector) -> Any:
    """Saturate sums from `multiply_add_pairs` to bytes, which undoes the order it left them in."""
    if total.type.lanes == 4 * register.lanes:
        return _pack(builder, total.llvm)
    kind, halves = BYTES.of("int16"), split(builder, total.llvm, 2)
    shorts = call_intrinsic(builder, "x86.avx512.packssdw.512", kind.llvm, *halves)
    return saturate(builder, Value(kind, shorts), BYTES)


@primitive(lambda _samples, _weights, total, _register: total)
def multiply_add_shorts(
    builder: Any, samples: Value, weights: Value, total: Value, register: Vector
) -> Any:
    """Multiply int16 lanes, and add each two neighbouring products to a lane of `total`."""
    count = total.type.lanes // register.lanes
    factors = builder.bitcast(weights.llvm, samples.type.llvm)
    registers = split(builder, samples.llvm, count), split(builder, factors, count)
    products = [_multiply_pairs(builder, *both) for both in zip(*registers, strict=True)]
    return builder.add(concatenate(builder, *products), total.llvm)


@primitive(lambda total, _register: total.of("uint8"))
def pack_in_order(builder: Any, total: Value, register: Vector) -> Any:
    """Saturate int32 lanes to bytes."""
    if target.current().has("neon"):
        return saturate(builder, total, total.type.of("uint8"))
    order = [word for source in range(4) for word in range(source, register.lanes, 4)]
    parts = split(builder, total.llvm, total.type.lanes // (4 * register.lanes))
    packed = [builder.bitcast(_pack(builder, part), register.llvm) for part in parts]
    ordered = (shuffle(builder, each, each, order) for each in packed)
    words = concatenate(builder, *(_kept_whole(builder, each, register) for each in ordered))
    return builder.bitcast(words, total.type.of("uint8").llvm)


def _kept_whole(builder: Any, words: Any, register: Vector) -> Any:
    """Stop LLVM from repeating a shuffle for each part of its result that is stored."""
    reals = register.of("float32")
    name, lanes = f"arithmetic.fence.{reals.suffix}", builder.bitcast(words, reals.llvm)
    return builder.bitcast(call_intrinsic(builder, name, reals.llvm, lanes), register.llvm)


def _multiply_pairs(builder: Any, first: Any, second: Any) -> Any:
    sums = Vector("int32", first.type.count // 2)
    if target.current().has("neon"):
        # LLVM makes this two widening multiplications and a pairwise addition.
        wide = Vector("int32", first.type.count).llvm
        products = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
        even, odd = ([*range(start, wide.count, 2)] for start in (0, 1))
        return builder.add(*(shuffle(builder, products, products, lanes) for lanes in (even, odd)))
    name = "x86.avx2.pmadd.wd" if sums == WORDS else "x86.avx512.pmaddw.d.512"
    return call_intrinsic(builder, name, sums.llvm, first, second)


def _pack(builder: Any, sums: Any) -> Any:
    """Saturate four registers into one, in which they take turns four bytes at a time."""
    words, size = split(builder, sums, 4), sums.type.count
    name = "x86.avx2.{}" if size == BYTES.lanes else "x86.avx512.{}.512"
    shorts = [
        call_intrinsic(builder, name.format("packssdw"), Vector("int16", size // 2).llvm, *pair)
        for pair in (words[:2], words[2:])
    ]
    return call_intrinsic(builder, name.format("packuswb"), Vector("uint8", size).llvm, *shorts)
