"""AVX2's way to weigh bytes in fixed point: two taps per multiplication."""

from typing import Any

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

# One register, seen as each element type.
BYTES, SHORTS, WORDS = Vector("uint8", 32), Vector("int16", 16), Vector("int32", 8)


@primitive(lambda _first, _second, _weights, total: total)
def multiply_add_pairs(
    builder: Any, first: Value, second: Value, weights: Value, total: Value
) -> Any:
    """`first * w0 + second * w1 + total`, where each of the `WORDS` weights is two int16."""
    factors = builder.bitcast(weights.llvm, SHORTS.llvm)
    products = [
        _multiply_pairs(builder, builder.bitcast(pairs, SHORTS.llvm), factors)
        for half in interleave(builder, first.llvm, second.llvm)
        for pairs in interleave(builder, half, BYTES.constant(0))
    ]
    return builder.add(concatenate(builder, *products), total.llvm)


@primitive(lambda _total: BYTES)
def pack(builder: Any, total: Value) -> Any:
    """Saturate sums from `multiply_add_pairs` to bytes, which undoes the order it left them in."""
    return _pack(builder, total.llvm)


@primitive(lambda _samples, _weights, total: total)
def multiply_add_shorts(builder: Any, samples: Value, weights: Value, total: Value) -> Any:
    """Multiply int16 lanes, and add each two neighbouring products to a lane of `total`."""
    count = samples.type.lanes // SHORTS.lanes
    factors = builder.bitcast(weights.llvm, samples.type.llvm)
    registers = split(builder, samples.llvm, count), split(builder, factors, count)
    products = [_multiply_pairs(builder, *both) for both in zip(*registers, strict=True)]
    return builder.add(concatenate(builder, *products), total.llvm)


@primitive(lambda total: total.of("uint8"))
def pack_in_order(builder: Any, total: Value) -> Any:
    """Saturate int32 lanes to bytes."""
    order = [4 * word + byte for word in (0, 4, 1, 5, 2, 6, 3, 7) for byte in range(4)]
    parts = split(builder, total.llvm, total.type.lanes // BYTES.lanes)
    packed = [_pack(builder, part) for part in parts]
    return concatenate(builder, *(shuffle(builder, each, each, order) for each in packed))


def _multiply_pairs(builder: Any, first: Any, second: Any) -> Any:
    return call_intrinsic(builder, "x86.avx2.pmadd.wd", WORDS.llvm, first, second)


def _pack(builder: Any, sums: Any) -> Any:
    words = split(builder, sums, 4)
    shorts = [
        call_intrinsic(builder, "x86.avx2.packssdw", SHORTS.llvm, *pair)
        for pair in (words[:2], words[2:])
    ]
    return call_intrinsic(builder, "x86.avx2.packuswb", BYTES.llvm, *shorts)
