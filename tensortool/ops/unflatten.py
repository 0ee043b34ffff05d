"""Splitting one axis into several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, SupportsIndex, overload

from tensortool.core.axes import Axis, Names, check_names, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops import arguments
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.named import HostArray, Kind, Named, reshaped
from tensortool.ops.reshape import Reshape

NamedSizes = Sequence[tuple[str | None, SupportsIndex]]
SplitSizes = Sequence[SupportsIndex] | NamedSizes

# NumPy's limit.
HIGHEST_RANK = 64


@overload
def unflatten(x: Kind, dim: SupportsIndex | str, sizes: Sequence[SupportsIndex]) -> Kind: ...
@overload
def unflatten(x: HostArray, dim: SupportsIndex, sizes: Sequence[SupportsIndex]) -> Array: ...
@overload
def unflatten(x: object, dim: SupportsIndex | str, sizes: NamedSizes) -> Named: ...
@overload
def unflatten(x: object, dim: SupportsIndex | str, sizes: SplitSizes) -> Any: ...
def unflatten(x: Any, dim: SupportsIndex | str, sizes: SplitSizes) -> Any:
    """Return a view of `x` in which axis `dim` is split into several, as `torch.unflatten` does.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        dim: The axis to split, by number or name.
        sizes: The new lengths, of which one may be -1 to have it inferred; or `(name, length)`
            pairs, which make the result a `Named` array.
    """
    return reshaped(Unflatten.of(dim, sizes), x)


class Unflatten(NamedTuple):
    """The `Operator` of `unflatten`, whose options `of` takes."""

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
    def keeps_labels(self) -> bool:
        return True

    def check(self) -> None:
        arguments.check_at_least(self.sizes, -1, "a size")
        if self.sizes.count(-1) > 1:
            raise OptionError(
                f"only one size can be inferred, but {self.sizes} has -1 more than once"
            )

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        shape, axis = spec.shape, find_axis(self.dim, len(spec.shape), spec.names)
        lengths = self._lengths(axis, shape[axis])
        new_shape = shape[:axis] + lengths + shape[axis + 1 :]
        if len(new_shape) > HIGHEST_RANK:
            raise ShapeError(f"an array can have {HIGHEST_RANK} axes, not {len(new_shape)}")
        arguments.check_addressable(new_shape)
        return (Reshape.of(spec, range(axis, axis + 1), lengths, self.new_names),)

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        return self, spec.names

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
            f"{extra} {'is' if extra == 1 else 'are'} left over; --slice {label}={extra}: skips "
            "as many at the start, such as a class token"
            + (f"; or {inferring}" if inferring else "")
        )
