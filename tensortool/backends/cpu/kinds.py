"""Running a plan of new lengths with the kernels that were chosen for another of its kind.

In a data set nearly every picture has a new shape, and making a program takes twice as long as
running it. So the first plan of a kind leaves its program as a template, and `kernels.calls` fills
that in for the others. Plans are of one kind if they differ only in long lengths, at similar steps.
"""

import array
import ctypes
import functools
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from tensortool.backends.cpu import runtime
from tensortool.backends.cpu.compile import cache
from tensortool.backends.cpu.lowering import evaluator, formula_of, table_of, usable_strides
from tensortool.backends.cpu.records import (
    DONE,
    FIELD_BYTES,
    UNSUITED,
    Call,
    PassKind,
    Rearrangement,
    Rule,
    flatten,
)
from tensortool.backends.cpu.runtime import address_of
from tensortool.backends.cpu.tiling import MOST_SCRATCH_BYTES, KernelChoice, TilePass
from tensortool.core.spec import Arrays
from tensortool.plan.formulas import OPTION_COUNT, Formula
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
_MOST_TEMPLATES = 512
# Roughly what a `Replay` takes, besides tables.
_RECORD_BYTES = 2048

# Not `cache.function`, which would compile for this processor while tracing for another.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)


class _Template:
    """The program of the first plan of a kind. Its addresses of tables and ranges are not read."""

    def __init__(
        self, program: "array.array[int]", passes: list[PassKind], dimensions: list[int]
    ) -> None:
        kinds, axes = array.array("q", flatten(tuple(passes))), array.array("q", dimensions)
        self._alive = program, kinds, axes
        records = program.buffer_info()[0], FIELD_BYTES * len(program), kinds.buffer_info()[0]
        runner = cache.address("tiles.runner")
        self.call = Call(runner, *records, len(passes), axes.buffer_info()[0], len(axes))
        # Enough for every plan so far.
        self.scratch_bytes = 0

    @functools.cached_property
    def entry(self) -> Any:
        """The kernel, which is not needed until there is a second plan of the kind."""
        return _Entry(cache.address("calls.entry"))


@functools.lru_cache(maxsize=64)
def _templates(*_all_but_lengths: Hashable) -> dict[Hashable, _Template]:
    return {}


class Replay:
    """Runs a plan from the template of its kind, as a `Program` would, but builds its tables anew.

    It takes the lengths from the arrays. So a plan of whole formulas runs at any other lengths too.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.runs, self.nbytes = plan, 0, _RECORD_BYTES
        # For each pass: its axis, and how many taps a unit of step adds.
        self._passes: list[tuple[int, int]] = []
        # For each pass: its formula and the size of a weight in fixed point, or else its table.
        self._sources: list[tuple[Any, Any]] = []
        kind: list[Hashable] = [plan.arithmetic, plan.in_dtype, plan.work_dtype, plan.out_dtype]
        self._own = array.array("q")
        for axis, sampler, _ in plan.passes:
            found, taps = formula_of(sampler), 2
            if found and _is_in_work_type(formula := found[0].formula, plan):
                _, whole, *starts = found
                lengths = (0, 0) if whole is sampler else (whole.in_length, whole.out_length)
                step = np.float64(formula.step).view(np.int64).item() if formula.step else 0
                self._own.extend((*lengths, *starts, step, 0))
                size = whole.dtype.itemsize if type(whole) is FixedPoint else 0
                self._sources.append((formula, size))
                kind += axis, formula[:OPTION_COUNT], formula.aligns_corners, size
                taps = 2 * formula.radius if formula.antialias else 2
            else:
                table = table_of(sampler, plan.work_dtype)
                record, weight = array.array("q", table.record), table.taps.weight
                self._own.extend((0, 0, 0, 0, 0, record.buffer_info()[0]))
                self._sources.append((table, record))
                kind += axis, table.fewest_taps, table.most_taps, table.is_inside
                kind.append(weight is None or weight.itemsize)
                self.nbytes += table.nbytes
            self._passes.append((axis, taps))
        self._templates = _templates(*kind)

    @property
    def is_formulated(self) -> bool:
        """Whether the kernel makes all of its tables."""
        return all(type(source) is Formula for source, _ in self._sources)

    def run(self, source: np.ndarray, targets: Arrays) -> bool:
        """Return whether there is a template that suits these arrays. If not, none is written."""
        if (template := self._templates.get(self._kind(source, targets[0]))) is None:
            return False
        self.runs += 1
        call = array.array("q", (*template.call, *source.shape, *source.strides, *targets[0].shape))
        records = call.buffer_info()[0], self._own.buffer_info()[0]
        arrays, size = (address_of(source), address_of(targets[0])), template.scratch_bytes
        while True:
            scratch, _alive = runtime.scratch(size, 1)
            answer: int = template.entry(*records, *arrays, scratch, size)
            if answer <= UNSUITED or answer > _MOST_BYTES:
                return answer == DONE
            template.scratch_bytes = size = min(runtime.aligned(int(answer * GROWTH)), _MOST_BYTES)

    def set_template(
        self,
        source: np.ndarray,
        target: np.ndarray,
        program: "array.array[int]",
        chosen: list[tuple[TilePass, KernelChoice]],
    ) -> None:
        """Make the plan's own program, of one tile, the template of its kind, if it can be."""
        kind, lowered = self._kind(source, target), []
        for tile_pass, choice in chosen:
            if choice.table and not choice.rearrangement:
                return
            if tile_pass.down:
                lowered.append((tile_pass.down, True, Rearrangement()))
            lowered.append((tile_pass.lowered, False, choice.rearrangement or Rearrangement()))
        # Lowering may have added a pass that skips rows.
        if kind is None or len(lowered) != len(self._sources):
            return
        passes = []
        for ((_, dimension, table, *_), is_fused, how), (axis, _), made in zip(
            lowered, self._passes, self._sources, strict=True
        ):
            rule = _rule(*made) if type(made[0]) is Formula else Rule()
            # Fixed point gives all outputs as many taps, with zeros.
            is_even = table.fewest_taps == table.most_taps and not rule.in_pairs
            taps = table.most_taps * is_even, table.most_taps
            passes.append(PassKind(axis, dimension, *taps, rule, is_fused, how))
        outer = chosen[0][0].source.strides[:-1]
        dimensions = [
            sum(each * source.itemsize > stride for each in outer) for stride in source.strides
        ]
        if len(self._templates) >= _MOST_TEMPLATES:
            self._templates.clear()
        self._templates[kind] = _Template(program, passes, dimensions)

    def _kind(self, source: np.ndarray, target: np.ndarray) -> Hashable:
        """Return what the choice of kernels depends on, or None if no template can serve."""
        shape, lengths = source.shape, target.shape
        kind: list[Hashable] = [VERY_LONG if n >= VERY_LONG else min(n, LONG) for n in shape]
        kind.append(None)  # so that no other rank has the same entries
        for axis, taps in self._passes:
            old, new = shape[axis], lengths[axis]
            # A whole ratio may have a simpler form, which `lower` looks for.
            if not (LONG <= old <= LONGEST and LONG <= new <= LONGEST and old % new):
                return None
            kind += new >= VERY_LONG, taps * old // new if old > new else -1 - 2 * old // new
        if not source.flags.c_contiguous:
            if not (elements := usable_strides(source)):
                return None
            kind += map(operator.eq, elements, (*map(operator.mul, elements[1:], shape[1:]), 1))
        return tuple(kind)


def replay_of(plan: Plan) -> Replay | None:
    """Return a plan's `Replay`, unless its lengths already show that it has no kind."""
    for _, sampler, _ in plan.passes:
        if not (LONG <= sampler.in_length <= LONGEST and LONG <= sampler.out_length <= LONGEST):
            return None
    return None if plan.arithmetic is Arithmetic.MAX else Replay(plan)


def _is_in_work_type(formula: Formula, plan: Plan) -> bool:
    return plan.arithmetic is not Arithmetic.FLOAT or plan.work_dtype == formula.real


def _rule(formula: Formula, weight_size: int) -> Rule:
    stepping = formula.aligns_corners, formula.real == "float32", formula.radius
    is_approximate = formula.mode == "lanczos"
    in_pairs = weight_size and cache.address("tables.in_pairs", weight_size, is_approximate)
    return Rule(*stepping, cache.address(*evaluator(formula)), in_pairs, weight_size)
