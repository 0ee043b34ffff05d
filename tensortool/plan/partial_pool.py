"""Pooling one box of the input at a time, for windows that are larger than a band or a chunk."""

import numpy as np

from tensortool.plan.passes import Box, Plan, box_shape
from tensortool.plan.taps import Sampler, Taps


def partial_pool(plan: Plan, inputs: Box, wanted: Box) -> tuple[Box, Plan]:
    """Return the wanted outputs whose windows meet a box of inputs, and the pool of that box.

    It gives the maximum of what each window has in the box, with its index in the whole plane.
    """
    outputs, passes, origin = list(inputs), [], plan.index_origin
    for step in plan.passes:
        windows, side, limit = step.sampler, inputs[step.axis], wanted[step.axis]
        first = max(side.start * windows.out_length // windows.in_length, limit.start)
        end = min(-(-side.stop * windows.out_length // windows.in_length), limit.stop)
        outputs[step.axis] = slice(first, end)
        part = _Clipped(side.stop - side.start, end - first, windows, side.start, first)
        is_whole = (part.in_length, part.out_length) == (windows.in_length, windows.out_length)
        passes.append(step if is_whole else step._replace(sampler=part))
        if origin is not None:
            origin += side.start * step.index_stride
    partial = plan._replace(in_shape=box_shape(inputs), passes=tuple(passes), index_origin=origin)
    return tuple(outputs), partial


class _Clipped(Sampler):
    """Some windows of a whole axis, cut off at the ends of a range of its samples."""

    whole: Sampler
    in_start: int
    out_start: int

    @property
    def reach(self) -> int:
        return min(self.whole.reach, self.in_length)

    @property
    def row_bytes(self) -> int:
        return self.whole.row_bytes

    def taps(self, start: int, stop: int) -> Taps:
        windows = self.whole.taps(start + self.out_start, stop + self.out_start)
        first = np.maximum(windows.first - self.in_start, 0)
        return Taps(first, np.minimum(windows.last + 1 - self.in_start, self.in_length) - first)
