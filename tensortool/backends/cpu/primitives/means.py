"""Rounded means of integers, made without widening them."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.primitives.core import Value, Vector, like_first, primitive, shuffle


@primitive(like_first)
def mean_of_means(builder: Any, a: Value, b: Value, c: Value, d: Value) -> Any:
    """The mean of `a` and `b`, that of `c` and `d`, and then of both, each rounded half up."""
    return _mean_of_means(builder, a.type, a.llvm, b.llvm, c.llvm, d.llvm)


@primitive(like_first)
def mean_of_four(builder: Any, a: Value, b: Value, c: Value, d: Value) -> Any:
    """The mean of all four, rounded half to even."""
    number, high = a.type.constant, _mean_of_means(builder, a.type, a.llvm, b.llvm, c.llvm, d.llvm)
    # That is too high by up to four quarters, which wrapping arithmetic still counts correctly.
    total = builder.add(builder.add(a.llvm, b.llvm), builder.add(c.llvm, d.llvm))
    quarters = builder.sub(builder.shl(high, number(2)), total)
    excess = builder.add(quarters, builder.and_(high, number(1)))
    return builder.add(high, builder.sext(builder.icmp_signed(">", excess, number(2)), high.type))


def even_pixels(channels: int) -> Callable[..., Any]:
    """Make the primitive that keeps every other pixel. Lanes past the last whole pair are junk."""

    @primitive(lambda vector: Vector(vector.element.name, vector.lanes // 2))
    def keep(builder: Any, vector: Value) -> Any:
        lanes = vector.type.lanes
        places = [min(n + n // channels * channels, lanes - 1) for n in range(lanes // 2)]
        return shuffle(builder, vector.llvm, vector.llvm, places)

    return keep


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
