"""The operator of `prepare`: colour, resize, crop, padding, scaling and layout, in that order."""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self, SupportsIndex

import numpy as np

from tensortool.core import arguments
from tensortool.core.arguments import Sizes
from tensortool.core.axes import MOST_CHANNELS, Names, parse_names
from tensortool.core.boxes import Shape, box_shape
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType, holds
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.operator import AxisOptions, Bound, Context
from tensortool.ops.resize import TORCH, Resize
from tensortool.ops.size_rules import Ruled
from tensortool.ops.sizes import SIZE_KEYWORDS, Lengths, Size, Targets
from tensortool.steps.color import alpha_axis
from tensortool.steps.model import (
    CHANNELS,
    FLOAT32,
    AddChannel,
    Pad,
    Standardize,
    centre_box,
    choosing_steps,
    lone_axis_steps,
    mixing_steps,
    only_for,
    own_order,
)
from tensortool.steps.shape import Slice, Stretch, Transpose
from tensortool.steps.values import ChangeDepth, conversion, white

PerChannel = float | Sequence[float]

PLANE = ("H", "W")
_PLANE_AXES = AxisOptions(axes=PLANE)


class BatchError(ShapeError):
    """Results that cannot be stacked. It is the fault of the options, not of one file."""


class Prepare(NamedTuple):
    """The `Operator` that makes a model's input. `of` takes the options of `prepare`."""

    resize: Resize | None = None
    # None for a mask.
    color: str | None = "rgb"
    crop: tuple[int, ...] | None = None
    crop_rounding: str = "even"
    pad: tuple[int, ...] | None = None
    fill: tuple[float, ...] | Literal["mean"] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    # None keeps the input's.
    dtype: DType | None = FLOAT32
    layout: Names | None = None
    resize_in_float: bool = False
    pad_at: str | None = None
    pad_to_multiple: int | None = None
    # Whose config the options came from, so that a picture which it treats otherwise gets a note.
    library: str | None = None

    @classmethod
    def of(
        cls,
        color: str | None = None,
        crop: Sizes | None = None,
        crop_rounding: str | None = None,
        pad: Sizes | None = None,
        pad_at: str | None = None,
        pad_to_multiple: SupportsIndex | None = None,
        fill: PerChannel | Literal["mean"] | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        dtype: Any = None,
        output_layout: str | Sequence[str] | None = None,
        labels: bool = False,
        resize_in_float: bool = False,
        library: str | None = None,
        **resizing: Any,
    ) -> "Prepare":
        if labels and any(option is not None for option in (color, mean, std)):
            raise OptionError("labels have no colour, mean or deviation", hint="leave those out")
        layout = parse_names(output_layout) if isinstance(output_layout, str) else output_layout
        return cls(
            resize_of(labels=labels, **resizing),
            None if labels else color or "rgb",
            _sizes(crop, "the crop"),
            crop_rounding or "even",
            _sizes(pad, "the padded size"),
            "mean" if isinstance(fill, str) and fill == "mean" else _reals(fill, "the fill"),
            _reals(mean, "a mean"),
            _reals(std, "a deviation"),
            arguments.optional_dtype(FLOAT32 if dtype is None and not labels else dtype),
            tuple(layout or ()) or None,
            bool(resize_in_float),
            pad_at,
            arguments.optional_integer(pad_to_multiple, "the multiple to pad to"),
            library,
        )

    @property
    def copies_values(self) -> bool:
        return self.color is None

    def for_rows(self) -> Self:
        """Return the operator for one row of a batch, whose layout may begin with N."""
        return (
            self._replace(layout=self.layout[1:]) if self.layout and self.layout[0] == "N" else self
        )

    def check(self) -> None:
        if self.resize is not None:
            if self.resize.axis_count not in (None, 2):
                raise OptionError("a picture is resized along two axes, its height and width")
            self.resize.check()
        if self.color not in (None, *CHANNELS):
            raise OptionError(f"there is no colour {self.color!r}", hint="use rgb, bgr or gray")
        if self.crop_rounding not in ("even", "down", "zero"):
            raise OptionError(
                f"a crop is rounded to even, down or zero, not {self.crop_rounding!r}"
            )
        if self.resize_in_float and self.copies_values:
            raise OptionError("labels cannot be resized in float", hint="leave that option out")
        self._check_per_channel()
        self._check_border()

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        if (names := picture_names(spec)) != spec.names:
            spec = spec._replace(names=names)
        arguments.check_not_empty(spec.shape, range(len(names)))
        notes: list[str] = []
        self._note_losses(spec, notes.append)
        axes, targets = _axes(spec, PLANE), Targets()
        draft, first, start, takes_drafts = None, tuple[Step, ...](), spec, False
        if self.resize is not None:
            plane = ArraySpec(tuple([spec.shape[axis] for axis in axes]), spec.dtype, PLANE)
            in_plane = Context(_PLANE_AXES, reference=context.reference)
            targets = self.resize.targets(plane, (0, 1), in_plane, notes.append)
            if takes_drafts := context.may_draft and self.resize.takes_drafts(spec, context):
                draft, first, start, targets = self.resize.from_draft(spec, axes, targets, context)
        steps = first + self._steps(start, targets, notes.append)
        is_plain = not (first or self.copies_values)
        bound = Bound(spec, steps, axes, notes, draft, takes_drafts, framing=self._framed)
        if self.resize and is_plain and isinstance(self.resize.mode, str):
            bound.convention = self.resize.convention
        return bound

    def size_and_kind(self) -> tuple[Size | None, Hashable]:
        # Only its lengths tell whether Donut's processor resizes twice.
        if self.resize is None or getattr(self.resize.size, "name", None) == "donut":
            return None, None
        size, kind = self.resize.size_and_kind()
        return size, (kind, self[1:])

    def _steps(self, spec: ArraySpec, targets: Targets, note: Note) -> tuple[Step, ...]:
        steps, top = self._color_steps(spec), white(spec.dtype, spec.bits)
        if self.resize_in_float:
            steps += conversion(spec.dtype, FLOAT32)
        (spec,) = result_of(steps, (spec,))
        plane = _axes(spec, PLANE)
        for each in filter(None, (targets, self._second_targets(targets))):
            assert self.resize is not None
            resizing = self.resize.steps(spec, plane, each, note)
            if spec.bits and spec.dtype.kind == "u":
                resizing += (ChangeDepth(top, spec.bits),)  # to saturate, as a whole type does
            steps, (spec,) = steps + resizing, result_of(resizing, (spec,))
        return steps

    def _framed(self, resizing: Bound) -> Bound:
        """Crop what is resized, and add all later steps."""
        steps, (spec,) = resizing.steps, resizing.results
        if self.crop is not None:
            sizes = dict(zip(_axes(spec, PLANE), self.crop, strict=True))
            if isinstance(self.fill, tuple):
                sizes = {axis: min(size, spec.shape[axis]) for axis, size in sizes.items()}
            box = centre_box(spec.shape, sizes, self.crop_rounding != "even")
            # A draft is read whole, and its first step says where its samples lie.
            own = next((at + 1 for at, step in enumerate(steps) if type(step) is Stretch), 0)
            steps = steps[:own] + only_for(box, steps[own:])
            spec = spec._replace(shape=box_shape(box))
        if self.copies_values and self.dtype is not None and self.dtype != spec.dtype:
            from tensortool.steps.labels import CheckLabels

            # Before the border, whose fill may need the new type.
            steps += (CheckLabels.of(spec, self.dtype),)
            steps += conversion(spec.dtype, self.dtype, spec.nodata)
            spec = spec._replace(dtype=self.dtype)
        top = white(resizing.spec.dtype, resizing.spec.bits)
        steps += _finishing_steps(self, spec.shape, spec.dtype, spec.names, top)
        return replace(resizing, steps=steps, framing=None, _results=None)

    def _second_targets(self, targets: Targets) -> Targets:
        size = self.resize and self.resize.size
        return size.second_targets(targets) if isinstance(size, Ruled) else ()

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "f"

    def border(self, spec: ArraySpec, fill: tuple[float, ...]) -> tuple[Step, ...]:
        """Return the steps that fill a crop beyond its picture, and then pad that."""
        steps, axes = list[Step](), _axes(spec, PLANE)
        lengths = tuple([spec.shape[axis] for axis in axes])
        if self.crop and self.crop != lengths:
            sizes, odd = dict(zip(axes, self.crop, strict=True)), self.crop_rounding == "down"
            steps.append(Pad.around(spec, sizes, fill, lambda spare: (spare + odd) // 2))
            (spec,), lengths = result_of(steps, (spec,)), self.crop
        if self.pad or self.pad_to_multiple:
            multiple, centres = self.pad_to_multiple or 1, self.pad_at != "top-left"
            sizes = {at: n + -n % multiple for at, n in zip(axes, self.pad or lengths, strict=True)}
            steps.append(Pad.around(spec, sizes, fill, lambda spare: spare // 2 if centres else 0))
        return tuple(steps)

    def _note_losses(self, spec: ArraySpec, note: Note) -> None:
        """Say where the options lose something of this picture, or seem meant for another."""
        if self.color is None:
            return
        is_scaled = self.is_float or _narrows(white(spec.dtype, spec.bits), self.dtype)
        if not (self.dtype is None or is_scaled or np.can_cast(spec.dtype, self.dtype)):
            note(f"{spec.dtype} values are clipped to {self.dtype}, and not scaled")
        if self.mean and max(self.mean) > 1 and spec.dtype.kind == "u":
            note(
                "the mean is above 1, but is subtracted from values scaled to 0..1; "
                f"divide --mean and --std by {white(spec.dtype, spec.bits)}"
            )
        if self.is_float and spec.nodata is not None and not math.isnan(spec.nodata):
            note(f"the no-data value, {spec.nodata:g}, is scaled like any other")
        last = spec.channels[-1] if spec.channels and len(spec.channels) in (2, 4) else None
        if last and last.role != "alpha" and spec.color is None:
            note("the last channel is dropped, though the file does not call it alpha")
        if self.library and white(spec.dtype, spec.bits) != 255:
            note(
                f"a config of {self.library} is for 8-bit pictures; "
                f"here {white(spec.dtype, spec.bits)} is taken for white, in place of 255"
            )
        if self.library == "transformers" and alpha_axis(spec) is not None:
            note(
                "alpha is dropped, as when transformers opens a file; "
                "given a Pillow image, do_convert_rgb would lay it on white"
            )

    def _check_border(self) -> None:
        arguments.check_at_least(self.pad_to_multiple, 1, "the multiple to pad to")
        if self.pad_at not in (None, "center", "top-left"):
            raise OptionError(f"a picture is padded at center or top-left, not {self.pad_at!r}")
        if self.pad is None and self.pad_to_multiple is None:
            hint = "give --pad or --pad-to-multiple too"
            if self.fill is not None and self.crop is None:
                raise OptionError("there is a fill, but nothing to fill", hint)
            if self.pad_at is not None:
                raise OptionError("--pad-at places a picture in a border, but there is none", hint)
        if self.fill == "mean":
            if self.mean is None:
                raise OptionError("--fill mean needs --mean", hint="or give the fill as a number")
        elif self.copies_values and self.fill and self.dtype is not None:
            _check_fill_label(self.fill[0], self.dtype)

    def _check_per_channel(self) -> None:
        count = CHANNELS.get(self.color or "gray")
        for name, values in {"fill": self.fill, "mean": self.mean, "std": self.std}.items():
            if isinstance(values, tuple) and len(values) not in (1, count):
                raise OptionError(
                    f"--{name} has {len(values)} values, but the result has "
                    + ("one channel" if count == 1 else f"{count} channels"),
                    hint="give one value" + ("" if count == 1 else f", or {count}: one for each"),
                )
        if not all(map(math.isfinite, (*(self.mean or ()), *(self.std or ())))):
            raise OptionError("means and deviations must be finite")
        if self.std is not None and not all(map(np.float32, self.std)):
            raise OptionError(
                "a deviation of 0 cannot be divided by",
                hint="give --std 1 for a channel that is not to be divided",
            )
        if (self.mean or self.std) and not self.is_float:
            raise OptionError(
                f"a mean and a deviation need a float type, not {self.dtype}",
                hint="give --dtype float32, or leave them out",
            )

    def _color_steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        """Give a picture the channels to resize, and a mask none."""
        if self.color is None:
            from tensortool.steps.labels import whole_labels

            return *_dropping_channel(spec), *whole_labels(spec, self.dtype)
        if spec.palette is not None:
            raise OptionError("a palette's indices are no colours", hint="--labels keeps them")
        if spec.dtype.kind != "f" and spec.dtype.char not in "BH":
            raise DTypeError(
                f"a picture is uint8, uint16 or a float, not {spec.dtype}",
                hint="convert it first, or give --labels if it is a mask",
            )
        if (axis := spec.axis_named("C")) is None:
            return (AddChannel(len(spec.shape), 1),)
        return mixing_steps(spec, axis, self.color)


@functools.lru_cache(maxsize=256)
def _finishing_steps(
    options: Prepare, shape: Shape, dtype: DType, names: Names | None, top: int
) -> tuple[Step, ...]:
    """Return the steps after the crop. Cached, since there pictures of all sizes are alike."""
    spec, steps = ArraySpec(shape, dtype, names), list[Step]()

    def add(*more: Step) -> ArraySpec:
        steps.extend(more)
        return result_of(more, (spec,))[0]

    if options.color is not None:
        spec = add(*choosing_steps(spec, _axes(spec, "C")[0], options.color))
    # The layout is a view, which the first step that copies then makes real at no extra cost.
    layout = options.layout or _channels_first(spec)
    spec = add(Transpose.to_layout(own_order(layout, spec), spec))
    if options.fill != "mean":
        spec = add(*options.border(spec, options.fill or (0,)))
    if options.color is not None and options.is_float:
        (axis,) = _axes(spec, "C")
        spec = add(Standardize(axis, spec.shape[axis], options.mean, options.std, top))
    elif options.color is not None and _narrows(top, options.dtype):
        spec = add(ChangeDepth(top, 8))
    if options.fill == "mean":
        spec = add(*options.border(spec, (0,)))
    spec = add(*lone_axis_steps(layout, spec))
    return *steps, *conversion(spec.dtype, spec.dtype if options.dtype is None else options.dtype)


def _narrows(top: int, dtype: DType | None) -> bool:
    """Tell whether a picture of over 8 bits, whose white is `top`, is to have 8."""
    return top > 255 and dtype == np.uint8


def _check_fill_label(fill: float, dtype: DType) -> None:
    if not holds(dtype, fill) or (fill % 1 == 0 and dtype.type(fill).item() != fill):
        raise OptionError(
            f"the fill, {fill:g}, cannot be kept in {dtype}",
            hint="choose another, or a --dtype that holds it",
        )


def picture_names(spec: ArraySpec) -> Names:
    """Return the names of a picture's axes. A bare array's channels are last, or else first."""
    shape, names = spec.shape, spec.names or ()
    if "H" in names and "W" in names and None not in names:
        return names
    if not any(names):
        if len(shape) == 2:
            return PLANE
        if len(shape) in (3, 4) and (shape[-1] <= MOST_CHANNELS) != (shape[-3] <= MOST_CHANNELS):
            return tuple("NHWC" if shape[-1] <= MOST_CHANNELS else "NCHW")[-len(shape) :]
    raise ShapeError(
        f"it is not clear which axes of shape {shape} are the height, width and channels",
        hint="name every axis with --layout, such as HWC",
    )


def check_same_row(row: ArraySpec, first: ArraySpec) -> None:
    """Refuse a result that cannot join a batch of results like the first."""
    if row.shape != first.shape:
        raise BatchError(
            f"its result has shape {row.shape}, but the batch's first has {first.shape}",
            hint="give --frame 0 to take one frame of each file"
            if len(row.shape) != len(first.shape)
            else "make them equal with --crop, --pad or --size",
        )
    if row.dtype != first.dtype:
        raise BatchError(
            f"its result is {row.dtype}, but the batch's first is {first.dtype}",
            hint="make them equal with --dtype",
        )


def _axes(spec: ArraySpec, names: Sequence[str]) -> tuple[int, ...]:
    return tuple(map((spec.names or ()).index, names))


def _dropping_channel(spec: ArraySpec) -> tuple[Step, ...]:
    """Return the step that drops a mask's single channel, if it has that axis."""
    axis = spec.axis_named("C")
    if axis is None:
        return ()
    if spec.shape[axis] != 1:
        raise ShapeError(
            f"a mask has one channel of labels, not {spec.shape[axis]}",
            hint="choose one with --slice C=0",
        )
    return (Slice.of([(axis, 0)], spec),)


def _channels_first(spec: ArraySpec) -> Names:
    """Return the default layout: C, H and W, after any frames."""
    order = {"C": 1, "H": 2, "W": 3}
    return tuple(sorted(spec.names or (), key=lambda name: order.get(str(name), 0)))


def _sizes(value: Sizes | None, what: str) -> tuple[int, ...] | None:
    if value is None:
        return None
    sizes = arguments.entries(arguments.per_axis(value, arguments.integer, what), 2)
    if len(sizes) != 2:
        raise OptionError(f"{what} is a height and a width, or one number for both, not {sizes}")
    arguments.check_at_least(sizes, 1, what)
    return sizes


def _reals(value: PerChannel | None, what: str) -> tuple[float, ...] | None:
    if value is None:
        return None
    return arguments.entries(arguments.per_axis(value, arguments.real, what))


def resize_of(
    mode: str | None = None,
    antialias: bool | None = None,
    size_rule: str | None = None,
    **options: Any,
) -> Resize | None:
    """Return `Resize.of` with the defaults of `prepare`, or None if no size is given."""
    if size_rule is not None:
        sizes = {name: options.pop(name, None) for name in SIZE_KEYWORDS}
        options["other_size"] = Ruled.of(size_rule, sizes)
    if all(options[name] is None for name in options.keys() & SIZE_KEYWORDS):
        # The mode and the convention must exist even so.
        Resize.of(other_size=Lengths(None), mode=mode, convention=options.get("convention", TORCH))
        return None
    resize = Resize.of(mode=mode, antialias=bool(antialias), **options)
    if resize.convention.mode is not None:  # the attributes of an ONNX node say it all
        return resize
    resize = resize._replace(mode=mode or "bilinear")
    return resize.antialiased() if antialias is None else resize
