"""Multiplying 8-bit colours by their alpha, and dividing them by it, rounded as Pillow does."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.primitives.arithmetic import lane_bits
from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    call_intrinsic,
    like_first,
    primitive,
)
from tensortool.backends.cpu.primitives.memory import load, load_in_order, store
from tensortool.backends.cpu.records import CACHE_LINE

AT_ONCE = 16
# Above the error of a float32 quotient, and below its least fraction, which is 1 / 255.
_NUDGE = 1 / 1024


def _multiplied(builder: Any, pixels: Value, channels: int) -> Any:
    """Take every other channel at a time, so that each product has 16 bits to itself."""
    kind = pixels.type
    halves = Vector("uint16", kind.lanes * channels // 2)
    alpha = builder.lshr(pixels.llvm, kind.constant(8 * channels - 8))
    if channels == 4:
        alpha = builder.or_(alpha, builder.shl(alpha, kind.constant(16)))
    alpha, pairs = (builder.bitcast(each, halves.llvm) for each in (alpha, pixels.llvm))
    eight = halves.constant(8)

    def product(values: Any) -> Any:
        total = builder.add(builder.mul(values, alpha), halves.constant(128))
        return builder.lshr(builder.add(total, builder.lshr(total, eight)), eight)

    low = product(builder.and_(pairs, halves.constant(255)))
    high = product(builder.lshr(pairs, eight))
    return builder.bitcast(builder.or_(low, builder.shl(high, eight)), kind.llvm)


def _divided(builder: Any, pixels: Value, channels: int) -> Any:
    """A pixel that is clear or opaque stays as it is."""
    kind = pixels.type
    words, reals = kind.of("int32"), kind.of("float32")
    bits = builder.zext(pixels.llvm, words.llvm)

    def channel(number: int) -> Any:
        byte = builder.and_(builder.lshr(bits, words.constant(8 * number)), words.constant(255))
        return builder.sitofp(byte, reals.llvm)

    alpha, white, result = channel(channels - 1), reals.constant(255), words.constant(0)
    is_clear = builder.fcmp_ordered("==", alpha, reals.constant(0))
    scale = builder.fdiv(white, builder.select(is_clear, white, alpha))
    for number in range(channels - 1):
        exact = builder.fadd(builder.fmul(channel(number), scale), reals.constant(_NUDGE))
        color = builder.fptosi(exact, words.llvm)
        color = call_intrinsic(
            builder, f"smin.{words.suffix}", words.llvm, color, words.constant(255)
        )
        result = builder.or_(result, builder.shl(color, words.constant(8 * number)))
    return builder.trunc(result, kind.llvm)


def scale_by_alpha(channels: int, divides: bool) -> Callable[..., int]:
    """Make the kernel for pixels of 2 or 4 bytes, which may work in place."""
    many, one = (Vector(f"uint{8 * channels}", lanes) for lanes in (AT_ONCE, 1))
    color_bits = (1 << 8 * channels - 8) - 1

    @primitive(like_first)
    def scaled(builder: Any, pixels: Value) -> Any:
        colors = (_divided if divides else _multiplied)(builder, pixels, channels)
        mask = pixels.type.constant(color_bits)
        alpha = builder.and_(pixels.llvm, builder.not_(mask))
        return builder.or_(builder.and_(colors, mask), alpha)

    @primitive(lambda pixels: pixels.of("bool"))
    def is_translucent(builder: Any, pixels: Value) -> Any:
        number = pixels.type.constant
        alpha = builder.lshr(pixels.llvm, number(8 * channels - 8))
        return builder.icmp_unsigned("<", builder.sub(alpha, number(1)), number(254))

    def kernel(source: int, target: int, count: int) -> int:
        # Stores that cross a cache line are slow.
        start = min(-target % CACHE_LINE // channels, count)
        stop = count - (count - start) % AT_ONCE
        for at in range(start):
            store(target, at, scaled(load(one, source, at)))
        for at in range(start, stop, AT_ONCE):
            pixels = load_in_order(many, source, at)
            if not divides or source != target or lane_bits(is_translucent(pixels)):
                store(target, at, scaled(pixels))
        for at in range(stop, count):
            store(target, at, scaled(load(one, source, at)))
        return 0

    return kernel
