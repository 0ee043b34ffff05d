"""PyTorch's resize of 8-bit values in float32, as `torchvision.transforms` before v2 does it."""

from collections.abc import Iterator

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.plan import filters
from tensortool.plan.conventions.torch import Torch
from tensortool.plan.passes import Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis


class TorchInFloat(Torch):
    """The result is rounded once, where PyTorch's own uint8 kernels round after each axis."""

    name = "torch-float"

    def candidates(self, size: Shape) -> Iterator[tuple[Convention, Filter]]:
        return (each for each in super().candidates(size) if each[1].mode in filters.BY_MODE)

    def is_distinct_for(self, dtype: DType) -> bool:
        return dtype == np.uint8

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str | None:
        call = super().call(how, size, factors)
        return call and call.replace("(x,", "(x.float(),", 1) + ".clamp(0, 255).round()"

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        if dtype != np.uint8 or how.mode not in filters.BY_MODE:
            return super().plan(how, shape, dtype, axes)
        plan = super().plan(how, shape, np.dtype(np.float32), axes)
        return plan._replace(in_dtype=dtype, out_dtype=dtype)
