"""The steps that declare an array's holes, and that keep them from winning a maximum."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import DTypeError
from tensortool.ops.nodata import NoData, holds, integer_range, is_valid, nodata_of
from tensortool.ops.pointwise import Pointwise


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
class LowerHoles(Pointwise):
    """Makes holes the type's lowest value. To free that, the lower values move one step up.

    Of integers, they are those below the no-data value; of floats, the negative ones.
    """

    nodata: float

    def apply(self, values: Array, note: Note) -> Array:
        lowered = _moved(values, values < _pivot(values.dtype, self.nodata), up=True)
        np.copyto(lowered, lowest(values.dtype), where=~is_valid(values, self.nodata))
        return lowered

    def working_bytes(self, block: Shape) -> int:
        return 2 * math.prod(block)


@dataclass(frozen=True)
class RestoreHoles(Pointwise):
    """Undoes `LowerHoles`."""

    nodata: float

    def apply(self, values: Array, note: Note) -> Array:
        pivot = _pivot(values.dtype, self.nodata)
        restored = _moved(
            values, values < 0 if values.dtype.kind == "f" else values <= pivot, False
        )
        np.copyto(restored, values.dtype.type(self.nodata), where=values == lowest(values.dtype))
        return restored


def lowest(dtype: DType) -> Array:
    return np.array(-np.inf if dtype.kind == "f" else integer_range(dtype)[0], dtype)


def _pivot(dtype: DType, nodata: float) -> Array:
    return np.array(0 if dtype.kind == "f" else nodata, dtype)


def _moved(values: Array, chosen: Array, up: bool) -> Array:
    """Step the chosen values to their neighbours. The bits of a negative float count downwards."""
    bits = values.view(f"u{values.itemsize}")
    moved: Array = bits + chosen if up != (values.dtype.kind == "f") else bits - chosen
    return moved.view(values.dtype)
