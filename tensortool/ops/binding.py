"""Binding: turning an operator's options into the steps for one input.

The commands and the Python functions all call `bind`, so they give the same values and notes.

In a data set nearly every picture has a new shape, but a resize treats them alike as long as the
same axes shrink, grow or stay. So the `Bound` of the first is an example for the others of its
kind, which take its steps and give its plan their own lengths.
"""

import functools
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from tensortool.backends import cpu
from tensortool.core.axes import LEAST_IMAGE_SIDE
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import result_of
from tensortool.core.spec import LAB, ArraySpec
from tensortool.ops.operator import Bound, Context, Operator
from tensortool.ops.sizes import Size
from tensortool.plan.passes import Plan
from tensortool.plan.resize import (
    LONGEST_ALIKE_ROW,
    STEEPEST_ALIKE,
    Convention,
    is_formulated,
    with_lengths,
)
from tensortool.steps.values import Pointwise, output_conversion

# No guess of what an axis is tells one length from another beyond this.
_LONG = 2 * LEAST_IMAGE_SIDE
# The most that an axis may grow by, which keeps a result's size far from any limit.
_MOST_GROWTH = 64
_MOST_EXAMPLES = 256


@dataclass
class Example:
    """A `Bound` whose only step that depends on the lengths is a plan, or holds one."""

    bound: Bound
    position: int
    plan: Plan

    @functools.cached_property
    def replay(self) -> cpu.Replay | None:
        """What runs the steps at any lengths, if the plan is the only one."""
        is_alone = self.bound.steps == (self.plan,) and not self.bound.framing
        replay = cpu.replay_of(self.plan) if is_alone else None
        return replay if replay and replay.is_formulated else None

    def bound_to(self, shape: Shape, lengths: Shape) -> Bound:
        """Return the `Bound` that takes an input of this shape to those lengths."""
        like, in_shape = self.bound, list(self.plan.in_shape)
        for axis in like.axes:
            in_shape[axis] = shape[axis]
        steps: list[Any] = list(like.steps)
        step, plan = steps[self.position], with_lengths(self.plan, tuple(in_shape), lengths)
        steps[self.position] = plan if step is self.plan else replace(step, plan=plan)
        spec = ArraySpec(shape, *like.spec[1:])
        bound = Bound(spec, tuple(steps), like.axes, reading=like.reading, framing=like.framing)
        bound.takes_drafts = like.takes_drafts
        return bound


class Kind:
    """The examples of one operator, on inputs that differ only in long lengths."""

    def __init__(self) -> None:
        self._axes: tuple[int, ...] = ()
        self._convention: Convention | None = None
        self._examples: dict[Hashable, Example] = {}

    def add(self, bound: Bound, size: Size) -> None:
        """Keep a `Bound` as an example, if it can be one."""
        steps = enumerate(getattr(step, "plan", step) for step in bound.steps)
        match [(at, step) for at, step in steps if not isinstance(step, Pointwise)]:
            case [(at, Plan() as plan)] if bound.convention and is_formulated(plan):
                self._axes, self._convention = bound.axes, bound.convention
                case, _ = self._case(bound.spec, size)
                if len(self._examples) >= _MOST_EXAMPLES:
                    self._examples.clear()
                if case and not bound.notes:
                    self._examples[case] = Example(bound, at, plan)

    def find(self, spec: ArraySpec, size: Size) -> tuple[Example | None, Shape]:
        """Return the example for an input, if there is one, and the shape that it is to get."""
        case, lengths = self._case(spec, size)
        return self._examples.get(case), lengths

    def _case(self, spec: ArraySpec, size: Size) -> tuple[Hashable, Shape]:
        """Return what binding has gone by, besides the kind, and the new shape."""
        shape, axes = spec.shape, self._axes
        if self._convention is None or math.prod(shape[min(axes) + 1 :]) > LONGEST_ALIKE_ROW:
            return None, ()
        notes: list[str] = []
        case: list[Hashable] = list(shape)
        lengths = list(shape)
        for axis, target in zip(axes, size.targets(spec, axes, notes.append), strict=True):
            old, new = shape[axis], target.length
            if notes or not (0 < old < STEEPEST_ALIKE * new and new < _MOST_GROWTH * old):
                return None, ()
            # Whether a JPEG is drafted, too, depends only on the whole part of the step.
            case[axis], lengths[axis] = (old == new, old // new, target.factor, target.is_kept), new
        return (*case, self._convention.case(shape, lengths, axes)), tuple(lengths)


_kinds = functools.lru_cache(maxsize=64)(lambda *_key: Kind())


def kind_of(operator: Operator, spec: ArraySpec, context: Context) -> tuple[Kind, Size] | None:
    """Return the kind of a call and its size, if it resizes a whole input by that alone."""
    if context.axis_options.slice or context.reference or context.levels:
        return None
    size, options = operator.size_and_kind() if hasattr(operator, "size_and_kind") else (None, None)
    if size is None:
        return None
    return _kinds(options, context, spec[1:], *map(min, spec.shape, itertools.repeat(_LONG))), size


@functools.lru_cache(maxsize=256, typed=True)
def bind(operator: Operator, stored: ArraySpec, context: Context) -> Bound:
    """Bind an operator to an input, with the steps that its context adds before and after.

    Cached, because the files of a directory and the calls of a loop share a few specs or kinds.
    """
    bound = _bind_as_its_kind(operator, stored, context)
    return bound if bound.framing is None else bound.framing(bound)


def _bind_as_its_kind(operator: Operator, stored: ArraySpec, context: Context) -> Bound:
    if (found := kind_of(operator, stored, context)) is None:
        return _bind_anew(operator, stored, context)
    kind, size = found
    example, lengths = kind.find(stored, size)
    if example:
        return example.bound_to(stored.shape, lengths)
    kind.add(bound := _bind_anew(operator, stored, context), size)
    return bound


def _bind_anew(operator: Operator, stored: ArraySpec, context: Context) -> Bound:
    operator.check()
    spec, may_draft = stored, context.may_draft
    if reading := context.axis_options.reading_steps(stored):
        (spec,), context = result_of(reading, (stored,)), context._replace(may_draft=False)
    if (spec.color == LAB or spec.storage.is_bilevel) and not operator.copies_values:
        bound = _bind_for_blending(operator, spec, context)
    else:
        bound = operator.bind(spec, context)
    if bound.spec.names != spec.names:
        from tensortool.steps.shape import Rename

        reading += (Rename(bound.spec.names),)
    if reading:
        bound.reading = reading
        bound.notes = *context.axis_options.layout_notes(stored.names), *bound.notes
    if may_draft and not bound.takes_drafts:
        note = "--draft has no effect here: it is for a plain resize of a whole input"
        bound.notes = *bound.notes, note
    if context.dtype is not None:
        bound.steps += output_conversion(result_of(bound.steps, (bound.spec,))[0], context.dtype)
    return bound


def _bind_for_blending(operator: Operator, spec: ArraySpec, context: Context) -> Bound:
    from tensortool.steps.color import for_blending

    notes: list[str] = []
    first = for_blending(spec, notes.append)
    bound = operator.bind(result_of(first, (spec,))[0], context)
    bound.spec = bound.spec._replace(color=spec.color, storage=spec.storage)
    bound.steps, bound.notes = (*first, *bound.steps), (*notes, *bound.notes)
    return bound
