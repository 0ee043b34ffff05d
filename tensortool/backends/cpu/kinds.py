"""Running a plan of new lengths with the kernels that were chosen for another of its kind.

In a data set nearly every picture has a new shape, and making a program takes twice as long as
running it. So the first plan of a kind leaves its program as a template, and `kernels.calls` fills
that in for the others. Plans are of one kind if they differ only in long lengths.
"""

import array
import ctypes
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tensortool.backends.cpu import runtime
from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.lowering import (
    KernelTable,
    dimensions,
    fixed_point_kernels,
    formula_of,
    packed_strides,
    table_of,
)
from tensortool.backends.cpu.records import (
    DONE,
    FIELD_BYTES,
    UNSUITED,
    PassKind,
    Rearrangement,
    Table,
    flatten,
)
from tensortool.backends.cpu.runtime import BoundedCache, address_of
from tensortool.backends.cpu.tiling import MOST_SCRATCH_BYTES, KernelChoice, TilePass
from tensortool.core.boxes import Shape
from tensortool.core.spec import Arrays
from tensortool.plan.formulas import Formula
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.resize import FixedPoint

# From this length on, even a row of bytes fills the widest register.
LONG = 64
# From this one on, every kernel repays its table.
VERY_LONG = 128
# The table of a longer axis takes more time than the rest of a program, and may not be kept.
LONGEST = 4096
# Scratch memory that is found too small is made this many times what is needed so far.
GROWTH = 1.5
_MOST_BYTES = 2 * MOST_SCRATCH_BYTES
# Roughly what a template or an instance takes, besides tables.
_RECORD_BYTES = 2048
_NO_TABLE = (0,) * len(Table._fields)

# Not `cache.function`, which would compile for this processor while tracing for another.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


class _Template:
    """The program of the first plan of a kind. Its addresses of tables and ranges are not read."""

    def __init__(self, program: "array.array[int]", passes: list[PassKind]) -> None:
        kinds = array.array("q", flatten(tuple(passes)))
        self._alive = program, kinds
        records = program.buffer_info()[0], FIELD_BYTES * len(program), kinds.buffer_info()[0]
        # The first fields of a `Call`.
        self.fields = cache.address("tiles.runner"), *records, len(passes)
        # Enough for every plan so far.
        self.scratch_bytes = 0


_templates: BoundedCache[_Template] = BoundedCache(capacity=4 << 20)


class Instance:
    """Runs as a `Program` does, but builds its tables each time."""

    def __init__(self, template: _Template, member: "Member") -> None:
        self._template, self._tables = template, member.tables
        self._numbers = array.array("d", member.numbers)
        self._call = array.array(
            "q", (*template.fields, self._numbers.buffer_info()[0], *member.fields)
        )
        self.runs, self.nbytes = 0, member.nbytes

    def run(self, source: np.ndarray, targets: Arrays) -> bool:
        """Return whether the tables suit the template's kernels. If not, nothing is written."""
        self.runs += 1
        template, size = self._template, self._template.scratch_bytes
        arguments = self._call.buffer_info()[0], address_of(source), address_of(targets[0])
        entry = _Entry(cache.address("calls.entry"))
        while True:
            scratch, _alive = runtime.scratch(size, 1)
            answer: int = entry(*arguments, scratch, size)
            if answer <= UNSUITED or answer > _MOST_BYTES:
                return answer == DONE
            template.scratch_bytes = size = min(runtime.aligned(int(answer * GROWTH)), _MOST_BYTES)


class Member(NamedTuple):
    """A plan, divided into its kind and what it has of its own."""

    # Holds the template of its kind, if there is one.
    slot: list[_Template]
    # The fields of a `Call` from `outer_stride` on, and its numbers.
    fields: list[int]
    numbers: list[float]
    # For each pass: a formula and the size of its weights, or else a table.
    tables: list[tuple[Formula, int] | KernelTable]
    nbytes: int

    def run_as_its_kind(self, source: np.ndarray, targets: Arrays) -> Instance | None:
        """Return what ran the plan, or None if its kind has no template that suits it."""
        if not self.slot:
            return None
        instance = Instance(self.slot[0], self)
        return instance if instance.run(source, targets) else None

    def set_example(
        self, program: "array.array[int]", chosen: list[tuple[TilePass, KernelChoice]]
    ) -> None:
        """Make the plan's own program, of one tile, the template of its kind, if it can be."""
        lowered = []
        for tile_pass, choice in chosen:
            if choice.table and not choice.rearrangement:
                return
            if tile_pass.down:
                lowered.append((tile_pass.down, True, Rearrangement()))
            lowered.append((tile_pass.lowered, False, choice.rearrangement or Rearrangement()))
        # Lowering may have added a pass that skips rows.
        if len(lowered) != len(self.tables):
            return
        passes = []
        for (each, is_fused, how), table in zip(lowered, self.tables, strict=True):
            making = 0, 0, 0
            if not isinstance(table, KernelTable):
                making = *fixed_point_kernels(*table), table[1]
            passes.append(PassKind(each.dimension, each.table.most_taps, *making, is_fused, how))
        _templates.keep(self.slot, _Template(program, passes), _RECORD_BYTES)


def member(plan: Plan, source_strides: Shape, target_strides: Shape) -> Member | None:
    """Find a plan's kind: all that decides which kernels can run it. It may have none."""
    if plan.arithmetic is Arithmetic.MAX:
        return None
    lengths, source, target, passes = dimensions(plan, source_strides, target_strides)
    packed, result = packed_strides(lengths), list(lengths)
    kind: list[Hashable] = [plan.arithmetic, *plan[3:], source == packed]
    fields, numbers, nbytes = [source[0], *lengths], list[float](), _RECORD_BYTES
    tables: list[tuple[Formula, int] | KernelTable] = []
    for dimension, (_, sampler, _) in passes:
        samples, outputs = sampler.in_length, sampler.out_length
        # A whole ratio may have a simpler form, which `lower` looks for.
        if not (LONG <= samples <= LONGEST and LONG <= outputs <= LONGEST and samples % outputs):
            return None
        result[dimension] = outputs
        found = formula_of(sampler) if plan.arithmetic is Arithmetic.FIXED else None
        if found and type(whole := found[1]) is FixedPoint and found[0].reach < samples:
            formula, size = found[0], whole.dtype.itemsize
            fields += outputs, len(numbers), formula.reach, whole.out_length, *found[2:], *_NO_TABLE
            numbers += 0.0, *formula.numbers
            kind += dimension, 2 * samples // outputs, formula.options, formula.reach, size
            tables.append((formula, size))
        else:
            table = table_of(sampler, plan.work_dtype)
            fields += outputs, 0, 0, 0, 0, 0, *table.record
            size = 0 if table.taps.weight is None else table.taps.weight.itemsize
            kind += dimension, 2 * samples // outputs, *table[3:6], size
            tables.append(table)
            nbytes += table.nbytes
    # The source's rows may lie apart, as those of a cropped picture do.
    if source[1:] != packed[1:] or target != packed_strides(result):
        return None
    for length in (*lengths, *result):
        kind.append(VERY_LONG if length >= VERY_LONG else min(length, LONG))
    return Member(_templates.slot(*kind), fields, numbers, tables, nbytes)
