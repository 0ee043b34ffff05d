"""Running a reduction: a step whose input for one band is too large to hold at once."""

from collections.abc import Iterable

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Reduction
from tensortool.core.spec import Arrays, Specs
from tensortool.execute.bands.runner import Band, BandRunner
from tensortool.execute.bands.workers import Worker


class Reducer:
    """Makes the results of a reduction, reading its input from a stage a piece at a time."""

    def __init__(self, runner: BandRunner, reduction: Reduction, specs: Specs) -> None:
        self._runner, self._reduction, self._shape = runner, reduction, specs[0].shape
        self._survey = _Survey((), [], len(self._shape))

    def fill(self, box: Box, out: Arrays) -> None:
        """Make a contiguous box for a later stage, which asks in C order."""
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
            self._runner.run(self._with_later(pieces, after), prepare, add)
        reduction.finish(running, out, backend)

    def _with_later(self, pieces: list[Box], after: list[Box]) -> Iterable[Band]:
        for piece in pieces:
            rest = boxes.following(piece, self._survey.inputs) + after
            yield piece, rest if self._runner.reader.in_order else []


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
