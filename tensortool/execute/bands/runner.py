"""Running one segment: making its results band by band, on several threads."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Reduction
from tensortool.core.resources import Resources, check_memory, ignore
from tensortool.core.spec import Arrays, Specs
from tensortool.execute.bands.cutting import BandGrid
from tensortool.execute.bands.readers import Reader, Worker, copy_overlap
from tensortool.system.threads import for_each, thread_count

Result = TypeVar("Result")
# A box, and all that the same reader will be asked for after it.
Band = tuple[Box, list[Box]]

# Reading and writing take turns, so any more workers would only wait.
_MOST_WORKERS = 8


class BandRunner:
    """Cuts one segment into bands and runs them. A band too large for memory fails at once."""

    def __init__(self, reader: Reader, resources: Resources, grid: BandGrid) -> None:
        self.reader, self.resources, self.grid = reader, resources, grid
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
        in_order: bool = True,
    ) -> None:
        """Pass each band's arrays to `compute` on any thread, and the results on one at a time.

        A thread stays with its band from start to end, so the data stays in the cache. While one
        thread reads and another writes, the rest compute. The first error stops all, and is raised.
        """
        reader, turns, idle, writing = self.reader, _Turns(), list(self.workers), threading.Lock()

        def work(numbered: tuple[int, Band]) -> None:
            number, (band, later) = numbered
            worker = idle.pop()
            try:
                with turns.take("read", number) if reader.in_order else contextlib.nullcontext():
                    arrays = reader.fetch(band, later, worker)
                result = compute(band, arrays(), worker)
                with turns.take("write", number) if in_order else writing:
                    write(band, result)
                    self._done += boxes.size(band)
                    self.resources.progress(self._done, reader.specs[0].size)
            except _AbandonedError:
                pass
            except BaseException:
                turns.abandon()
                raise
            finally:
                idle.append(worker)

        for_each(work, enumerate(bands), len(self.workers))

    def write(self, box: Box, write: Callable[[Box, Arrays], None], is_concurrent: bool) -> None:
        """Pass each band of a box to `write`: in turn, or at once on the thread that made it."""
        if not is_concurrent:
            return self.run(self.bands(box), lambda band, arrays, _: arrays, write)
        # A band that is less than a region shares chunks with its neighbours, so none may lag.
        in_order = self.grid.band != self.grid.region
        self.run(self.bands(box), lambda band, arrays, _: write(band, arrays), ignore, in_order)

    def fill(self, box: Box, out: Arrays) -> None:
        """Make a contiguous box for a later segment, which asks in C order."""
        bands = self.bands(box, boxes.following(box, boxes.whole(self.reader.shape)))
        self.run(bands, lambda band, arrays, _: copy_overlap(arrays, band, out, box), ignore)


class Reducer:
    """Makes the results of a reduction, reading its input from a segment a piece at a time."""

    def __init__(self, runner: BandRunner, reduction: Reduction, specs: Specs) -> None:
        self._runner, self._reduction, self._shape = runner, reduction, specs[0].shape
        self._survey = _Survey((), [], len(self._shape))

    def fill(self, box: Box, out: Arrays) -> None:
        """Make a contiguous box for a later segment, which asks in C order."""
        reduction, backend = self._reduction, self._runner.workers[0].backend
        running = reduction.start(box, out)
        rest = boxes.following(box, boxes.whole(self._shape))
        later = [inputs for each in rest for inputs in reduction.inputs(each)]

        def prepare(piece: Box, arrays: Arrays, worker: Worker) -> Arrays:
            self._survey.record(piece, reduction.reach(piece, arrays))
            return reduction.prepare(box, piece, arrays, backend, worker.resources.threads)

        def add(piece: Box, prepared: Arrays) -> None:
            reduction.add(box, piece, prepared, running, backend)

        needed = [inputs for inputs in reduction.inputs(box) if boxes.size(inputs)]
        for number, inputs in enumerate(needed):
            if inputs != self._survey.inputs:
                pieces = [piece for piece, _ in self._runner.bands(inputs)]
                self._survey = _Survey(inputs, pieces, len(box))
            pieces, after = self._survey.reaching(box), needed[number + 1 :] + later
            in_order = self._runner.reader.in_order
            bands = ((p, boxes.following(p, inputs) + after if in_order else []) for p in pieces)
            self._runner.run(bands, prepare, add)
        reduction.finish(running, out, backend)


class _Survey:
    """Remembers which outputs each piece of the input affects, so that others can skip it.

    The first band of an unpooled plane reads all of its indices. Later ones read only their own.
    """

    def __init__(self, inputs: Box, pieces: list[Box], rank: int) -> None:
        self.inputs, self._pieces = inputs, pieces
        self._numbers = {boxes.corner(piece): number for number, piece in enumerate(pieces)}
        self._starts = np.zeros((len(pieces), rank), np.int64)
        self._stops = np.full_like(self._starts, np.iinfo(np.int64).max)

    def record(self, piece: Box, reach: Box | None) -> None:
        if reach is not None:
            number = self._numbers[boxes.corner(piece)]
            self._starts[number], self._stops[number] = _bounds(reach)

    def reaching(self, box: Box) -> list[Box]:
        starts, stops = _bounds(box)
        meets = ((self._starts < stops) & (self._stops > starts)).all(axis=1)
        return [self._pieces[number] for number in np.flatnonzero(meets)]


def _bounds(box: Box) -> tuple[Shape, Shape]:
    return boxes.corner(box), tuple(side.stop for side in box)


class _AbandonedError(Exception):
    """Another band has failed, and its thread raises the cause."""


class _Turns:
    """Lets threads read, and write, one at a time in the order of their bands."""

    def __init__(self) -> None:
        self._next = {"read": 0, "write": 0}
        self._abandoned = False
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, action: str, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self._next[action] == number)
            if self._abandoned:
                raise _AbandonedError
        yield
        with self._changed:
            self._next[action] += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()
