"""Sizes that keep an array's proportions: --short-side and --long-side."""

from tensortool.core.boxes import Shape
from tensortool.errors import OptionError
from tensortool.ops.arguments import check_at_least


def check_sides(short_side: int | None, long_side: int | None) -> None:
    check_at_least(short_side, 1, "the short side")
    check_at_least(long_side, 1, "the long side")
    if short_side and long_side and long_side < short_side:
        raise OptionError(f"the long side, {long_side}, is less than the short side, {short_side}")


def fit_sides(lengths: Shape, short_side: int | None, long_side: int | None) -> Shape:
    """Scale the lengths to either side. With both, the long one is torchvision's `max_size`."""
    if short_side is None:
        assert long_side is not None
        return tuple([max(round(length * long_side / max(lengths)), 1) for length in lengths])
    fitted = tuple([short_side * length // min(lengths) for length in lengths])
    if long_side is None or max(fitted) <= long_side:
        return fitted
    return tuple([max(long_side * length // max(fitted), 1) for length in fitted])
