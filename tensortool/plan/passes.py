"""A plan of a resize or a pool: one pass for each axis, and how to run it in parts."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import INDEX_DTYPE, Array, Arrays, ArraySpec, DType, Specs
from tensortool.plan.taps import ListedWindows, Means, Sampler, Taps, Windows, cut_windows

# The CPU builds a table of taps that is larger than this piece by piece, on all threads.
MOST_TABLE_BYTES = 4 << 20

_ONE_THREAD = Resources(threads=1)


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
    """The resampling of one axis."""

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
        if values.coordinates and not values.coordinates.is_resolution:
            values = values.moved({axis: each.mean_placement for axis, each, _ in self.passes})
        elif values.coordinates or values.fields or values.channels:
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
        """Split a pool with long windows in two: one plan pools pieces, the next their maxima."""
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
        """Plan one pass in the same arithmetic over partial results, keeping their index map."""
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
    """Run the plans that `Plan.split` gave into `out`. Results between them are held whole."""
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


def reduce_in_memory(
    reduction: Reduction, source: Array, out: Arrays, backend: Backend, piece_size: int
) -> None:
    """Fill `out` from an array that is at hand, in pieces of at most `piece_size` elements."""
    box, block = boxes.whole(out[0].shape), boxes.block_of(source.shape, piece_size)
    pieces = [piece for inputs in reduction.inputs(box) for piece in boxes.cover(inputs, block)]
    running = reduction.start(box, out)
    for piece in pieces:
        prepared = reduction.prepare(box, piece, (source[piece],), backend, 1)
        reduction.add(box, piece, prepared, running, backend)
    reduction.finish(running, out, backend)


class _Overlap(NamedTuple):
    """The windows of one axis that overlap a piece."""

    outputs: slice
    # What each has in the piece, counted from the piece's start.
    parts: ListedWindows
    # The whole length of each.
    lengths: tuple[int, ...]
    # How many of them start before the piece.
    begun: int


@functools.lru_cache(maxsize=1024)
def _find_overlap(sampler: Sampler, first: int, end: int, start: int, stop: int) -> _Overlap:
    """Find the windows from `first` to `end` that hold any sample from `start` to `stop`."""
    windows, length = sampler.taps(first, end), stop - start
    starts, stops = windows.first - start, windows.last + 1 - start
    low, high = int(stops.searchsorted(0, "right")), int(starts.searchsorted(length))
    bounds = (tuple(ends[low:high].clip(0, length).tolist()) for ends in (starts, stops))
    return _Overlap(
        outputs=slice(first + low, first + high),
        parts=ListedWindows(length, high - low, *bounds),
        lengths=tuple(windows.count[low:high].tolist()),
        begun=int(starts[low:high].searchsorted(0)),
    )


class _OverWindows(Reduction):
    """Reduces windows that are too large to hold, from one piece of the input at a time.

    Each piece is combined with the result so far by the kernels themselves, so rounding, ties and
    NaN come out exactly as if the window had never been cut.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._samplers = plan, plan.samplers
        self.axes = tuple(sorted(self._samplers))

    def inputs(self, box: Box) -> list[Box]:
        return [self._plan.crop(box)[0]]

    def _overlap(self, box: Box, piece: Box, axis: int) -> _Overlap:
        outputs, samples = box[axis], piece[axis]
        return _find_overlap(
            self._samplers[axis], outputs.start, outputs.stop, samples.start, samples.stop
        )

    def _place(self, box: Box, piece: Box) -> Box:
        """Return where the outputs that a piece affects lie in the running results."""
        sides = list(piece)
        for axis in self.axes:
            sides[axis] = self._overlap(box, piece, axis).outputs
        return boxes.relative(tuple(sides), box)

    def _combine(
        self, axis: int, sampler: Sampler, partial: Arrays, dtype: DType, backend: Backend
    ) -> Arrays:
        step = self._plan.along(axis, sampler, ArraySpec(partial[0].shape, partial[0].dtype), dtype)
        return step.run(partial, backend, _ONE_THREAD)


class RunningMaxima(_OverWindows):
    """Pools each piece, and then pools that with the maxima so far, as a window of two."""

    def start(self, box: Box, out: Arrays) -> Arrays:
        return out

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        pool = self._plan.within(piece, {a: self._overlap(box, piece, a).parts for a in self.axes})
        return pool.run(arrays, backend, Resources(threads=threads))

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        place = self._place(box, piece)
        begun = {axis: self._overlap(box, piece, axis).begun for axis in self.axes}
        fresh = tuple(slice(begun.get(axis, 0), None) for axis in range(len(piece)))
        so_far = [result[place] for result in running]
        # A window that starts in this piece has no maximum yet.
        for result, part in zip(so_far, prepared, strict=True):
            result[fresh] = part[fresh]
        if any(begun.values()):
            pairs = tuple(np.array(pair) for pair in zip(so_far, prepared, strict=True))
            winners = self._combine(0, Windows(2, 1), pairs, pairs[0].dtype, backend)
            for result, winner in zip(so_far, winners, strict=True):
                result[...] = winner[0]


class RunningSums(_OverWindows):
    """Builds up means. The sum so far enters as a first tap of weight 1, so it rounds alike."""

    def start(self, box: Box, out: Arrays) -> Arrays:
        # Adding anything to 0.0 would lose the sign of a sum of negative zeros.
        return (np.full(box_shape(box), -0.0, self._plan.work_dtype),)

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        """Give each window's samples in the work type, after a place for its sum so far."""
        (axis,), (values,), work = self.axes, arrays, self._plan.work_dtype
        parts, room = self._overlap(box, piece, axis).parts, values[self._along(0, 1)]
        return tuple(
            np.concatenate((room, values[self._along(*bounds)]), axis, dtype=work, casting="unsafe")
            for bounds in zip(parts.starts, parts.stops, strict=True)
        )

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        (axis,), sums = self.axes, running[0][self._place(box, piece)]
        lengths = self._overlap(box, piece, axis).lengths
        for number, (terms, length) in enumerate(zip(prepared, lengths, strict=True)):
            window = self._along(number, number + 1)
            terms[self._along(0, 1)] = sums[window]
            continued = _Continued(terms.shape[axis], 1, 1 / length)
            (sums[window],) = self._combine(axis, continued, (terms,), sums.dtype, backend)

    def finish(self, running: Arrays, out: Arrays, backend: Backend) -> None:
        # A kernel converts the sums, so that they round as those of a whole window do.
        sums = running[0][np.newaxis]
        (means,) = self._combine(0, _Continued(1, 1, 0.0), (sums,), out[0].dtype, backend)
        out[0][...] = means[0]

    def _along(self, start: int, stop: int) -> Box:
        return (*(slice(None),) * self.axes[0], slice(start, stop))


@dataclass(frozen=True)
class _Continued(Sampler):
    """One output: the first sample, plus `weight` times each of the others."""

    weight: float

    @property
    def reach(self) -> int:
        return self.in_length

    def taps(self, start: int, stop: int) -> Taps:
        weights = np.full((1, self.in_length), self.weight, np.float64)
        weights[0, 0] = 1
        return Taps(np.array([0]), np.array([self.in_length]), weights)
