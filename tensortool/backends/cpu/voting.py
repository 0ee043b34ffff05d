"""Running a vote among labels."""

import array
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.records import VoteArguments, VoteAxis, flatten
from tensortool.backends.cpu.runtime import address_of
from tensortool.core.boxes import Box, block_of, cover, whole
from tensortool.core.spec import Array
from tensortool.plan.taps import Sampler
from tensortool.system.threads import for_each, workers_for

if TYPE_CHECKING:
    from tensortool.plan.passes import Vote

# A block of outputs has at most this many taps, and a row of it this many, which bounds tables.
BLOCK_TAPS = 1 << 22
ROW_TAPS = 1 << 16

# Offsets in bytes, and weights, each with a row for a tap and a column for an output.
Table = tuple[Array, Array]


def vote(plan: "Vote", source: Array, labels: Array, threads: int | None) -> None:
    """Correct `labels`, which hold the label at each centre, where another label wins."""
    source = source.astype(labels.dtype, copy=False)
    samplers, size = plan.filter.samplers, labels.itemsize
    kernel = cache.function(2, "vote.vote", size)
    # The kernel has three axes. Each takes a resized one, with the kept axes after it.
    *_, rows, columns = 0, *sorted(samplers)
    groups = slice(0, rows), slice(rows, columns), slice(columns, None)
    window = math.prod(each.reach for each in samplers.values())
    distinct = min(window, 1 << 8 * size)
    slot_count = 4 << (distinct - 1).bit_length()
    # Flipping this bit puts labels of any type in the order of int64.
    sign = 1 << 8 * size - 1 if (labels.dtype.kind == "i") == (size < 8) else 0
    nodata = (plan.nodata or 0) % (1 << 8 * size)

    def run(box: Box) -> None:
        axes = [
            _table(samplers.get(a), s.start, s.stop, source.strides[a]) for a, s in enumerate(box)
        ]
        tables = [_joined(axes[group]) for group in groups]
        lines = len(tables[0][0]) * len(tables[1][0])
        scratch = [_zeros(words) for words in (2 * lines, 2 * slot_count, distinct + 1)]
        voters = [
            VoteAxis(address_of(at), address_of(weights), *at.shape) for at, weights in tables
        ]
        job = VoteArguments(
            source=address_of(source),
            labels=address_of(labels[box]),
            planes=voters[0],
            rows=voters[1],
            columns=voters[2],
            lines=address_of(scratch[0]),
            slots=address_of(scratch[1]),
            used=address_of(scratch[2]),
            last_slot=slot_count - 1,
            sign=_as_int64(sign),
            has_nodata=plan.nodata is not None,
            nodata=_as_int64(nodata),
        )
        record = array.array("q", flatten(job))
        kernel(record.buffer_info()[0], _is_in_pairs(tables[-1][0], size))

    row = math.prod(labels.shape[columns:])
    most_in_row = ROW_TAPS // samplers[columns].reach
    outputs = most_in_row if row > most_in_row else min(BLOCK_TAPS // window, row * ROW_TAPS)
    workers = workers_for(labels.size * window, threads)
    for_each(run, cover(whole(labels.shape), block_of(labels.shape, outputs)), workers)


def _table(sampler: Sampler | None, start: int, stop: int, stride: int) -> Table:
    if sampler is None:
        return np.arange(start, stop)[None] * stride, np.ones((1, stop - start))
    is_small = (stop - start) * sampler.reach <= ROW_TAPS // 4
    samples, weights = (_taps if is_small else _even_taps)(sampler, start, stop)
    return samples * stride, weights


def _even_taps(sampler: Sampler, start: int, stop: int) -> Table:
    """Give all outputs as many taps. Those that are added weigh nothing."""
    taps = sampler.taps(start, stop)
    assert taps.weight is not None
    tap = np.arange(taps.count.max())[:, None]
    samples = (taps.first + tap * taps.step).clip(0, sampler.in_length - 1)
    return samples, np.where(tap < taps.count, taps.weight.T[: len(tap)], 0.0)


_taps = functools.lru_cache(maxsize=64)(_even_taps)


def _joined(tables: Sequence[Table]) -> Table:
    """Return the table of neighbouring axes taken as one."""
    offsets, weights = np.zeros((1, 1), np.int64), np.ones((1, 1))
    for inner_offsets, inner_weights in tables:
        shape = len(offsets) * len(inner_offsets), -1
        offsets = (offsets[:, None, :, None] + inner_offsets[:, None]).reshape(shape)
        weights = (weights[:, None, :, None] * inner_weights[:, None]).reshape(shape)
    return np.ascontiguousarray(offsets), np.ascontiguousarray(weights)


def _is_in_pairs(offsets: Array, element_size: int) -> bool:
    """Tell whether a row is halved, which is common enough for loads of its own."""
    return len(offsets) == 2 and bool((np.diff(offsets.T.ravel()) == element_size).all())


def _zeros(words: int) -> Array:
    """Return scratch memory. Untouched pages cost nothing, so room for many labels is free."""
    return np.zeros(words, np.int64)


def _as_int64(bits: int) -> int:
    return bits - (bits >> 63 << 64)
