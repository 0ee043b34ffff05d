"""Choosing the kernel for a pass. Every choice gives the same bits; the limits were measured."""

import math
from typing import NamedTuple

from tensortool.backends.cpu import loader, target
from tensortool.backends.cpu.layout import Step
from tensortool.backends.cpu.records import LANES
from tensortool.backends.cpu.shuffles import Shuffled, shuffles_for
from tensortool.backends.cpu.stages import TilePass
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic

# With fewer rows than this, working on several at once costs more than vectors gain.
FEWEST_ROWS = 4
# From this length on, a window is scanned faster where it lies than after turning.
LONG_WINDOW = 512
# From this many taps on, in runs this long, a window has more rows than memory keeps up with.
MANY_TAPS = 16
LONG_RUN = 256
# Shuffling beats turning up to this many taps, in jobs large enough to repay its tables.
MOST_SHUFFLED_TAPS = 4
FEWEST_SHUFFLED_ROWS = 256
FEWEST_SHUFFLED_ELEMENTS = 1 << 17
# What the two buffers of a turned pass should take together, and what one may.
TURNED_BYTES = 24 << 10
MOST_TURNED_BYTES = 2 << 20


class Choice(NamedTuple):
    kernel: int
    # For a turned pass: outputs at a time, and the elements of its two buffers.
    turned_outputs: int = 0
    turned_elements: tuple[int, int] = (0, 0)
    shuffled: Shuffled | None = None


def choose(job: TilePass) -> Choice:
    choice = _running(job)
    if job.run < LANES and job.is_packed:
        choice = _scanning(job)
        if choice is None and job.rows >= FEWEST_ROWS:
            choice = _by_pixels(job) or _shuffling(job) or _turning(job)
    return choice or Choice(_sweep(job, next(n for n in (LANES, 8, 1) if n <= job.run)))


def _running(job: TilePass) -> Choice | None:
    table = job.step.table
    is_long = table.most_taps >= MANY_TAPS and table.is_inside and job.run >= LONG_RUN
    if not (is_long and job.step.arithmetic is Arithmetic.FLOAT and job.target.dtype == job.work):
        return None
    return Choice(loader.address("running.weighted_sum", job.source.dtype.name, job.work.name))


def _scanning(job: TilePass) -> Choice | None:
    is_first_pool = job.step.arithmetic is Arithmetic.MAX and job.source.index_dtype is None
    shortest = LONG_WINDOW if job.rows >= LANES // 2 else LANES
    if not (is_first_pool and job.run == 1 and job.step.table.fewest_taps >= shortest):
        return None
    types = _comparable(job.source.dtype), _name(job.target.index_dtype)
    return Choice(loader.address("maximum.along", *types))


def _by_pixels(job: TilePass) -> Choice | None:
    table = job.step.table
    if job.run == 3:
        # RGB leaves a lane in four idle, which pays only if few outputs share each sample.
        pays = 10 <= table.most_taps <= 3 * table.in_length / table.out_length
    else:
        pays = job.run == 4 and table.most_taps >= 6
    if not (pays and _suits_pairs(job.step)):
        return None
    return Choice(loader.address("pixels.paired_sum", job.run))


def _shuffling(job: TilePass) -> Choice | None:
    arithmetic, axis, table, *_ = job.step
    elements = math.prod(int(cut.ranges[-1, 1]) for cut in job.target.cuts)
    rows = elements // (table.out_length * job.run)
    is_large = elements >= FEWEST_SHUFFLED_ELEMENTS and rows >= FEWEST_SHUFFLED_ROWS
    has_few_taps = table.fewest_taps == table.most_taps <= MOST_SHUFFLED_TAPS
    converts = not job.source.dtype == job.work == job.target.dtype
    has_kernel = arithmetic in (Arithmetic.PICK, Arithmetic.FLOAT) or _suits_pairs(job.step)
    if converts or not (is_large and has_few_taps and has_kernel and target.current().has("avx2")):
        return None
    ranges = job.source.cuts[axis].ranges, job.target.cuts[axis].ranges
    shuffled = shuffles_for(table, *ranges, job.run, job.work.itemsize)
    if shuffled is None:
        return None
    slots, pieces = shuffled.slots, shuffled.pieces
    if arithmetic is Arithmetic.PICK:
        kernel = loader.address("shuffled.copy", job.work.itemsize, pieces)
    elif arithmetic is Arithmetic.FLOAT:
        kernel = loader.address("shuffled.weighted_sum", job.work.name, slots, pieces)
    else:
        kernel = loader.address("shuffled.paired_sum", slots, pieces)
    return Choice(kernel, shuffled=shuffled)


def _turning(job: TilePass) -> Choice | None:
    outputs, samples = _turned_extent(job)
    column = job.run * LANES
    if samples * column * job.source.element_size > MOST_TURNED_BYTES:
        return None
    return Choice(_sweep(job, LANES), outputs, (samples * column, outputs * column))


def _turned_extent(job: TilePass) -> tuple[int, int]:
    """Return how many outputs to turn at a time, and the most samples that they read."""
    _, axis, table, *_ = job.step
    ratio = table.in_length / table.out_length
    output_bytes = (ratio * job.source.element_size + job.target.element_size) * job.run * LANES
    fitting = TURNED_BYTES / output_bytes
    # It may outgrow the cache somewhat to fill a transposed block, or to turn little twice.
    wanted = max(LANES / (job.target.dtype.itemsize * job.run), 8 * (table.most_taps / ratio - 1))
    outputs = int(max(fitting, min(math.ceil(wanted), 8 * fitting)))
    if 3 * outputs >= 2 * job.target.cuts[axis].most:
        return job.target.cuts[axis].most, job.source.cuts[axis].most
    outputs = outputs // 8 * 8 or max(outputs, 1)
    first = table.taps.first
    advance = int((first[outputs - 1 :] - first[: len(first) - outputs + 1]).max())
    return outputs, min(advance + table.most_taps, table.in_length)


def _sweep(job: TilePass, lanes: int) -> int:
    source, result, (arithmetic, _, table, _, in_order) = job.source, job.target, job.step
    if arithmetic is Arithmetic.PICK:
        return loader.address("pick.copy", source.dtype.itemsize, lanes)
    if arithmetic is Arithmetic.MAX:
        indices = _name(source.index_dtype), _name(result.index_dtype)
        return loader.address(
            "maximum.across", _comparable(source.dtype), *indices, in_order, lanes
        )
    if arithmetic is Arithmetic.FLOAT:
        is_known = table.fewest_taps == table.most_taps in (2, 4)
        taps = table.most_taps if is_known else "inside" if table.is_inside else "any"
        types = source.dtype.name, job.work.name, result.dtype.name
        return loader.address("blend.weighted_sum", *types, taps, lanes)
    if lanes == LANES and _suits_pairs(job.step):
        pairs = table.most_taps // 2
        return loader.address("fixed.paired_sum", pairs if pairs <= 2 else 0)
    assert table.taps.weight is not None
    return loader.address("fixed.weighted_sum", table.taps.weight.dtype.name, lanes)


def _suits_pairs(step: Step) -> bool:
    weight = step.table.taps.weight
    is_short = weight is not None and weight.dtype == "int16"
    return is_short and step.table.is_inside and target.current().has("avx2")


def _comparable(dtype: DType) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


def _name(dtype: DType | None) -> str | None:
    return None if dtype is None else dtype.name
