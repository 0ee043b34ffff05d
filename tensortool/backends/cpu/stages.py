"""Choosing the kernel for one pass over one tile."""

import math
from typing import NamedTuple

from tensortool.backends.cpu import loader
from tensortool.backends.cpu.layout import Step
from tensortool.backends.cpu.records import AXIS, LANES, LOOP, ROWS, RUN
from tensortool.backends.cpu.shuffles import Shuffled, shuffles_for
from tensortool.backends.cpu.target import current as processor
from tensortool.backends.cpu.tiling import Cuts
from tensortool.plan.passes import Arithmetic, DType, Shape

# With fewer rows than this, transposing a whole strip costs more than vectors gain.
FEWEST_TURNED_ROWS = 4
# What the two transposed buffers should take together, and what they may.
TURNED_BYTES = 24 << 10
MOST_TURNED_BYTES = 2 << 20
# Shuffling beats turning up to this many taps, in jobs large enough to repay its tables.
MOST_SHUFFLED_TAPS = 4
FEWEST_SHUFFLED_ROWS = 256
FEWEST_SHUFFLED_ELEMENTS = 1 << 17
# From this length on, a window is scanned faster where it lies than after transposing.
LONG_WINDOW = 512


class Buffer(NamedTuple):
    """A tile as it is before or after a pass."""

    cuts: list[Cuts]
    strides: Shape
    dtype: DType
    index_dtype: DType | None

    @property
    def index_size(self) -> int:
        return 0 if self.index_dtype is None else self.index_dtype.itemsize

    @property
    def element_size(self) -> int:
        return self.dtype.itemsize + self.index_size


class Choice(NamedTuple):
    kernel: int
    roles: list[int]
    # For a pass on transposed strips: outputs at a time, and the elements of its two buffers.
    turned_outputs: int = 0
    turned_elements: tuple[int, int] = (0, 0)
    shuffled: Shuffled | None = None


def choose(step: Step, source: Buffer, target: Buffer, work: DType) -> Choice:
    roles = _roles(step.dimension, source, target)
    cuts = list(zip(target.cuts, roles, strict=True))
    rows = math.prod(cut.most for cut, role in cuts if role == ROWS)
    run = math.prod(cut.least for cut, role in cuts if role == RUN)
    longest_run = math.prod(cut.most for cut, role in cuts if role == RUN)

    if step.arithmetic is Arithmetic.MAX and source.index_dtype is None:
        shortest = LONG_WINDOW if rows >= LANES // 2 else LANES
        is_contiguous = longest_run == source.strides[step.dimension] == 1
        if is_contiguous and step.table.fewest_taps >= shortest:
            names = _comparable(source.dtype), _name(target.index_dtype)
            return Choice(loader.address("maximum.along", *names), roles)

    is_packed = run == longest_run and all(
        side.strides[step.dimension] == run or side.cuts[step.dimension].most == 1
        for side in (source, target)
    )
    if run < LANES and rows >= FEWEST_TURNED_ROWS and is_packed:
        if _suits_pixels(step, run):
            return Choice(loader.address("pixels.paired_sum", run), roles)
        if choice := _shuffling(step, source, target, work, run, roles):
            return choice
        outputs, samples = _turned_extent(step, source, target, run)
        if samples * run * LANES * source.element_size <= MOST_TURNED_BYTES:
            kernel = _kernel(step, source, target, work, LANES)
            return Choice(kernel, roles, outputs, (samples * run * LANES, outputs * run * LANES))
    lanes = next(lanes for lanes in (LANES, 8, 1) if lanes <= run)
    return Choice(_kernel(step, source, target, work, lanes), roles)


def _roles(axis: int, source: Buffer, target: Buffer) -> list[int]:
    """Make the run, and then the rows, of as many dimensions as lie evenly in both buffers."""
    cuts = target.cuts
    roles = [LOOP] * len(cuts)
    roles[axis] = AXIS

    def continues(outer: int) -> bool:
        inner = outer + 1
        return cuts[inner].least == cuts[inner].most and all(
            side.strides[outer] == side.strides[inner] * cuts[inner].most
            for side in (source, target)
        )

    def claim(role: int, innermost: int) -> None:
        roles[innermost] = role
        for dimension in range(innermost - 1, -1, -1):
            if roles[dimension] != LOOP or not continues(dimension):
                break
            roles[dimension] = role

    if roles[-1] == LOOP and source.strides[-1] == target.strides[-1] == 1:
        claim(RUN, len(roles) - 1)
    if free := [d for d, role in enumerate(roles) if role == LOOP and cuts[d].most > 1]:
        claim(ROWS, max([d for d in free if d < axis] or free))
    return roles


def _suits_pixels(step: Step, channels: int) -> bool:
    table = step.table
    if channels == 3:
        # RGB leaves a lane in four idle, which pays only if few outputs share each sample.
        pays = 10 <= table.most_taps <= 3 * table.in_length / table.out_length
    else:
        pays = channels == 4 and table.most_taps >= 6
    return pays and _suits_pairs(step)


def _suits_pairs(step: Step) -> bool:
    weight = step.table.taps.weight
    is_short = weight is not None and weight.dtype == "int16"
    return is_short and step.table.is_inside and processor().has("avx2")


def _shuffling(
    step: Step, source: Buffer, target: Buffer, work: DType, run: int, roles: list[int]
) -> Choice | None:
    table, weight = step.table, step.table.taps.weight
    elements = math.prod(int(cut.ranges[-1, 1]) for cut in target.cuts)
    if not (
        step.arithmetic is not Arithmetic.MAX
        and table.fewest_taps == table.most_taps <= MOST_SHUFFLED_TAPS
        and source.dtype == work == target.dtype
        and (weight is None or weight.dtype != "int32")
        and elements >= max(FEWEST_SHUFFLED_ELEMENTS, FEWEST_SHUFFLED_ROWS * table.out_length * run)
        and processor().has("avx2")
    ):
        return None
    ranges = source.cuts[step.dimension].ranges, target.cuts[step.dimension].ranges
    shuffled = shuffles_for(table, *ranges, run, work.itemsize)
    if shuffled is None:
        return None
    if step.arithmetic is Arithmetic.PICK:
        kernel = loader.address("shuffled.copy", work.itemsize, shuffled.pieces)
    elif step.arithmetic is Arithmetic.FLOAT:
        kernel = loader.address("shuffled.weighted_sum", work.name, shuffled.slots, shuffled.pieces)
    else:
        kernel = loader.address("shuffled.paired_sum", shuffled.slots, shuffled.pieces)
    return Choice(kernel, roles, shuffled=shuffled)


def _turned_extent(step: Step, source: Buffer, target: Buffer, run: int) -> tuple[int, int]:
    """Return how many outputs to turn at a time, and the most samples that they read."""
    table = step.table
    ratio = table.in_length / table.out_length
    output_bytes = (ratio * source.element_size + target.element_size) * run * LANES
    # Enough to fill a transposed block, and to keep small what is transposed twice.
    least = max(math.ceil(32 / (target.dtype.itemsize * run)), int(8 * table.most_taps / ratio) - 8)
    outputs = max(
        int(TURNED_BYTES / output_bytes), min(least, int(8 * TURNED_BYTES / output_bytes))
    )
    most = target.cuts[step.dimension].most
    if outputs * 3 >= most * 2:
        return most, source.cuts[step.dimension].most
    outputs = outputs // 8 * 8 or max(outputs, 1)
    first = table.taps.first
    advance = int((first[outputs - 1 :] - first[: len(first) - outputs + 1]).max())
    return outputs, min(advance + table.most_taps, table.in_length)


def _kernel(step: Step, source: Buffer, target: Buffer, work: DType, lanes: int) -> int:
    table, weight = step.table, step.table.taps.weight
    if step.arithmetic is Arithmetic.PICK:
        return loader.address("pick.copy", source.dtype.itemsize, lanes)
    if step.arithmetic is Arithmetic.MAX:
        indices = _name(source.index_dtype), _name(target.index_dtype)
        return loader.address("maximum.across", _comparable(source.dtype), *indices, lanes)
    assert weight is not None
    if step.arithmetic is Arithmetic.FLOAT:
        is_known = table.fewest_taps == table.most_taps in (2, 4)
        taps = table.most_taps if is_known else "inside" if table.is_inside else "any"
        types = source.dtype.name, work.name, target.dtype.name
        return loader.address("blend.weighted_sum", *types, taps, lanes)
    if lanes == LANES and _suits_pairs(step):
        pairs = table.most_taps // 2
        return loader.address("fixed.paired_sum", pairs if pairs <= 2 else 0)
    return loader.address("fixed.weighted_sum", weight.dtype.name, lanes)


def _comparable(dtype: DType) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


def _name(dtype: DType | None) -> str | None:
    return None if dtype is None else dtype.name
