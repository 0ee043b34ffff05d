"""Steps that change an array's frame: cropping, padding, filling a grid and turning upright."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tensortool.backends.devices import gpu_steps, is_on_gpu, paste
from tensortool.core import boxes
from tensortool.core.arguments import check_addressable
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.coordinates import INCH, Coordinates, Placement, Ruler
from tensortool.core.nodata import holds, integer_range
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs
from tensortool.errors import DTypeError, ShapeError
from tensortool.steps.shape import Slice, Transpose
from tensortool.steps.values import Pointwise


def centre_box(shape: Shape, sizes: dict[int, int], rounds_down: bool) -> Box:
    """Return the box in the middle of an array that has these sizes on some axes."""
    sides = list(boxes.whole(shape))
    for axis, size in sizes.items():
        if size > shape[axis]:
            raise ShapeError(
                f"the crop, {_spell(sizes)}, is larger than the picture, "
                f"which is {_spell(sizes, shape)} at that point",
                hint=f"give --short-side {max(sizes.values())} or more, a smaller --crop, "
                "or --pad instead",
            )
        spare = shape[axis] - size
        start = spare // 2 if rounds_down else round(spare / 2)
        sides[axis] = slice(start, start + size)
    return tuple(sides)


def only_for(box: Box, steps: Sequence[Step]) -> tuple[Step, ...]:
    """Rewrite `steps` to compute only one box of their result."""
    backwards: list[Step] = []
    for step in reversed(steps):
        if (made := step.covering(box)) != box:
            backwards.append(_slice(boxes.relative(box, made)))
        box, part = step.crop(made)
        backwards.append(part)
    return _slice(box), *reversed(backwards)


@dataclass(frozen=True)
class Pad(Step):
    """Puts its input at `place` in an array of `shape`, and fills the rest."""

    shape: Shape
    # In the step for a band, it may reach beyond the result.
    place: Box
    # One value, or one for each position along `fill_axis`.
    fill: tuple[float, ...]
    fill_axis: int

    @classmethod
    def around(cls, spec: ArraySpec, sizes: dict[int, int], fill: tuple[float, ...]) -> "Pad":
        """Centre a picture. An odd row or column of the border goes after it."""
        shape = tuple([sizes.get(axis, length) for axis, length in enumerate(spec.shape)])
        if any(size < spec.shape[axis] for axis, size in sizes.items()):
            raise ShapeError(
                f"the picture is {_spell(sizes, spec.shape)} at that point, "
                f"so it cannot be padded to {_spell(sizes)}",
                hint=f"give --long-side {min(sizes.values())} or less, or a larger --pad",
            )
        check_addressable(shape)
        _check_fill(fill, spec)
        starts = [(new - old) // 2 for new, old in zip(shape, spec.shape, strict=True)]
        place = tuple([slice(at, at + n) for at, n in zip(starts, spec.shape, strict=True)])
        return cls(shape, place, fill, spec.axis_named("C") or 0)

    def __hash__(self) -> int:
        # Slices are hashable only from Python 3.12 on.
        return hash((self.shape, boxes.corner(self.place), self.fill))

    def result(self, specs: Specs) -> Specs:
        moves = {axis: Placement(1, -side.start) for axis, side in enumerate(self.place)}
        return (specs[0].moved(moves)._replace(shape=self.shape),)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if is_on_gpu(arrays[0]):
            padded = gpu_steps().filled(arrays[0], self.shape, self.fill_axis, self.fill)
        else:
            padded = out[0] if out else np.empty(self.shape, arrays[0].dtype)
            later_axes = len(self.shape) - self.fill_axis - 1
            padded[...] = np.array(self.fill, padded.dtype).reshape(-1, *(1,) * later_axes)
        shared = boxes.overlap(self.place, boxes.whole(self.shape))
        paste(arrays[0][boxes.relative(shared, self.place)], padded, shared)
        return (padded,)

    def crop(self, box: Box) -> tuple[Box, Step]:
        # No box may be empty, so one that lies wholly in the border reads the nearest samples.
        read = tuple(
            slice(
                min(max(side.start, at.start), at.stop - 1),
                max(min(side.stop, at.stop), at.start + 1),
            )
            for side, at in zip(box, self.place, strict=True)
        )
        fill = self.fill[box[self.fill_axis]] if len(self.fill) > 1 else self.fill
        part = replace(self, shape=box_shape(box), place=boxes.relative(read, box), fill=fill)
        return boxes.relative(read, self.place), part

    def typical_input(self, block: Shape) -> Shape:
        return tuple(map(min, block, box_shape(self.place)))


def _check_fill(fill: tuple[float, ...], spec: ArraySpec) -> None:
    for value in fill:
        if spec.dtype.kind != "f" and not holds(spec.dtype, value):
            low, high = integer_range(spec.dtype)
            raise ShapeError(
                f"the fill, {value:g}, is not a value of the picture's type, {spec.dtype}",
                hint=f"give --fill a whole number from {low} to {high}",
            )


def _slice(box: Box) -> Slice:
    return Slice(tuple([range(side.start, side.stop) for side in box]))


def _spell(sizes: dict[int, int], shape: Shape | None = None) -> str:
    """Spell the sizes, or else the lengths that `shape` has on their axes."""
    return ",".join(str(shape[axis] if shape else size) for axis, size in sizes.items())


@dataclass(frozen=True)
class FinishGrid(Step):
    """Gives a result the exact coordinates that were asked for, and fills it beyond the input."""

    rulers: tuple[Ruler, ...]
    # The start and stop, on each axis, of what the input covers. None if that is everything.
    covered: tuple[tuple[int, int], ...] | None = None
    fill: float = 0

    def result(self, specs: Specs) -> Specs:
        (spec,) = specs
        if spec.coordinates is None:
            return specs
        exact = {ruler.name: ruler for ruler in self.rulers}
        rulers = tuple(ruler and exact.get(ruler.name, ruler) for ruler in spec.rulers)
        return (spec._replace(coordinates=spec.coordinates._replace(rulers=rulers)),)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if self.covered is None:
            return arrays
        (values,) = arrays
        if not isinstance(values, np.ndarray):
            raise DTypeError("an array on a GPU cannot be filled", hint="copy it to the host first")
        filled = np.empty_like(values) if out is None else out[0]
        covered = tuple(slice(*side) for side in self.covered)
        filled[...] = self.fill
        filled[covered] = values[covered]
        return (filled,)

    def crop(self, box: Box) -> tuple[Box, Step]:
        if self.covered is None:
            return box, self
        covered = tuple(
            (max(start - side.start, 0), max(stop - side.start, 0))
            for (start, stop), side in zip(self.covered, box, strict=True)
        )
        return box, replace(self, covered=covered)

    def transposed(self, order: list[int]) -> Self:
        return replace(self, covered=self.covered and tuple(self.covered[axis] for axis in order))


# For each orientation: which of the stored axes to reverse, and whether the two then change places.
_ORIENTATIONS = {
    2: (("W",), False),
    3: (("H", "W"), False),
    4: (("H",), False),
    5: ((), True),
    6: (("H",), True),
    7: (("H", "W"), True),
    8: (("W",), True),
}
_STRIP = 256  # columns, which stay in the cache


def upright(spec: ArraySpec, orientation: int) -> tuple[Step, ...]:
    """Return the steps that apply an EXIF orientation. As in viewers, an unknown one is ignored."""
    if orientation not in _ORIENTATIONS:
        return ()
    reversed_axes, swaps = _ORIENTATIONS[orientation]
    names = spec.names
    assert names is not None
    steps: list[Step] = [Slice.of([(name, (None, None, -1)) for name in reversed_axes], spec)]
    if swaps:
        layout = [{"H": "W", "W": "H"}.get(str(name), name) for name in names]
        steps.append(Transpose(tuple(map(names.index, layout))))
    return (*steps, _Pack(names.index("H"), has_channels="C" in names))


@dataclass(frozen=True)
class _Pack(Pointwise):
    """Copies a turned view into C order, and names its rows H and its columns W again."""

    row_axis: int
    has_channels: bool

    def describe(self, spec: ArraySpec) -> ArraySpec:
        assert spec.names is not None
        before, after = spec.names[: self.row_axis], spec.names[self.row_axis + 2 :]
        spec = spec._replace(names=(*before, "H", "W", *after))
        down, across = spec.rulers[self.row_axis : self.row_axis + 2]
        if not (down and across and down.unit == across.unit == INCH):
            return spec
        # Dots per inch have no direction or origin to be turned.
        dots = 1 / abs(across.spacing), 1 / abs(down.spacing)
        return spec._replace(coordinates=Coordinates.of_resolution(spec.names or (), *dots))

    def apply(self, values: Array, note: Note) -> Array:
        # A strip of one channel at a time is five times as fast as a plain copy.
        source = values if self.has_channels else values[..., np.newaxis]
        packed = np.empty(source.shape, source.dtype)
        for left in range(0, source.shape[-2], _STRIP):
            for channel in range(source.shape[-1]):
                strip = np.s_[..., left : left + _STRIP, channel]
                packed[strip] = source[strip]
        return packed.reshape(values.shape)
