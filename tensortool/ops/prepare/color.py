"""From a picture's channels to a model's, with the results of Pillow's `convert`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, PREMULTIPLIED, Array, ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops.pointwise import AddChannels, Recolor, white
from tensortool.ops.slicing import Slice

# The number of channels of each choice of --color.
CHANNELS = {"rgb": 3, "bgr": 3, "gray": 1}
# ITU-R 601's weights of red, green and blue, with 16 bits after the point.
_LUMA = (19595, 38470, 7471)


def mixing_steps(spec: ArraySpec, axis: int, color: str) -> tuple[Step, ...]:
    """Return the part of a conversion that computes new values, and so precedes the resize."""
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
    """Return the part that only copies channels. It gives the same bits after the resize."""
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
    """Makes colour of grey, without a copy."""

    def apply(self, values: Array, note: Note) -> Array:
        return np.broadcast_to(values, self.describe(ArraySpec(values.shape, values.dtype)).shape)

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        return values.broadcast_to(self.describe(ArraySpec(values.shape, values.dtype)).shape)


class Luma(_ToOtherModel):
    """Makes grey of RGB."""

    def apply(self, values: Array, note: Note) -> Array:
        planes = np.split(_widened(values), [1, 2, 3], self.axis)
        total = planes[0] * _LUMA[0] + planes[1] * _LUMA[1] + planes[2] * _LUMA[2]
        return _divided(total, 1 << 16).astype(values.dtype)


@dataclass(frozen=True)
class InkToLight(_ToOtherModel):
    """Makes RGB of CMYK, with no profile."""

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
