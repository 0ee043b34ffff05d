"""Meeting the chunks of sources and sinks, so that each is decoded or encoded only once."""

import collections
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Sink, Source
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, Arrays, ArraySpec
from tensortool.execute.bands.readers import Cost, Reader, copy_overlap
from tensortool.execute.bands.workers import Worker

# Small chunks, such as a TIFF's strips, are decoded in groups of this share of a band.
_GROUPS_PER_BAND = 8
# Overlapping filters may decode each chunk of a volume up to this often.
_DECODINGS_TO_NOTE = 5


class CachingReader(Reader):
    """Reads a chunked source, and keeps the chunks that were used last."""

    def __init__(self, source: Source, resources: Resources) -> None:
        self.specs, self._source, self._max_memory = (source.spec,), source, resources.max_memory
        room = resources.band_bytes // _GROUPS_PER_BAND
        self._chunks = boxes.largest_block(
            self.shape, lambda block: self.nbytes(block) <= room, source.chunks
        )
        what = "an input" if self._chunks == self.shape else "one chunk"
        check_memory(f"{what} of shape {self._chunks}", self.nbytes(self._chunks), self._max_memory)
        self._capacity, self._note = 1, resources.note
        self._decodings_left = _DECODINGS_TO_NOTE * self._chunks_met(self.shape)
        self._recent: collections.OrderedDict[Shape, Future[Array]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        def compute() -> Arrays:
            chunks = list(boxes.chunks_under(box, self._chunks, self.shape))
            if len(chunks) == 1:
                return (self._decoded(chunks[0]).result()[boxes.relative(box, chunks[0])],)
            out, awaited = worker.room(self, box_shape(box), self.specs), []
            for chunk in chunks:
                # While another worker decodes one chunk, this one goes on to the next.
                if (values := self._decoded(chunk)).done():
                    copy_overlap((values.result(),), chunk, out, box)
                else:
                    awaited.append((chunk, values))
            for chunk, values in awaited:
                copy_overlap((values.result(),), chunk, out, box)
            return out

        return compute

    def cost(self, block: Shape) -> Cost:
        size = self.nbytes(block)
        return Cost(size, size, self._chunks_met(block) * self.nbytes(self._chunks))

    def unit(self) -> Shape:
        return self._chunks

    def reserve(self, block: Shape) -> None:
        self._capacity = min(self._chunks_met(block), self._max_memory // self.nbytes(self._chunks))

    def _chunks_met(self, block: Shape) -> int:
        """Count the chunks under a block that lies as badly as it can."""
        return math.prod(
            min(math.ceil((extent - 1) / chunk) + 1, math.ceil(length / chunk))
            for extent, chunk, length in zip(block, self._chunks, self.shape, strict=True)
        )

    def _decoded(self, chunk: Box) -> Future[Array]:
        """Decode a chunk now, unless that has been done or begun."""
        key, mine = boxes.corner(chunk), Future[Array]()
        with self._lock:
            values = self._recent.setdefault(key, mine)
            self._recent.move_to_end(key)
            if len(self._recent) > self._capacity:
                self._recent.popitem(last=False)
        if values is mine:
            self._decodings_left -= 1
            if not self._decodings_left:
                self._note("chunks are being decoded many times over; more --max-memory would help")
            try:
                mine.set_result(self._source.read(chunk))
            except BaseException as error:
                mine.set_exception(error)
                raise
        return values


class BlockAssembler:
    """Takes any bands, and passes them on to a sink in whole blocks of one shape."""

    def __init__(
        self, sink: Sink, spec: ArraySpec, box: Box, block: Shape, max_memory: int
    ) -> None:
        """`box` is what will be written in all."""
        self._sink, self._spec, self._box, self._max_memory = sink, spec, box, max_memory
        self._block = block
        self._begun: dict[Shape, Array] = {}
        self._missing: dict[Shape, int] = {}

    def write(self, band: Box, values: Array) -> None:
        for block in boxes.chunks_under(band, self._block, self._spec.shape):
            block = boxes.overlap(block, self._box)
            shared, key = boxes.overlap(block, band), boxes.corner(block)
            if shared == block:
                self._sink.write(block, values[boxes.relative(block, band)])
                continue
            if key not in self._begun:
                self._begin(key, block)
            copy_overlap((values,), band, (self._begun[key],), block)
            self._missing[key] -= boxes.size(shared)
            if not self._missing[key]:
                del self._missing[key]
                self._sink.write(block, self._begun.pop(key))

    def _begin(self, key: Shape, block: Box) -> None:
        count = boxes.size(block) + sum(each.size for each in self._begun.values())
        what = "holding the output's chunks until they are complete"
        check_memory(what, count * self._spec.dtype.itemsize, self._max_memory)
        self._begun[key] = np.empty(box_shape(block), self._spec.dtype)
        self._missing[key] = boxes.size(block)
