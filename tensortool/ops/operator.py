"""What the Python function and the command of one operator share."""

import functools
from collections.abc import Hashable
from typing import NamedTuple, Protocol, Self

from tensortool.core.axes import Names
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, Specs
from tensortool.ops.axes import AxisOptions
from tensortool.steps.shape import Rename


class Operator(Hashable, Protocol):
    """A record of options, apart from any input. Hashable and picklable."""

    @property
    def copies_values(self) -> bool:
        """Whether it only copies values, so that a palette's indices stay meaningful."""

    def check(self) -> None:
        """Refuse options that no input could make right."""

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        """Return the steps for an input, or refuse options that do not fit it."""

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        """Settle the axes and sizes as a command does, which may guess at axis names."""


class Bound(NamedTuple):
    """What a job does to every input of one spec."""

    # The steps that name and slice an input, and what they leave of it.
    reading: tuple[Step, ...]
    spec: ArraySpec
    # With its axes and sizes settled.
    operator: Operator
    steps: tuple[Step, ...]
    results: Specs
    notes: tuple[str, ...]


@functools.lru_cache(maxsize=256, typed=True)
def bind(
    operator: Operator, options: AxisOptions, stored: ArraySpec, size_from: ArraySpec | None
) -> Bound:
    """Work out the steps for an input.

    Cached, because the files of a directory and the arrays of a stream share a few specs.
    """
    notes: list[str] = []
    reading = options.reading_steps(stored)
    (spec,) = result_of(reading, (stored,))
    options.note_transformed_channels(stored.names, notes.append)
    operator, names = operator.for_file(spec, options, size_from, notes.append)
    if names != spec.names:
        reading, spec = (*reading, Rename(names)), spec._replace(names=names)
    steps = operator.steps(spec)
    return Bound(reading, spec, operator, steps, result_of(steps, (spec,)), tuple(notes))
