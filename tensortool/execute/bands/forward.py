"""Reading any box from what can only go forward: a pipe, or the results of an earlier stage."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Arrays, Specs
from tensortool.execute.bands.readers import Cost, Reader, copy_overlap
from tensortool.execute.bands.workers import Worker

# Writes a contiguous box into arrays. Each box lies after the one before.
Fill = Callable[[Box, Arrays], None]


class ForwardReader(Reader):
    """Reads in C order, and keeps what later boxes will need again."""

    in_order = True

    def __init__(
        self, fill: Fill, specs: Specs, description: str, resources: Resources, granule: int = 1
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
