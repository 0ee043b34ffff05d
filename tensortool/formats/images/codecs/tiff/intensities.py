"""The steps that make 0 black, and that stretch depths under 8 bits."""

from dataclasses import dataclass

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage

from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images.picture import scale_to_uint8
from tensortool.ops.pointwise import Pixelwise, Pointwise


def intensity_steps(page: TiffPage, spec: ArraySpec) -> tuple[Step, ...]:
    """Return the steps for a picture of such pages. Signed and float samples are left alone."""
    is_intensity = spec.dtype.kind == "u" and page.photometric != PHOTOMETRIC.PALETTE
    if not is_intensity or not isinstance(page.bitspersample, int):
        return ()
    maximum = (1 << page.bitspersample) - 1
    steps: list[Step] = []
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if page.samplesperpixel == 1:
            steps.append(_Invert(maximum))
        else:
            steps.append(_InvertFirstChannel(len(spec.shape) - 1, page.samplesperpixel, maximum))
    if maximum < 255:
        steps.append(_Stretch(maximum))
    return tuple(steps)


@dataclass(frozen=True)
class _Invert(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return self.maximum - values


@dataclass(frozen=True)
class _InvertFirstChannel(Pixelwise):
    """Inverts grey, but not alpha or the other channels that follow it."""

    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        inverted = values.copy()
        np.subtract(self.maximum, values[..., 0], out=inverted[..., 0])
        return inverted


@dataclass(frozen=True)
class _Stretch(Pointwise):
    maximum: int

    def apply(self, values: Array, note: Note) -> Array:
        return scale_to_uint8(values, self.maximum)
