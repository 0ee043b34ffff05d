"""Drawing values as levels of grey, as a heat map, or over a photograph."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensortool.core.boxes import Box, Shape, block_of, cover, whole
from tensortool.core.nodata import is_missing
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, Channel, DType
from tensortool.errors import DTypeError, OptionError
from tensortool.steps.values import AddChannels, Pointwise, Recolor, convert, white

# The values that become the least and the greatest level.
Limits = tuple[float, float]

_UINT8 = np.dtype(np.uint8)
_BLOCK = 1 << 16  # elements at a time, so that the float64 work stays in the cache


@dataclass(frozen=True)
class Normalize(Pointwise):
    """Maps `limits` onto 0 and the greatest value of `dtype`, which is 1 for floats."""

    limits: Limits
    dtype: DType
    # No-data is drawn as NaN is.
    nodata: float | None = None

    def describe(self, spec: ArraySpec) -> ArraySpec:
        if spec.dtype.kind not in "biuf":
            raise DTypeError(f"--normalize and --colormap take real numbers, not {spec.dtype}")
        nodata = math.nan if self.nodata is not None and self.dtype.kind == "f" else None
        # A band's scale, offset and unit were those of its old values.
        channels = spec.channels and tuple(Channel(c.role, c.name) for c in spec.channels)
        storage = spec.storage._replace(masked_dtype=None, is_bilevel=False)
        return spec._replace(
            dtype=self.dtype,
            palette=None,
            bits=None,
            nodata=nodata,
            channels=channels,
            storage=storage,
        )

    def apply(self, values: Array, note: Note) -> Array:
        if self.dtype.kind != "f" and has_nodata(values, self.nodata):
            what = "NaN" if self.nodata is None or math.isnan(self.nodata) else "no-data"
            note(f"{what} is written as 0; --colormap makes it transparent")
        return _rescale(values, self.limits, self.dtype, self.nodata)


@dataclass(frozen=True)
class Colormap(AddChannels):
    """Gives each value a colour. With four channels, holes are transparent."""

    name: str
    # Says which values get the first and the last colour, and the colours' type.
    scale: Normalize

    @classmethod
    def of(cls, name: str, scale: Normalize, has_alpha: bool) -> "Colormap":
        return cls(-1, 3 + has_alpha, name, scale)

    def describe(self, spec: ArraySpec) -> ArraySpec:
        spec = super().describe(self.scale.describe(spec))
        return spec._replace(color=None, icc_profile=None, color_tags=None, nodata=None)

    def apply(self, values: Array, note: Note) -> Array:
        table = _rescale(colors(self.name)[:, : self.channels], (0, 1), self.scale.dtype)
        heat = np.empty((*values.shape, self.channels), table.dtype)
        for block in _blocks(values):
            table.take(_rescale(values[block], self.scale.limits, _UINT8), 0, heat[block], "clip")
            if self.channels == 4:
                heat[block][is_missing(values[block], self.scale.nodata)] = 0
        return heat


def extremes(values: Array, nodata: float | None) -> Array:
    """Return the least and the greatest finite value, and then one hole if there is any."""
    found = [np.empty(0, values.dtype)]
    for block in _blocks(values):
        part = values[block]
        missing = is_missing(part, nodata)
        if not (usable := np.isfinite(part) & ~missing).all():
            found.append(part[missing][:1].copy())
            part = part[usable]
        if part.size:
            found.append(np.array([part.min(), part.max()]))
    few = np.sort(np.concatenate(found))
    missing = is_missing(few, nodata)
    return np.concatenate([few[~missing][:1], few[~missing][-1:], few[missing][:1]])


def finite_range(values: Array, nodata: float | None = None) -> Limits:
    """Return the least and the greatest value that is finite and no hole, or zeros if none is."""
    few = extremes(values, nodata)
    ends = few[~is_missing(few, nodata)]
    return (float(ends[0]), float(ends[1])) if ends.size else (0, 0)


def has_nodata(values: Array, nodata: float | None = None) -> bool:
    """Tell whether any value is no-data or NaN."""
    if nodata is None and values.dtype.kind != "f":
        return False
    return any(is_missing(values[block], nodata).any() for block in _blocks(values))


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


def _rescale(values: Array, limits: Limits, dtype: DType, nodata: float | None = None) -> Array:
    """Map `limits` onto 0 and the type's greatest value, which is 1 for floats, and clip."""
    low, high = limits
    top = float(white(dtype))
    half_span = (high / 2 - low / 2) or 0.5  # halved, so that no difference overflows
    result = np.empty(values.shape, dtype)
    with np.errstate(over="ignore"):
        for block in _blocks(values):
            unit = np.clip((values[block].astype(np.float64) / 2 - low / 2) / half_span, 0, 1)
            if nodata is not None:
                unit = np.where(is_missing(values[block], nodata), np.nan, unit)
            result[block] = convert(np.asarray(unit * top), dtype)
    return result


def _blocks(values: Array) -> Iterator[tuple[Any, ...]]:
    """Give the index of each block, so that no temporary is as large as the values."""
    if values.size:
        for box in cover(whole(values.shape), block_of(values.shape, _BLOCK)):
            yield *box, ...


@dataclass(frozen=True, eq=False)
class Overlay(Recolor):
    """Blends RGB or RGBA on a last axis with a photograph, which alone shows where alpha is 0."""

    # RGB, in the shape of the result.
    photo: Array
    photo_white: int
    opacity: float

    # Arrays can be neither compared nor hashed.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def apply(self, values: Array, note: Note) -> Array:
        top = white(values.dtype)
        opacity = self.opacity * (values[..., 3:] / top if self.in_channels == 4 else 1)
        photo = self.photo * (top / self.photo_white)
        return convert(photo * (1 - opacity) + values[..., :3] * opacity, values.dtype)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return super().crop(box)[0], replace(self, photo=self.photo[box])

    def working_bytes(self, block: Shape) -> int:
        # Four temporaries of float64.
        return 32 * math.prod(block)
