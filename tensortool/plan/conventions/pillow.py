"""Pillow's `Image.resize`, in version 13 and as it was in 11."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.plan import formulas
from tensortool.plan.conventions import common
from tensortool.plan.formulas import Formula, Formulated
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import (
    INT32,
    Convention,
    Filter,
    FixedPoint,
    ResizedAxis,
    plan_fixed,
    plan_float,
    plan_picks,
)
from tensortool.plan.taps import Floats, Picker, Sampler, Taps

# Pillow's name for each mode.
MODES = {
    "nearest": "NEAREST",
    "linear": "BILINEAR",
    "cubic": "BICUBIC",
    "lanczos": "LANCZOS",
    "area": "BOX",
}


class Pillow(Convention):
    """`Image.resize`. It takes sizes only, so a scale factor only sets the size."""

    name = "pillow"
    default_filter = Filter("cubic")
    alpha_note = "Pillow weights colours by alpha; --premultiply-alpha comes close to that"

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode)) for mode in MODES]

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        return f"x.resize({common.width_first(size)}, PIL.Image.{MODES[how.mode]})"

    def check(self, how: Filter) -> None:
        common.check_mode("Pillow", how, MODES)
        common.check_corners_not_aligned("Pillow", how)

    def plan(self, how: Filter, shape: Shape, dtype: DType, axes: list[ResizedAxis]) -> Plan:
        common.check_flat("Pillow", axes)
        changed = [axis for axis in axes if axis.in_length != axis.out_length]
        if how.mode == "nearest":
            nearest = MultipliedNearest if dtype == np.uint16 else common.AccumulatedNearest
            passes = [Pass(a.axis, nearest(a.in_length, a.out_length)) for a in changed]
            return plan_picks(shape, dtype, passes)
        if dtype != np.uint8:
            return plan_float(shape, dtype, [Pass(a.axis, _blender(a, how)) for a in changed])
        lost = [axis.in_length - axis.out_length for axis in changed]
        if len(lost) == 2 and not self.is_height_first(*lost):
            changed.reverse()
        return plan_fixed(
            shape,
            [
                Pass(a.axis, FixedPoint(a.in_length, a.out_length, _blender(a, how), INT32))
                for a in changed
            ],
        )

    def case(self, old: Sequence[int], new: Sequence[int], axes: Sequence[int]) -> bool:
        lost = [old[axis] - new[axis] for axis in sorted(axes) if old[axis] != new[axis]]
        return len(lost) == 2 and self.is_height_first(*lost)

    def is_height_first(self, rows_lost: int, columns_lost: int) -> bool:
        return rows_lost > max(0, 2 * columns_lost)


class Pillow11(Pillow):
    name = "pillow-11"

    def is_height_first(self, rows_lost: int, columns_lost: int) -> bool:
        return False


def _blender(axis: ResizedAxis, how: Filter) -> Sampler:
    if how.mode == "area":
        return Box(axis.in_length, axis.out_length)
    # PyTorch took its antialiased filters from Pillow, which works in float64 throughout.
    return Formulated(axis.in_length, axis.out_length, Formula(how.mode, antialias=True))


class MultipliedNearest(Picker):
    """The sample under each centre, as Pillow finds it in 16-bit images: by one multiplication."""

    def indices(self, start: int, stop: int) -> Floats:
        return np.arange(start + 0.5, stop) * (self.in_length / self.out_length)


class Box(Sampler):
    """The plain mean of the samples whose centres lie under an output."""

    @property
    def reach(self) -> int:
        return min(math.ceil(self.in_length / self.out_length) + 1, self.in_length)

    def taps(self, start: int, stop: int) -> Taps:
        step = self.in_length / self.out_length
        width = max(step, 1)
        centre = (np.arange(start, stop) + 0.5) * step
        first, end = (
            (centre + side * width + 0.5).astype(np.int64).clip(0, self.in_length)
            for side in (-0.5, 0.5)
        )
        count = end - first
        distance = (first[:, None] + np.arange(count.max()) - centre[:, None] + 0.5) * (1 / width)
        # Rounding can leave a sample on the border in the window, yet give it no weight.
        inside = (distance > -0.5) & (distance <= 0.5)
        return Taps(first, count, formulas.normalised(inside.astype(np.float64), count))
