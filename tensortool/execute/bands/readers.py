"""Readers give any box of an array: straight from a source, or through a step from another."""

import collections
import functools
import itertools
import math
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from tensortool.backends.devices import backend_for
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Source, Step, covering_block, image_of, view
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, Arrays, DType, Specs

# Writes a contiguous box into arrays. Each box lies after the one before.
FillBox = Callable[[Box, Arrays], None]

# Small chunks, such as a TIFF's strips, are decoded in groups of this share of a band.
_GROUPS_PER_BAND = 8
# Overlapping filters may decode each chunk this often. More than that gets a note.
_DECODINGS_TO_NOTE = 5

_CACHE_LINE = 64


class Worker:
    """The threads, back end and buffers with which one band at a time is made.

    The buffers are kept from band to band, because fresh pages cost more than the work.
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.backend = backend_for(None, resources.device)
        self._buffers: dict[object, Array] = {}

    def room(self, owner: object, shape: Shape, specs: Specs) -> Arrays:
        """Return an array of each spec's type, valid until the same owner asks again."""
        return tuple(self._array((owner, n), shape, spec.dtype) for n, spec in enumerate(specs))

    def _array(self, key: object, shape: Shape, dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if key not in self._buffers or self._buffers[key].size < size:
            # Bands differ by a row or so; the spare pages cost nothing until they are touched.
            memory = np.empty(size + size // 8 + _CACHE_LINE, np.uint8)
            self._buffers[key] = memory[-memory.ctypes.data % _CACHE_LINE :]
        return np.ndarray(shape, dtype, self._buffers[key].data)


class Cost(NamedTuple):
    """What it takes to fetch a block, in bytes."""

    # Its buffers and tables.
    held: int
    # What is read and computed for it, with all that is read only to be thrown away.
    moved: int
    # What must stay in memory so that the blocks around it need not read anything again.
    kept: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, self, other))


class Reader(ABC):
    """Gives boxes of one or more arrays of one shape, and says what fetching them costs."""

    specs: Specs
    # Whether boxes must be fetched one at a time, each knowing those that come later.
    in_order = False

    @abstractmethod
    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        """Read what a box needs, and return the function that then computes it."""

    @abstractmethod
    def cost(self, block: Shape) -> Cost: ...

    @abstractmethod
    def unit(self) -> Shape:
        """Return the smallest block that wastes no reading, such as what one chunk gives."""

    def reserve(self, block: Shape) -> None:  # noqa: B027
        """Make room to cache the input that a block of this shape needs."""

    def needs_whole_chunks(self, box: Box) -> bool:
        """Tell whether a box is made from whole chunks of a source, and parts of no others."""
        return False

    @property
    def shape(self) -> Shape:
        return self.specs[0].shape

    def nbytes(self, block: Shape) -> int:
        return math.prod(block) * sum(spec.dtype.itemsize for spec in self.specs)


class DirectReader(Reader):
    """Reads a source that allows any box."""

    def __init__(self, source: Source) -> None:
        self.specs, self._source = (source.spec,), source

    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        values = self._source.read(box, *worker.room(self, box_shape(box), self.specs))
        return lambda: (values,)

    def cost(self, block: Shape) -> Cost:
        return Cost(self.nbytes(block), self.nbytes(tuple(map(max, block, self.unit()))))

    def unit(self) -> Shape:
        return self._source.chunks


class StepReader(Reader):
    """Gives the results of a step on another reader's arrays."""

    def __init__(self, reader: Reader, step: Step) -> None:
        self.specs, self.in_order = step.result(reader.specs), reader.in_order
        self._reader, self._step = reader, step

    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        made = self._step.covering(box)
        needed, part = self._step.crop(made)
        needed_later = [self._step.crop(self._step.covering(each))[0] for each in later]
        compute_inputs = self._reader.fetch(needed, needed_later, worker)

        def compute() -> Arrays:
            room = worker.room(self, box_shape(made), self.specs)
            results = part.run(compute_inputs(), worker.backend, worker.resources, room)
            return tuple(view(result, boxes.relative(box, made)) for result in results)

        return compute

    def cost(self, block: Shape) -> Cost:
        made = covering_block(self._step, block)
        own = self.nbytes(made) + self._step.working_bytes(made)
        return self._reader.cost(self._step.typical_input(made)).plus(Cost(own, own))

    def unit(self) -> Shape:
        return image_of(self._step, self._reader.unit(), self.shape)

    def reserve(self, block: Shape) -> None:
        self._reader.reserve(self._step.typical_input(covering_block(self._step, block)))

    def needs_whole_chunks(self, box: Box) -> bool:
        return self._reader.needs_whole_chunks(self._step.crop(self._step.covering(box))[0])


class SideBySide(Reader):
    """Gives the same box of several readers, such as values and their index map."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.specs = tuple(spec for reader in readers for spec in reader.specs)
        self.in_order = any(reader.in_order for reader in readers)
        self._readers = readers

    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        computations = [reader.fetch(box, later, worker) for reader in self._readers]
        return lambda: tuple(array for compute in computations for array in compute())

    def cost(self, block: Shape) -> Cost:
        return functools.reduce(Cost.plus, (reader.cost(block) for reader in self._readers))

    def unit(self) -> Shape:
        return tuple(map(max, *(reader.unit() for reader in self._readers)))

    def reserve(self, block: Shape) -> None:
        for reader in self._readers:
            reader.reserve(block)


def copy_overlap(arrays: Arrays, held: Box, out: Arrays, wanted: Box) -> None:
    """Copy what arrays that hold one box have of another, into arrays that hold that one."""
    shared = boxes.overlap(held, wanted)
    for source, target in zip(arrays, out, strict=True):
        target[boxes.relative(shared, wanted)] = source[boxes.relative(shared, held)]


class ForwardReader(Reader):
    """Reads in C order, and keeps what later boxes will need again."""

    in_order = True

    def __init__(
        self, fill: FillBox, specs: Specs, description: str, resources: Resources, granule: int = 1
    ) -> None:
        """`fill` is given only whole multiples of `granule` elements."""
        self.specs, self._fill, self._granule = specs, fill, granule
        self._description, self._resources = description, resources
        self._piece_size = max(resources.band_bytes // self.nbytes(()), granule)
        self._position = 0
        self._kept: collections.deque[tuple[range, Box, Arrays]] = collections.deque()

    def fetch(self, box: Box, later: list[Box], worker: Worker) -> Callable[[], Arrays]:
        start, stop = boxes.flat_range(box, self.shape)
        keep_from = min((boxes.flat_range(each, self.shape)[0] for each in later), default=stop)
        self._check_holding(max(stop - keep_from, self._granule))
        out = worker.room(self, box_shape(box), self.specs)
        for held, piece, arrays in self._kept:
            if held.start < stop and start < held.stop:
                copy_overlap(arrays, piece, out, box)
        for piece in self._new_pieces(start, stop, keep_from):
            held, shared = range(*boxes.flat_range(piece, self.shape)), boxes.overlap(piece, box)
            is_kept = held.stop > keep_from
            if shared == piece and stop - start == boxes.size(box):
                arrays = tuple(array[boxes.relative(piece, box)] for array in out)
                self._fill(piece, arrays)
            elif is_kept or boxes.size(shared):
                arrays = worker.room((self, "piece"), box_shape(piece), self.specs)
                self._fill(piece, arrays)
                copy_overlap(arrays, piece, out, box)
            if is_kept:
                self._kept.append((held, piece, tuple(map(np.copy, arrays))))
            self._position = held.stop
        while self._kept and self._kept[0][0].stop <= keep_from:
            self._kept.popleft()
        return lambda: out

    def cost(self, block: Shape) -> Cost:
        size = self.nbytes(block)
        return Cost(size, size, self.nbytes(boxes.slab(block, self.shape)))

    def unit(self) -> Shape:
        return boxes.block_of(self.shape, self._piece_size // 4)

    def reserve(self, block: Shape) -> None:
        self._check_holding(math.prod(boxes.slab(block, self.shape)))

    def _new_pieces(self, start: int, stop: int, keep_from: int) -> Iterator[Box]:
        """Cut what must be read now where the box begins, and where keeping does."""
        cuts = [position - position % self._granule for position in (start, min(keep_from, stop))]
        cuts = sorted({max(cut, self._position) for cut in (*cuts, stop + -stop % self._granule)})
        for first, end in itertools.pairwise(cuts):
            for run in boxes.of_range(first, end, self.shape):
                yield from boxes.cover(run, boxes.block_of(box_shape(run), self._piece_size))

    def _check_holding(self, elements: int) -> None:
        what = f"{self._description} cannot be read twice, and holding what is needed again"
        check_memory(what, self.nbytes((elements,)), self._resources.max_memory)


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

    def needs_whole_chunks(self, box: Box) -> bool:
        return all(
            side.start % chunk == 0 and (side.stop % chunk == 0 or side.stop == length)
            for side, chunk, length in zip(box, self._chunks, self.shape, strict=True)
        )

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
