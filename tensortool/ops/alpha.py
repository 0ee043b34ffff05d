"""Weighting colours by their alpha while they are blended, which avoids halos."""

from dataclasses import dataclass

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import ALPHA, CMYK, PREMULTIPLIED, Array, ArraySpec, DType
from tensortool.errors import ShapeError
from tensortool.ops.pointwise import Pixelwise, convert


def alpha_axis(spec: ArraySpec) -> int | None:
    """Return the axis of channels if its last one is alpha, or None if there is none to apply."""
    if spec.names is None:
        raise ShapeError(
            "--premultiply-alpha needs to know which axis holds the channels",
            hint="name the axes with --layout, such as HWC",
        )
    axis = spec.axis_named("C")
    if axis is None or spec.color == PREMULTIPLIED:
        return None
    if spec.channels and len(spec.channels) == spec.shape[axis]:
        return axis if spec.channels[-1].role == ALPHA else None
    return axis if spec.shape[axis] in ((5,) if spec.color == CMYK else (2, 4)) else None


@dataclass(frozen=True)
class Premultiply(Pixelwise):
    """Multiplies the colours by alpha, the last channel, in a float type."""

    dtype: DType

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=self.dtype)

    def apply(self, values: Array, note: Note) -> Array:
        weighted = values.astype(self.dtype)
        colors, alpha = np.split(weighted, [-1], self.axis)
        colors *= alpha
        return weighted


@dataclass(frozen=True)
class Unpremultiply(Pixelwise):
    """Undoes `Premultiply`, and converts to `dtype`. What is transparent becomes 0."""

    dtype: DType
    # Whether NaN marks holes, which stay holes.
    keeps_nan: bool = False

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=self.dtype)

    def apply(self, values: Array, note: Note) -> Array:
        weighted, alpha = np.split(values, [-1], self.axis)
        colors = divide(weighted, alpha)
        np.copyto(colors, 0, where=alpha <= 0 if self.keeps_nan else ~(alpha > 0))
        return convert(np.concatenate([colors, alpha], self.axis), self.dtype)


def divide(sums: Array, weights: Array) -> Array:
    """Turn weighted sums into means. Where nothing had weight, the caller says what there is."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means: Array = sums / weights
    return means
