"""Running one stage: making a box of a reader's arrays, band by band, on several threads."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.resources import Resources, check_memory, ignore
from tensortool.core.spec import Arrays
from tensortool.core.threads import thread_count
from tensortool.execute.bands.cutting import choose_grid
from tensortool.execute.bands.readers import Reader, copy_overlap
from tensortool.execute.bands.workers import Worker, run_in_turns

Result = TypeVar("Result")
# A box, and all that the same reader will be asked for after it.
Band = tuple[Box, list[Box]]

# Reading and writing take turns, so more bands in flight would only wait.
_MOST_WORKERS = 8


class BandRunner:
    """Cuts one stage into bands and runs them. It refuses, at once, a band that is too large."""

    def __init__(
        self, reader: Reader, resources: Resources, chunks: Sequence[Shape], in_order: bool
    ) -> None:
        self.reader, self.resources = reader, resources
        self.grid = choose_grid(reader, chunks, in_order, resources)
        held = reader.cost(self.grid.band).held
        check_memory("the window of one output", held, resources.max_memory)
        threads, bands = thread_count(resources.threads), reader.specs[0].size
        bands = -(-bands // math.prod(self.grid.band))
        count = max(min(threads, _MOST_WORKERS, bands, resources.flight_bytes // max(held, 1)), 1)
        self.workers = [Worker(resources._replace(threads=threads // count)) for _ in range(count)]
        self._done = 0

    def bands(self, box: Box, later: Sequence[Box] = ()) -> Iterable[Band]:
        for band, rest in self.grid.bands(box, self.reader.shape):
            yield band, [*rest, *later] if self.reader.in_order else []

    def run(
        self,
        bands: Iterable[Band],
        compute: Callable[[Box, Arrays, Worker], Result],
        write: Callable[[Box, Result], object],
    ) -> None:
        """Pass each band's arrays to `compute` on any thread, and the results on in order."""

        def read(band: Band, worker: Worker) -> Callable[[], Result]:
            arrays = self.reader.fetch(*band, worker)
            return lambda: compute(band[0], arrays(), worker)

        def write_and_count(band: Band, result: Result) -> None:
            write(band[0], result)
            self._done += boxes.size(band[0])
            self.resources.progress(self._done, self.reader.specs[0].size)

        run_in_turns(self.workers, bands, read, write_and_count, self.reader.in_order)

    def fill(self, box: Box, out: Arrays) -> None:
        """Make a contiguous box for a later stage, which asks in C order."""
        bands = self.bands(box, boxes.following(box, boxes.whole(self.reader.shape)))
        self.run(bands, lambda band, arrays, _: copy_overlap(arrays, band, out, box), ignore)
