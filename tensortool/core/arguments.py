"""Turning what callers pass into plain, hashable values, or saying what is wrong with it."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from tensortool.core.axes import Axis
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, OptionError, OptionTypeError, ShapeError, TooLargeError

T = TypeVar("T")
# One value for every transformed axis, or a value for each.
PerAxis: TypeAlias = T | tuple[T, ...]

Sizes = SupportsIndex | Sequence[SupportsIndex | None]
Axes = SupportsIndex | str | Sequence[SupportsIndex | str]

# Leaves room to multiply a length by an element size in 64 bits.
MOST_ELEMENTS = 1 << 59


def integer(value: Any, what: str) -> int:
    """Return a whole number of any type as an int. `what` names it in the error."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise OptionTypeError(f"{what} must be a whole number, not {value!r}")


def optional_integer(value: Any, what: str) -> int | None:
    return value if value is None or type(value) is int else integer(value, what)


def real(value: Any, what: str) -> float:
    """Return a real number of any type as a float."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, float | int | numbers.Real):
        raise OptionTypeError(f"{what} must be a number, not {value!r}")
    try:
        return float(number)
    except OverflowError:
        return math.inf


def axis(value: Any, what: str = "an axis") -> Axis:
    return value if isinstance(value, str) else integer(value, what)


def optional_dtype(value: Any) -> DType | None:
    try:
        return None if value is None else numeric(np.dtype(value))
    except TypeError as error:
        raise OptionTypeError(f"{value!r} is not a type of bool, integers or floats") from error


def is_sequence(value: Any) -> bool:
    """Tell whether an argument has an entry for each axis. Text does not."""
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def per_axis(value: Any, convert: Callable[[Any, str], T], what: str) -> PerAxis[T]:
    """Convert a single value, or each entry of a sequence into a tuple."""
    if type(value) is tuple and value and convert is not real:
        # Plain ints need no conversion, and a tiny call notices the time.
        for entry in value:
            if type(entry) is not int:
                break
        else:
            return value
    if not is_sequence(value):
        return convert(value, what)
    if len(value) == 0:
        raise OptionError(f"{what} is an empty sequence")
    return tuple([convert(entry, what) for entry in value])


def axis_list(axes: Axes | None) -> tuple[Axis, ...] | None:
    """Return one axis or several as a tuple."""
    if axes is None:
        return None
    listed = per_axis(axes, axis, "an axis")
    return listed if isinstance(listed, tuple) else (listed,)


def entries(value: PerAxis[T], count: int = 1) -> tuple[T, ...]:
    """Return a tuple as it is, and a single value repeated."""
    return value if isinstance(value, tuple) else (value,) * count


def entry_count(*values: object) -> int | None:
    """Return the number of axes that these per-axis options call for, if any is a tuple."""
    count = None
    for value in values:
        if isinstance(value, tuple):
            if count not in (None, len(value)):
                given = " and ".join(str(each) for each in values if isinstance(each, tuple))
                raise OptionError(f"{given} are for different numbers of axes")
            count = len(value)
    return count


def check_at_least(value: PerAxis[int | None], least: int, what: str) -> None:
    for entry in entries(value):
        if entry is not None and entry < least:
            raise OptionError(f"{what} must be at least {least}, not {entry}")


@functools.cache
def numeric(dtype: DType) -> DType:
    """Return `dtype` in native byte order, if the kernels take it."""
    if dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None:
        raise DTypeError(
            f"elements of type {dtype}, which is probably bfloat16, cannot be resized or pooled",
            hint="save them as float32, or in a .safetensors file",
        )
    if dtype.kind == "c":
        raise DTypeError(
            f"elements of type {dtype} cannot be resized or pooled in this way",
            hint="complex values take a plain resize; for the rest, use their magnitudes",
        )
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise DTypeError(
            f"elements of type {dtype} cannot be resized or pooled",
            hint="the types that can are bool, integers, float16, float32 and float64",
        )
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def holding_both(dtype: DType, other: DType | None) -> DType:
    """Return the type to work in, for an input of `dtype` whose result is to become `other`."""
    return numeric(dtype) if other is None else np.promote_types(numeric(dtype), other)


def check_not_empty(shape: Shape, axes: Iterable[int]) -> None:
    """Refuse an input that has no samples along any of these axes."""
    for position in axes:
        if shape[position] == 0:
            raise ShapeError(f"axis {position} of shape {shape} is empty, so it has no samples")


def check_addressable(shape: Sequence[float]) -> None:
    """Refuse a shape whose size in bytes could overflow 64 bits."""
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise TooLargeError(f"a result of shape {tuple(shape)} is too large to exist")
