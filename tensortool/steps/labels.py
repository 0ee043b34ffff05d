"""`--labels`: resizing a map of classes or instances, whose numbers must not be blended."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensortool.core.arguments import numeric
from tensortool.core.boxes import Shape
from tensortool.core.nodata import is_valid, nodata_in, nodata_of
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import DTypeError
from tensortool.plan.centres import plan_centres
from tensortool.plan.passes import Arithmetic, Plan, Vote
from tensortool.steps.values import Pointwise, conversion, convert

# Plans the resize at hand for a type, in its own mode or in another if its convention has that.
Planner = Callable[[DType, str | None], Plan]


def whole_labels(spec: ArraySpec, dtype: DType | None) -> tuple[Step, ...]:
    """Return the steps that take values as labels, for a result that is to become `dtype`."""
    steps = () if spec.bits is None else (ForgetDepth(),)
    if spec.dtype.kind != "f" or dtype is None or dtype.kind == "f":
        return steps
    # Many NIfTI files keep labels as floats. Room to spare lets one too large be seen.
    wide = np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)
    return *steps, *conversion(spec.dtype, wide, spec.nodata)


def label_steps(spec: ArraySpec, plan: Planner, dtype: DType | None) -> tuple[Step, ...]:
    """Return the steps that resize labels, for a result that is to become `dtype`."""
    choice, nodata = _choice(spec, plan), nodata_of(spec)
    if dtype is None or dtype == spec.dtype:
        return (choice,)
    # A wider type comes at once, since a fill may need it.
    wider = dtype if np.can_cast(spec.dtype, dtype) else spec.dtype
    return choice, CheckLabels.of(spec, dtype), *conversion(spec.dtype, wider, nodata)


@dataclass(frozen=True)
class ForgetDepth(Pointwise):
    """Says that the values are no picture's levels, so that no output scales them."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(bits=None)

    def apply(self, values: Array, note: Note) -> Array:
        return values


@dataclass(frozen=True)
class CheckLabels(Pointwise):
    """Refuses labels that `dtype` would saturate or round, which makes one label of several."""

    dtype: DType
    nodata: float | None
    # The value that will mark the holes, unless a mask does.
    hole: float | None

    @classmethod
    def of(cls, spec: ArraySpec, dtype: DType) -> "CheckLabels":
        nodata = nodata_of(spec)
        return cls(dtype, nodata, None if spec.storage.masked_dtype else nodata_in(dtype, nodata))

    def apply(self, values: Array, note: Note) -> Array:
        labels = values if self.nodata is None else values[is_valid(values, self.nodata)]
        kept = convert(labels, self.dtype)
        # Infinity would come back as the greatest integer, which may be the label.
        if (lost := (convert(kept, labels.dtype) != labels) | np.isinf(kept)).any():
            raise DTypeError(
                f"label {labels[lost][0]} cannot be kept in {self.dtype}",
                hint="choose a wider type, or leave the type out",
            )
        if self.hole is not None and (labels == self.hole).any():
            raise DTypeError(
                f"label {self.hole} cannot be kept in {self.dtype}, where it marks the holes",
                hint="choose a type that holds the no-data value, or leave the type out",
            )
        return values

    def working_bytes(self, block: Shape) -> int:
        return 3 * 8 * math.prod(block)


def _choice(spec: ArraySpec, plan: Planner) -> Step:
    """Return the step that chooses each output's label: a pick for nearest modes, or a vote."""
    dtype = numeric(spec.dtype)
    if dtype.kind == "f":
        raise DTypeError(
            f"labels are integers or bool, but these values are {dtype}",
            hint="round them with an integer --dtype; --argmax makes labels of class scores",
        )
    # In float32, rounding would decide the ties.
    filter = plan(np.dtype(np.float64), None)
    if filter.arithmetic is Arithmetic.PICK:
        return plan(dtype, None)
    # Only `area` may give an empty result.
    guide = plan(dtype, "nearest-exact") if filter.out_bytes else filter
    centres = plan_centres(filter, guide if guide.arithmetic is Arithmetic.PICK else filter, dtype)
    if not filter.passes:
        return centres
    filter, nodata = filter._replace(in_dtype=dtype, out_dtype=dtype), nodata_of(spec)
    return Vote(filter, centres, None if nodata is None else int(nodata))
