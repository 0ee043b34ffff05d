"""Steps that change each value, or each pixel, by itself."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.backends.devices import gpu_dtype, is_on_gpu
from tensortool.core.boxes import Box, Shape, with_entry
from tensortool.core.nodata import is_valid, mark_nodata, nodata_in
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import (
    Array,
    Arrays,
    ArraySpec,
    DType,
    Specs,
    holds,
    integer_range,
    nodata_of,
)
from tensortool.errors import DTypeError
from tensortool.plan.resize import plan_float


class NumPyStep(Step):
    """A step that NumPy does on the host, and that needs other code for an array on a GPU."""

    @abstractmethod
    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        """Return the results. The first array is in native byte order."""

    @abstractmethod
    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays: ...

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        values, *others = arrays
        if is_on_gpu(values):
            return self.run_on_gpu(arrays, backend)
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return self.run_on_host((native, *others), backend, resources)


class Pointwise(NumPyStep):
    """A change of each value or pixel by itself. An index map beside them passes through."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        """Return the spec of the changed values."""
        return spec

    @abstractmethod
    def apply(self, values: Array, note: Note) -> Array:
        """Return the changed values, leaving `values` as they are."""

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        """Do the same to an array on a GPU, which few steps can."""
        raise DTypeError(
            "this change to the values is made only on the host, and the array is on a GPU",
            hint="make it with the array's own library, or copy the array to the host",
        )

    def result(self, specs: Specs) -> Specs:
        return self.describe(specs[0]), *specs[1:]

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        return self.apply(arrays[0], resources.note), *arrays[1:]

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        return self.apply_on_gpu(arrays[0], backend), *arrays[1:]


class Annotate(Pointwise):
    """A change to what the spec says of the values, which themselves stay as they are."""

    def apply(self, values: Array, note: Note) -> Array:
        return values


@dataclass(frozen=True)
class Pixelwise(Pointwise):
    """A change that needs all `channels` of a pixel, which lie along `axis`."""

    axis: int
    channels: int

    def covering(self, box: Box) -> Box:
        return with_entry(box, self.axis, slice(0, self.channels))


@dataclass(frozen=True)
class Recolor(Pixelwise):
    """A change from `in_channels` for each pixel to `channels`."""

    in_channels: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        shape = with_entry(spec.shape, self.axis, self.channels)
        return spec._replace(shape=shape, color=None, channels=None)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return with_entry(box, self.axis, slice(0, self.in_channels)), self

    def typical_input(self, block: Shape) -> Shape:
        return with_entry(block, self.axis, self.in_channels)


class AddChannels(Pixelwise):
    """A change that makes several channels of each value, along a new last axis named C."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        names = spec.names and (*(None if name == "C" else name for name in spec.names), "C")
        spec = spec.with_rulers_of((*range(len(spec.shape)), None))
        return spec._replace(shape=(*spec.shape, self.channels), names=names)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return box[:-1], self

    def typical_input(self, block: Shape) -> Shape:
        return block[:-1]


def white(dtype: DType, bits: int | None = None) -> int:
    """Return the value of full intensity, and of opaque alpha, in a picture of this depth."""
    if bits is not None:
        return (1 << bits) - 1
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


@dataclass(frozen=True)
class ChangeDepth(Pointwise):
    """Scales a picture whose white is `old_white` to `bits`, and clips what a filter overshot."""

    old_white: int
    bits: int

    @property
    def dtype(self) -> DType:
        return np.dtype(np.uint8 if self.bits == 8 else np.uint16)

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=self.dtype, bits=self.bits if self.bits % 8 else None)

    def apply(self, values: Array, note: Note) -> Array:
        scale = white(self.dtype, self.bits) / self.old_white
        levels = np.minimum(values, self.old_white)
        return convert(levels if scale == 1 else levels * scale, self.dtype)

    def working_bytes(self, block: Shape) -> int:
        return 2 * 8 * math.prod(block)


@dataclass(frozen=True)
class Convert(Pointwise):
    """Changes the type, as `convert` does. Holes stay holes, and nothing else becomes one."""

    dtype: DType
    # The value that marks the holes before, and after.
    nodata: float | None = None
    new_nodata: float | None = None

    def describe(self, spec: ArraySpec) -> ArraySpec:
        convert(np.empty(0, spec.dtype), self.dtype)  # to refuse it before any work
        if self.nodata is None:
            return spec._replace(dtype=self.dtype, nodata=nodata_in(self.dtype, nodata_of(spec)))
        return spec._replace(dtype=self.dtype, nodata=self.new_nodata)

    def apply(self, values: Array, note: Note) -> Array:
        result = convert(values, self.dtype)
        if self.nodata is None:
            return result
        if self.new_nodata is None or not holds(self.dtype, self.nodata):
            after = "not marked" if self.new_nodata is None else self.new_nodata
            note(f"{self.dtype} cannot mark holes with {self.nodata:g}, so they are {after}")
        if self.new_nodata is None:
            return result
        result = result.copy() if result is values else result
        return mark_nodata(result, values, is_valid(values, self.nodata), self.new_nodata)

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        """A filter without passes converts through a float, which holds no 64-bit integer."""
        source = gpu_dtype(values)
        is_exact = source.kind == "f" or (source.kind in "iu" and source.itemsize < 8)
        if self.nodata is not None or not is_exact or self.dtype.kind not in "iuf":
            return super().apply_on_gpu(values, backend)
        plan = plan_float(tuple(values.shape), source, ())._replace(out_dtype=self.dtype)
        return backend.apply(plan, values, None)[0]

    def working_bytes(self, block: Shape) -> int:
        # Rounding works on a copy in floats.
        return 4 * math.prod(block) * (self.dtype.kind != "f")


def conversion(source: DType, target: DType, nodata: float | None = None) -> tuple[Step, ...]:
    """Return the step from one type to another, or no step if they are the same."""
    if source == target:
        return ()
    nodata = nodata if nodata is not None and holds(source, nodata) else None
    return (Convert(target, nodata, nodata_in(target, nodata)),)


def output_conversion(spec: ArraySpec, dtype: DType) -> tuple[Step, ...]:
    """Return the step of `--dtype`. It scales a picture of 9 to 15 bits to uint8, and no other."""
    if spec.bits and dtype == np.uint8 and not is_measured(spec):
        return (ChangeDepth(white(spec.dtype, spec.bits), 8),)
    return conversion(spec.dtype, dtype, spec.nodata)


def is_measured(spec: ArraySpec) -> bool:
    """Tell whether the values are measurements or labels, and not levels of brightness."""
    is_placed = spec.coordinates is not None and not spec.coordinates.is_resolution
    return is_placed or spec.palette is not None or spec.nodata is not None


def convert(array: Array, dtype: DType) -> Array:
    """Return `array` as `dtype`. Integers round half to even and saturate, and NaN becomes 0."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise DTypeError(f"{array.dtype} cannot be converted to {dtype}")
    if dtype.kind not in "biu" or array.dtype.kind == "b":
        with np.errstate(over="ignore"):  # what is too large for a float becomes infinite
            return array.astype(dtype)
    low, high = integer_range(dtype)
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
