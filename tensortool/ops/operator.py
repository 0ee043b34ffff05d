"""What the Python function and the command of one operator share."""

from collections.abc import Hashable
from typing import Protocol, Self

from tensortool.core.axes import Names
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.ops.axis_options import AxisOptions


class Operator(Hashable, Protocol):
    """A record of options, apart from any input. Hashable and picklable."""

    @property
    def keeps_labels(self) -> bool:
        """Whether it only copies values, so that a palette's indices stay meaningful."""

    def check(self) -> None:
        """Refuse options that no input could make right."""

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        """Return the steps for an input, or refuse options that do not fit it."""

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        """Settle the axes and sizes as a command does, which may guess at axis names."""
