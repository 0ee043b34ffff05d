"""From a picture's levels to the floats that a model expects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.core.pipeline import Backend
from tensortool.core.resources import Note
from tensortool.core.spec import ITS_MASK, Array, ArraySpec
from tensortool.ops.pointwise import Pixelwise

FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Standardize(Pixelwise):
    """Scales to 0..1, subtracts each channel's mean and divides by its deviation.

    Each operation is rounded to float32, as in torchvision, so they cannot be folded into one.
    """

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    # The picture's full intensity, which becomes 1.
    white: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        # A model's input is no longer a picture, so the loss of a picture's tags needs no note.
        if spec.coordinates and spec.coordinates.is_resolution:
            spec = spec._replace(coordinates=None)
        lost = (ITS_MASK,) if ITS_MASK in spec.left_out else ()
        return spec._replace(dtype=FLOAT32, bits=None, icc_profile=None, nodata=None, left_out=lost)

    def apply(self, values: Array, note: Note) -> Array:
        # Reordering the narrow type, and then widening it, is a third faster than both at once.
        result = np.ascontiguousarray(values).astype(FLOAT32)
        per_channel = (-1, *(1,) * (values.ndim - self.axis - 1))
        result /= self.white
        if self.mean is not None:
            result -= np.array(self.mean, FLOAT32).reshape(per_channel)
        if self.std is not None:
            result /= np.array(self.std, FLOAT32).reshape(per_channel)
        return result

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        from tensortool.backends.cuda import pointwise

        numbers = np.empty((self.channels, 3))
        numbers[:, 0], numbers[:, 1], numbers[:, 2] = self.white, self.mean or 0, self.std or 1
        return pointwise.standardize(values, self.axis, numbers)
