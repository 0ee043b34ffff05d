"""Steps that change each value, or each pixel, by itself."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.errors import DTypeError


class Pointwise(Step):
    """A change of the values on the host. An index map beside them passes through."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        """Return the spec of the changed values."""
        return spec

    @abstractmethod
    def apply(self, values: Array, note: Note) -> Array:
        """Return the changed values, leaving `values` as they are."""

    def result(self, specs: Specs) -> Specs:
        return self.describe(specs[0]), *specs[1:]

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if not isinstance(arrays[0], np.ndarray):
            raise DTypeError(
                "the values of an array on a GPU cannot be converted",
                hint="convert them with the array's own library",
            )
        return self.apply(arrays[0], resources.note), *arrays[1:]


@dataclass(frozen=True)
class Pixelwise(Pointwise):
    """A change that needs all `channels` of a pixel, which lie along `axis`."""

    axis: int
    channels: int

    def covering(self, box: Box) -> Box:
        return (*box[: self.axis], slice(0, self.channels), *box[self.axis + 1 :])


@dataclass(frozen=True)
class Convert(Pointwise):
    """Changes the type, as `convert` does."""

    dtype: DType

    def describe(self, spec: ArraySpec) -> ArraySpec:
        convert(np.empty(0, spec.dtype), self.dtype)  # to refuse it before any work
        return spec._replace(dtype=self.dtype)

    def apply(self, values: Array, note: Note) -> Array:
        return convert(values, self.dtype)

    def working_bytes(self, block: Shape) -> int:
        # Rounding works on a copy in floats.
        return 4 * math.prod(block) * (self.dtype.kind != "f")


def conversion(source: DType, target: DType) -> tuple[Step, ...]:
    """Return the step from one type to another, or no step if they are the same."""
    return () if source == target else (Convert(target),)


def convert(array: Array, dtype: DType) -> Array:
    """Return `array` as `dtype`. Integers round half to even and saturate, and NaN becomes 0."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise DTypeError(f"{array.dtype} cannot be converted to {dtype}")
    if dtype.kind not in "biu" or array.dtype.kind == "b":
        with np.errstate(over="ignore"):  # what is too large for a float becomes infinite
            return array.astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if array.dtype.kind != "f":
        return np.asarray(np.clip(array, low, high)).astype(dtype)
    rounded = np.empty(array.shape, np.promote_types(array.dtype, np.float32))
    np.rint(array, out=rounded)
    np.copyto(rounded, 0, where=np.isnan(rounded))
    # The largest integer may have no float, so what is too large is set after the cast.
    too_large = rounded >= float(high)
    with np.errstate(invalid="ignore"):
        result: Array = np.maximum(rounded, low, out=rounded).astype(dtype)
    np.copyto(result, dtype.type(high), where=too_large)
    return result
