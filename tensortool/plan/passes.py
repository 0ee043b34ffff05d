"""A plan: one pass per transformed axis, their order, and the arithmetic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import INDEX_DTYPE, Array, Arrays, ArraySpec, DType, Specs
from tensortool.plan.reductions import RunningMaxima, RunningSums
from tensortool.plan.taps import Means, Sampler, Windows, cut_windows

# The CPU builds a larger table piece by piece, on all threads.
MOST_TABLE_BYTES = 4 << 20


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

    # Enum hashes in Python, which a tiny call notices.
    __hash__ = object.__hash__


class Pass(NamedTuple):
    axis: int
    sampler: Sampler
    # What one step along this axis adds to a flat index.
    index_stride: int = 0


class Plan(NamedTuple):
    """The step that resizes or pools: all that a back end needs to know. Hashable, picklable."""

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
        for axis, sampler, _ in self.passes:
            shape[axis] = sampler.out_length
        return tuple(shape)

    @property
    def out_dtypes(self) -> tuple[DType, ...]:
        """The type of each result: the values, then the index map if there is one."""
        return (self.out_dtype,) if self.index_origin is None else (self.out_dtype, INDEX_DTYPE)

    @property
    def samplers(self) -> dict[int, Sampler]:
        """The sampler of each transformed axis, in the order of the passes."""
        return {axis: sampler for axis, sampler, _ in self.passes}

    @property
    def in_bytes(self) -> int:
        return math.prod(self.in_shape) * self.in_dtype.itemsize

    @property
    def out_bytes(self) -> int:
        index_size = 0 if self.index_origin is None else INDEX_DTYPE.itemsize
        return math.prod(self.out_shape) * (self.out_dtype.itemsize + index_size)

    def result(self, specs: Specs) -> Specs:
        values = ArraySpec(self.out_shape, self.out_dtype, *specs[0][2:])
        if values.coordinates:
            values = values.moved({axis: each.placement for axis, each, _ in self.passes})
        if self.index_origin is None:
            return (values,)
        return values, ArraySpec(values.shape, INDEX_DTYPE, values.names)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        """Apply the plan. A pool of one axis may be given the index map of an earlier pool."""
        if len(arrays) == 1:
            return backend.apply(self, arrays[0], resources.threads, out)
        ((axis, sampler, index_stride),) = self.passes
        along_axis = self._replace(passes=(Pass(axis, sampler, 1),), index_origin=0)
        values, indices = backend.apply(along_axis, arrays[0], resources.threads, out)
        earlier = np.take_along_axis(arrays[1], indices, axis)
        indices *= index_stride
        indices += earlier + (self.index_origin or 0)
        return values, indices

    def covering(self, box: Box) -> Box:
        return box

    def crop(self, box: Box) -> tuple[Box, "Plan"]:
        """Return the part of the input that a non-empty box of outputs reads, and its plan.

        Slices have explicit bounds. The results have the same bits as that part of the whole,
        and indices stay relative to the whole plane.
        """
        sides, samplers = list(box), {}
        for axis, sampler, _ in self.passes:
            sides[axis], samplers[axis] = sampler.crop(box[axis].start, box[axis].stop)
        inputs = tuple(sides)
        return inputs, self.within(inputs, samplers)

    def within(self, inputs: Box, samplers: dict[int, Sampler]) -> "Plan":
        """Return the plan that applies other samplers to a part of the input."""
        origin = self.index_origin
        if origin is not None:
            origin += sum(inputs[axis].start * stride for axis, _, stride in self.passes)
        passes = tuple(Pass(axis, samplers[axis], stride) for axis, _, stride in self.passes)
        return self._replace(in_shape=box_shape(inputs), passes=passes, index_origin=origin)

    def transposed(self, order: list[int]) -> "Plan":
        """Return the plan that makes the transposed results of the transposed input."""
        return self._replace(
            in_shape=tuple(self.in_shape[axis] for axis in order),
            passes=tuple(each._replace(axis=order.index(each.axis)) for each in self.passes),
        )

    def typical_input(self, block: Shape) -> Shape:
        extents = list(block)
        for axis, sampler, _ in self.passes:
            extents[axis] = sampler.typical_span(block[axis])
        return tuple(extents)

    def working_bytes(self, block: Shape) -> int:
        return self.table_bytes(tuple(map(min, block, self.block_for_tables(MOST_TABLE_BYTES))))

    def table_bytes(self, block: Shape) -> int:
        return sum(block[axis] * sampler.row_bytes for axis, sampler, _ in self.passes)

    def footprint(self, block: Shape) -> int:
        """Estimate the bytes of input, results and tables behind a block of outputs."""
        return (
            math.prod(self.typical_input(block)) * self.in_dtype.itemsize
            + math.prod(block) * sum(dtype.itemsize for dtype in self.out_dtypes)
            + self.table_bytes(block)
        )

    def block_for_tables(self, most_bytes: int) -> Shape:
        """Return the largest block of outputs for which no pass's table takes more than that."""
        block = list(self.out_shape)
        for axis, sampler, _ in self.passes:
            block[axis] = min(block[axis], max(most_bytes // sampler.row_bytes, 1))
        return tuple(block)

    def split(self, fits: Callable[["Plan"], bool]) -> tuple["Plan", ...]:
        """Cut between passes, into as few plans as fit. They give the same bits in turn.

        Every executor cuts an oversized plan here, and only says what fits. A plan that
        still does not may have a `reduction`.
        """
        if len(self.passes) < 2 or fits(self):
            return (self,)
        heads = (self._head(count) for count in range(len(self.passes) - 1, 0, -1))
        head = next(filter(fits, heads), self._head(1))
        tail = self._replace(
            in_shape=head.out_shape,
            passes=self.passes[len(head.passes) :],
            in_dtype=self.work_dtype,
            index_origin=self.index_origin and 0,
        )
        # Only a single pass can carry an index map on.
        return head, *tail.split(fits if self.index_origin is None else lambda _: False)

    def in_pieces(self, longest: int) -> tuple["Plan", ...]:
        """Cut a pool's outermost windows: one plan pools the pieces, and the next their maxima."""
        *inner, outer = self.passes
        pieces, joins = cut_windows(outer.sampler, longest)
        first = self._replace(passes=(*inner, outer._replace(sampler=pieces)))
        maxima = ArraySpec(first.out_shape, first.out_dtype)
        return first, self.along(outer.axis, joins, maxima, self.out_dtype)

    def reduction(self) -> Reduction | None:
        """Return how to build up a pool, or a mean along one axis, from pieces of the input.

        A sum over several axes would be added in another order, and so round differently.
        """
        if self.arithmetic is Arithmetic.MAX and self.passes:
            return RunningMaxima(self)
        is_one_mean = [type(each.sampler) for each in self.passes] == [Means]
        return RunningSums(self) if is_one_mean else None

    def along(self, axis: int, sampler: Sampler, partial: ArraySpec, out_dtype: DType) -> "Plan":
        """Return one pass in this arithmetic over partial results, whose indices it hands on."""
        origin = self.index_origin and 0
        passes = (Pass(axis, sampler),)
        return Plan(
            self.arithmetic,
            partial.shape,
            passes,
            partial.dtype,
            self.work_dtype,
            out_dtype,
            origin,
        )

    def _head(self, count: int) -> "Plan":
        return self._replace(passes=self.passes[:count], out_dtype=self.work_dtype)


def run_chain(
    plans: tuple[Plan, ...], source: Array, out: Arrays, backend: Backend, threads: int | None
) -> None:
    """Fill `out` by the plans that `Plan.split` gave, holding what lies between them whole."""
    arrays: Arrays = (source,)
    resources = Resources(threads=threads)
    for plan in plans[:-1]:
        arrays = plan.run(arrays, backend, resources)
    plans[-1].run(arrays, backend, resources, out)


def plan_pool(shape: Shape, dtype: DType, sizes: dict[int, int], with_indices: bool) -> Plan:
    """Plan a max pool of each axis in `sizes` to its size."""
    axes = sorted(sizes, reverse=True)
    passes = [
        Pass(axis, Windows(shape[axis], sizes[axis]), math.prod(shape[a] for a in axes[:inner]))
        for inner, axis in enumerate(axes)
    ]
    # An axis that is kept still has its share in a flat index, unless that share is always 0.
    needed = [
        each
        for each in passes
        if sizes[each.axis] != shape[each.axis] or (with_indices and shape[each.axis] > 1)
    ]
    if with_indices and not needed:
        needed = passes[:1]
    origin = 0 if with_indices else None
    return Plan(Arithmetic.MAX, shape, tuple(needed), dtype, dtype, dtype, origin)


@dataclass(frozen=True)
class Vote(Step):
    """Resizes labels by a vote. A tie goes to the label at the centre, or else to the smallest.

    Each output starts as the centre's label, so the kernels only correct those where it loses.
    """

    # Gives the weights, none negative. Its types are those of the labels.
    filter: Plan
    centres: Plan
    # The value that wins only where there is no other.
    nodata: int | None

    def result(self, specs: Specs) -> Specs:
        return self.filter.result(specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        (source,) = arrays
        if out and not _can_vote_in(out[0], source):
            out = None
        (labels,) = backend.apply(self.centres, source, resources.threads, out)
        if self.filter.out_bytes:
            backend.vote(self, source, labels, resources.threads)
        return (labels,)

    def crop(self, box: Box) -> tuple[Box, "Vote"]:
        inputs, filter = self.filter.crop(box)
        return inputs, Vote(filter, self.centres.crop(box)[1], self.nodata)

    def transposed(self, order: list[int]) -> "Vote":
        return Vote(self.filter.transposed(order), self.centres.transposed(order), self.nodata)

    def typical_input(self, block: Shape) -> Shape:
        return self.filter.typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        return 2 * self.filter.table_bytes(block)


def _can_vote_in(room: Array, source: Array) -> bool:
    is_contiguous = isinstance(room, np.ndarray) and room.flags.c_contiguous
    return is_contiguous and not np.may_share_memory(room, source)
