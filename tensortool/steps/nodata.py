"""Steps that declare no-data and keep it from winning a maximum, and masks carried as no-data.

The mask of a file or of a NumPy array travels as a no-data value that the data does not have, in a
wider type if need be. `with_mask` describes such values, and `without_mask` what they stand for.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.backends.devices import dtype_of, gpu_steps
from tensortool.core.boxes import Shape
from tensortool.core.nodata import NoData, is_valid, neighbours, room_for_nodata
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import (
    ALPHA,
    ITS_MASK,
    Array,
    Arrays,
    ArraySpec,
    Channel,
    DType,
    Specs,
    holds,
    integer_range,
    nodata_of,
)
from tensortool.errors import DTypeError
from tensortool.steps.values import Annotate, NumPyStep, Pointwise, Recolor, convert, white


@dataclass(frozen=True)
class Declare(Annotate):
    """Sets the no-data value in the spec, and changes no value."""

    nodata: NoData

    def describe(self, spec: ArraySpec) -> ArraySpec:
        if self.nodata == "none":
            return spec._replace(nodata=None)
        if not holds(spec.dtype, self.nodata):
            raise DTypeError(
                f"the no-data value {self.nodata} cannot occur in values of type {spec.dtype}",
                hint="give the value that marks the holes, or none",
            )
        return spec._replace(nodata=math.nan if math.isnan(self.nodata) else self.nodata)


def declaring(nodata: NoData, spec: ArraySpec, only_copied: bool, note: Note) -> Declare:
    """Return the step of `--nodata`, with a note if holes are about to be blended."""
    if nodata == "none" and not only_copied and (own := nodata_of(spec)) is not None:
        note(
            f"--nodata none takes the input's holes ({own:g}) as values, so they spread into "
            "their neighbours; leave it out to keep them apart"
        )
    return Declare(nodata)


@dataclass(frozen=True)
class LowerNodata(NumPyStep):
    """Makes holes the type's lowest value, so that any valid value beats them in a maximum.

    To free that value, those that could equal it move one step up: of integers, the ones below the
    no-data value; of floats, the negative ones. With no-data 2, uint8 0, 1, 2, 3 become 1, 2, 0, 3.
    """

    nodata: float
    # Whether to undo that, after the maximum has been found.
    undoes: bool = False

    def result(self, specs: Specs) -> Specs:
        return specs

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        return gpu_steps().move(arrays[0], *self._move(dtype_of(arrays[0]))), *arrays[1:]

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        values, dtype = arrays[0], arrays[0].dtype
        old, new, last, step = self._move(dtype)
        bits, chosen = values.view(f"u{dtype.itemsize}"), values <= dtype.type(last)
        moved = (bits + chosen if step > 0 else bits - chosen).view(dtype)
        np.copyto(moved, dtype.type(new), where=~is_valid(values, old))
        return moved, *arrays[1:]

    def working_bytes(self, block: Shape) -> int:
        return 3 * math.prod(block)

    def _move(self, dtype: DType) -> tuple[float, float, float, int]:
        """Return the holes' old and new value, the last value that moves, and its step in bits."""
        old, new, step = self.nodata, lowest(dtype), 1
        if self.undoes:
            old, new, step = new, old, -1
        if dtype.kind == "f":
            # The bits of a negative float count downwards.
            return old, new, -float(np.finfo(dtype).smallest_subnormal), -step
        return old, new, self.nodata, step


def lowest(dtype: DType) -> float:
    """Return the least value of a type."""
    return -math.inf if dtype.kind == "f" else integer_range(dtype)[0]


def has_room(dtype: DType) -> bool:
    """Tell whether a mask of this type can be carried with no risk of hiding a value."""
    return dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize < 8)


def with_mask(spec: ArraySpec, keeps_nan: bool = False) -> ArraySpec:
    """Return the spec in which masked values are no-data. It remembers the values' own type.

    Masked floats become NaN, as in rasters, unless NaN is to stay a value of its own.
    """
    is_nan = spec.dtype.kind == "f" and not keeps_nan
    dtype, nodata = (spec.dtype, math.nan) if is_nan else room_for_nodata(spec.dtype)
    storage = spec.storage._replace(masked_dtype=spec.dtype.name)
    return spec._replace(dtype=dtype, nodata=nodata, storage=storage)


@dataclass(frozen=True)
class MakeRoomForMask(Pointwise):
    """Widens values that have no holes yet, so that a later step can mask some."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return with_mask(spec)

    def apply(self, values: Array, note: Note) -> Array:
        return values.astype(room_for_nodata(values.dtype)[0])


def without_mask(spec: ArraySpec) -> ArraySpec | None:
    """Undo `with_mask`, if it was done and the values still have its type."""
    if spec.storage.masked_dtype is None or spec.nodata is None:
        return None
    own = _unmasked(spec, np.dtype(spec.storage.masked_dtype))
    return own if with_mask(own).dtype == spec.dtype else None


def from_masked_array(
    masked: Any, spec: ArraySpec, keeps_nan: bool = False
) -> tuple[Any, ArraySpec]:
    """Turn the mask of a NumPy or Dask array, and any no-data that it has besides, into no-data."""
    carried = with_mask(spec, keeps_nan)
    dtype, nodata = carried.dtype, carried.nodata
    assert nodata is not None
    if isinstance(masked, np.ndarray) and dtype == spec.dtype:
        while (np.ma.getdata(masked) == nodata).any():
            nodata = neighbours(nodata, dtype)[0].item()
    fill = functools.partial(_fill_mask, dtype=dtype, nodata=nodata, own_nodata=nodata_of(spec))
    return _by_block(fill, masked), carried._replace(nodata=nodata)


def to_masked_array(
    values: Any, spec: ArraySpec, dtype: DType, fill_value: Any
) -> tuple[Any, ArraySpec]:
    """Turn the no-data of a NumPy or Dask array into the mask of one of `dtype`."""
    mask = functools.partial(_mask, nodata=spec.nodata, dtype=dtype, fill_value=fill_value)
    return _by_block(mask, values), _unmasked(spec, dtype)


def _unmasked(spec: ArraySpec, dtype: DType) -> ArraySpec:
    return spec._replace(dtype=dtype, nodata=None, storage=spec.storage._replace(masked_dtype=None))


def _by_block(function: Callable[[Array], Array], array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return function(array)
    return array.map_blocks(function, meta=function(np.zeros((0,) * array.ndim, array.dtype)))


def _fill_mask(masked: Array, dtype: DType, nodata: float, own_nodata: float | None) -> Array:
    data, valid = np.ma.getdata(masked), ~np.ma.getmaskarray(masked)
    if own_nodata is not None:
        valid &= is_valid(data, own_nodata)
    plain = np.array(data, dtype)
    if (valid & (plain == nodata)).any():
        raise DTypeError(
            f"a Dask array's mask is held as the value {nodata}, which this one has unmasked",
            hint="fill it with a value that it does not have, and give that as nodata",
        )
    plain[~valid] = nodata
    return plain


def _mask(values: Array, nodata: float | None, dtype: DType, fill_value: Any) -> Array:
    mask = np.ma.nomask if nodata is None or not values.size else ~is_valid(values, nodata)
    masked: Any = np.ma.MaskedArray(convert(values, dtype), mask, fill_value=fill_value)
    return np.ma.MaskedArray(masked.filled(), mask, fill_value=fill_value)


def split(pixels: Array, nodata: float, dtype: DType) -> tuple[Array, Array]:
    """Split H,W,C pixels that carry a mask into their own values and a plane of validity."""
    valid = is_valid(pixels, nodata)
    return convert(np.where(valid, pixels, 0), dtype), np.asarray(valid.any(axis=-1))


@dataclass(frozen=True)
class ConvertMasked(Pointwise):
    """Changes the type of values that carry a mask, and carries it on in the new type."""

    dtype: DType
    nodata: float

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return with_mask(spec._replace(dtype=self.dtype))

    def apply(self, values: Array, note: Note) -> Array:
        carried = with_mask(ArraySpec((), self.dtype))
        result = convert(values, self.dtype).astype(carried.dtype)
        np.copyto(
            result, np.array(carried.nodata, carried.dtype), where=~is_valid(values, self.nodata)
        )
        return result

    def working_bytes(self, block: Shape) -> int:
        # The converted values, a copy in floats to round them, and the mask.
        return (self.dtype.itemsize + 5) * math.prod(block)


@dataclass(frozen=True)
class MaskAsNodata(Annotate):
    """Leaves a mask as the value that carries it. NaN marks holes even if it is not declared."""

    is_declared: bool

    def describe(self, spec: ArraySpec) -> ArraySpec:
        nodata = spec.nodata if self.is_declared or spec.dtype.kind != "f" else None
        return _unmasked(spec, spec.dtype)._replace(nodata=nodata)


def unmasking_steps(spec: ArraySpec, own: ArraySpec, has_alpha: bool) -> tuple[Step, ...]:
    """Give values that carry a mask their `own` type. It becomes alpha, or is named as lost."""
    from tensortool.steps.model import AddChannel

    assert spec.nodata is not None
    is_grey = spec.names == ("H", "W")
    count = 1 if is_grey else spec.shape[-1]
    is_picture = (is_grey or spec.names == ("H", "W", "C")) and count in (1, 3) and not spec.color
    if has_alpha and is_picture and own.dtype.kind == "u":
        step = _MaskAsAlpha(2, count + 1, count, spec.nodata, own.dtype, white(own.dtype, own.bits))
        return (AddChannel(2, 1), step) if is_grey else (step,)
    return (_DropMask(spec.nodata, own.dtype),)


@dataclass(frozen=True)
class _DropMask(Pointwise):
    nodata: float
    dtype: DType

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return _unmasked(spec, self.dtype).leaving_out(ITS_MASK)

    def apply(self, values: Array, note: Note) -> Array:
        return convert(np.where(is_valid(values, self.nodata), values, 0), self.dtype)


@dataclass(frozen=True)
class _MaskAsAlpha(Recolor):
    nodata: float
    dtype: DType
    opaque: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        channels = spec.channels and (*spec.channels, Channel(ALPHA))
        return _unmasked(super().describe(spec), self.dtype)._replace(channels=channels)

    def apply(self, values: Array, note: Note) -> Array:
        colors, valid = split(values, self.nodata, self.dtype)
        return np.concatenate([colors, (valid * self.opaque).astype(self.dtype)[..., None]], -1)
