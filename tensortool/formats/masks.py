"""A file's mask, which a job carries as a no-data value that no pixel can have."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.ops.nodata import is_valid, room_for_holes
from tensortool.ops.pointwise import Pointwise, convert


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
