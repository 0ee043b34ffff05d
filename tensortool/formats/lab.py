"""Making Lab colours fit to be blended.

TIFF keeps the signed a and b in unsigned samples, where the mean of -1 and 1 would be 128.
"""

from dataclasses import dataclass

import numpy as np

from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.core.spec import OFFSET_LAB, Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.options import ReadOptions
from tensortool.ops.pointwise import Pixelwise


def for_blending(input: Input, options: ReadOptions, note: Note) -> Input:
    """Return a Lab input, from a TIFF or from a pipe, with a and b in numerical order."""
    spec = input.spec
    if options.keeps_labels or spec.dtype.kind != "u":
        return input
    axis = spec.axis_named("C")
    if axis is None:
        raise FormatError(
            "it holds Lab colours, but no axis named C says where a and b are",
            hint="keep that name in the commands before, or give them --plain",
        )
    note("Lab's signed a and b are offset by half their range, so that they can be blended")
    return input.then(OffsetLab(axis, spec.shape[axis]))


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
