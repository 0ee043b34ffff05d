"""What `prepare` returns beside a model's input, to take the model's results back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.api.arrays import is_tensor
from tensortool.errors import ShapeError
from tensortool.ops.undo import ModelFrame


@dataclass(frozen=True)
class PicturePlacement(ModelFrame):
    """Where a picture lies in a model's input: `source_size`, `model_size`, `scale` and `offset`.

    Each has the height first. Points are x, y, in pixels from the upright picture's outer corner.
    """

    def to_model(self, points: Any) -> Any:
        """Take the picture's points, as (..., 2), or boxes' corners, as (..., 4), to the input."""
        points, scale, offset = self._per_coordinate(points)
        return points * scale + offset

    def to_source(self, points: Any) -> Any:
        """Take the input's points or corners back. Those in its border lie outside the picture."""
        points, scale, offset = self._per_coordinate(points)
        return (points - offset) / scale

    def _per_coordinate(self, points: Any) -> tuple[Any, Any, Any]:
        """Return the points as floats, and the scale and offset in their library and order."""
        if is_tensor(points):
            # Half precision cannot tell the pixels of a large picture apart.
            points = points if points.element_size() == 8 else points.float()
            points = points if points.is_floating_point() else points.double()
        else:
            points = np.asarray(points)
            points = points.astype(np.float32 if points.dtype == np.float32 else np.float64)
        if tuple(points.shape[-1:]) not in ((2,), (4,)):
            raise ShapeError(
                f"shape {tuple(points.shape)} is not (..., 2) for points or (..., 4) for boxes",
                hint="give x, y or x0, y0, x1, y1, without scores or labels",
            )
        rows = [pair[::-1] * (points.shape[-1] // 2) for pair in (self.scale, self.offset)]
        scale, offset = (
            points.new_tensor(rows) if is_tensor(points) else np.array(rows, points.dtype)
        )
        return points, scale, offset
