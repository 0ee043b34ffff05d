"""The kinds of array that the Python functions take, and `Named`, which names an array's axes."""

import functools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensortool.api.tensors import check_not_recorded
from tensortool.backends import devices
from tensortool.backends.devices import dtype_of
from tensortool.core.axes import Names, check_names
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import DTypeError, OptionTypeError, ShapeError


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
        """All that is known of the array. `wrap` sets it, so that a file's tags reach `save`."""
        return ArraySpec(self.shape, dtype_of(self.array), self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)


class DaskArray(Protocol):
    """Stands for a Dask array in annotations, without importing Dask."""

    @property
    def numblocks(self) -> Any: ...

    def __dask_keys__(self) -> Any: ...


# For the overloads: a `Named` or Dask array gives its own kind, and what is plainly on the host
# gives a NumPy array. Anything else, such as a tensor, may be on a GPU and stay there.
Kind = TypeVar("Kind", bound=Named | DaskArray)
HostArray: TypeAlias = Array | Sequence[Any]


def as_array(x: Any) -> Any:
    """Leave Dask and GPU arrays where they are, and make a NumPy array of anything else."""
    if type(x) is np.ndarray:
        return x
    check_not_recorded(x)
    if devices.is_on_gpu(x):
        return devices.as_gpu_array(x)
    if not is_lazy(x):
        try:
            return np.asarray(x)
        except (ValueError, TypeError, RuntimeError) as error:
            message = f"a {type(x).__name__} cannot be read as an array: {error}"
            raise DTypeError(message) from error
    if any(math.isnan(length) for length in x.shape):
        raise ShapeError(
            f"the Dask array's shape, {x.shape}, is not known",
            hint="call its compute_chunk_sizes() first",
        )
    return x


def is_lazy(x: Any) -> bool:
    """Tell whether `x` is a Dask array, without importing Dask."""
    if type(x) is np.ndarray or "dask.array" not in sys.modules:
        return False
    return any(kind.__module__.startswith("dask.array") for kind in type(x).__mro__)


def is_pillow_image(x: object) -> bool:
    """Tell whether `x` is a Pillow image, without importing Pillow."""
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(x, pillow.Image)


def unwrap(x: Any) -> tuple[Any, ArraySpec]:
    """Return the array in `x`, and its spec, whose type is in native byte order."""
    is_named = isinstance(x, Named)
    array = as_array(x.array if is_named else x)
    shape, dtype = tuple(array.shape), dtype_of(array)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    return array, x._spec._replace(shape=shape, dtype=dtype) if is_named else ArraySpec(
        shape, dtype
    )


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
