"""scikit-image's `transform.resize` (0.26), with `preserve_range` and without clipping."""

from collections.abc import Iterable

from tensortool.core.boxes import Shape
from tensortool.plan.conventions import common
from tensortool.plan.conventions.scipy import ORDERS, SciPy, Spline
from tensortool.plan.resize import Convention, Filter


class ScikitImage(SciPy):
    """SciPy's zoom between the samples' edges. To antialias it blurs with a Gaussian first."""

    name = "skimage"

    def candidates(self, size: Shape) -> Iterable[tuple[Convention, Filter]]:
        return [(self, Filter(mode, antialias=flag)) for mode in ORDERS for flag in (False, True)]

    def call(self, how: Filter, size: Shape, factors: tuple[float, ...] | None) -> str:
        options = f"order={ORDERS[how.mode]}, anti_aliasing={how.antialias}"
        return f"skimage.transform.resize(x, {size}, {options}, preserve_range=True, clip=False)"

    def check(self, how: Filter) -> None:
        common.check_offered("scikit-image", how, ORDERS)
        common.check_corners_not_aligned("scikit-image", how)

    def blends(self, how: Filter) -> bool:
        return how.antialias or super().blends(how)

    def _spline(self, how: Filter, in_length: int, out_length: int) -> Spline:
        step = in_length / out_length
        sigma = max(step - 1, 0) / 2 if how.antialias else 0
        return Spline(in_length, out_length, ORDERS[how.mode], step, 0.5, sigma)
