"""Fitting an array to what an image format holds, refusing or noting whatever would be lost."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from tensortool.core.axes import MOST_CHANNELS
from tensortool.core.boxes import Shape
from tensortool.core.resources import Loss, Note, ignore
from tensortool.core.spec import LAB, OFFSET_LAB, PREMULTIPLIED, Array, ArraySpec
from tensortool.errors import FormatError, ShapeError
from tensortool.formats.format import Abilities, Holds, WriteOptions
from tensortool.formats.metadata import Exif, note_losses, with_tags
from tensortool.steps import color
from tensortool.steps.values import ChangeDepth, Pointwise, Recolor, is_measured, white

T = TypeVar("T")
UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)

_DEFAULT_DURATION = 100.0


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


def picture_shape(spec: ArraySpec) -> Shape:
    """Return the lengths of an array's frames, H, W and C."""
    return Arrangement.for_image(spec, ignore).forwards(spec.shape, 1)


def has_same_planes(result: ArraySpec, found: ArraySpec, is_picture: bool = False) -> bool:
    """Tell whether `found` is a result whose axes a format of stacks has put in its own order."""

    def outline(spec: ArraySpec) -> list[int]:
        if not (is_picture or named_plane(result)):
            return [n for n in spec.shape if n != 1]
        *frames, height, width, channels = picture_shape(spec)
        return [height, width, *sorted(n for n in (*frames, channels) if n != 1)]

    dtypes = (UINT8, result.dtype) if result.dtype.kind == "b" else (result.dtype,)
    return found.dtype in dtypes and outline(found) == outline(result)


class Fitting:
    """The `steps` that make an arranged array fit a format, and the `spec` that they give.

    All is decided from the spec, before any work. Only transparency waits for the values.
    """

    def __init__(
        self,
        spec: ArraySpec,
        arrangement: Arrangement,
        format_name: str,
        abilities: Abilities,
        options: WriteOptions,
        note: Note,
    ) -> None:
        arranged = spec.with_rulers_of(arrangement.axes)
        self.spec = arranged._replace(shape=arrangement.forwards(spec.shape, 1), names=None)
        self.arrangement = arrangement
        self.steps: list[Pointwise] = []
        self.expands_palette = False
        self._can, self._options, self._note = abilities, options, note
        self._name, self._held = format_name, abilities.holds
        frame_count = math.prod(self.spec.shape[:-3])
        if frame_count > 1:
            self._check_frames(frame_count, spec)
        self._fit_timing(frame_count)
        self._check_size()
        self._fit_palette()
        self._fit_color()
        self._fit_depth(spec)
        self._fit_dtype()
        self._fit_channels()
        options.note_idle_settings(self._name, abilities.settings, note)
        abilities.check(self.spec)
        self._fit_metadata()
        given = spec._replace(metadata=self.spec.metadata)
        note_losses(given, self._name, self._held, note, abilities.tables)
        self.spec = with_tags(self.spec, self._held)

    def pixels(self, values: Array, note: Note) -> Array:
        """Return the array, or a box of it with all its channels, as the format takes it."""
        pixels = self.arrangement.view(values)
        for step in self.steps:
            pixels = step.apply(pixels, note)
        return pixels

    def _add(self, step: Pointwise) -> None:
        self.steps.append(step)
        self.spec = step.describe(self.spec)._replace(channels=self.spec.channels)

    def _recolor(self, step: "type[_Fit]", channels: int) -> None:
        *others, given_channels = self.spec.shape
        self._add(step(len(others), channels, given_channels, self.spec, self._name))

    def _lose(self, text: str) -> None:
        self._note(Loss(text))

    def _check_frames(self, count: int, given: ArraySpec) -> None:
        if self._can.frames is None:
            raise FormatError(
                f"{self._name} holds one picture, but shape {given.shape} makes {count}",
                hint="write .tif or .npy, pick one with --frame, or name the axes with --layout",
            )
        # A bare stack is more likely a feature map than a film.
        may_animate = self._can.animates_any_stack or named_plane(given)
        if self._can.frames == "animation" and not may_animate:
            raise FormatError(
                f"shape {given.shape} is not one picture of 1 to 4 channels",
                hint="write .tif or .npy, or make it an animation with --layout, such as NHW",
            )

    def _fit_timing(self, count: int) -> None:
        durations = self.spec.durations
        if count == 1:
            durations = None
        elif self._can.frames != "animation":
            if durations:
                self._lose(f"{self._name} cannot hold the timing of frames, so it is dropped")
        elif not durations:
            self._note(f"the frames become an animation, at {_DEFAULT_DURATION:g} ms each")
            durations = (_DEFAULT_DURATION,) * count
        elif len(durations) != count:
            durations = (sum(durations) / count,) * count
        if durations != self.spec.durations:
            self.spec = self.spec._replace(durations=durations)

    def _check_size(self) -> None:
        side = max(self.spec.shape[-3:-1])
        if side > self._can.max_side:
            raise FormatError(
                f"{self._name} holds at most {self._can.max_side} pixels a side, not {side}",
                hint="write .tif or .npy",
            )

    def _fit_palette(self) -> None:
        colors, dtype = self.spec.palette, self.spec.dtype
        if colors is None:
            return
        are_indices = dtype in (UINT8, UINT16) and self.spec.shape[-1] == 1
        if are_indices and dtype == UINT8 and color.fits(colors, self._can.palette):
            return
        self.spec = self.spec._replace(palette=None, bits=None)
        cause = f"{self._name} cannot hold {'this' if self._can.palette else 'a'} palette"
        as_stored = self._options.palette == "keep" or self._options.dtype not in (None, "uint8")
        if as_stored or not are_indices or 3 not in self._can.channels:
            self._lose(f"{cause}, so it is dropped and the indices are kept")
            self._drop_profile()
        else:
            self._note(f"{cause}, so it is expanded to colour; --palette keep writes the indices")
            self.expands_palette = True
            self.spec = self.spec._replace(palette=colors)
            self._recolor(_ExpandIndices, color.channels(colors))

    def _fit_color(self) -> None:
        model = self.spec.color
        if model == OFFSET_LAB and LAB in self._can.colors and self.spec.dtype.kind == "u":
            # Few programs read the offset kind.
            self._add(_SignLab(len(self.spec.shape) - 1, self.spec.shape[-1]))
        if model is None or model in self._can.colors:
            return
        if model != PREMULTIPLIED:
            raise FormatError(
                f"{self._name} cannot hold {model}, and would show its channels as RGB",
                hint="write .tif or .npy",
            )
        self._note(f"{self._name} cannot hold premultiplied colours, so they are divided by alpha")
        self._recolor(_DivideByAlpha, self.spec.shape[-1])

    def _fit_depth(self, given: ArraySpec) -> None:
        """Scale a picture of 9 to 15 bits to a depth of the format, so that white stays white."""
        bits, dtypes = self.spec.bits, self._can.dtypes
        if bits is None:
            return
        depths = [*self._can.bits, *(n for n in (8, 16) if f"uint{n}" in dtypes)]
        if self.spec.dtype != UINT16 or not depths:
            self.spec = self.spec._replace(bits=None)
            return
        # A format that also holds floats is one for data, where a sensor's counts must stay.
        are_counts = self.spec.shape[-1] not in (3, 4) or is_measured(given)
        if are_counts and "float32" in dtypes and bits not in depths:
            self._lose(f"{bits}-bit counts are written unchanged, as 16-bit numbers")
            self.spec = self.spec._replace(bits=None)
            return
        depth = min((n for n in depths if n >= bits), default=max(depths))
        if depth != bits:
            say = self._note if depth > bits else self._lose
            say(f"{self._name} cannot hold {bits} bits, so the values are scaled to {depth}")
        self._add(ChangeDepth(white(UINT16, bits), depth))

    def _fit_dtype(self) -> None:
        if self.spec.dtype.kind == "b" and "uint8" in self._can.dtypes:
            self._add(_BlackAndWhite())
        dtype, dtypes = self.spec.dtype, self._can.dtypes
        is_wide = dtype.kind in "iu" and dtype.itemsize > 2 and self._options.dtype is None
        if is_wide and dtypes[0] == "uint8" and dtype not in dtypes:
            self._add(_AsBytes(self._name))
        dtype = self.spec.dtype
        is_deep = dtype == UINT16 and self.spec.bits in self._can.bits
        if is_deep or dtype in self._can.dtypes:
            return
        limits = f"0,{white(dtype)}" if dtype in (UINT8, UINT16) else "LO,HI"
        fixes = (
            f"round and clip with --dtype {self._can.dtypes[0]}, "
            f"scale with --normalize minmax or {limits}"
        )
        others = ".png, .tif or .npy" if dtype in (UINT8, UINT16) else ".tif or .npy"
        raise FormatError(
            f"{self._name} cannot hold {dtype}",
            hint=f"{fixes}, or write {others}" if dtype.kind in "biuf" else "write .npy",
        )

    def _fit_channels(self) -> None:
        channels, allowed = self.spec.shape[-1], self._can.channels
        if self.spec.color is not None:  # the codec knows how many such a model takes
            return
        if channels in (2, 4) and channels not in allowed and 4 not in allowed:
            channels -= 1
            self._recolor(_DropAlpha, channels)
        if channels in (1, 2) and channels not in allowed and channels + 2 in allowed:
            self._recolor(_GreyToColor, channels + 2)
            self._drop_profile()
        elif channels not in allowed:
            raise FormatError(
                f"{self._name} cannot hold {channels} channels",
                hint="write .tif or .npy, or name the axes with --layout",
            )

    def _fit_metadata(self) -> None:
        if (metadata := self.spec.metadata) is None:
            return
        if metadata.xmp and Holds.XMP in self._held:
            from tensortool.formats.xmp import with_true_sizes

            height, width = self.spec.shape[-3:-1]
            xmp = with_true_sizes(metadata.xmp, width, height, self._note)
            metadata = metadata._replace(xmp=xmp)
        if metadata.exif and Holds.EXIF not in self._held and Holds.TEXT in self._held:
            self._lose(f"{self._name} keeps only the date, camera, author and copyright of EXIF")
            text = Exif(metadata.exif).as_text() | dict(metadata.text)
            metadata = metadata._replace(exif=None, text=tuple(text.items()))
        self.spec = self.spec._replace(metadata=metadata)

    def _drop_profile(self) -> None:
        """A profile is for one colour model, so it cannot follow the pixels into another."""
        self._held &= ~Holds.ICC_PROFILE


@dataclass(frozen=True)
class _Fit(Recolor):
    """A change to pixels of the spec `given`, for the sake of a format."""

    given: ArraySpec
    format_name: str


class _ExpandIndices(_Fit):
    def describe(self, spec: ArraySpec) -> ArraySpec:
        return super().describe(spec)._replace(dtype=UINT8, palette=None)

    def apply(self, values: Array, note: Note) -> Array:
        return color.expand(values[..., 0], self.given.palette or b"")


class _SignLab(color.OffsetLab):
    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(color=LAB)


class _DivideByAlpha(_Fit):
    def apply(self, values: Array, note: Note) -> Array:
        weighted = values.astype(np.float64)
        weighted[..., :-1] *= white(values.dtype, self.given.bits)
        return color.Unpremultiply(self.axis, self.channels, values.dtype).apply(weighted, note)


class _BlackAndWhite(Pointwise):
    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=UINT8)

    def apply(self, values: Array, note: Note) -> Array:
        return values * np.uint8(255)


@dataclass(frozen=True)
class _AsBytes(Pointwise):
    """Stores wide integers, such as a model's labels, in 8 bits. Refuses any that would change."""

    format_name: str

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=UINT8)

    def apply(self, values: Array, note: Note) -> Array:
        narrow = values.astype(UINT8)
        if not np.array_equal(narrow, values):
            raise FormatError(
                f"{self.format_name} cannot hold {values.dtype} beyond 0 to 255",
                hint="write .tif or .npy, round and clip with --dtype, or scale with --normalize",
            )
        return narrow


class _DropAlpha(_Fit):
    """Refuses a picture that is not all opaque."""

    def apply(self, values: Array, note: Note) -> Array:
        cause = f"{self.format_name} cannot hold an alpha channel"
        if (values[..., -1] != white(values.dtype, self.given.bits)).any():
            raise FormatError(
                f"{cause}, and this picture has transparency", hint="write .png, .webp or .tif"
            )
        note(f"{cause}; it was all opaque, and is dropped")
        return values[..., :-1]


class _GreyToColor(_Fit):
    def apply(self, values: Array, note: Note) -> Array:
        return values[..., [0, 0, 0, 1][: self.channels]]
