"""Arrange an array of any layout as frames, height, width and channels."""

import functools
from typing import NamedTuple, TypeVar

from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops.axis_options import MOST_CHANNELS

T = TypeVar("T")


class Arrangement(NamedTuple):
    """Which axis of an array each axis of a picture is: any for frames, then H, W and C.

    None is an axis that the array lacks. The array's axes that are left out have length 1.
    """

    axes: tuple[int | None, ...]

    @classmethod
    def for_image(cls, spec: ArraySpec, note: Note) -> "Arrangement":
        """Go by the names, or else by the lengths. Frame axes of length 1 are left out."""
        channel = channel_axis(spec, note)
        others = [axis for axis in range(len(spec.shape)) if axis != channel]
        plane = named_plane(spec) or others[-2:]
        frames = [axis for axis in others if axis not in plane and spec.shape[axis] > 1]
        return cls((*frames, *plane, channel))

    def forwards(self, per_axis: tuple[T, ...], lacking: T) -> tuple[T, ...]:
        """Put the lengths of a shape, or the sides of a box, in the picture's order."""
        return tuple([lacking if axis is None else per_axis[axis] for axis in self.axes])

    def backwards(self, block: Shape, rank: int) -> Shape:
        """Return the block of the array that makes this block of the picture."""
        lengths = dict(zip(self.axes, block, strict=True))
        return tuple([lengths.get(axis, 1) for axis in range(rank)])

    def view(self, values: Array) -> Array:
        """Return the array, or any box of it, with the picture's axes."""
        order, shape = _transposition(self, values.shape)
        return values.transpose(order).reshape(shape)


@functools.lru_cache(maxsize=16)
def _transposition(arrangement: Arrangement, shape: Shape) -> tuple[tuple[int, ...], Shape]:
    kept = [axis for axis in arrangement.axes if axis is not None]
    left_out = [axis for axis in range(len(shape)) if axis not in kept]
    return (*left_out, *kept), arrangement.forwards(shape, 1)


def channel_axis(spec: ArraySpec, note: Note) -> int | None:
    """Return the axis that an image takes as its channels, and refuse an array that is no image."""
    shape = spec.shape
    if len(shape) < 2 or 0 in shape:
        raise ShapeError(f"an array of shape {shape} is not an image", hint="write it as .npy")
    if len(shape) == 2:
        return None
    if (named := spec.axis_named("C")) is not None:
        return named
    if named_plane(spec) or spec.palette is not None:
        return None
    first, last = len(shape) - 3, len(shape) - 1
    if shape[first] <= MOST_CHANNELS:
        if shape[first] > 1 and shape[last] <= MOST_CHANNELS:
            note("the axes are written as C,H,W; --layout HWC puts the channels last")
        return first
    return last if shape[last] <= MOST_CHANNELS else None


def named_plane(spec: ArraySpec) -> tuple[int, int] | None:
    """Return the axes named H and W, if the array has both."""
    names = spec.names or ()
    return (names.index("H"), names.index("W")) if "H" in names and "W" in names else None
