"""Putting axes in another order."""

from dataclasses import dataclass
from typing import TypeVar

from tensortool.core.axes import Names, spell_names
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.errors import ShapeError

T = TypeVar("T")


@dataclass(frozen=True)
class Transpose(Step):
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    @classmethod
    def to_layout(cls, layout: Names, spec: ArraySpec) -> "Transpose":
        """Make the step of `--output-layout`, which lists every axis by name."""
        wanted, names = spell_names(layout), spec.names
        if names is None or None in names:
            raise ShapeError(
                f"the output layout {wanted} orders axes by name, but not every axis has one",
                hint="name them with --layout, or with tensortool.Named in Python",
            )
        if set(layout) != set(names):
            raise ShapeError(
                f"the output layout is {wanted}, but the result's axes are {spell_names(names)}",
                hint="list each of those once, in the order that you want",
            )
        return cls(tuple(map(names.index, layout)))

    @property
    def changes_nothing(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    def result(self, specs: Specs) -> Specs:
        return tuple(
            spec.with_rulers_of(self.order)._replace(
                shape=self._forwards(spec.shape), names=spec.names and self._forwards(spec.names)
            )
            for spec in specs
        )

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return tuple(array.transpose(self.order) for array in arrays)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return self._backwards(box), self

    def typical_input(self, block: Shape) -> Shape:
        return self._backwards(block)

    def _forwards(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(per_axis[axis] for axis in self.order)

    def _backwards(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(per_axis[self.order.index(axis)] for axis in range(len(self.order)))
