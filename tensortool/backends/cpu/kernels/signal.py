"""Linear interpolation of one long row, with its taps worked out in registers by its formula."""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.compile.specialisation import Option
from tensortool.backends.cpu.kernels.gathered import gatherer
from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    clamp,
    floor,
    lane,
    lane_numbers,
    multiply,
    multiply_add,
    splat,
    subtract,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load_one, load_record, store
from tensortool.backends.cpu.primitives.tracing import tap_formula
from tensortool.backends.cpu.records import FIELD_BYTES, Signal


def linear(source: str, work: str, target: str, lanes: int, *formula: Option) -> Kernel:
    """The lanes, of type `work`, fill one register of AVX2 or AVX-512."""
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))
    doubles, words = exact.of("float64"), exact.of("int32")
    samples_at, tap_of = gatherer(stored, exact, lanes), tap_formula(*formula)

    @inline
    def tap(signal: Signal, samples: Any, channels: Any) -> Any:
        samples, run = clamp(samples, splat(words, signal.length - 1)), signal.channels
        places = multiply_add(samples, splat(words, run), channels)
        start, stop = lane(samples, 0) * run, (lane(samples, lanes - 1) + 1) * run
        return samples_at(signal.source, places, start, stop, signal.length * run)

    def kernel(address: int) -> int:
        signal = load_record(Signal, address, 0)
        share, one = load_one(doubles, signal.numbers, 0), splat(words, 1)
        in_start, out_start = (
            load_one(doubles, signal.numbers, 1),
            load_one(doubles, signal.numbers, 2),
        )
        numbers = signal.numbers + 3 * FIELD_BYTES
        for start in range(signal.start, signal.stop, lanes):
            # The last vector overlaps the one before it rather than pass the end.
            offset = min(start, signal.stop - lanes)
            elements = add(lane_numbers(words), splat(words, offset))
            # At an element's centre, no rounding error reaches a neighbour's output.
            centres = convert(add(add(elements, elements), one), doubles)
            outputs = floor(multiply(centres, share))
            channels = multiply_add(
                convert(outputs, words), splat(words, -signal.channels), elements
            )
            outputs = add(outputs, out_start)
            sample, _, rest, _ = tap_of(numbers, outputs, convert(splat(words, 0), doubles))
            _, _, fraction, _ = tap_of(numbers, outputs, convert(one, doubles))
            first = convert(subtract(sample, in_start), words)
            total = multiply(tap(signal, first, channels), convert(rest, exact))
            total = multiply_add(
                tap(signal, add(first, one), channels), convert(fraction, exact), total
            )
            store(signal.target, offset, convert(total, rounded))
        return 0

    return kernel
