"""Moving elements between lanes: permutations, byte shuffles and transpositions.

Some vectors hold a register or a pixel from each of several rows. There `listed` is the address of
the rows' addresses, and `rows` is as in `core.row_address`. A uint8 pixel takes four lanes.
"""

from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.primitives.core import (
    I64,
    Value,
    Vector,
    call_intrinsic,
    concatenate,
    interleave,
    like_first,
    nothing,
    pointer,
    primitive,
    row_address,
    shuffle,
    split,
    vector_at,
)
from tensortool.backends.cpu.records import PIECE_BYTES, SHUFFLED_ROWS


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


def every(step: int, channels: int = 1, first: int = 0) -> Callable[..., Any]:
    """Make the primitive that keeps one pixel in `step`. Lanes past the last whole one are junk."""

    @primitive(lambda vector: Vector(vector.element.name, vector.lanes // step))
    def keep(builder: Any, vector: Value) -> Any:
        lanes = vector.type.lanes
        places = (n + (n // channels * (step - 1) + first) * channels for n in range(lanes // step))
        return shuffle(builder, vector.llvm, vector.llvm, [min(n, lanes - 1) for n in places])

    return keep


_PIECE = Vector("uint8", PIECE_BYTES)
_SHUFFLES = {16: "aarch64.neon.tbl1.v16i8", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}


def _register(kind: Vector) -> Vector:
    return Vector("uint8", kind.lanes * kind.element.itemsize // SHUFFLED_ROWS)


@primitive(like_first)
def shuffle_pieces(builder: Any, kind: Vector, listed: Value, starts: Value, mask: Value) -> Any:
    """Fill each part of each row's register from the piece at a byte offset, as the mask says."""
    register = _register(kind)
    offsets = _integers(builder, starts, register.lanes // PIECE_BYTES)
    picks, registers = _load(builder, register, mask.llvm, I64(0)), []
    for row in _integers(builder, listed, SHUFFLED_ROWS):
        pieces = concatenate(builder, *(_load(builder, _PIECE, row, at) for at in offsets))
        registers.append(_look_up(builder, pieces, picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


@primitive(like_first)
def shuffle_near(builder: Any, kind: Vector, listed: Value, start: Value, mask: Value) -> Any:
    """The same with AVX-512, for pieces in one register, whose words the next mask places."""
    register = _register(kind)
    words = Vector("int32", register.lanes // 4)
    picks, registers = _load(builder, register, mask.llvm, I64(0)), []
    places = _load(builder, words, mask.llvm, I64(register.lanes))
    for row in _integers(builder, listed, SHUFFLED_ROWS):
        window = _load(builder, words, row, start.llvm)
        pieces = call_intrinsic(builder, "x86.avx512.permvar.si.512", words.llvm, window, places)
        registers.append(_look_up(builder, builder.bitcast(pieces, register.llvm), picks))
    return builder.bitcast(concatenate(builder, *registers), kind.llvm)


def _integers(builder: Any, address: Value, count: int) -> list[Any]:
    return [builder.load(pointer(builder, address.llvm, I64, I64(n))) for n in range(count)]


def _load(builder: Any, kind: Vector, address: Any, offset: Any) -> Any:
    return builder.load(vector_at(builder, builder.add(address, offset), kind), align=1)


def _look_up(builder: Any, pieces: Any, picks: Any) -> Any:
    """Each piece is the table for its part of `picks`. A pick of 0x80 gives zero."""
    return call_intrinsic(builder, _SHUFFLES[picks.type.count], picks.type, pieces, picks)


@primitive(like_first)
def merge(builder: Any, first: Value, second: Value) -> Any:
    """Join two vectors of integers, of which one is zero in every lane."""
    return builder.or_(first.llvm, second.llvm)


@primitive(like_first)
def load_for_each_row(builder: Any, kind: Vector, address: Value) -> Any:
    register = builder.load(vector_at(builder, address.llvm, _register(kind)), align=1)
    return builder.bitcast(concatenate(builder, *[register] * SHUFFLED_ROWS), kind.llvm)


@primitive(nothing)
def store_rows(builder: Any, rows: Value, offset: Value, vector: Value) -> None:
    """Store each row's part of a vector of bytes."""
    # As words, since NEON would take a part of four bytes apart.
    words = Vector("int32", vector.type.lanes // 4)
    kind = Vector("int32", words.lanes // SHUFFLED_ROWS)
    parts = split(builder, builder.bitcast(vector.llvm, words.llvm), SHUFFLED_ROWS)
    for row, part in enumerate(parts):
        address = builder.add(row_address(builder, rows, row), offset.llvm)
        builder.store(part, vector_at(builder, address, kind), align=1)


PAIRS = Vector("int16", 8 * SHUFFLED_ROWS)
_PIXEL_PIECE, _REGISTER = Vector("uint8", PIECE_BYTES), Vector("uint8", 2 * PIECE_BYTES)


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
        pieces = [builder.load(vector_at(builder, at, _PIXEL_PIECE), align=1) for at in addresses]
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


@primitive(nothing)
def transpose_block(
    builder: Any, read: Vector, written: Vector, source: Value, target: Value
) -> None:
    """Transpose `written.lanes` rows of type `read` into `read.lanes` rows of type `written`.

    `read` is 128 bits wide or one lane, and `written` once or twice as wide. `source` and
    `target` are (address, stride, last row); later rows stand for the last one.
    """
    count = read.lanes
    rows = [builder.load(_row(builder, source, read, row), align=1) for row in range(written.lanes)]
    if written.lanes > count:
        # Two blocks side by side, so that no shuffle has to cross the middle of a register.
        rows = [concatenate(builder, rows[row], rows[row + count]) for row in range(count)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
        rows = [mixed for pair in pairs for mixed in interleave(builder, *pair)]
    for row, vector in enumerate(rows):
        builder.store(vector, _row(builder, target, written, row), align=1)


def _row(builder: Any, block: Value, kind: Vector, row: int) -> Any:
    return vector_at(builder, row_address(builder, block, row), kind)
