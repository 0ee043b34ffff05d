"""Splitting and joining axes from Python."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, overload

from tensortool.api.named import HostArray, Kind, Named, reshaped
from tensortool.core import arguments
from tensortool.core.spec import Array
from tensortool.ops.reshape import Flatten, Unflatten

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


NamedSizes = Sequence[tuple[str | None, SupportsIndex]]
SplitSizes = Sequence[SupportsIndex] | NamedSizes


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
