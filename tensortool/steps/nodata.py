"""Steps that declare no-data, keep it from winning a maximum, and carry a mask as no-data."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.backends.devices import dtype_of, gpu_steps
from tensortool.core.boxes import Shape
from tensortool.core.nodata import NoData, holds, integer_range, is_valid, nodata_of, room_for_holes
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.errors import DTypeError
from tensortool.steps.values import NumPyStep, Pointwise, convert


@dataclass(frozen=True)
class Declare(Pointwise):
    """Says which value marks the holes, and changes none."""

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

    def apply(self, values: Array, note: Note) -> Array:
        return values


def declaring(nodata: NoData, spec: ArraySpec, only_copied: bool, note: Note) -> Step:
    """Return the step of `--nodata`."""
    if nodata == "none" and not only_copied and (own := nodata_of(spec)) is not None:
        note(
            f"--nodata none takes the input's holes ({own:g}) as values, so they spread into "
            "their neighbours; leave it out to keep them apart"
        )
    return Declare(nodata)


@dataclass(frozen=True)
class LowerHoles(NumPyStep):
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
    return -math.inf if dtype.kind == "f" else integer_range(dtype)[0]


def has_room(dtype: DType) -> bool:
    """Tell whether some type holds all of this one's numbers, and a value for holes besides."""
    return dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize < 8)


def with_holes(spec: ArraySpec) -> ArraySpec:
    """Return the spec in which masked pixels are holes. It remembers the values' own type."""
    dtype, hole = _type_and_hole(spec.dtype)
    storage = spec.storage._replace(masked_dtype=spec.dtype.name)
    return spec._replace(dtype=dtype, nodata=hole, storage=storage)


def without_holes(spec: ArraySpec) -> ArraySpec | None:
    """Undo `with_holes`, if it was done and the values still have its type."""
    own = spec.storage.masked_dtype
    if own is None or spec.nodata is None or spec.dtype != _type_and_hole(np.dtype(own))[0]:
        return None
    storage = spec.storage._replace(masked_dtype=None)
    return spec._replace(dtype=np.dtype(own), nodata=None, storage=storage)


def to_masked_array(values: Array, spec: ArraySpec) -> tuple[Array, ArraySpec]:
    """Turn the holes that stand for a file's mask, if there are any, into NumPy's mask."""
    if (own := without_holes(spec)) is None:
        return values, spec
    assert spec.nodata is not None
    valid = is_valid(values, spec.nodata)
    return np.ma.MaskedArray(np.where(valid, values, 0).astype(own.dtype), ~valid), own


def from_masked_array(masked: Array, spec: ArraySpec) -> tuple[Array, ArraySpec]:
    """The inverse of `to_masked_array`. The type must have room for holes."""
    spec = with_holes(spec)
    return np.ma.filled(masked.astype(spec.dtype), spec.nodata), spec


def split(pixels: Array, nodata: float, dtype: DType) -> tuple[Array, Array]:
    """Return pixels of H, W and C in their own type, and the mask that is True where they are."""
    valid = is_valid(pixels, nodata)
    return convert(np.where(valid, pixels, 0), dtype), np.asarray(valid.any(axis=-1))


@dataclass(frozen=True)
class ConvertMasked(Pointwise):
    """Changes the type of masked values, whose holes then need none of that type's numbers."""

    dtype: DType
    nodata: float

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return with_holes(spec._replace(dtype=self.dtype))

    def apply(self, values: Array, note: Note) -> Array:
        wider, hole = _type_and_hole(self.dtype)
        result = convert(values, self.dtype).astype(wider)
        np.copyto(result, hole, where=~is_valid(values, self.nodata))
        return result

    def working_bytes(self, block: Shape) -> int:
        # The converted values, a copy in floats to round them, and the mask.
        return (self.dtype.itemsize + 5) * math.prod(block)


def _type_and_hole(dtype: DType) -> tuple[DType, float]:
    """As `room_for_holes`, except that a file's floats take NaN, which marks no data in rasters."""
    return (dtype, math.nan) if dtype.kind == "f" else room_for_holes(dtype)
