"""Steps that change how colours are held: weighted by alpha, as offset Lab, or through a palette.

TIFF keeps the signed a and b in unsigned samples, where the mean of -1 and 1 would be 128.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.devices import is_on_gpu
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import (
    ALPHA,
    CMYK,
    LAB,
    OFFSET_LAB,
    PREMULTIPLIED,
    Array,
    Arrays,
    ArraySpec,
    DType,
    Specs,
)
from tensortool.errors import DTypeError, FormatError, ShapeError
from tensortool.plan.passes import Plan
from tensortool.steps.values import AddChannels, Annotate, Pixelwise, Pointwise, convert
from tensortool.system.threads import for_each, workers_for

# A strip stays in the second-level cache, and has a multiple of the rows that a kernel takes.
_STRIP_BYTES, _STRIP_ROWS = 1 << 20, 32


def alpha_axis(spec: ArraySpec) -> int | None:
    """Return the axis of channels if its last one is alpha, or None if there is none to apply."""
    if spec.names is None:
        raise ShapeError(
            "--premultiply-alpha needs to know which axis holds the channels",
            hint="name the axes with --layout, such as HWC",
        )
    axis = spec.axis_named("C")
    if axis is None or spec.color == PREMULTIPLIED:
        return None
    if spec.channels and len(spec.channels) == spec.shape[axis]:
        return axis if spec.channels[-1].role == ALPHA else None
    return axis if spec.shape[axis] in ((5,) if spec.color == CMYK else (2, 4)) else None


def _not_on_gpu() -> DTypeError:
    return DTypeError(
        "colours are weighted by alpha only on the host, and the array is on a GPU",
        hint="pass premultiply_alpha=False, or copy the array to the host",
    )


@dataclass(frozen=True)
class AlphaWeighted(Step):
    """A plan for uint8 pixels whose last axis ends with alpha, weighted in 8 bits as by Pillow."""

    plan: Plan

    def result(self, specs: Specs) -> Specs:
        return self.plan.result(specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        (pixels,), plan = arrays, self.plan
        if is_on_gpu(pixels):
            raise _not_on_gpu()
        first, *later = plan.split(lambda _: False)
        is_rowwise = first.passes[0].axis == pixels.ndim - 2 and resources.device != "cuda"
        if is_rowwise and pixels.nbytes > _STRIP_BYTES:
            arrays = (_across_strips(first, pixels, resources.threads),)
        else:
            arrays, later = (cpu.scale_by_alpha(np.ascontiguousarray(pixels), False),), [plan]
        for each in later:
            arrays = each.run(arrays, backend, resources)
        result = np.ascontiguousarray(arrays[0])
        return (cpu.scale_by_alpha(result, True, out=result),)

    def covering(self, box: Box) -> Box:
        return *box[:-1], slice(0, self.plan.in_shape[-1])

    def crop(self, box: Box) -> tuple[Box, Step]:
        inputs, plan = self.plan.crop(box)
        return inputs, AlphaWeighted(plan)

    def typical_input(self, block: Shape) -> Shape:
        return self.plan.typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        copies = math.prod(self.typical_input(block)) + math.prod(block)
        return self.plan.working_bytes(block) + copies


def _across_strips(plan: Plan, pixels: Array, threads: int | None) -> Array:
    """Multiply and resize a few rows at a time, so that the products never leave the cache."""
    rows, result = pixels.reshape(-1, *pixels.shape[-2:]), np.empty(plan.out_shape, np.uint8)
    resized, passes = result.reshape(-1, *result.shape[-2:]), (plan.passes[0]._replace(axis=1),)
    height = max(_STRIP_BYTES // rows[0].nbytes // _STRIP_ROWS, 1) * _STRIP_ROWS

    def fill(top: int) -> None:
        strip = cpu.scale_by_alpha(np.ascontiguousarray(rows[top : top + height]), False)
        part = plan._replace(in_shape=strip.shape, passes=passes)
        cpu.apply(part, strip, 1, (resized[top : top + height],))

    for_each(fill, range(0, len(rows), height), workers_for(rows.nbytes, threads))
    return result


@dataclass(frozen=True)
class Premultiply(Pixelwise):
    """Multiplies the colours by alpha, the last channel, in a float type."""

    dtype: DType

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=self.dtype)

    def apply(self, values: Array, note: Note) -> Array:
        weighted = values.astype(self.dtype)
        colors, alpha = np.split(weighted, [-1], self.axis)
        colors *= alpha
        return weighted

    def apply_on_gpu(self, values: Any, backend: Backend) -> Any:
        raise _not_on_gpu()


@dataclass(frozen=True)
class Unpremultiply(Pixelwise):
    """Undoes `Premultiply`, and converts to `dtype`. What is transparent becomes 0."""

    dtype: DType
    # Whether NaN marks holes, which stay holes.
    keeps_nan: bool = False

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=self.dtype)

    def apply(self, values: Array, note: Note) -> Array:
        weighted, alpha = np.split(values, [-1], self.axis)
        colors = divide(weighted, alpha)
        np.copyto(colors, 0, where=alpha <= 0 if self.keeps_nan else ~(alpha > 0))
        return convert(np.concatenate([colors, alpha], self.axis), self.dtype)


def divide(sums: Array, weights: Array) -> Array:
    """Turn weighted sums into means. Where nothing had weight, the caller says what there is."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means: Array = sums / weights
    return means


@dataclass(frozen=True)
class OffsetLab(Pixelwise):
    """Changes a and b from signed numbers to offset ones."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(color=OFFSET_LAB)

    def apply(self, values: Array, note: Note) -> Array:
        return toggle_offset(values, self.axis)


class _ForgetOneBit(Annotate):
    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(storage=spec.storage._replace(is_bilevel=False))


def for_blending(spec: ArraySpec, note: Note) -> tuple[Pointwise, ...]:
    """Return the steps that come before blending Lab colours, or a picture of one bit a pixel."""
    if spec.storage.is_bilevel:
        return (_ForgetOneBit(),)
    if spec.color != LAB or spec.dtype.kind != "u":
        return ()
    if (axis := spec.axis_named("C")) is None:
        raise FormatError(
            "it holds Lab colours, but no axis named C says where a and b are",
            hint="keep that name in the steps before, or give them --plain",
        )
    note("Lab's signed a and b are offset by half their range, so that they can be blended")
    return (OffsetLab(axis, spec.shape[axis]),)


def toggle_offset(pixels: Array, channel_axis: int = -1) -> Array:
    """Change a and b from two's complement to offset, or back, by flipping their top bit."""
    toggled = pixels.astype(pixels.dtype.newbyteorder("="))
    np.moveaxis(toggled, channel_axis, 0)[1:3] ^= 1 << (8 * pixels.itemsize - 1)
    return toggled


_OPAQUE_BLACK = (0, 0, 0, 255)


def pack(rgb: bytes, alpha: bytes = b"") -> bytes:
    """Make a palette of RGB triples and the alpha of the first entries. The others are opaque."""
    colors = np.frombuffer(rgb, np.uint8).reshape(-1, 3)
    opacity = np.frombuffer(alpha.ljust(len(colors), b"\xff"), np.uint8, len(colors))
    return np.column_stack([colors, opacity]).tobytes()


def entries(palette: bytes, at_least: int = 0) -> Array:
    """Return a palette as rows of RGBA, padded with black as viewers show a missing entry."""
    missing = max(0, at_least - len(palette) // 4)
    return np.frombuffer(palette + bytes(_OPAQUE_BLACK) * missing, np.uint8).reshape(-1, 4)


def channels(palette: bytes) -> int:
    """Return 4 if any of a palette's entries is transparent, and otherwise 3."""
    return 4 if palette[3::4].strip(b"\xff") else 3


def expand(indices: Array, palette: bytes) -> Array:
    """Return the colours of `indices` along a new last axis."""
    table = entries(palette, 1 << 8 * indices.itemsize)[:, : channels(palette)]
    return table[indices]


@dataclass(frozen=True)
class ExpandPalette(AddChannels):
    """Replaces each index with its colour, along a new last axis."""

    palette: bytes

    @classmethod
    def of(cls, palette: bytes, rank: int) -> "ExpandPalette":
        return cls(rank, channels(palette), palette)

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(dtype=np.dtype(np.uint8), palette=None, bits=None)

    def apply(self, values: Array, note: Note) -> Array:
        return expand(values, self.palette)


def fits(palette: bytes, ability: str | None) -> bool:
    """Tell whether a format with this `Abilities.palette` holds the palette exactly."""
    translucent = palette[3::4].replace(b"\xff", b"")
    return len(palette) <= 4 * 256 and (
        ability == "any"
        or (ability == "one transparent" and translucent in (b"", b"\0"))
        or (ability == "opaque" and not translucent)
    )
