"""Steps that change an array's axes and no value: transposing, slicing, reshaping and renaming."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from tensortool.core import boxes
from tensortool.core.arguments import integer, optional_integer
from tensortool.core.axes import Axis, Names, check_names, find_axis, spell_names
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Reduction, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs
from tensortool.errors import DTypeError, OptionError, ShapeError

T = TypeVar("T")


class Rearrange(Step):
    """A step that moves or describes values and computes none. An index map is treated alike."""

    @abstractmethod
    def describe(self, spec: ArraySpec) -> ArraySpec:
        """Return the spec of one array's result."""

    def apply(self, array: Array) -> Array:
        """Return one array's result. By default only its spec changes."""
        return array

    def result(self, specs: Specs) -> Specs:
        return tuple(map(self.describe, specs))

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return tuple(map(self.apply, arrays))


@dataclass(frozen=True)
class Transpose(Rearrange):
    """Reorders the axes: axis `i` of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    @classmethod
    def to_layout(cls, layout: Names, spec: ArraySpec) -> "Transpose":
        """Make the step of `--output-layout`, which lists every axis by name."""
        wanted, names = spell_names(layout), spec.names
        if names is None or None in names:
            raise ShapeError(
                f"the output layout {wanted} orders axes by name, but not every axis has one",
                hint="name them with --layout",
            )
        if set(layout) != set(names):
            raise ShapeError(
                f"the output layout is {wanted}, but the result's axes are {spell_names(names)}",
                hint="list each of those once, in the order that you want",
            )
        return cls(tuple(map(names.index, layout)))

    @property
    def changes_nothing(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    def describe(self, spec: ArraySpec) -> ArraySpec:
        shape, names = self._forwards(spec.shape), spec.names and self._forwards(spec.names)
        return spec.with_rulers_of(self.order)._replace(shape=shape, names=names)

    def apply(self, array: Array) -> Array:
        return array.transpose(self.order)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return self._backwards(box), self

    def typical_input(self, block: Shape) -> Shape:
        return self._backwards(block)

    def _forwards(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(per_axis[axis] for axis in self.order)

    def _backwards(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(per_axis[self.order.index(axis)] for axis in range(len(self.order)))


# One index, or the start, stop and step of a slice, which itself cannot be hashed.
Index = int | tuple[int | None, int | None, int | None]


@dataclass(frozen=True)
class Slice(Rearrange):
    """Takes a range of positions along each axis, or one position, which drops the axis."""

    positions: tuple[range | int, ...]

    @classmethod
    def of(cls, indices: Iterable[tuple[Axis, Index]], spec: ArraySpec) -> "Slice":
        """Make the step of `--slice`. As in NumPy, negative numbers count from the end."""
        chosen: dict[int, range | int] = {}
        for label, index in indices:
            axis = find_axis(label, len(spec.shape), spec.names)
            if axis in chosen:
                raise OptionError(f"axis {label} is sliced twice")
            chosen[axis] = _positions(label, index, spec.shape[axis])
        return cls(tuple(chosen.get(axis, range(n)) for axis, n in enumerate(spec.shape)))

    def apply(self, array: Array) -> Array:
        return array[(*map(_as_index, self.positions), ...)]

    def crop(self, box: Box) -> tuple[Box, Step]:
        sides, inputs = iter(box), []
        within: list[range | int] = []
        for each in self.positions:
            wanted = _as_range(each) if isinstance(each, int) else each[next(sides)]
            low, high = sorted((wanted[0], wanted[-1]))
            inputs.append(slice(low, high + 1))
            shifted = range(wanted.start - low, wanted.stop - low, wanted.step)
            within.append(0 if isinstance(each, int) else shifted)
        return tuple(inputs), Slice(tuple(within))

    def typical_input(self, block: Shape) -> Shape:
        extents = iter(block)
        return tuple(
            1 if isinstance(each, int) else (next(extents) - 1) * abs(each.step) + 1
            for each in self.positions
        )

    def describe(self, spec: ArraySpec) -> ArraySpec:
        kept = {axis: each for axis, each in enumerate(self.positions) if isinstance(each, range)}
        names = spec.names and tuple(spec.names[axis] for axis in kept)
        # What is said of each plane or channel follows a slice, unlike any other move.
        placements = dict(enumerate(map(_placement, self.positions)))
        part = spec._replace(fields=(), channels=None).moved(placements)
        lengths = tuple(len(_as_range(each)) for each in self.positions)
        part = part._replace(shape=lengths, fields=spec.fields_at(self.positions))
        part = part.with_rulers_of(kept)._replace(
            shape=tuple(map(len, kept.values())),
            names=names if names and any(names) else None,
            channels=spec.channels,
        )
        if spec.durations and len(spec.durations) == spec.shape[0]:
            part = part._replace(
                durations=tuple(spec.durations[n] for n in kept.get(0, ())) or None
            )
        if (channel := spec.axis_named("C")) is not None:
            count = spec.shape[channel]
            if spec.channels and len(spec.channels) == count:
                taken = _as_range(self.positions[channel])
                part = part._replace(channels=tuple(spec.channels[n] for n in taken))
            drops_alpha = spec.color is None and count == 4 and kept.get(channel) == range(3)
            if kept.get(channel) != range(count) and not drops_alpha:
                # A colour model and a profile describe all of the channels, in their order.
                part = part._replace(color=None, icc_profile=None)
        return part


def index_of(index: int | slice) -> Index:
    """Check a caller's index or slice, and return it in a form that can be hashed."""
    if not isinstance(index, slice):
        return integer(index, "an index")
    start, stop, step = (
        optional_integer(bound, "a bound") for bound in (index.start, index.stop, index.step)
    )
    if step == 0:
        raise OptionError("the step of a slice cannot be 0")
    return start, stop, step


def _positions(label: Axis, index: Index, length: int) -> range | int:
    if isinstance(index, int):
        if not -length <= index < length:
            raise ShapeError(f"axis {label} has length {length}, so it has no index {index}")
        return index % length
    positions = range(length)[slice(*index)]
    if length and not positions:
        raise ShapeError(f"the slice leaves nothing of axis {label}, which has length {length}")
    return positions


def _as_range(positions: range | int) -> range:
    return range(positions, positions + 1) if isinstance(positions, int) else positions


def _placement(positions: range | int) -> Placement:
    taken = _as_range(positions)
    return Placement.centred(taken.step, taken.start)


def _as_index(positions: range | int) -> slice | int:
    if isinstance(positions, int):
        return positions
    return slice(positions.start, None if positions.stop < 0 else positions.stop, positions.step)


@dataclass(frozen=True)
class Rename(Rearrange):
    """Gives the axes names, and leaves the values as they are."""

    names: Names | None

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(names=self.names)


@dataclass(frozen=True)
class Stretch(Rearrange):
    """Turns the spec of a whole input into that of its draft, with its own shape and rulers."""

    shape: Shape
    placements: tuple[Placement, ...]

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec.moved(dict(enumerate(self.placements)))._replace(shape=self.shape)


@dataclass(frozen=True)
class Describe(Rearrange):
    """Gives an array another spec, of the same shape and type."""

    spec: ArraySpec

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return self.spec


@dataclass(frozen=True)
class Reshape(Rearrange):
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

    def apply(self, array: Array) -> Array:
        return array.reshape(self._reshaped(tuple(array.shape)))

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

    def describe(self, spec: ArraySpec) -> ArraySpec:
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
