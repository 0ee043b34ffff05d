"""Splitting one axis into several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

from tensortool.core.axes import Axis, Names, check_names, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, OptionError, OptionTypeError, ShapeError
from tensortool.ops import arguments, arrays
from tensortool.ops.named import split_names, with_names

SplitSizes = Sequence[SupportsIndex] | Sequence[tuple[str | None, SupportsIndex]]

# NumPy's limit.
HIGHEST_RANK = 64


def unflatten(x: Any, dim: SupportsIndex | str, sizes: SplitSizes) -> Any:
    """Return a view of `x` in which axis `dim` is split into several, as `torch.unflatten` does.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        dim: The axis to split, by number or name.
        sizes: The new lengths, of which one may be -1 to have it inferred; or `(name, length)`
            pairs, which make the result a `Named` array.
    """
    array, names = split_names(x)
    shape, names = Split.of(dim, sizes).result(tuple(array.shape), arrays.dtype_of(array), names)
    return with_names(array.reshape(shape), names)


class Split(NamedTuple):
    """The options of an unflatten, apart from any input."""

    dim: Axis
    sizes: tuple[int, ...]
    new_names: Names | None

    @classmethod
    def of(cls, dim: SupportsIndex | str, sizes: Sequence[Any]) -> "Split":
        """Make one, refusing options that no input could make right."""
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
        arguments.check_at_least(lengths, -1, "a size")
        if lengths.count(-1) > 1:
            raise OptionError(f"only one size can be inferred, but {lengths} has -1 more than once")
        return cls(arguments.axis(dim), lengths, new_names)

    def result(self, shape: Shape, dtype: DType, names: Names | None) -> tuple[Shape, Names | None]:
        """Return the shape and the axis names after the split."""
        if dtype.hasobject:
            raise DTypeError("arrays of Python objects are not supported")
        axis = find_axis(self.dim, len(shape), names)
        new_shape = shape[:axis] + self._lengths(axis, shape[axis]) + shape[axis + 1 :]
        if len(new_shape) > HIGHEST_RANK:
            raise ShapeError(f"an array can have {HIGHEST_RANK} axes, not {len(new_shape)}")
        arguments.check_addressable(new_shape)
        if names is None and self.new_names is None:
            return new_shape, None
        names = names or (None,) * len(shape)
        names = names[:axis] + (self.new_names or (None,) * len(self.sizes)) + names[axis + 1 :]
        check_names(names)
        return new_shape, names

    def _lengths(self, axis: int, length: int) -> Shape:
        known = math.prod(size for size in self.sizes if size != -1)
        if -1 not in self.sizes:
            if known != length:
                raise ShapeError(
                    f"axis {axis} has length {length}, "
                    f"but the sizes {self.sizes} multiply to {known}",
                    hint="write -1 for one size to have it inferred",
                )
            return self.sizes
        if known == 0 or length % known:
            raise ShapeError(
                f"axis {axis} has length {length}, which the sizes {self.sizes} do not divide"
            )
        return tuple(length // known if size == -1 else size for size in self.sizes)
