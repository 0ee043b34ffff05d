"""Steps that change how colours are held: weighted by alpha, as offset Lab, or through a palette.

TIFF keeps the signed a and b in unsigned samples, where the mean of -1 and 1 would be 128.
"""

from dataclasses import dataclass

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import ALPHA, CMYK, OFFSET_LAB, PREMULTIPLIED, Array, ArraySpec, DType
from tensortool.errors import ShapeError
from tensortool.steps.values import AddChannels, Pixelwise, convert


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


@dataclass(frozen=True)
class OffsetLab(Pixelwise):
    """Changes a and b from signed numbers to offset ones."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(color=OFFSET_LAB)

    def apply(self, values: Array, note: Note) -> Array:
        return toggle_offset(values, self.axis)


def toggle_offset(pixels: Array, channel_axis: int = -1) -> Array:
    """Change a and b from two's complement to offset, or back, by flipping their top bit."""
    toggled = pixels.astype(pixels.dtype.newbyteorder("="))
    np.moveaxis(toggled, channel_axis, 0)[1:3] ^= 1 << (8 * pixels.itemsize - 1)
    return toggled


_OPAQUE_BLACK = (0, 0, 0, 255)


def pack(rgb: bytes, alpha: bytes = b"") -> bytes:
    """Make a palette of RGB triples and the alpha of the first entries. The others are opaque."""
    colors = np.frombuffer(rgb, np.uint8).reshape(-1, 3)
    opacity = np.frombuffer(alpha.ljust(len(colors), b"\xff"), np.uint8, len(colors))
    return np.column_stack([colors, opacity]).tobytes()


def entries(palette: bytes, at_least: int = 0) -> Array:
    """Return a palette as rows of RGBA, padded with black as viewers show a missing entry."""
    missing = max(0, at_least - len(palette) // 4)
    return np.frombuffer(palette + bytes(_OPAQUE_BLACK) * missing, np.uint8).reshape(-1, 4)


def channels(palette: bytes) -> int:
    """Return 4 if any of a palette's entries is transparent, and otherwise 3."""
    return 4 if palette[3::4].strip(b"\xff") else 3


def expand(indices: Array, palette: bytes) -> Array:
    """Return the colours of `indices` along a new last axis."""
    table = entries(palette, 1 << 8 * indices.itemsize)[:, : channels(palette)]
    return table[indices]


@dataclass(frozen=True)
class ExpandPalette(AddChannels):
    """Replaces each index with its colour, along a new last axis."""

    palette: bytes

    @classmethod
    def of(cls, palette: bytes, rank: int) -> "ExpandPalette":
        return cls(rank, channels(palette), palette)

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(dtype=np.dtype(np.uint8), palette=None, bits=None)

    def apply(self, values: Array, note: Note) -> Array:
        return expand(values, self.palette)


def fits(palette: bytes, ability: str | None) -> bool:
    """Tell whether a format with this `Abilities.palette` holds the palette exactly."""
    translucent = palette[3::4].replace(b"\xff", b"")
    return len(palette) <= 4 * 256 and (
        ability == "any"
        or (ability == "one transparent" and translucent in (b"", b"\0"))
        or (ability == "opaque" and not translucent)
    )
