"""Max pooling and unpooling.

Samples are visited in order, so the first maximum or the last NaN wins.
"""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Window, end_offset, sweeping
from tensortool.backends.cpu.primitives.arithmetic import (
    add,
    beats,
    beats_in_any_order,
    lane_bits,
    select,
    splat,
    winning_lane,
)
from tensortool.backends.cpu.primitives.conversion import convert
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_in_order,
    load_integer,
    load_one,
    load_record,
    store,
    store_in_order,
)
from tensortool.backends.cpu.records import Scatter, Sweep


def across(
    element: str, read_index: str | None, written_index: str | None, in_order: bool, lanes: int
) -> Kernel:
    """Pool `lanes` windows side by side.

    An index is this pass's share of the flat index, plus that of earlier passes if they left
    one. `read_index` and `written_index` are the types of those maps, where they exist.
    Unless the earlier passes were all on inner axes, `in_order`, the indices must settle ties.
    """
    values = Vector(element, lanes)
    written = values.of(written_index or "int32")
    indices = values.of(read_index) if read_index else written
    inherits, indexed = read_index is not None, written_index is not None

    @inline
    def candidate(sweep: Sweep, offset: int, share: int) -> tuple[Vector, Vector]:
        index = splat(indices, share)
        if inherits:
            index = add(index, load(indices, sweep.source.indices, offset))
        return load_in_order(values, sweep.source.values, offset), index

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        offset, end = read + window.offset, read + end_offset(window)
        share = window.first * sweep.table.index_stride
        best, best_index = candidate(sweep, offset, share)
        offset += window.stride
        while offset < end:
            share += sweep.table.index_stride
            value, index = candidate(sweep, offset, share)
            if in_order:
                wins = beats(value, best)
            else:
                wins = beats_in_any_order(value, index, best, best_index)
            best, best_index = select(wins, value, best), select(wins, index, best_index)
            offset += window.stride
        store_in_order(sweep.target.values, write, best)
        if indexed:
            flat = add(convert(best_index, written), splat(written, sweep.table.index_origin))
            store_in_order(sweep.target.indices, write, flat)

    return sweeping(combine, lanes)


def along(element: str, written_index: str | None, lanes: int) -> Kernel:
    """Pool one contiguous window at a time, as a first pass. Each is at least `lanes` long."""
    values, value = Vector(element, lanes), Vector(element, 1)
    written, indexed = value.of(written_index or "int32"), written_index is not None

    @inline
    def combine(sweep: Sweep, window: Window, read: int, write: int) -> None:
        source, end = sweep.source.values, window.offset + window.taps
        winner = done = window.offset
        best = load_one(values, source, read + winner)
        while done < end:
            # Seeing some samples twice changes no winner.
            sample = min(done, end - lanes)
            candidates = load_in_order(values, source, read + sample)
            if lane_bits(beats(candidates, best)):
                winner = sample + winning_lane(candidates)
                best = load_one(values, source, read + winner)
            done += lanes
        store(sweep.target.values, write, load(value, source, read + winner))
        if indexed:
            share = (sweep.source.start + winner) * sweep.table.index_stride
            store(sweep.target.indices, write, splat(written, share + sweep.table.index_origin))

    return sweeping(combine, 1)


def unpool(element_size: int) -> Kernel:
    """Make the kernel that scatters pooled values to where their indices point.

    Values go in order, so the last of equal indices wins. The kernel returns 1 at a bad one.
    """
    bits = Vector(f"uint{8 * element_size}", 1)

    def kernel(address: int) -> int:
        part = load_record(Scatter, address, 0)
        per_plane = part.samples * part.channels
        for plane in range(part.planes):
            origin, channel = plane * part.held - part.first_held, 0
            for read in range(plane * per_plane, (plane + 1) * per_plane):
                index = load_integer(part.indices, read)
                if part.start <= index < part.stop:
                    write = (origin + index) * part.channels + channel
                    store(part.target, write, load(bits, part.values, read))
                elif not 0 <= index < part.plane_size:
                    return 1
                channel = channel + 1 if channel + 1 < part.channels else 0
        return 0

    return kernel
