"""Vectors that hold one uint8 pixel from each of several rows, with four lanes to a pixel."""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.primitives.core import (
    Value,
    Vector,
    concatenate,
    nothing,
    primitive,
    row_address,
    shuffle,
    vector_at,
)
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS

PAIRS = Vector("int16", 8 * SHUFFLED_ROWS)
_PIECE, _REGISTER = Vector("uint8", PIECE_BYTES), Vector("uint8", 2 * PIECE_BYTES)


def pair_loader(channels: int, skipped: int) -> Callable[..., Any]:
    """Make the primitive that loads two pixels, `skipped` bytes into the 16 at an offset.

    Each channel's two samples become neighbouring int16 lanes.
    """
    zero = _REGISTER.lanes
    lanes = [
        half + skipped + pixel * channels + channel if channel < channels and is_low_byte else zero
        for half in (0, PIECE_BYTES)
        for channel in range(4)
        for pixel in range(2)
        for is_low_byte in (True, False)
    ]

    @primitive(lambda *_: PAIRS)
    def load_pairs(builder: Any, rows: Value, offset: Value) -> Any:
        addresses = (
            builder.add(row_address(builder, rows, r), offset.llvm) for r in range(SHUFFLED_ROWS)
        )
        pieces = [builder.load(vector_at(builder, at, _PIECE), align=1) for at in addresses]
        # `pairs.pack` puts all lower halves before all upper halves.
        halves = zip(pieces[: SHUFFLED_ROWS // 2], pieces[SHUFFLED_ROWS // 2 :], strict=True)
        registers = (concatenate(builder, *both) for both in halves)
        widened = (shuffle(builder, each, _REGISTER.constant(0), lanes) for each in registers)
        return builder.bitcast(concatenate(builder, *widened), PAIRS.llvm)

    return load_pairs


@primitive(nothing)
def store_pixels(builder: Any, pixel: Vector, rows: Value, offset: Value, levels: Value) -> None:
    for row in range(SHUFFLED_ROWS):
        channels = shuffle(
            builder, levels.llvm, levels.llvm, [4 * row + c for c in range(pixel.lanes)]
        )
        address = builder.add(row_address(builder, rows, row), offset.llvm)
        builder.store(channels, vector_at(builder, address, pixel), align=1)
