"""Readers give any box of an array: straight from a source, or through a step from another."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensortool.core import boxes
from tensortool.core.blocks import covering_block, image_of
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.memory import view
from tensortool.core.pipeline import Source, Step
from tensortool.core.spec import Arrays, Specs
from tensortool.execute.bands.workers import Worker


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
        """Return the block whose multiples waste nothing, such as the image of a chunk."""

    def reserve(self, block: Shape) -> None:  # noqa: B027
        """Prepare to keep what lies behind a block of this shape."""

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
