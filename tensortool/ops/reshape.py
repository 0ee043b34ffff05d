"""Giving the same values, in the same order, another shape."""

import math
from dataclasses import dataclass

from tensortool.core import boxes
from tensortool.core.axes import Names, check_names
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.errors import DTypeError


@dataclass(frozen=True)
class Rename(Step):
    """Gives the axes names, and leaves the values as they are."""

    names: Names | None

    def result(self, specs: Specs) -> Specs:
        return tuple(spec._replace(names=self.names) for spec in specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return arrays


@dataclass(frozen=True)
class Reshape(Step):
    """Replaces neighbouring axes, from `axis` on, with others of as many elements in all."""

    axis: int
    old_lengths: Shape
    new_lengths: Shape
    # Of all the result's axes.
    names: Names | None = None

    @classmethod
    def of(cls, spec: ArraySpec, axes: range, lengths: Shape, names: Names | None) -> "Reshape":
        """Replace `axes` with axes of these lengths, and of these names if they have any."""
        if spec.dtype.hasobject:
            raise DTypeError("arrays of Python objects are not supported")
        if spec.names is not None or names is not None:
            old = spec.names or (None,) * len(spec.shape)
            names = old[: axes.start] + (names or (None,) * len(lengths)) + old[axes.stop :]
            check_names(names)
        return cls(axes.start, spec.shape[axes.start : axes.stop], lengths, names)

    def result(self, specs: Specs) -> Specs:
        return tuple(map(self._describe, specs))

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return tuple(array.reshape(self._reshaped(tuple(array.shape))) for array in arrays)

    def covering(self, box: Box) -> Box:
        before, sides, after = self.parts(box)
        inputs = _around(sides, self.new_lengths, self.old_lengths)
        return before + _around(inputs, self.old_lengths, self.new_lengths) + after

    def crop(self, box: Box) -> tuple[Box, Step]:
        before, sides, after = self.parts(box)
        inputs = _around(sides, self.new_lengths, self.old_lengths)
        return before + inputs + after, Reshape(self.axis, box_shape(inputs), box_shape(sides))

    def typical_input(self, block: Shape) -> Shape:
        before, sides, after = self.parts(boxes.whole(block))
        _, count = boxes.flat_range(sides, self.new_lengths)
        rows, *row = self.old_lengths or (1,)
        # A run of outputs may begin in one row of the input and end in another.
        rows = min(-(-count // math.prod(row)) + bool(row), rows)
        return box_shape(before) + (rows, *row)[: len(self.old_lengths)] + box_shape(after)

    def reduction(self) -> Reduction:
        return _Concatenation(self)

    def parts(self, box: Box) -> tuple[Box, Box, Box]:
        """Return the sides of a box of outputs before, on and after the new axes."""
        end = self.axis + len(self.new_lengths)
        return box[: self.axis], box[self.axis : end], box[end:]

    def _describe(self, spec: ArraySpec) -> ArraySpec:
        """Describe a result. An axis keeps its ruler if only axes of length 1 join or leave it."""
        end = self.axis + len(self.old_lengths)
        old = {spec.shape[axis]: axis for axis in range(self.axis, end) if spec.shape[axis] > 1}
        new = [old.get(length) if len(old) == 1 else None for length in self.new_lengths]
        spec = spec.with_rulers_of((*range(self.axis), *new, *range(end, len(spec.shape))))
        return spec._replace(shape=self._reshaped(spec.shape), names=self.names)

    def _reshaped(self, shape: Shape) -> Shape:
        return shape[: self.axis] + self.new_lengths + shape[self.axis + len(self.old_lengths) :]


class _Concatenation(Reduction):
    """Copies runs of the input into place, where whole rows of it would be too large."""

    axes = ()

    def __init__(self, step: Reshape) -> None:
        self._step = step

    def inputs(self, box: Box) -> list[Box]:
        before, sides, after = self._step.parts(box)
        runs = boxes.of_range(
            *boxes.flat_range(sides, self._step.new_lengths), self._step.old_lengths
        )
        return [before + run + after for run in runs]

    def start(self, box: Box, out: Arrays) -> Arrays:
        return out

    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        step = self._step
        run, end = self._run_holding(box, piece), step.axis + len(step.old_lengths)
        before, sides, after = step.parts(box)
        origin, _ = boxes.flat_range(sides, step.new_lengths)
        start, stop = boxes.flat_range(run[step.axis : end], step.old_lengths)
        for result, values in zip(running, prepared, strict=True):
            flat = result.reshape(*box_shape(before), -1, *box_shape(after), copy=False)
            part = flat[(*(slice(None),) * step.axis, slice(start - origin, stop - origin))]
            part.reshape(box_shape(run), copy=False)[boxes.relative(piece, run)] = values

    def _run_holding(self, box: Box, piece: Box) -> Box:
        return next(run for run in self.inputs(box) if boxes.overlap(run, piece) == piece)


def _around(box: Box, shape: Shape, other_shape: Shape) -> Box:
    """Return the smallest contiguous box that holds the same elements in another shape."""
    return boxes.around_range(*boxes.flat_range(box, shape), other_shape)
