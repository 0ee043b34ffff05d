"""Palettes, which `ArraySpec` holds as R, G, B and A bytes."""

from dataclasses import dataclass

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.ops.pointwise import AddChannels

_OPAQUE_BLACK = (0, 0, 0, 255)


def pack(rgb: bytes, alpha: bytes = b"") -> bytes:
    """Join colours with the alpha of the first entries. The others are opaque."""
    colors = np.frombuffer(rgb, np.uint8).reshape(-1, 3)
    opacity = np.frombuffer(alpha.ljust(len(colors), b"\xff"), np.uint8, len(colors))
    return np.column_stack([colors, opacity]).tobytes()


def entries(palette: bytes, at_least: int = 0) -> Array:
    """Return a row for each index. Viewers show an index with no entry as black."""
    missing = max(0, at_least - len(palette) // 4)
    return np.frombuffer(palette + bytes(_OPAQUE_BLACK) * missing, np.uint8).reshape(-1, 4)


def channels(palette: bytes) -> int:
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
