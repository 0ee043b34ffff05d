"""What `prepare` returns beside a model's input, to take the model's results back."""

from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from tensortool.api.apply import warn
from tensortool.api.arrays import Named, is_pillow_image, is_tensor, unwrap
from tensortool.api.resize import apply_by_kind
from tensortool.core.nodata import NoData
from tensortool.core.resources import Device
from tensortool.core.spec import DTypeLike
from tensortool.errors import ShapeError
from tensortool.ops.auto import AutoResize
from tensortool.ops.model_frame import ModelFrame
from tensortool.ops.modes import Mode
from tensortool.ops.resize import Resize
from tensortool.ops.undo import Undo


@dataclass(frozen=True)
class PicturePlacement(ModelFrame):
    """Where a picture lies in a model's input: `source_size`, `model_size`, `scale` and `offset`.

    Each has the height first. Points are x, y, in pixels from the upright picture's outer corner.
    """

    def undo(
        self,
        prediction: Any,
        *,
        argmax: SupportsIndex | str | None = None,
        labels: bool | None = None,
        fill: float | None = None,
        mode: Mode | None = None,
        antialias: bool | None = None,
        dtype: DTypeLike | None = None,
        nodata: NoData | None = None,
        device: Device = "auto",
        threads: int | None = None,
    ) -> Any:
        """Take an array that covers the model's input, at any resolution, to the picture's pixels.

        Padding is cut away. What was cropped away is no-data or else `fill`, which by default is
        NaN for floats and 0 for integers. The other arguments are those of `resize`.
        """
        asked = Resize.of(
            other_size=Undo(self),
            mode=mode,
            dtype=dtype,
            labels=bool(labels),
            argmax=argmax,
            fill=fill,
        )
        operator = AutoResize(asked, labels, antialias, keeps_nan=nodata == "none")
        if is_pillow_image(prediction):
            return apply_by_kind(operator, prediction, None, device, threads, nodata=nodata)
        array, spec = unwrap(prediction)
        axes = self.plane_of(spec, asked.argmax, warn)
        if axes[0] > axes[1] and not isinstance(prediction, Named):
            prediction, axes = array.swapaxes(*axes), (axes[1], axes[0])
        return apply_by_kind(operator, prediction, axes, device, threads, nodata=nodata)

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
