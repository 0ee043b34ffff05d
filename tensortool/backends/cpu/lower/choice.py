"""Choosing the kernel for a pass. Every choice gives the same bits; the limits were measured."""

import math

from tensortool.backends.cpu.buffers import address_of
from tensortool.backends.cpu.compile import loader, target
from tensortool.backends.cpu.lower.fusing import fuse
from tensortool.backends.cpu.lower.groups import in_groups
from tensortool.backends.cpu.lower.passes import LoweredPass
from tensortool.backends.cpu.lower.tables import OwnTable, by_element, in_halves
from tensortool.backends.cpu.lower.tile_pass import KernelChoice, TilePass
from tensortool.backends.cpu.records import LANES
from tensortool.core.spec import DType
from tensortool.plan.passes import Arithmetic

# With fewer rows than this, working on several at once costs more than vectors gain.
FEWEST_ROWS = 4
# From this length on, a window is scanned faster where it lies than after transposing.
LONG_WINDOW = 512
# From this many taps on, in runs this long, a window has more rows than memory keeps up with.
MANY_TAPS = 16
LONG_RUN = 256
# Gathering beats a scalar loop up to this step.
WIDEST_GATHERED_STEP = 8
# Bytes that two rows are mixed by at a time.
MIXED_LANES = 64
# What the two buffers of a transposed pass should take together, and what one may.
STRIP_BYTES = 24 << 10
MOST_STRIP_BYTES = 2 << 20
# NEON's registers hold the totals of `LANES` outputs, and their next samples, up to this size.
MOST_NEON_LANE_BYTES = 5


def choose_all(passes: list[TilePass], is_tuned: bool) -> list[tuple[TilePass, KernelChoice]]:
    """Return the passes with their kernels. Two that one kernel makes have become one."""
    chosen = []
    while passes:
        both = fuse(passes[0], passes[1], is_tuned) if passes[1:] else None
        chosen.append(both or (passes[0], _choose(passes[0], is_tuned)))
        passes = passes[2 if both else 1 :]
    return chosen


def _choose(tile_pass: TilePass, is_tuned: bool) -> KernelChoice:
    arithmetic, run, choice = tile_pass.lowered.arithmetic, tile_pass.run, None
    if run >= LANES:
        if arithmetic is Arithmetic.FLOAT:
            choice = _running(tile_pass)
        elif arithmetic is Arithmetic.FIXED and is_tuned:
            choice = _mixing(tile_pass)
        return choice or _sweep(tile_pass, LANES)
    if tile_pass.is_packed:
        is_pool = arithmetic is Arithmetic.MAX
        choice = _scanning(tile_pass) if is_pool else in_groups(tile_pass, is_tuned)
        if choice is None and tile_pass.rows < FEWEST_ROWS:
            choice = _gathering(tile_pass)
        elif choice is None:
            choice = _by_pixels(tile_pass) or _transposing(tile_pass)
    return choice or _sweep(tile_pass, 8 if run >= 8 else 1)


def _running(tile_pass: TilePass) -> KernelChoice | None:
    (_, _, table, *_), source, result, work = tile_pass[:4]
    is_long = table.most_taps >= MANY_TAPS and table.is_inside and tile_pass.run >= LONG_RUN
    if not (is_long and result.dtype == work):
        return None
    types = source.dtype.name, work.name
    return KernelChoice(loader.address("running.weighted_sum", *types, _most_lanes(tile_pass)))


def _mixing(tile_pass: TilePass) -> KernelChoice | None:
    table = tile_pass.lowered.table
    _, _, weight, _, shift = table.taps
    has_two_taps = table.most_taps == 2 and _suits_pairs(tile_pass.lowered) and shift <= 15
    if not (has_two_taps and tile_pass.run >= MIXED_LANES and target.current().shuffles_bytes):
        return None
    assert weight is not None
    if weight.min() < 0 or (weight.sum(axis=1) != 1 << shift).any():
        return None
    negated = -weight[:, 1] << 15 - shift
    record = table.record._replace(weights=address_of(negated), weight_row_stride=1)
    return KernelChoice(
        loader.address("fixed.mix", MIXED_LANES), table=OwnTable(record, (negated,), negated.nbytes)
    )


def _scanning(tile_pass: TilePass) -> KernelChoice | None:
    table, is_first_pool = tile_pass.lowered.table, tile_pass.source.index_dtype is None
    shortest = LONG_WINDOW if tile_pass.rows >= LANES // 2 else LANES
    if not (is_first_pool and tile_pass.run == 1 and table.fewest_taps >= shortest):
        return None
    types = _comparable(tile_pass.source.dtype), _name(tile_pass.target.index_dtype)
    return KernelChoice(loader.address("maximum.along", *types, _most_lanes(tile_pass)))


def _gathering(tile_pass: TilePass) -> KernelChoice | None:
    arithmetic, axis, table, *_ = tile_pass.lowered
    source, result, work, run = tile_pass.source, tile_pass.target, tile_pass.work, tile_pass.run
    if arithmetic is not Arithmetic.FLOAT or not target.current().shuffles_bytes:
        return None
    lanes = target.current().register_bytes // work.itemsize
    is_near = table.in_length <= WIDEST_GATHERED_STEP * table.out_length
    fits = min(source.cuts[axis].least, result.cuts[axis].least) * run >= lanes
    # A place in a row has to fit 32 bits.
    if not (is_near and fits and table.in_length * run < 2**30):
        return None
    types = source.dtype.name, work.name, result.dtype.name
    kernel = loader.address("gathered.weighted_sum", *types, lanes)
    return KernelChoice(kernel, table=by_element(table, run))


def _by_pixels(tile_pass: TilePass) -> KernelChoice | None:
    table = tile_pass.lowered.table
    if tile_pass.run == 3:
        # RGB leaves a lane in four idle, which pays only if few outputs share each sample.
        pays = 10 <= table.most_taps <= 3 * table.in_length / table.out_length
    else:
        pays = tile_pass.run == 4 and table.most_taps >= 6
    if not (pays and _suits_pairs(tile_pass.lowered) and _has("avx2")):
        return None
    return KernelChoice(loader.address("pixels.paired_sum", tile_pass.run))


def _transposing(tile_pass: TilePass) -> KernelChoice | None:
    outputs, samples = _strip_extent(tile_pass)
    column = tile_pass.run * LANES
    if samples * column * tile_pass.source.element_size > MOST_STRIP_BYTES:
        return None
    sweep = _sweep(tile_pass, LANES)
    return KernelChoice(sweep.kernel, outputs, (samples * column, outputs * column), sweep.table)


def _strip_extent(tile_pass: TilePass) -> tuple[int, int]:
    """Return how many outputs to transpose at a time, and the most samples that they read."""
    _, axis, table, *_ = tile_pass.lowered
    ratio = table.in_length / table.out_length
    source, result, run = tile_pass.source, tile_pass.target, tile_pass.run
    output_bytes = (ratio * source.element_size + result.element_size) * run * LANES
    fitting = STRIP_BYTES / output_bytes
    # It may outgrow the cache somewhat to fill a block, or to transpose little twice.
    wanted = max(LANES / (result.dtype.itemsize * run), 8 * (table.most_taps / ratio - 1))
    outputs = int(max(fitting, min(math.ceil(wanted), 8 * fitting)))
    if 3 * outputs >= 2 * result.cuts[axis].most:
        return result.cuts[axis].most, source.cuts[axis].most
    outputs = outputs // 8 * 8 or max(outputs, 1)
    first = table.taps.first
    advances = first[outputs - 1 :] - first[: len(first) - outputs + 1]
    return outputs, min(advances.item(advances.argmax()) + table.most_taps, table.in_length)


def _sweep(tile_pass: TilePass, lanes: int) -> KernelChoice:
    arithmetic, _, table, *_ = tile_pass.lowered
    has_pairs = arithmetic is Arithmetic.FIXED and table.is_inside and _has("avx2")
    if not (has_pairs and lanes == LANES):
        return KernelChoice(_portable_sweep(tile_pass, min(lanes, _most_lanes(tile_pass))))
    is_short, pairs = _suits_pairs(tile_pass.lowered), table.most_taps // 2
    known_pairs, halves = pairs if is_short and pairs <= 2 else 0, 1 if is_short else 2
    register_bytes = target.current().register_bytes
    # A transposed strip has runs of `LANES` for each channel.
    run = tile_pass.run * LANES if tile_pass.run < LANES else tile_pass.run
    lanes = register_bytes if run % register_bytes == 0 or run >= LONG_RUN else LANES
    kernel = loader.address("fixed.paired_sum", known_pairs, halves, register_bytes, lanes)
    if is_short:
        return KernelChoice(kernel)
    return KernelChoice(
        kernel, table=in_halves(table), rebuild=lambda other: in_halves(other.lowered.table)
    )


def _portable_sweep(tile_pass: TilePass, lanes: int) -> int:
    arithmetic, _, table, _, in_order = tile_pass.lowered
    source, result = tile_pass.source, tile_pass.target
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
        types = source.dtype.name, tile_pass.work.name, result.dtype.name
        return loader.address("blend.weighted_sum", *types, taps, lanes)
    assert table.taps.weight is not None
    return loader.address("fixed.weighted_sum", table.taps.weight.dtype.name, lanes)


def _suits_pairs(lowered: LoweredPass) -> bool:
    weight = lowered.table.taps.weight
    is_short = weight is not None and weight.dtype.char == "h"
    return is_short and lowered.table.is_inside


def _most_lanes(tile_pass: TilePass) -> int:
    lane_bytes = tile_pass.work.itemsize + tile_pass.target.index_size
    return LANES // 2 if lane_bytes > MOST_NEON_LANE_BYTES and _has("neon") else LANES


def _has(feature: str) -> bool:
    return target.current().has(feature)


def _comparable(dtype: DType) -> str:
    return "uint8" if dtype.kind == "b" else dtype.name


def _name(dtype: DType | None) -> str | None:
    return None if dtype is None else dtype.name
