"""Joining neighbouring axes into one."""

import math
from typing import Any, NamedTuple, Self, SupportsIndex, overload

from tensortool.core.axes import Axis, Names, check_names, find_axis
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops import arguments
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.named import HostArray, Kind, Named, reshaped
from tensortool.ops.reshape import Reshape

Dim = SupportsIndex | str


@overload
def flatten(x: Kind, start_dim: Dim = 0, end_dim: Dim = -1, *, name: None = None) -> Kind: ...
@overload
def flatten(x: HostArray, start_dim: Dim = 0, end_dim: Dim = -1, *, name: None = None) -> Array: ...
@overload
def flatten(x: object, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str) -> Named: ...
@overload
def flatten(
    x: object, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str | None = None
) -> Any: ...
def flatten(x: Any, start_dim: Dim = 0, end_dim: Dim = -1, *, name: str | None = None) -> Any:
    """Join the axes from `start_dim` to `end_dim`, as `torch.flatten` does; a view if it can be.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        start_dim: The first axis to join, by number or name.
        end_dim: The last axis to join.
        name: The name of the joined axis, which makes the result a `Named` array.
    """
    return reshaped(Flatten(arguments.axis(start_dim), arguments.axis(end_dim), name), x)


class Flatten(NamedTuple):
    """The `Operator` of `flatten`."""

    start_dim: Axis
    end_dim: Axis
    name: str | None

    @property
    def keeps_labels(self) -> bool:
        return True

    def check(self) -> None:
        check_names((self.name,))

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        # As in PyTorch, a scalar counts as having one axis.
        rank = max(len(spec.shape), 1)
        first, last = (find_axis(dim, rank, spec.names) for dim in (self.start_dim, self.end_dim))
        if first > last:
            raise ShapeError(
                f"the first axis to join, {self.start_dim}, comes after the last, {self.end_dim}"
            )
        name = self.name or (spec.names[first] if spec.names and first == last else None)
        length = math.prod(spec.shape[first : last + 1])
        return (Reshape.of(spec, range(first, last + 1), (length,), (name,) if name else None),)

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        return self, spec.names
