"""AVX2's way to weigh 32 bytes: two taps per multiplication.

Sums are kept in the lane order that the instructions leave them in; `pack` restores the order.
"""

from typing import Any

from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    call_intrinsic,
    concatenate,
    interleave,
    primitive,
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
        call_intrinsic(
            builder, "x86.avx2.pmadd.wd", WORDS.llvm, builder.bitcast(pairs, SHORTS.llvm), factors
        )
        for half in interleave(builder, first.llvm, second.llvm)
        for pairs in interleave(builder, half, BYTES.constant(0))
    ]
    halves = concatenate(builder, *products[:2]), concatenate(builder, *products[2:])
    return builder.add(concatenate(builder, *halves), total.llvm)


@primitive(lambda _total: BYTES)
def pack(builder: Any, total: Value) -> Any:
    """Saturate sums from `multiply_add_pairs` to bytes."""
    words = split(builder, total.llvm, 4)
    shorts = [
        call_intrinsic(builder, "x86.avx2.packssdw", SHORTS.llvm, *pair)
        for pair in (words[:2], words[2:])
    ]
    return call_intrinsic(builder, "x86.avx2.packuswb", BYTES.llvm, *shorts)
