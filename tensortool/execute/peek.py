"""Looking at a source's first values before its job runs. What cannot be read again is kept."""

import collections
import functools
import math
import zlib
from collections.abc import Iterator

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, box_shape
from tensortool.core.pipeline import Access, DecodedSource, Input, Source
from tensortool.core.resources import MakeRoom
from tensortool.core.spec import Array
from tensortool.execute.pipelines import is_one_chunk

# Fixed, so that what is seen depends neither on threads nor on memory.
BLOCK_ELEMENTS = 1 << 17


def peek(input: Input, reading: Input, make_room: MakeRoom) -> tuple[Iterator[Array], Input]:
    """Return the stored values block by block, and the input to use once enough of them are seen.

    `reading` is the input with any steps that select a part of it. Only that part is shown.
    """
    source, wanted = input.source, boxes.whole(reading.spec.shape)
    for step in reversed(reading.steps):
        wanted, _ = step.crop(step.covering(wanted))
    if is_one_chunk(source):
        decode = functools.partial(source.read, boxes.whole(source.spec.shape))
        source = DecodedSource(source.spec, functools.cache(decode))
    elif source.access is Access.FORWARD:
        source = _Replay(source)
    return _blocks(source, wanted, make_room), input._replace(source=source)


def _blocks(source: Source, wanted: Box, make_room: MakeRoom) -> Iterator[Array]:
    shape, unit = source.spec.shape, source.chunks if source.access is Access.CHUNKED else None
    block = boxes.largest_block(shape, lambda each: math.prod(each) <= BLOCK_ELEMENTS, unit)
    if unit:
        what = f"{'an input' if unit == shape else 'one chunk'} of shape {unit}"
        make_room(what, math.prod(unit) * source.spec.dtype.itemsize)
    read = source.keep if isinstance(source, _Replay) else source.read
    for box in boxes.chunks_under(wanted, block, shape):
        values = np.asarray(read(box))[boxes.relative(boxes.overlap(box, wanted), box)]
        for part in boxes.cover(
            boxes.whole(values.shape), boxes.block_of(values.shape, BLOCK_ELEMENTS)
        ):
            yield values[part]


class _Replay(Source):
    """A source that only goes forward, with the blocks that were read ahead given once more.

    Those are kept compressed: many are read ahead only where the values seldom change.
    """

    access = Access.FORWARD

    def __init__(self, source: Source) -> None:
        self.spec, self.chunks, self.description = source.spec, source.chunks, source.description
        self._source, self._position = source, 0
        self._kept = collections.deque[tuple[range, bytes]]()

    def keep(self, box: Box) -> Array:
        """Read a contiguous box ahead. Whatever is skipped before it is later read as zeros."""
        values = np.ascontiguousarray(self._source.read(box))
        start, self._position = boxes.flat_range(box, self.spec.shape)
        self._kept.append((range(start, self._position), zlib.compress(values.data, 1)))
        return values

    def read(self, box: Box, out: Array | None = None) -> Array:
        shape, dtype = self.spec.shape, self.spec.dtype
        start, stop = boxes.flat_range(box, shape)
        if start >= self._position:
            return self._source.read(box, out)
        values = np.zeros(stop - start, dtype)
        while self._kept and (held := self._kept[0][0]).start < stop:
            first, end = max(held.start, start), min(held.stop, stop)
            if first < end:
                block = np.frombuffer(zlib.decompress(self._kept[0][1]), dtype)
                values[first - start : end - start] = block[first - held.start : end - held.start]
            if held.stop > stop:
                break
            self._kept.popleft()
        for rest in boxes.of_range(self._position, stop, shape):
            first, end = boxes.flat_range(rest, shape)
            values[first - start : end - start] = self._source.read(rest).reshape(-1)
        return values.reshape(box_shape(box))
