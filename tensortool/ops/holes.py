"""The steps that declare an array's holes, and that keep them from winning a maximum."""

import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.errors import DTypeError
from tensortool.ops.arrays import dtype_of
from tensortool.ops.nodata import NoData, holds, integer_range, is_valid, nodata_of
from tensortool.ops.pointwise import NumPyStep, Pointwise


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
        from tensortool.backends.cuda import pointwise

        return pointwise.move(arrays[0], *self._move(dtype_of(arrays[0]))), *arrays[1:]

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
