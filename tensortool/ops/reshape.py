"""The operators that split one axis into several, and join several into one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

from tensortool.core import arguments
from tensortool.core.axes import Axis, Names, check_names, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops.operator import Bound, Context
from tensortool.steps.shape import Reshape

# NumPy's limit.
HIGHEST_RANK = 64


class Unflatten(NamedTuple):
    """The `Operator` that splits one axis. `of` takes the options of `unflatten`."""

    dim: Axis
    sizes: tuple[int, ...]
    new_names: Names | None

    @classmethod
    def of(cls, dim: SupportsIndex | str, sizes: Sequence[Any]) -> "Unflatten":
        if not arguments.is_sequence(sizes):
            raise OptionTypeError(f"the sizes must be a sequence, not {sizes!r}")
        if len(sizes) == 0:
            raise OptionError("give at least one size")
        new_names = None
        if all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in sizes):
            new_names, sizes = zip(*sizes, strict=True)
            check_names(new_names)
        elif isinstance(dim, str):
            raise OptionTypeError(
                f"axis {dim!r} is given by name, so each size needs a name too",
                hint="write B1=2,B2=2, or (('B1', 2), ('B2', 2)) in Python",
            )
        lengths = tuple(arguments.integer(size, "a size") for size in sizes)
        return cls(arguments.axis(dim), lengths, new_names)

    @property
    def copies_values(self) -> bool:
        return True

    def check(self) -> None:
        arguments.check_at_least(self.sizes, -1, "a size")
        if self.sizes.count(-1) > 1:
            raise OptionError(
                f"only one size can be inferred, but {self.sizes} has -1 more than once"
            )

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        shape, axis = spec.shape, find_axis(self.dim, len(spec.shape), spec.names)
        lengths = self._lengths(axis, shape[axis])
        new_shape = shape[:axis] + lengths + shape[axis + 1 :]
        if len(new_shape) > HIGHEST_RANK:
            raise ShapeError(f"an array can have {HIGHEST_RANK} axes, not {len(new_shape)}")
        arguments.check_addressable(new_shape)
        step = Reshape.of(spec, range(axis, axis + 1), lengths, self.new_names)
        return Bound(spec, (step,), (axis,))

    def _lengths(self, axis: int, length: int) -> Shape:
        known = math.prod(size for size in self.sizes if size != -1)
        if -1 not in self.sizes:
            if known != length:
                raise ShapeError(
                    f"axis {axis} has length {length}, "
                    f"but the sizes {self.sizes} multiply to {known}",
                    hint=self._advice(axis, length, known),
                )
            return self.sizes
        if known == 0 or length % known:
            raise ShapeError(
                f"axis {axis} has length {length}, which the sizes {self.sizes} do not divide",
                hint=self._advice(axis, length, known),
            )
        return tuple(length // known if size == -1 else size for size in self.sizes)

    def _advice(self, axis: int, length: int, known: int) -> str | None:
        """Suggest -1 where that can work, and a --slice where a class token may be left over."""
        others = [known // size for size in self.sizes if size > 0]
        if -1 not in self.sizes and known and any(length % other == 0 for other in others):
            inferring = "write -1 for one size to have it inferred"
        else:
            inferring = None
        extra = length % known if -1 in self.sizes and known else length - known
        if not (0 < extra < known and extra < length):
            return inferring
        label = self.dim if isinstance(self.dim, str) else axis
        return (
            f"{extra} {'is' if extra == 1 else 'are'} left over, such as a class token; "
            f"--slice {label}={extra}: skips as many at the start"
            + (f"; or {inferring}" if inferring else "")
        )


class Flatten(NamedTuple):
    """The `Operator` that joins neighbouring axes, as `flatten` does."""

    start_dim: Axis
    end_dim: Axis
    name: str | None

    @property
    def copies_values(self) -> bool:
        return True

    def check(self) -> None:
        check_names((self.name,))

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        # As in PyTorch, a scalar counts as having one axis.
        rank = max(len(spec.shape), 1)
        first, last = (find_axis(dim, rank, spec.names) for dim in (self.start_dim, self.end_dim))
        if first > last:
            raise ShapeError(
                f"the first axis to join, {self.start_dim}, comes after the last, {self.end_dim}"
            )
        name = self.name or (spec.names[first] if spec.names and first == last else None)
        length = math.prod(spec.shape[first : last + 1])
        axes = range(first, last + 1)
        step = Reshape.of(spec, axes, (length,), (name,) if name else None)
        return Bound(spec, (step,), tuple(axes))
