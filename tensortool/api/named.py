"""An array together with the names of its axes."""

import functools
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensortool.api.arrays import as_array, run, run_tiny, steps_for
from tensortool.backends.devices import dtype_of
from tensortool.core.axes import Names, check_names
from tensortool.core.resources import Device
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import OptionTypeError, ShapeError
from tensortool.ops.operator import Operator


@dataclass(frozen=True, eq=False, init=False)
class Named:
    """An array whose axes have names; `None` leaves an axis unnamed.

    >>> Named(np.zeros((480, 640, 3)), ("H", "W", "C")).names
    ('H', 'W', 'C')
    """

    array: Any
    names: Names

    def __init__(self, array: Any, names: Iterable[str | None]) -> None:
        if not isinstance(names, Iterable):
            raise OptionTypeError(f"the names are one for each axis, not {names!r}")
        object.__setattr__(self, "array", array if _is_masked(array) else as_array(array))
        object.__setattr__(self, "names", tuple(names))
        check_names(self.names)
        if len(self.names) != len(self.shape):
            raise ShapeError(f"the names {self.names} do not fit an array of shape {self.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def spacing(self) -> tuple[float | None, ...] | None:
        """The distance between samples along each axis, if the array's file gave any."""
        return self._spec.spacing

    @property
    def origin(self) -> tuple[float | None, ...] | None:
        """Where the centre of the first sample lies, for each axis that has a spacing."""
        return self._spec.origin

    @property
    def unit(self) -> tuple[str | None, ...] | None:
        """Of each spacing and origin, such as "mm"."""
        return self._spec.unit

    @functools.cached_property
    def _spec(self) -> ArraySpec:
        """`load` and the operators set this, so that colours and the like reach `save`."""
        return ArraySpec(self.shape, dtype_of(self.array), self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)


class DaskArray(Protocol):
    @property
    def numblocks(self) -> Any: ...

    def __dask_keys__(self) -> Any: ...


# For the overloads: a `Named` or Dask array gives its own kind, and what is plainly on the host
# gives a NumPy array. Anything else, such as a tensor, may be on a GPU and stay there.
Kind = TypeVar("Kind", bound=Named | DaskArray)
HostArray: TypeAlias = Array | Sequence[Any]


def unwrap(x: Any) -> tuple[Any, ArraySpec | None]:
    """Return the array in `x` and, if that is `Named`, what is known about it."""
    return (as_array(x.array), x._spec) if isinstance(x, Named) else (as_array(x), None)


def masked_array_in(x: Any) -> Any:
    """Return the masked array that `x` is or names, whose mask `unwrap` drops, or else None."""
    array = x.array if isinstance(x, Named) else x
    return array if _is_masked(array) else None


def _is_masked(x: Any) -> bool:
    """Tell whether `x` is a masked array, or a Dask array of them. `numpy.ma` is slow to import."""
    if type(x) is np.ndarray or "numpy.ma" not in sys.modules:
        return False
    return isinstance(getattr(x, "_meta", x), np.ma.MaskedArray)


def wrap(array: Any, spec: ArraySpec) -> Any:
    """Return a result as `Named`, if its spec names axes."""
    if spec.names is None:
        return array
    named = Named(array, spec.names)
    object.__setattr__(named, "_spec", spec)
    return named


def apply(
    operator: Operator,
    x: Any,
    to: DType | None,
    device: Device,
    threads: int | None,
    out: Any = None,
    nodata: Any = None,
) -> list[Any]:
    """Return an operator's results for any kind of array, converted `to` a type if one is given."""
    if out is None and nodata is None and (results := run_tiny(operator, x, to, device, threads)):
        return list(results)
    (array, spec), masked = unwrap(x), masked_array_in(x)
    if masked is not None or nodata is not None:
        from tensortool.api.masked import declared, run_masked

        spec = declared(array, spec, nodata)
        if masked is not None:
            return list(map(wrap, *run_masked(operator, masked, spec, to, device, threads, out)))
    if spec is not None and spec.palette is not None and not operator.copies_values:
        warnings.warn(
            "a palette's indices are taken as values; load with palette='expand' for its colours",
            stacklevel=3,
        )
    steps, specs = steps_for(operator, array.shape, dtype_of(array), spec, to)
    return list(map(wrap, run(steps, (array,), device, threads, out), specs))


def reshaped(operator: Operator, x: Any) -> Any:
    """Apply an operator that only reshapes, which every kind of array can do for itself."""
    array, spec = unwrap(x)
    _, (result,) = steps_for(operator, array.shape, dtype_of(array), spec, None)
    masked = masked_array_in(x)
    return wrap((array if masked is None else masked).reshape(result.shape), result)
