"""`--labels`: resizing a map of classes or instances, whose numbers must not be blended."""

from collections.abc import Callable

import numpy as np

from tensortool.core.pipeline import Step
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import DTypeError
from tensortool.ops.arguments import numeric
from tensortool.ops.nodata import nodata_of
from tensortool.plan.centres import plan_centres
from tensortool.plan.passes import Arithmetic, Plan
from tensortool.plan.vote import Vote

# Plans the resize at hand for a type, in its own mode or in another if its convention has that.
Planner = Callable[[DType, str | None], Plan]


def label_step(spec: ArraySpec, plan: Planner) -> Step:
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
