"""Taking the kernels that were chosen for an earlier plan, which differed only in long lengths.

In a data set nearly every picture has a new shape, and choosing takes half as long as resizing.
"""

import operator
from collections.abc import Hashable
from itertools import chain, repeat
from typing import Any, NamedTuple

from tensortool.backends.cpu.lower.choice import choose_all
from tensortool.backends.cpu.lower.passes import LoweredPlan, packed_strides
from tensortool.backends.cpu.lower.tile_pass import Buffer, KernelChoice, TilePass
from tensortool.backends.cpu.recent import Recent

Chosen = list[tuple[TilePass, KernelChoice]]


class Precedent(NamedTuple):
    """What was settled for one instruction, apart from its lengths and tables."""

    # The fields of its `TilePass` from `work` up to `down`.
    layout: tuple[Any, ...]
    # Whether it makes a pass down the rows first.
    has_down: bool
    choice: KernelChoice


# From this length on, even a row of bytes fills the widest register.
LONG = 64
_TYPES = operator.attrgetter("dtype", "index_dtype")
_precedents: Recent[list[Precedent]] = Recent(capacity=4 << 20)
_PRECEDENT_BYTES = 1024


def choose_anew(plan: LoweredPlan, tiles: list[Buffer], is_tuned: bool) -> Chosen:
    passes = map(TilePass.of, plan.passes, tiles, tiles[1:], repeat(plan.work))
    return choose_all(list(passes), is_tuned)


def choose_as_before(plan: LoweredPlan, tiles: list[Buffer]) -> Chosen:
    """For a plan that runs as one tile, and is not tuned."""
    if (kind := _kind(plan, tiles)) is None:
        return choose_anew(plan, tiles, False)
    kept = _precedents.slot(kind)
    if kept and (chosen := _follow(kept[0], plan, tiles)):
        return chosen
    chosen = choose_anew(plan, tiles, False)
    if all(_holds_for_its_kind(choice) for _, choice in chosen):
        settled = [
            Precedent(tile_pass[3:-1], tile_pass.down is not None, choice._replace(table=None))
            for tile_pass, choice in chosen
        ]
        _precedents.keep(kept, settled, _PRECEDENT_BYTES)
    return chosen


def _kind(plan: LoweredPlan, tiles: list[Buffer]) -> Hashable:
    """Return all that decides which kernels can run a plan whose passes are all long."""
    source, target = packed_strides(plan.shapes[0]), packed_strides(plan.shapes[-1])
    # The source's rows may lie apart, as those of a cropped picture do.
    if plan.source_strides[1:] != source[1:] or plan.target_strides != target:
        return None
    kind: list[Hashable] = [plan.source_strides == source, *map(_TYPES, tiles)]
    kind += map(min, chain(*plan.shapes), repeat(LONG))
    for arithmetic, dimension, table, _, in_order in plan.passes:
        (_, _, weight, _, _), in_length, out_length, fewest, most, is_inside, _, _ = table
        if in_length < LONG or out_length < LONG:
            return None
        kind += arithmetic, dimension, in_order, in_length // out_length, fewest, most, is_inside
        kind.append(0 if weight is None else weight.itemsize)
    return plan.work, *kind


def _holds_for_its_kind(choice: KernelChoice) -> bool:
    return not choice.strip_outputs and (choice.table is None or choice.rebuild is not None)


def _follow(settled: list[Precedent], plan: LoweredPlan, tiles: list[Buffer]) -> Chosen | None:
    """Make the same choices for another plan of the kind, unless a table rules that out."""
    chosen, first = [], 0
    for layout, has_down, choice in settled:
        last, down = first + has_down, plan.passes[first] if has_down else None
        # Its `rows`, and a `run` that is long, stay the earlier plan's: only choosing reads them.
        tile_pass = TilePass._make(
            (plan.passes[last], tiles[first], tiles[last + 1], *layout, down)
        )
        if choice.rebuild:
            if (table := choice.rebuild(tile_pass)) is None:
                return None
            choice = KernelChoice(choice.kernel, table=table)
        chosen.append((tile_pass, choice))
        first = last + 1
    return chosen
