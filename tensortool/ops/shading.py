"""`--normalize` and `--colormap`: values of any range as levels of grey, or as a heat map."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import DTypeError, OptionError
from tensortool.ops.pointwise import Pointwise, convert

# The values that become the least and the greatest level.
Limits = tuple[float, float]

_UINT8 = np.dtype(np.uint8)
_BLOCK = 1 << 16  # elements at a time, so that the float64 work stays in the cache


@dataclass(frozen=True)
class Normalize(Pointwise):
    """Maps `limits` onto 0 and the greatest value of `dtype`, which is 1 for floats."""

    limits: Limits
    dtype: DType

    def describe(self, spec: ArraySpec) -> ArraySpec:
        if spec.dtype.kind not in "biuf":
            raise DTypeError(f"--normalize and --colormap take real numbers, not {spec.dtype}")
        return spec._replace(dtype=self.dtype, palette=None, bits=None)

    def apply(self, values: Array, note: Note) -> Array:
        if self.dtype.kind != "f" and has_nan(values):
            note("NaN is written as 0; --colormap makes it transparent")
        return _rescale(values, self.limits, self.dtype)


@dataclass(frozen=True)
class Colormap(Normalize):
    """Gives each value a colour, along a new last axis. With alpha, NaN is transparent."""

    name: str
    has_alpha: bool

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return (
            super()
            .describe(spec)
            ._replace(
                shape=(*spec.shape, 3 + self.has_alpha),
                names=spec.names and (*(None if name == "C" else name for name in spec.names), "C"),
                color=None,
                icc_profile=None,
                color_tags=None,
            )
        )

    def apply(self, values: Array, note: Note) -> Array:
        table = _rescale(colors(self.name)[:, : 3 + self.has_alpha], (0, 1), self.dtype)
        heat = table.take(_rescale(values, self.limits, _UINT8), axis=0)
        if self.has_alpha:
            heat[np.isnan(values)] = 0
        return heat

    def covering(self, box: Box) -> Box:
        return (*box[:-1], slice(0, 3 + self.has_alpha))

    def crop(self, box: Box) -> tuple[Box, Step]:
        return box[:-1], self

    def typical_input(self, block: Shape) -> Shape:
        return block[:-1]

    def working_bytes(self, block: Shape) -> int:
        # `take` widens its indices.
        return 8 * math.prod(block[:-1])


def finite_range(values: Array) -> Limits:
    """Return the least and the greatest value that is finite, or zeros if none is."""
    finite = np.isfinite(values)
    if not finite.any():
        return 0, 0
    some = values.flat[finite.argmax()]
    return float(values.min(where=finite, initial=some)), float(
        values.max(where=finite, initial=some)
    )


def has_nan(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values.min(initial=0)))


@functools.cache
def colors(name: str) -> Array:
    """Return 256 rows of R, G, B and A, from 0 to 1."""
    import cmap

    try:
        return np.asarray(cmap.Colormap(name)(np.linspace(0, 1, 256)))
    except ValueError as error:
        raise OptionError(
            f"there is no colour map {name!r}",
            hint="try viridis, magma, turbo, coolwarm or gray",
        ) from error


def _rescale(array: Array, limits: Limits, dtype: DType) -> Array:
    """Map `limits` onto 0 and the type's greatest value, which is 1 for floats, and clip."""
    low, high = limits
    top = float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0
    half_span = (high / 2 - low / 2) or 0.5  # halved, so that no difference overflows
    values = array.reshape(-1)
    result = np.empty(values.shape, dtype)
    with np.errstate(over="ignore"):
        for start in range(0, values.size, _BLOCK):
            block = values[start : start + _BLOCK].astype(np.float64)
            unit = np.clip((block / 2 - low / 2) / half_span, 0, 1)
            result[start : start + _BLOCK] = convert(unit * top, dtype)
    return result.reshape(array.shape)
