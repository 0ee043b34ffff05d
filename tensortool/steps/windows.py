"""Steps around pools: repeating windows that are equal, and checking an unpool's indices."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, Specs
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import plan_picks
from tensortool.plan.taps import Sampler, Taps, Windows, picks
from tensortool.steps.composite import Branches


def with_repeated_windows(pool: Plan) -> tuple[Step, ...]:
    """Pool each distinct window of the innermost axis once, and repeat the results at the end.

    That axis goes first, to keep PyTorch's rule for ties. Stretched there and then, it would make
    every row as long as the result's. Its windows hold one sample or two neighbours, and
    `2 * length - 1` windows are each of those in turn.
    """
    (axis, windows, stride), *outer = pool.passes
    distinct = 2 * windows.in_length - 1
    pool = pool._replace(passes=(Pass(axis, Windows(windows.in_length, distinct), stride), *outer))
    repeating = Pass(axis, _Repeats(distinct, windows.out_length, windows))
    plans = (plan_picks(pool.out_shape, dtype, [repeating]) for dtype in pool.out_dtypes)
    return pool, Branches(tuple(enumerate(plans)))


@dataclass(frozen=True)
class _Repeats(Sampler):
    """Picks, for each of `windows`, the distinct window that covers the same samples."""

    windows: Sampler

    @property
    def reach(self) -> int:
        return 1

    def taps(self, start: int, stop: int) -> Taps:
        windows = self.windows.taps(start, stop)
        return picks(windows.first + windows.last)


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
    """Notes indices that lie outside their windows, which suggests a wrong output size."""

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
