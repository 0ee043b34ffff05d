"""An array together with the names of its axes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.core.axes import Names, check_names
from tensortool.errors import OptionTypeError, ShapeError
from tensortool.ops.arrays import as_array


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
        object.__setattr__(self, "array", as_array(array))
        object.__setattr__(self, "names", tuple(names))
        check_names(self.names)
        if len(self.names) != len(self.shape):
            raise ShapeError(f"the names {self.names} do not fit an array of shape {self.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)


def split_names(x: Any) -> tuple[Any, Names | None]:
    return (x.array, x.names) if isinstance(x, Named) else (as_array(x), None)


def with_names(array: Any, names: Names | None) -> Any:
    return array if names is None else Named(array, names)
