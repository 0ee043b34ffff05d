"""Making all the levels of a pyramid in one pass: each passes what it gets on to the next."""

import bisect
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from tensortool.backends.devices import backend_for
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.execute.bands.cutting import BlockAssembler, cut_axis

# Small chunks are passed on in blocks of this share of a band, and large ones worked on in such.
_BLOCKS_PER_BAND = 8


class Level(NamedTuple):
    """One array of a pyramid, and where it is written."""

    spec: ArraySpec
    # What makes it from the level before.
    steps: tuple[Step, ...]
    sink: Sink
    # A picklable way to read it back once it is written, if there is one.
    reopen: Callable[[], AbstractContextManager[Input]] | None = None


class Cascade(Sink):
    """Takes the first of these levels, and fills the sinks of all. Those must be concurrent."""

    chunks: Shape
    is_concurrent = True

    def __init__(self, levels: Sequence[Level], resources: Resources) -> None:
        self.levels = levels
        spec, sink = levels[0].spec, levels[0].sink
        assert sink.is_concurrent
        assert sink.chunks is not None
        self._feed: _Feed | None = None
        if not levels[1:]:
            self.chunks = sink.chunks
            return
        steps, following = levels[1].steps, levels[1].spec
        last = levels[-1].spec.shape
        self.nested_axes = tuple(a for a, n in enumerate(spec.shape) if last[a] < n)
        # One output's inputs come together: both of two planes, or all the channels of a pixel.
        window = boxes.box_shape(_crop(steps, boxes.whole((1,) * len(last)))[0])
        least = boxes.rounded_up(tuple(map(max, window, sink.chunks)), sink.chunks)
        most = resources.band_bytes // _BLOCKS_PER_BAND // spec.dtype.itemsize
        self.chunks = boxes.largest_block(spec.shape, lambda block: math.prod(block) <= most, least)
        rest = Cascade(levels[1:], resources)
        whole = boxes.whole(following.shape)
        assembler = BlockAssembler(rest, following, whole, rest.chunks, resources.max_memory)
        block = _output_block(self.chunks, spec.shape, following.shape, window, 2 * most)
        self._feed = _Feed(steps, following.shape, block, assembler.write, resources)

    def write(self, box: Box, values: Array) -> None:
        self.levels[0].sink.write(box, values)
        if self._feed:
            self._feed.write(box, values)

    def finish(self) -> None:
        for level in self.levels:
            level.sink.finish()


def _output_block(block: Shape, shape: Shape, following: Shape, window: Shape, most: int) -> Shape:
    """Return the block of the next level to make at once, from at most `most` values."""
    extents = list(block)
    while math.prod(extents) > most and max(extents) >= 2 * max(window):
        extents[extents.index(max(extents))] = -(-max(extents) // 2)
    steps = (round(old / new) for old, new in zip(shape, following, strict=True))
    return tuple(-(-extent // step) for extent, step in zip(extents, steps, strict=True))


def _crop(steps: Sequence[Step], box: Box) -> tuple[Box, list[tuple[Step, Box]]]:
    """Return the inputs that a box needs, and each step's part with what is wanted of that."""
    parts: list[tuple[Step, Box]] = []
    for step in reversed(steps):
        made = step.covering(box)
        needed, part = step.crop(made)
        parts.insert(0, (part, boxes.relative(box, made)))
        box = needed
    return box, parts


class _Feed:
    """Takes any boxes of the input of some steps, and makes each block of outputs once it can.

    At an odd length, a block also needs the edge of its neighbour's inputs, which waits here.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        shape: Shape,
        block: Shape,
        write: Callable[[Box, Array], None],
        resources: Resources,
    ) -> None:
        self._steps, self._write, self._resources = steps, write, resources
        self._backend = backend_for(None, resources.device)
        # For each axis, the sides of the blocks, and those of their inputs.
        self._sides = list(map(cut_axis, shape, block))
        first = tuple(sides[0] for sides in self._sides)
        self._needs = [
            [_crop(steps, boxes.with_entry(first, axis, side))[0][axis] for side in sides]
            for axis, sides in enumerate(self._sides)
        ]
        self._waiting: dict[Shape, list[tuple[Box, Array]]] = {}
        self._waiting_bytes = 0
        self._lock = threading.Lock()

    def write(self, box: Box, values: Array) -> None:
        for index in itertools.product(*map(_meeting, self._needs, box)):
            block = tuple(sides[n] for sides, n in zip(self._sides, index, strict=True))
            needed = tuple(needs[n] for needs, n in zip(self._needs, index, strict=True))
            shared = boxes.overlap(needed, box)
            piece = values[boxes.relative(shared, box)]
            inputs = piece if shared == needed else self._gather(index, needed, shared, piece)
            if inputs is not None:
                for part, wanted in _crop(self._steps, block)[1]:
                    inputs = part.run((inputs,), self._backend, self._resources)[0][wanted]
                self._write(block, inputs)

    def _gather(self, index: Shape, needed: Box, box: Box, values: Array) -> Array | None:
        """Keep a piece of a block's inputs or, if it is the last, return them all."""
        with self._lock:
            pieces = self._waiting.setdefault(index, [])
            if sum(each.size for _, each in pieces) + values.size < boxes.size(needed):
                self._waiting_bytes += values.nbytes
                what = "holding a level's edges until the next level can be made"
                check_memory(what, self._waiting_bytes, self._resources.max_memory)
                pieces.append((box, values.copy()))
                return None
            self._waiting_bytes -= sum(each.nbytes for _, each in self._waiting.pop(index))
        inputs = np.empty(boxes.box_shape(needed), values.dtype)
        for held, piece in (*pieces, (box, values)):
            inputs[boxes.relative(held, needed)] = piece
        return inputs


def _meeting(sides: list[slice], side: slice) -> range:
    """Return the positions of those of the ascending `sides` that overlap `side`."""
    first = bisect.bisect_right(sides, side.start, key=lambda each: each.stop)
    return range(first, bisect.bisect_left(sides, side.stop, key=lambda each: each.start))
