"""A plan: one pass per transformed axis, their order, and the arithmetic."""

import math
from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tensortool.plan.taps import Sampler

Shape = tuple[int, ...]
Box = tuple[slice, ...]
DType = np.dtype[Any]

INDEX_DTYPE = np.dtype(np.int64)


class Arithmetic(Enum):
    """How a pass combines the taps of one output."""

    # The one tap is copied, bit for bit.
    PICK = "pick"
    # Products are summed in tap order in the work type. The last pass rounds once to the output
    # type, half to even, and saturates.
    FLOAT = "float"
    # uint8 times int16 or int32 weights: clip((sum + half) >> shift, 0, 255) after every pass.
    FIXED = "fixed"
    # The first maximum wins, or the last NaN if there is one. Passes are listed innermost axis
    # first, which makes that hold over a whole window in row-major order.
    MAX = "max"


class Pass(NamedTuple):
    axis: int
    sampler: Sampler
    # What one step along this axis adds to a flat index.
    index_stride: int = 0


class Plan(NamedTuple):
    """All that a back end needs to turn one array into another. Hashable and picklable."""

    arithmetic: Arithmetic
    in_shape: Shape
    passes: tuple[Pass, ...]
    in_dtype: DType
    # The type of the values between passes.
    work_dtype: DType
    out_dtype: DType
    # The flat index of the first sample, or None when no index map is wanted.
    index_origin: int | None = None

    @property
    def out_shape(self) -> Shape:
        shape = list(self.in_shape)
        for step in self.passes:
            shape[step.axis] = step.sampler.out_length
        return tuple(shape)

    @property
    def out_dtypes(self) -> tuple[DType, ...]:
        """The type of each result: the values, then the index map if there is one."""
        return (self.out_dtype,) if self.index_origin is None else (self.out_dtype, INDEX_DTYPE)

    @property
    def in_bytes(self) -> int:
        return math.prod(self.in_shape) * self.in_dtype.itemsize

    @property
    def out_bytes(self) -> int:
        return math.prod(self.out_shape) * sum(dtype.itemsize for dtype in self.out_dtypes)

    def crop(self, outputs: Box) -> tuple[Box, "Plan"]:
        """Return the part of the input that a non-empty box of outputs reads, and its plan.

        Slices have explicit bounds. The results have the same bits as that part of the whole,
        and indices stay relative to the whole plane.
        """
        inputs, passes, origin = list(outputs), [], self.index_origin
        for step in self.passes:
            wanted = outputs[step.axis]
            inputs[step.axis], sampler = step.sampler.crop(wanted.start, wanted.stop)
            passes.append(step._replace(sampler=sampler))
            if origin is not None:
                origin += inputs[step.axis].start * step.index_stride
        cropped = self._replace(
            in_shape=box_shape(inputs), passes=tuple(passes), index_origin=origin
        )
        return tuple(inputs), cropped

    def transposed(self, order: list[int]) -> "Plan":
        """Return the plan that makes the transposed results of the transposed input."""
        return self._replace(
            in_shape=tuple(self.in_shape[axis] for axis in order),
            passes=tuple(step._replace(axis=order.index(step.axis)) for step in self.passes),
        )

    def split_passes(self, count: int) -> tuple["Plan", "Plan"]:
        """Return two plans that give the same values in turn; the first runs `count` passes."""
        assert self.index_origin is None, "an index map is split by windows.split_windows"
        head = self._replace(passes=self.passes[:count], out_dtype=self.work_dtype)
        tail = self._replace(
            in_shape=head.out_shape, passes=self.passes[count:], in_dtype=self.work_dtype
        )
        return head, tail


def box_shape(box: Iterable[slice]) -> Shape:
    return tuple(side.stop - side.start for side in box)
