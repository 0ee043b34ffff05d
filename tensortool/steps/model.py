"""Steps that give a picture the channels, frame, axes and floats that a model expects."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.devices import gpu_steps, is_on_gpu, paste
from tensortool.core import boxes
from tensortool.core.arguments import check_addressable
from tensortool.core.axes import Names
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import (
    CMYK,
    ITS_MASK,
    PREMULTIPLIED,
    Array,
    Arrays,
    ArraySpec,
    Specs,
    holds,
    integer_range,
)
from tensortool.errors import ShapeError
from tensortool.steps.shape import Reshape, Slice
from tensortool.steps.values import AddChannels, Pixelwise, Recolor, white

# The number of channels of each choice of --color.
CHANNELS = {"rgb": 3, "bgr": 3, "gray": 1}
# ITU-R 601's weights of red, green and blue, with 16 bits after the point.
_LUMA = (19595, 38470, 7471)


def mixing_steps(spec: ArraySpec, axis: int, color: str) -> tuple[Step, ...]:
    """Return the steps of a colour conversion that compute new values. They precede the resize."""
    count, top, steps = spec.shape[axis], white(spec.dtype, spec.bits), list[Step]()
    if spec.color == CMYK and count >= 4:
        steps.append(InkToLight(axis, 3, count, top))
    elif spec.color == PREMULTIPLIED and count in (2, 4):
        steps.append(Straighten(axis, count - 1, count, top))
    elif spec.color is not None:
        raise ShapeError(
            f"{count} channels of {spec.color} cannot be converted to {color}",
            hint="convert the picture to RGB with a colour-managed program",
        )
    elif not 1 <= count <= 4:
        raise ShapeError(
            f"a picture has one to four channels, not {count}", hint="choose some with --slice C=:3"
        )
    if color == "gray" and count >= 3:
        steps.append(Luma(axis, 1, 3 if steps else count))
    return tuple(steps)


def choosing_steps(spec: ArraySpec, axis: int, color: str) -> tuple[Step, ...]:
    """Return the steps of a colour conversion that only copy channels, for after the resize."""
    count = spec.shape[axis]
    kept = range(1) if count < 3 else range(2, -1, -1) if color == "bgr" else range(3)
    positions = tuple([kept if at == axis else range(n) for at, n in enumerate(spec.shape)])
    steps = () if kept == range(count) else (Slice(positions),)
    return steps if len(kept) == CHANNELS[color] else (*steps, Repeat(axis, CHANNELS[color], 1))


class AddChannel(AddChannels):
    """Gives a grey picture a last axis for its one channel."""

    def apply(self, values: Array, note: Note) -> Array:
        return values[..., None]

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        return values.reshape((*values.shape, 1))


class _ToOtherModel(Recolor):
    """A change of the colour model, for which the picture's profile no longer holds."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(icc_profile=None)


class Repeat(_ToOtherModel):
    """Repeats a grey channel as red, green and blue, without a copy."""

    def apply(self, values: Array, note: Note) -> Array:
        return np.broadcast_to(values, self.describe(ArraySpec(values.shape, values.dtype)).shape)

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        return values.broadcast_to(self.describe(ArraySpec(values.shape, values.dtype)).shape)


class Luma(_ToOtherModel):
    """Converts RGB to grey."""

    def apply(self, values: Array, note: Note) -> Array:
        planes = np.split(_widened(values), [1, 2, 3], self.axis)
        total = planes[0] * _LUMA[0] + planes[1] * _LUMA[1] + planes[2] * _LUMA[2]
        return _divided(total, 1 << 16).astype(values.dtype)


@dataclass(frozen=True)
class InkToLight(_ToOtherModel):
    """Converts CMYK to RGB, without a colour profile."""

    white: int

    def apply(self, values: Array, note: Note) -> Array:
        top = self.white
        inks, black, _ = np.split(_widened(values), [3, 4], self.axis)
        return _divided((top - inks) * (top - black), top).astype(values.dtype)


@dataclass(frozen=True)
class Straighten(_ToOtherModel):
    """Divides premultiplied colours by their alpha, and drops that."""

    white: int

    def apply(self, values: Array, note: Note) -> Array:
        top = self.white
        colors, alpha = np.split(values.astype(np.float64), [-1], self.axis)
        straight = np.divide(colors * top, alpha, out=np.zeros_like(colors), where=alpha > 0)
        return np.minimum(straight, top).astype(values.dtype)


def _widened(values: Array) -> Array:
    return values.astype(np.uint32 if values.dtype.kind == "u" else np.float64)


def _divided(total: Array, divisor: int) -> Array:
    """Divide, and round integers to the nearest."""
    return (total + divisor // 2) // divisor if total.dtype.kind == "u" else total / divisor


def centre_box(shape: Shape, sizes: dict[int, int], rounds_down: bool) -> Box:
    """Return the box in the middle of an array that has these sizes on some axes."""
    sides = list(boxes.whole(shape))
    for axis, size in sizes.items():
        if size > shape[axis]:
            raise ShapeError(
                f"the crop, {_spell(sizes)}, is larger than the picture, "
                f"which is {_spell(sizes, shape)} at that point",
                hint=f"give --short-side {max(sizes.values())} or more, a smaller --crop, "
                "--pad instead, or a number as --fill for what lies beyond it",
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
    def around(
        cls,
        spec: ArraySpec,
        sizes: dict[int, int],
        fill: tuple[float, ...],
        before: Callable[[int], int],
    ) -> "Pad":
        """Pad to these sizes. `before` says how much of an axis's border precedes the picture."""
        shape = tuple([sizes.get(axis, length) for axis, length in enumerate(spec.shape)])
        if any(size < spec.shape[axis] for axis, size in sizes.items()):
            raise ShapeError(
                f"the picture is {_spell(sizes, spec.shape)} at that point, "
                f"so it cannot be padded to {_spell(sizes)}",
                hint=f"give --long-side {min(sizes.values())} or less, or a larger --pad",
            )
        check_addressable(shape)
        _check_fill(fill, spec)
        starts = [before(new - old) for new, old in zip(shape, spec.shape, strict=True)]
        place = tuple([slice(at, at + n) for at, n in zip(starts, spec.shape, strict=True)])
        return cls(shape, place, fill, spec.axis_named("C") or 0)

    def __hash__(self) -> int:
        # Slices are hashable only from Python 3.12 on.
        return hash((self.shape, boxes.corner(self.place), self.fill))

    def result(self, specs: Specs) -> Specs:
        moves = {axis: Placement(1, -side.start) for axis, side in enumerate(self.place)}
        return (specs[0].moved(moves).filled_with(*self.fill)._replace(shape=self.shape),)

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


def own_order(layout: Names, spec: ArraySpec) -> Names:
    """Return the order to transpose a picture to, before `lone_axis_steps` completes `layout`."""
    order = tuple([name for name in layout if name != "N" or name in (spec.names or ())])
    return (*order, "C") if _drops_channel(layout, spec) else order


def lone_axis_steps(layout: Names, spec: ArraySpec) -> tuple[Step, ...]:
    """Return the steps that drop a lone channel or add a batch of one, as `layout` asks."""
    steps: tuple[Step, ...] = (Slice.of([("C", 0)], spec),) if _drops_channel(layout, spec) else ()
    if "N" not in layout or spec.axis_named("N") is not None:
        return steps
    at, (spec,) = layout.index("N"), result_of(steps, (spec,))
    return *steps, Reshape.of(spec, range(at, at), (1,), ("N",))


def _drops_channel(layout: Names, spec: ArraySpec) -> bool:
    axis = spec.axis_named("C")
    return "C" not in layout and axis is not None and spec.shape[axis] == 1


FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Standardize(Pixelwise):
    """Scales to 0..1, subtracts each channel's mean and divides by its deviation.

    Each operation is rounded to float32, as in torchvision, so they cannot be folded into one.
    """

    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    # The picture's full intensity, which becomes 1.
    white: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        # A model's input is no longer a picture, so the loss of a picture's tags needs no note.
        if spec.coordinates and spec.coordinates.is_resolution:
            spec = spec._replace(coordinates=None)
        lost = (ITS_MASK,) if ITS_MASK in spec.left_out else ()
        spec = spec._replace(left_out=lost, fields=())
        return spec._replace(dtype=FLOAT32, bits=None, icc_profile=None, nodata=None)

    def apply(self, values: Array, note: Note) -> Array:
        if self.axis == 0 and (result := cpu.standardize(values, self._numbers)) is not None:
            return result
        # Reordering the narrow type, and then widening it, is a third faster than both at once.
        result = np.ascontiguousarray(values).astype(FLOAT32)
        _, mean, std = self._numbers.T.reshape(3, -1, *(1,) * (values.ndim - self.axis - 1))
        result /= self.white
        if self.mean is not None:
            result -= mean
        if self.std is not None:
            result /= std
        return result

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        return gpu_steps().standardize(values, self.axis, self._numbers.astype(np.float64))

    @functools.cached_property
    def _numbers(self) -> Array:
        numbers = np.empty((self.channels, 3), FLOAT32)
        numbers[:, 0], numbers[:, 1], numbers[:, 2] = self.white, self.mean or 0, self.std or 1
        return numbers
