"""Linear interpolation of one long row, with its taps worked out in registers from a `Ramp`."""

from typing import Any

from tensortool.backends.cpu.compile.compiler import inline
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
from tensortool.backends.cpu.records import Signal


def linear(source: str, work: str, target: str, real: str, floored: str, lanes: int) -> Kernel:
    """The lanes, of type `work`, fill one register of AVX2 or AVX-512."""
    stored, exact, rounded = (Vector(element, lanes) for element in (source, work, target))
    reals, floors, doubles, words = map(exact.of, (real, floored, "float64", "int32"))
    samples_at = gatherer(stored, exact, lanes)

    @inline
    def locate(ramp: int, outputs: Any) -> tuple[Any, Any]:
        """Return the sample before each output, and how far past it the output lies."""
        step, before = load_one(doubles, ramp, 0), load_one(doubles, ramp, 1)
        after, last = load_one(doubles, ramp, 2), load_one(doubles, ramp, 3)
        coordinate = convert(add(multiply(add(outputs, before), step), after), reals)
        sample = clamp(convert(floor(convert(coordinate, floors)), doubles), last)
        fraction = clamp(
            subtract(coordinate, convert(sample, reals)), convert(splat(words, 1), reals)
        )
        return convert(subtract(sample, load_one(doubles, ramp, 4)), words), fraction

    @inline
    def tap(signal: Signal, samples: Any, channels: Any) -> Any:
        samples, run = clamp(samples, splat(words, signal.length - 1)), signal.channels
        places = multiply_add(samples, splat(words, run), channels)
        start, stop = lane(samples, 0) * run, (lane(samples, lanes - 1) + 1) * run
        return samples_at((signal.source, 0, 0), places, start, stop, signal.length * run)

    def kernel(address: int) -> int:
        signal = load_record(Signal, address, 0)
        share, one = load_one(doubles, signal.ramp, 5), splat(words, 1)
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
            first, fraction = locate(signal.ramp, outputs)
            rest = subtract(convert(one, reals), fraction)
            total = multiply(tap(signal, first, channels), convert(rest, exact))
            total = multiply_add(
                tap(signal, add(first, one), channels), convert(fraction, exact), total
            )
            store(signal.target, offset, convert(total, rounded))
        return 0

    return kernel
