"""Noticing an unpool to the wrong size, which scatters values without any index being too large."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, Specs

# A wrong size misplaces most values, so a few of them tell.
_SAMPLES = 2048
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class WindowBounds(NamedTuple):
    """On one axis, cell `i` pooled what lies from `i * stride + start` to `i * stride + stop`."""

    stride: float
    start: float
    stop: float

    @classmethod
    def plausible(cls, cells: int, length: int) -> "WindowBounds":
        """Allow for an adaptive pool, and for the usual overlaps and padding of any other."""
        stride = length / max(cells, 1)
        margin = max(stride / 2, 2)
        return cls(stride, -margin - 1, stride + margin)


@dataclass(frozen=True)
class CheckWindows(Step):
    """Passes values and their index map on, with a note if indices lie outside their windows."""

    axes: tuple[int, ...]
    plane: Shape
    windows: tuple[WindowBounds, ...]
    # Where the arrays lie among all the cells.
    corner: Shape

    def result(self, specs: Specs) -> Specs:
        return specs

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if arrays[1].size and self._has_strays(arrays[1]):
            resources.note(
                f"some indices lie far from the windows that a pool of shape {self.plane} would "
                "have; if that is not what was pooled, --size-from takes the size from a file"
            )
        return arrays

    def crop(self, box: Box) -> tuple[Box, Step]:
        return box, replace(self, corner=boxes.corner(box))

    def _has_strays(self, indices: np.ndarray) -> bool:
        chosen = np.arange(min(indices.size, _SAMPLES))
        if indices.size > _SAMPLES:
            # Even steps could keep to one column.
            chosen = (chosen * _GOLDEN_RATIO % 1 * indices.size).astype(np.intp)
        # Index 0 is the same place at any size, so it says nothing of that.
        cells = np.unravel_index(chosen[indices.flat[chosen] != 0], indices.shape)
        try:
            peaks = np.unravel_index(indices[cells], self.plane)
        except ValueError:  # outside the plane, which the unpool reports as an error
            return False
        for axis, peak, (stride, start, stop) in zip(self.axes, peaks, self.windows, strict=True):
            within = peak - (cells[axis] + self.corner[axis]) * stride
            if ((within < start) | (within >= stop)).any():
                return True
        return False
