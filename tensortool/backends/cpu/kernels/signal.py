"""Linear interpolation of one long row, with its taps worked out on the way by its formula."""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.compile.specialisation import Option
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    greater,
    lane,
    multiply,
    multiply_add,
    select,
    splat,
    subtract,
)
from tensortool.backends.cpu.primitives.conversion import convert, truncate
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.gathering import permute, word_places
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_one,
    load_record,
    local_memory,
    store,
    store_in_order,
)
from tensortool.backends.cpu.primitives.tracing import tap_formula
from tensortool.backends.cpu.records import FIELD_BYTES, LANES, Signal

# The taps of this many elements are listed before any is used. In one loop the chain from an
# output's number to its samples is so long that the processor idles: it takes twice the time.
BLOCK = 256
_WORD, _DOUBLE = Vector("int32", 1), Vector("float64", 1)
# The place of each element's first tap, and the weights of either tap.
_listed = local_memory(3 * 8 * BLOCK)
_PLACES, _RESTS, _FRACTIONS = range(0, 3 * 8 * BLOCK, 8 * BLOCK)
# The output of each of a row's first elements, as float64, and its channel.
_outputs, _channels = local_memory(8 * 2 * LANES), local_memory(4 * 2 * LANES)


def linear(source: str, work: str, target: str, lanes: int, *formula: Option) -> Kernel:
    """The lanes, of type `work`, fill one register.

    A row has at least `LANES` samples, of fewer channels than that.
    """
    stored, exact, rounded = Vector(source, 2 * lanes), Vector(work, lanes), Vector(target, lanes)
    window, doubles, words = stored.of(work), exact.of("float64"), exact.of("int32")
    tap_of, width = tap_formula(*formula), stored.lanes

    @inline
    def list_taps(signal: Signal, start: int, count: int, listed: int, leading: Any) -> None:
        numbers, run = signal.numbers + 2 * FIELD_BYTES, signal.channels
        in_start, out_start = (
            load_one(doubles, signal.numbers, 0),
            load_one(doubles, signal.numbers, 1),
        )
        zero, one = convert(splat(words, 0), doubles), convert(splat(words, 1), doubles)
        base, channel = add(convert(splat(words, start // run), doubles), out_start), start % run
        for at in range(0, count, lanes):
            outputs = add(base, load(doubles, leading[0], channel))
            sample, _, rest, _ = tap_of(numbers, outputs, zero)
            _, _, fraction, _ = tap_of(numbers, outputs, one)
            first = truncate(subtract(sample, in_start), words)
            places = multiply_add(first, splat(words, run), load(words, leading[1], channel))
            store(listed + _PLACES, at, places)
            store(listed + _RESTS, at, convert(rest, exact))
            store(listed + _FRACTIONS, at, convert(fraction, exact))
            base = add(base, load_one(doubles, leading[0], channel + lanes))
            channel = lane(load(_WORD, leading[1], channel + lanes), 0)

    @inline
    def both_taps(signal: Signal, start: int, first: Any, second: Any) -> tuple[Any, Any]:
        samples, moved = convert(load(stored, signal.source, start), window), splat(words, -start)
        return (
            permute(samples, word_places(add(first, moved), exact)),
            permute(samples, word_places(add(second, moved), exact)),
        )

    @inline
    def samples_at(signal: Signal, places: int, at: int) -> tuple[Any, Any]:
        """Go through windows of the row; each lane keeps what the one with its place gives."""
        run, length, first = (
            signal.channels,
            signal.length * signal.channels,
            load(words, places, at),
        )
        second = select(
            greater(splat(words, length - run), first), add(first, splat(words, run)), first
        )
        start = min(max(lane(load(_WORD, places, at), 0) - run + 1, 0), length - width)
        stop = min(lane(load(_WORD, places, at + lanes - 1), 0) + 2 * run, length)
        before, after = both_taps(signal, start, first, second)
        while start + width < stop:
            seen, start = splat(words, start + width - 1), min(start + width, length - width)
            further = both_taps(signal, start, first, second)
            before = select(greater(first, seen), further[0], before)
            after = select(greater(second, seen), further[1], after)
        return before, after

    def kernel(address: int) -> int:
        signal = load_record(Signal, address, 0)
        listed, leading, start = _listed(), (_outputs(), _channels()), signal.start
        for element in range(2 * LANES):
            store(leading[0], element, convert(splat(_WORD, element // signal.channels), _DOUBLE))
            store(leading[1], element, splat(_WORD, element % signal.channels))
        while start < signal.stop:
            # The last vector overlaps the one before it rather than pass the end.
            start = min(start, signal.stop - lanes)
            count = min(BLOCK, (signal.stop - start) // lanes * lanes)
            list_taps(signal, start, count, listed, leading)
            for at in range(0, count, lanes):
                before, after = samples_at(signal, listed + _PLACES, at)
                total = multiply(before, load(exact, listed + _RESTS, at))
                total = multiply_add(after, load(exact, listed + _FRACTIONS, at), total)
                store_in_order(signal.target, start + at, convert(total, rounded))
            start += count
        return 0

    return kernel
