"""Building the table that `permuted` reads."""

from tensortool.backends.cpu.compile.compiler import inline
from tensortool.backends.cpu.kernels.sweep import Kernel, Range, sample_in, tile_range
from tensortool.backends.cpu.primitives.arithmetic import splat
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import (
    load,
    load_integer,
    load_record,
    store,
    store_integer,
)
from tensortool.backends.cpu.records import Group, Grouping, Groups

_WORD = Vector("int32", 1)
_GROUP_FIELDS = len(Group._fields)


@inline
def element_at(element: int, run: int) -> tuple[int, int]:
    """Return its output and its channel. Numba's `divmod` would be able to raise."""
    return element // run, element % run


@inline
def next_element(output: int, channel: int, run: int) -> tuple[int, int]:
    return (output, channel + 1) if channel + 1 < run else (output + 1, 0)


def build(lane_size: int) -> Kernel:
    """Make the kernel that fills a `Groups`.

    It returns the number of groups. Without `Groups.slots` it only counts them.
    """
    words = lane_size // 4

    @inline
    def fill_slots(
        job: Grouping, held: Range, window: int, first: int, slots: int, taps: int
    ) -> None:
        """Lanes beyond the group get places outside the window. What they make is not kept."""
        table, register = job.table, job.register_bytes // 4
        output, channel = element_at(first, job.run)
        for lane in range(0, register, words):
            count = load_integer(table.counts, output)
            for tap in range(taps):
                live_tap = min(tap, count - 1)
                place = sample_in(held, table, output, live_tap) * job.run + channel - window
                weight = output * table.weight_row_stride + live_tap * table.weight_tap_stride
                for word in range(words):
                    at = 2 * tap * register + lane + word
                    store(slots, at, splat(_WORD, place * words + word if tap < count else -1))
                    store(slots, at + register, load(_WORD, table.weights, weight * words + word))
            output, channel = next_element(output, channel, job.run)

    def kernel(address: int) -> int:
        job = load_record(Grouping, address, 0)
        groups, lanes = load_record(Groups, job.groups, 0), job.register_bytes // lane_size
        count, width = 0, groups.pieces * lanes
        for tile in range(job.tiles):
            held, outputs = tile_range(job.samples, tile), tile_range(job.outputs, tile)
            element, end = outputs[0] * job.run, outputs[1] * job.run
            store_integer(groups.first_groups, outputs[0], count)
            while element < end:
                stop, lowest = _extent(job, held, element, min(element + lanes, end), width)
                if groups.slots:
                    window = min(lowest, (held[1] - held[0]) * job.run - width)
                    first = min(element, end - lanes)
                    group = Group(window, first - outputs[0] * job.run, element - first)
                    for field in range(_GROUP_FIELDS):
                        store_integer(groups.starts, count * _GROUP_FIELDS + field, group[field])
                    slots = groups.slots + count * groups.slot_count * 2 * job.register_bytes
                    fill_slots(job, held, window, first, slots, groups.slot_count)
                element, count = stop, count + 1
            store_integer(groups.first_groups, outputs[1], count)
        return count

    return kernel


@inline
def _extent(job: Grouping, held: Range, start: int, end: int, width: int) -> tuple[int, int]:
    """Return the first element whose taps no longer fit the window, and where the window begins."""
    table, stop = job.table, start
    output, channel = element_at(start, job.run)
    lowest = highest = sample_in(held, table, output, 0) * job.run + channel
    while stop < end:
        last_tap = load_integer(table.counts, output) - 1
        low = min(lowest, sample_in(held, table, output, 0) * job.run + channel)
        highest = max(highest, sample_in(held, table, output, last_tap) * job.run + channel)
        if highest - low >= width:
            break
        stop, lowest = stop + 1, low
        output, channel = next_element(output, channel, job.run)
    return stop, lowest
