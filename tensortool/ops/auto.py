"""The operator of `resize`, which gives each input the `Resize` that its kind calls for."""

import functools
from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple, Self

import numpy as np

from tensortool.core.arguments import entries
from tensortool.core.axes import MOST_CHANNELS, SLICES, looks_channels_last
from tensortool.core.coordinates import is_located
from tensortool.core.pipeline import Input, Step, result_of
from tensortool.core.resources import MakeRoom, Note, ignore
from tensortool.core.spec import ITS_MASK, ArraySpec
from tensortool.errors import DTypeError, OptionError
from tensortool.ops.operator import AxisOptions, Bound, Context
from tensortool.ops.resize import Resize
from tensortool.ops.sizes import Size, Target
from tensortool.ops.texture import Texture, texture_of
from tensortool.steps.color import ExpandPalette, for_blending
from tensortool.steps.values import Pixelwise, Pointwise

# No one keeps labels in these, since they change values.
_LOSSY_FORMATS = ("jpeg", "heic")


class Kind(Enum):
    LABELS = "labels"
    PICTURE = "picture"
    MEASUREMENTS = "measurements"


class AutoResize(NamedTuple):
    """The `Operator` that chooses what the user left open. `for_input` comes before `bind`."""

    # The size, and whatever else was asked for.
    resize: Resize
    # None leaves each of these to the input.
    labels: bool | None = None
    antialias: bool | None = None
    premultiply_alpha: bool | None = None
    # Whether a convention was named, and so only that library's result will do.
    is_exact: bool = False
    # Whether a palette's indices are wanted, and whether NaN is to be taken as a value.
    keeps_palette: bool = False
    keeps_nan: bool = False
    # What the values of one input showed, if they were looked at.
    texture: Texture | None = None

    @property
    def copies_values(self) -> bool:
        """It is given values as they are stored, and itself expands a palette that it blends."""
        return True

    @property
    def drafts(self) -> bool:
        """Whether a JPEG may be shrunk by its decoder, though that was not asked for."""
        return self._chooses_mode and not self.labels and self.antialias is not False

    def check(self) -> None:
        resize = self.resize
        if self.antialias is False and "lanczos" in entries(resize.mode):
            raise OptionError("mode lanczos is always antialiased", hint="use mode cubic")
        if self._chooses_mode:
            resize = resize._replace(mode="linear", palette=None)
        elif self.is_exact and not self.labels:
            resize = resize.in_default_mode()
        resize.check()

    def needs_values(self, spec: ArraySpec) -> bool:
        """Tell whether only its values can show whether an input holds labels."""
        # Many programs save a segmentation of a scan or a raster in floats.
        may_be_whole = spec.dtype.kind in "iu" or (
            spec.dtype.kind == "f" and is_located(spec.coordinates)
        )
        is_open = self._chooses_mode and self._says_labels(spec) is None
        return is_open and may_be_whole and spec.size > 0 and spec.shape != ()

    def for_input(self, input: Input, axes: AxisOptions, make_room: MakeRoom) -> tuple[Self, Input]:
        """Look at an input's values if need be. Use the operator and the input that come back."""
        if input.format in _LOSSY_FORMATS or not self.needs_values(spec := input.spec):
            return self, input
        from tensortool.execute.peek import peek

        selected = input.then(*axes.reading_steps(spec))
        blocks, input = peek(input, selected, make_room)
        # Steps that unpack values would hide that they are whole, and the rest only move them.
        stored = input.source.spec
        for step in input.steps:
            if not isinstance(step, Pointwise) or isinstance(step, Pixelwise):
                continue
            if step.describe(stored).dtype == stored.dtype:
                blocks = map(functools.partial(step.apply, note=ignore), blocks)
                stored = step.describe(stored)
        return self._replace(texture=texture_of(blocks, stored)), input

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        notes: list[str] = []
        is_bare = not any(spec.names or ())
        spec, axes = self.resize.choose_axes(self._named(spec, context), context, notes.append)
        is_guess = context.axis_options.axes is None and self.resize.axis_count is None
        if (
            is_bare
            and is_guess
            and (len(spec.shape), len(axes)) == (3, 1)
            and not context.is_command
        ):
            notes.append(
                "three unnamed axes are read as N,C,L, so only the last is resized; "
                "give a size for each axis, or --axes"
            )
        resize = self._chosen(spec, axes, context, notes.append)
        is_unmarked = ITS_MASK in spec.left_out and spec.nodata is None and not self.keeps_nan
        if is_unmarked and not resize.copies_values:
            raise OptionError(
                "its mask cannot be applied, so masked pixels would be blended in",
                hint="--nodata none takes them as data, and --mode nearest blends nothing",
            )
        if self._weights_alpha and spec.dtype.kind != "c":
            resize = _weighting_alpha(resize, spec, is_bare)
        resize.check()
        first = self._first_steps(spec, resize, notes.append)
        (start,) = result_of(first, (spec,))
        if len(start.shape) > len(spec.shape):
            context = context._replace(axis_options=context.axis_options._replace(axes=axes))
        bound = resize.bind(start, context)
        bound.spec, bound.steps, bound.notes = spec, first + bound.steps, [*notes, *bound.notes]
        bound.takes_drafts |= self.drafts and context.levels is None
        return bound

    def size_and_kind(self) -> tuple[Size, Hashable]:
        size, kind = self.resize.size_and_kind()
        return size, (kind, self[1:])

    @property
    def _chooses_mode(self) -> bool:
        return self.resize.is_mode_default and not self.is_exact

    @property
    def _is_pillow(self) -> bool:
        return self.resize.convention.name.startswith("pillow")

    @property
    def _weights_alpha(self) -> bool:
        """Whether alpha is applied unasked. Of the libraries, only Pillow does that."""
        return self.premultiply_alpha is None and (self._is_pillow or not self.is_exact)

    def _says_labels(self, spec: ArraySpec) -> bool | None:
        """Tell whether the options or the file say that it holds labels, or None if neither."""
        if self.labels is not None or self.resize.argmax is not None:
            return bool(self.labels)
        if self.premultiply_alpha:
            return False
        has_indices = self.keeps_palette and spec.palette is not None
        is_implied = self._chooses_mode and (has_indices or self.resize.palette is not None)
        return spec.is_labels or spec.dtype.kind == "b" or is_implied or None

    def _named(self, spec: ArraySpec, context: Context) -> ArraySpec:
        """Name the axes of a bare array that is plainly a picture."""
        rank, axes = len(spec.shape), context.axis_options.axes
        if any(spec.names or ()) or self.resize.convention_axes is not None:
            return spec
        if not looks_channels_last(spec.shape):
            # PyTorch would take three axes for a batch of signals, and resize only the last.
            is_open = self._chooses_mode and axes is None and self.resize.axis_count is None
            is_picture = rank == 3 and looks_channels_last(spec.shape[::-1])
            return spec._replace(names=tuple("CHW")) if is_open and is_picture else spec
        if axes is None:
            # A command makes the same guess, and says so.
            is_plane = self.resize.axis_count in (None, 2) and not context.is_command
        else:
            is_plane = set(axes) in ({-3, -2}, {rank - 3, rank - 2})
        return spec._replace(names=tuple("NHWC"[-rank:])) if is_plane else spec

    def _chosen(
        self, spec: ArraySpec, axes: tuple[int, ...], context: Context, note: Note
    ) -> Resize:
        """Return the resize with nothing left open."""
        resize = self.resize._replace(labels=bool(self._says_labels(spec)))
        if self.is_exact:
            return self._as_library(resize, spec)
        size = resize.size
        resize = resize._replace(
            is_mode_default=False,
            copies_unchanged=True,
            # Every filter then covers the input's extent, so a mask stays on its picture.
            recompute_scale_factor=resize.recompute_scale_factor
            or (size.has_factors and not size.placed_by),
            skips_nan=not self.keeps_nan,
            whole_pixels=True,
        )
        if self._chooses_mode:
            kind = self._kind(spec, axes, note)
            mode = self._mode(kind, spec, axes, context)
            resize = resize._replace(mode=mode, labels=kind is Kind.LABELS)
        return resize if self.antialias is False else resize.antialiased()

    def _as_library(self, resize: Resize, spec: ArraySpec) -> Resize:
        if not (resize.labels or (self._is_pillow and spec.palette is not None)):
            resize = resize.in_default_mode()
        if self.antialias is False:
            resize = resize._replace(antialias=False)
        return resize._replace(whole_pixels=self._is_pillow)

    def _kind(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Kind:
        if self._says_labels(spec):
            return Kind.LABELS
        match self.texture:
            case Texture.BLANK:
                return Kind.LABELS
            case Texture.REGIONS:
                note("the values look like labels, so none is blended; --no-labels blends them")
                return Kind.LABELS
            case Texture.PRINT if _is_image(spec, axes):
                note("black strokes on white are taken for a page; --labels keeps the two values")
                return Kind.PICTURE
            case Texture.PRINT:
                return Kind.LABELS
            case Texture.FEW_VALUES if _is_image(spec, axes) and _has_colors(spec, axes):
                return Kind.PICTURE
            case Texture.FEW_VALUES | Texture.SPECKLED if spec.dtype.kind != "f":
                raise DTypeError(
                    f"it is unclear whether the values are labels: they show {self.texture.value}",
                    hint="say which, with --labels or --no-labels",
                )
        is_picture = self.resize.argmax is None and _is_picture(spec, axes)
        return Kind.PICTURE if is_picture else Kind.MEASUREMENTS

    def _mode(
        self, kind: Kind, spec: ArraySpec, axes: tuple[int, ...], context: Context
    ) -> str | tuple[str, ...]:
        resize = self.resize
        is_plain = self.antialias is False or resize.align_corners
        if kind is Kind.PICTURE:
            return "cubic" if is_plain else "lanczos"
        if kind is Kind.LABELS or is_plain:
            return "linear"
        (start,) = result_of(resize.size.within(context).first_steps(spec, axes), (spec,))
        targets = resize.targets(start, axes, context, ignore)
        modes = tuple(map(_measuring_mode, [start.shape[axis] for axis in axes], targets))
        return modes if len(set(modes)) > 1 else modes[0]

    def _first_steps(self, spec: ArraySpec, resize: Resize, note: Note) -> tuple[Step, ...]:
        """Return the steps that turn what is stored into values that can be blended."""
        steps: tuple[Step, ...] = ()
        if spec.is_labels and self.labels is False:
            from tensortool.steps.labels import ForgetLabels

            steps = (ForgetLabels(),)
        if resize.copies_values:
            return steps
        if spec.palette is not None and not self.keeps_palette:
            if not self._chooses_mode and self.labels is None:
                note("the palette is expanded to colour; --labels takes its indices")
            steps += (ExpandPalette.of(spec.palette, len(spec.shape)),)
        return *steps, *for_blending(spec, ignore)


def _measuring_mode(length: int, target: Target) -> str:
    step = target.placement.step if target.placement else length / max(target.length, 1)
    return "average" if step > 1 else "linear"


def _weighting_alpha(resize: Resize, spec: ArraySpec, is_guessed: bool) -> Resize:
    """Weight colours by alpha, if they are blended and their last channel is surely that."""
    if spec.channels is not None or spec.palette is not None:
        may_have_alpha = spec.palette is not None or spec.axis_named("C") is not None
    elif is_guessed:
        # Two channels of a bare array may be a flow, and four of another type a raster's bands.
        has_four = spec.axis_named("C") == len(spec.shape) - 1 and spec.shape[-1] == MOST_CHANNELS
        may_have_alpha = spec.dtype == np.uint8 and has_four
    else:
        is_data = is_located(spec.coordinates) or spec.storage.flavor or spec.dtype.kind != "u"
        may_have_alpha = spec.axis_named("C") is not None and not is_data
    blends_colors = not resize.copies_values and resize.argmax is None
    return resize._replace(premultiply_alpha=blends_colors and may_have_alpha)


def _is_image(spec: ArraySpec, axes: tuple[int, ...]) -> bool:
    """Tell whether planes of whole numbers are resized, which have no coordinates and no holes."""
    is_plane = len(axes) == 2 or {spec.axis_named("H"), spec.axis_named("W")} >= set(axes)
    is_stack = spec.storage.flavor is not None or spec.axis_named(SLICES) is not None
    is_measured = is_stack or is_located(spec.coordinates) or spec.nodata is not None
    return spec.dtype.kind in "iu" and is_plane and not is_measured


def _has_colors(spec: ArraySpec, axes: tuple[int, ...]) -> bool:
    """Unnamed channels are taken to come just before the plane, as in PyTorch."""
    if spec.palette is not None or spec.color is not None:
        return True
    axis = spec.axis_named("C") if any(spec.names or ()) else min(axes) - 1
    return axis is not None and axis >= 0 and 3 <= spec.shape[axis] <= MOST_CHANNELS


def _is_picture(spec: ArraySpec, axes: tuple[int, ...]) -> bool:
    if not _is_image(spec, axes):
        return False
    # Grey frames are a stack of slices, unless they are timed or have a print resolution.
    is_stack = spec.axis_named("N") is not None and not (spec.durations or spec.coordinates)
    return _has_colors(spec, axes) or (spec.dtype == np.uint8 and not is_stack)
