"""Cropping and padding around the centre."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensortool.backends.devices import is_on_gpu
from tensortool.backends.memory import paste
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.errors import ShapeError
from tensortool.ops.arguments import check_addressable
from tensortool.ops.nodata import holds, integer_range
from tensortool.ops.slicing import Slice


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
    """Return steps that make one box of what `steps` make, and compute nothing else."""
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
            from tensortool.backends.cuda import pointwise

            padded = pointwise.filled(arrays[0], self.shape, self.fill_axis, self.fill)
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
