"""Telling labels from pictures and measurements by their values, where a file does not say.

Labels jump from one region to the next. Anything that was photographed, measured or antialiased
gets there through other values.
"""

from collections.abc import Iterable
from enum import Enum

import numpy as np

from tensortool.core.axes import MOST_CHANNELS
from tensortool.core.spec import Array, ArraySpec

_MOST_PER_BLOCK = 2048
_ENOUGH = 1 << 16


class Texture(Enum):
    """What the changes along an array's rows look like."""

    BLANK = "no change at all"
    REGIONS = "flat regions that meet abruptly"
    PRINT = "thin black strokes on white"
    FEW_VALUES = "fine detail in few values"
    TONES = "continuous tones"


def texture_of(blocks: Iterable[Array], spec: ArraySpec) -> Texture:
    found = []
    for block in blocks:
        found.append(changes(block, spec))
        if sum(each.shape[1] for each in found) > _ENOUGH:
            break
    a, b, c = np.concatenate(found, axis=1)
    if not len(a):
        return Texture.BLANK
    if spec.dtype.kind == "f" and (b != np.rint(b)).any():
        return Texture.TONES
    if ((b != c).any(-1) & (a != c).any(-1)).mean() < 0.2:
        return Texture.REGIONS
    return Texture.FEW_VALUES if len(np.unique(b, axis=0)) <= 32 else Texture.TONES


def changes(block: Array, spec: ArraySpec) -> Array:
    """Return a sample of the changes along rows: the pixel before each, and the two after it."""
    has_channels = spec.names[-1] == "C" if spec.names else spec.shape[-1] <= MOST_CHANNELS
    channels = block.shape[-1] if has_channels and block.ndim > 2 else 1
    flat = block.reshape(-1)
    at = np.flatnonzero(flat[: -2 * channels] != flat[channels:-channels]) // channels
    at = at[:: -(-len(at) // _MOST_PER_BLOCK) or 1]
    return np.asarray(flat.reshape(-1, channels)[at + np.arange(3)[:, None]])
