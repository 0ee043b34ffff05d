"""The operator of `interpolate` and `upsample`."""

import contextlib
import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np

from tensortool.core import arguments
from tensortool.core.arguments import PerAxis, Sizes, entries
from tensortool.core.axes import Axis, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement, is_located
from tensortool.core.pipeline import Draft, Step, result_of
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import ArraySpec, DType, nodata_of
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops.modes import MODES, known_mode
from tensortool.ops.operator import Bound, Context, transformed_axes
from tensortool.ops.sizes import Size, Target, Targets, one_size
from tensortool.plan.conventions import convention_named
from tensortool.plan.passes import Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis, filters_for
from tensortool.steps.values import conversion

TORCH = convention_named("torch")

# From the filter that changes values least to that which changes them most.
_FILTERS = ("nearest-exact", "nearest", "area", "average", "linear", "cubic", "lanczos")
# Those with negative weights.
_RINGING = ("cubic", "lanczos")


class Resize(NamedTuple):
    """The `Operator` that resizes. `of` takes the options that `interpolate` describes."""

    size: Size
    # One for every axis, or one for each.
    mode: PerAxis[str]
    align_corners: bool | None
    recompute_scale_factor: bool
    antialias: bool
    convention: Convention
    premultiply_alpha: bool
    # The type that the result will be given, whose precision the work must have.
    dtype: DType | None
    labels: bool
    argmax: Axis | None
    # The value where placed samples lie beyond the input.
    fill: float | None
    is_mode_default: bool
    # The colours that the resulting labels are given.
    palette: bytes | None = None
    # Whether an axis whose samples stay where they are is copied. PyTorch filters it even so.
    copies_unchanged: bool = False
    # Whether NaN is a hole in floats that declare none.
    skips_nan: bool = False
    # Whether a pixel is one label, even as a colour or a float, and 8-bit colours stay 8-bit when
    # they are weighted by alpha.
    whole_pixels: bool = False

    @classmethod
    def of(
        cls,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str | Sequence[str] | None = None,
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
        convention: str | Convention = TORCH,
        short_side: SupportsIndex | None = None,
        long_side: SupportsIndex | None = None,
        other_size: Size | None = None,
        premultiply_alpha: bool = False,
        dtype: Any = None,
        labels: bool = False,
        argmax: SupportsIndex | str | None = None,
        fill: float | None = None,
        fit: Sizes | None = None,
        shrink_only: bool | None = None,
        multiple_of: SupportsIndex | None = None,
        max_pixels: SupportsIndex | None = None,
        min_pixels: SupportsIndex | None = None,
    ) -> "Resize":
        """With no mode, take that of the convention, or else a nearest one."""
        if not (mode is None or (isinstance(mode, str) and mode in MODES)):
            mode = arguments.per_axis(mode, known_mode, "mode")
        if isinstance(convention, str):
            convention = convention_named(convention)
        elif not isinstance(convention, Convention):
            raise OptionTypeError(f"a convention is a name or an Onnx object, not {convention!r}")
        mode = mode or convention.mode
        # PyTorch's nearest picks up to half a sample early, which moves labels off their picture.
        nearest = "nearest-exact" if labels and convention is TORCH else "nearest"
        return cls(
            one_size(
                size,
                scale_factor,
                short_side,
                long_side,
                other_size,
                fit,
                shrink_only,
                multiple_of,
                max_pixels,
                min_pixels,
            ),
            mode or nearest,
            None if align_corners is None else bool(align_corners),
            bool(recompute_scale_factor),
            bool(antialias) or convention.antialias,
            convention,
            bool(premultiply_alpha),
            None if dtype is None else arguments.optional_dtype(dtype),
            bool(labels),
            None if argmax is None else arguments.axis(argmax),
            None if fill is None else arguments.real(fill, "the fill value"),
            mode is None,
        )

    @property
    def filters(self) -> tuple[Filter, ...]:
        """The filter of each mode."""
        return _filters(self.mode, self.align_corners, self.antialias)

    @property
    def filter(self) -> Filter:
        """The filter or, of several, the one that changes values most."""
        filters = _filters(self.mode, self.align_corners, self.antialias)
        if len(filters) == 1:
            return filters[0]
        return max(filters, key=lambda how: _FILTERS.index(how.mode))

    @property
    def axis_count(self) -> int | None:
        """The number of axes that the size or the mode calls for, if either says."""
        return self.size.axis_count or self._mode_count

    def antialiased(self) -> Self:
        """Return the resize with antialiasing, if it blends and its convention can do that."""
        wider = self._replace(antialias=True)
        with contextlib.suppress(OptionError):
            self.convention.check(wider.filter)
            return wider if self.convention.blends(self.filter) else self
        return self

    def in_default_mode(self) -> Self:
        """Where no mode was named, return the resize with the library's own default filter."""
        if not self.is_mode_default:
            return self
        mode, _, antialias = self.convention.default_filter
        return self._replace(
            mode=mode, antialias=antialias or self.antialias, is_mode_default=False
        )

    @property
    def convention_axes(self) -> tuple[int, ...] | None:
        """The axes that the convention itself chooses, as the attributes of an ONNX node do."""
        return self.convention.own_axes(self.axis_count)

    @property
    def copies_values(self) -> bool:
        return self.labels or not self.convention.blends(self.filter)

    def check(self) -> None:
        self._check_size()
        if (named := self._mode_count) and self.size.axis_count not in (None, named):
            raise OptionError(
                f"mode {self._mode_name} resizes {named} axes, not {self.axis_count}",
                hint="give a size for each of them, or one mode such as linear",
            )
        for how in self.filters:
            self.convention.check(how)
        if self.labels and self.filter.mode in _RINGING:
            raise OptionError(
                f"labels cannot be resized with mode {self._mode_name}, which has negative weights",
                hint="use a linear mode, area or average",
            )
        if self.labels and self.premultiply_alpha:
            raise OptionError("labels are not blended, so they cannot be premultiplied by alpha")
        if self.argmax is not None and (self.labels or self.premultiply_alpha):
            raise OptionError(
                "argmax takes scores, which are neither labels nor colours with alpha",
                hint="leave out --labels and --premultiply-alpha",
            )
        if self.palette is not None and self.argmax is None and not self.copies_values:
            raise OptionError(
                f"--palette-from colours labels, which mode {self._mode_name} would blend",
                hint="add --labels, or --argmax for class scores",
            )

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        notes: list[str] = []
        spec, axes = self.choose_axes(spec, context, notes.append)
        first, start, draft = self.size.within(context).first_steps(spec, axes), spec, None
        if first:
            (start,) = result_of(first, (spec,))
        targets = self.targets(start, axes, context, notes.append)
        resize = self._obeying(spec, notes.append) if spec.coordinates or spec.is_labels else self
        if spec.names or spec.palette:
            resize._note_losses(spec, axes, targets, context, notes.append)
        takes_drafts = context.may_draft and not first and self.takes_drafts(spec, context)
        if takes_drafts:
            draft, first, start, targets = self.from_draft(spec, axes, targets, context)
        steps = first + resize.steps(start, axes, targets, notes.append)
        is_plain = not (first or self.size.placed_by or resize.labels) and self.argmax is None
        convention = self.convention if is_plain and isinstance(resize.mode, str) else None
        return Bound(spec, steps, axes, notes, draft, takes_drafts, convention=convention)

    def size_and_kind(self) -> tuple[Size, Hashable]:
        """Return the size, and all that binding depends on but for the lengths in that."""
        return self.size, (self.size.kind, self[1:])

    def choose_axes(
        self, spec: ArraySpec, context: Context, note: Note
    ) -> tuple[ArraySpec, tuple[int, ...]]:
        """Return the spec, with any names that were guessed, and the axes to resize."""
        count = self.axis_count
        own = self.convention.own_axes(count)
        given = context.axis_options.axes or own
        if given is None:
            given, count = self.size.within(context).default_axes(spec, count)
        elif own and given == own == tuple(range(len(spec.shape))) and len(own) == count:
            return spec, own  # however many there are: the plan refuses to change more than three
        count_at_rank_3 = 2 if self.mode == "lanczos" else 1
        return transformed_axes(spec, given, count, count_at_rank_3, context.is_command, note)

    def targets(
        self, spec: ArraySpec, axes: tuple[int, ...], context: Context, note: Note
    ) -> Targets:
        """Ask the size what each axis is to become, and refuse what cannot be made."""
        arguments.check_not_empty(spec.shape, axes)
        rounds_itself = self.size.has_factors and not self.convention.rounds_down
        targets = self.size.within(context).targets(spec, axes, ignore if rounds_itself else note)
        for position, (length, factor, *_) in enumerate(targets):
            if 1 <= length <= arguments.MOST_ELEMENTS:
                continue
            arguments.check_addressable([length])
            if length < self._least_length:
                axis = axes[position]
                cause = "the size" if factor is None else f"scale factor {factor}"
                raise ShapeError(
                    f"{cause} leaves nothing of axis {axis}, which has length {spec.shape[axis]}"
                )
        if not (self.size.placed_by and self.size.has_factors):
            return targets
        if self.recompute_scale_factor:
            return tuple([Target(target.length, is_kept=target.is_kept) for target in targets])
        if "area" not in entries(self.mode):
            return targets
        from tensortool.ops.grids import area_targets

        return area_targets(spec, axes, targets, self.mode, note)

    def takes_drafts(self, spec: ArraySpec, context: Context) -> bool:
        """Tell whether a draft can stand in. One of labels that are not declared may be blended."""
        is_placed = self.size.placed_by and (context.levels is None or context.frame is not None)
        return not ((self.labels and not spec.is_labels) or self.argmax is not None or is_placed)

    def from_draft(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets, context: Context
    ) -> tuple[Draft | None, tuple[Step, ...], ArraySpec, Targets]:
        """Choose a draft. Return it with its first steps, their result, and the targets on that."""
        from tensortool.ops.drafts import from_draft

        can_place = self._is_torch and not (self.align_corners or "area" in entries(self.mode))
        by_axis = dict(zip(axes, targets, strict=True))
        return from_draft(spec, by_axis, context.levels, can_place, not self.recompute_scale_factor)

    def steps(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets, note: Note
    ) -> tuple[Step, ...]:
        """Return the steps that take these axes of an input to their targets."""
        if targets[0].placement is None:
            return self._steps(spec, axes, targets)
        from tensortool.ops import grids

        by_axis = dict(zip(axes, targets, strict=True))
        cutting = grids.cutting_steps(spec, by_axis)
        (spec,) = result_of(cutting, (spec,))
        convention = grids.placing(axes, targets, self.size.has_factors)
        steps = self._replace(convention=convention)._steps(spec, axes, targets)
        result = result_of(steps, (spec,))[0]
        dropped = (
            None if self.argmax is None else find_axis(self.argmax, len(spec.shape), spec.names)
        )
        finishing = grids.finishing_steps(spec, result, by_axis, dropped, self.fill, note)
        return *cutting, *steps, *finishing

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        """Plan the resize of plain values, with none of the steps around it."""
        targets = self.targets(ArraySpec(shape, dtype), axes, Context(), ignore)
        return self._plan(shape, axes, targets, dtype)

    def _obeying(self, spec: ArraySpec, note: Note) -> Self:
        """Return the resize that keeps to what a file declares: its labels, and where they lie."""
        if self.copies_values:
            is_shifted = self.mode == "nearest" and self._is_torch
            is_free = self.is_mode_default or self.size.placed_by
            if is_shifted and is_free and (spec.is_labels or is_located(spec.coordinates)):
                return self._replace(mode="nearest-exact")
        elif spec.is_labels and self.argmax is None:
            voting = self._replace(labels=True, premultiply_alpha=False)
            if self.filter.mode not in _RINGING:
                return voting
            note(f"it holds labels, so they are voted on with mode linear, not {self._mode_name}")
            modes = ["linear" if how.mode in _RINGING else how.mode for how in self.filters]
            is_wide = self.antialias or (self.filter.mode == "lanczos" and self._is_torch)
            mode = modes[0] if isinstance(self.mode, str) else tuple(modes)
            return voting._replace(mode=mode, antialias=is_wide)
        return self

    def _check_size(self) -> None:
        size = self.size
        size.check(self._least_length)
        if self.fill is not None and (size.has_factors or not size.placed_by):
            raise OptionError(
                "--fill is for where a grid reaches beyond the input", hint="give --like, or --undo"
            )
        if self.recompute_scale_factor:
            if not size.has_factors:
                raise OptionError("the scale factor cannot be recomputed when a size is given")
        elif size.placed_by and (self.align_corners or not self._is_torch):
            other = "aligned corners" if self.align_corners else "another convention"
            raise OptionError(
                f"{size.placed_by} says where the samples lie, and so would {other}",
                hint="add --recompute-scale-factor to take only the size from the spacing"
                if size.has_factors
                else "leave that option out; --size-from takes only the size of a file",
            )

    @property
    def _mode_count(self) -> int | None:
        return MODES[self.mode][1] if isinstance(self.mode, str) else len(self.mode)

    @property
    def _mode_name(self) -> str:
        return ",".join(entries(self.mode))

    @property
    def _is_torch(self) -> bool:
        # A worker process has a copy of the convention.
        return type(self.convention) is type(TORCH)

    @property
    def _least_length(self) -> int:
        # PyTorch's area mode is an adaptive pool, which may be empty.
        return 0 if self.mode == "area" and self._is_torch else 1

    def _note_losses(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets, context: Context, note: Note
    ) -> None:
        """Say where the options harm a picture: its palette, its detail or its edges."""
        # Python says this of every operator, with advice of its own.
        if context.is_command and spec.palette is not None and not self.copies_values:
            note("the palette's indices are blended as numbers; --labels keeps them apart")
        if self.size.placed_by:
            return
        channels = spec.axis_named("C")
        if self.is_mode_default and self.mode == "nearest" and not (self.labels or spec.palette):
            has_colors = channels is not None and spec.shape[channels] in (3, 4)
            is_grey = spec.names == ("H", "W") and spec.dtype == "u1" and not spec.storage.flavor
            shrinks = any(to.length < spec.shape[a] for a, to in zip(axes, targets, strict=True))
            if (usual := self.convention.default_filter.mode) != self.mode:
                note(
                    f"the default mode is nearest, though that of {self.convention.name} is "
                    f"{usual}; give --mode, or use resize"
                )
            elif shrinks and (has_colors or is_grey) and spec.dtype.kind == "u":
                note(
                    "the default mode, nearest, skips pixels when it shrinks a picture; "
                    "resize uses them all"
                )
        if channels is None or _alpha_marks_holes(spec):
            return
        if self.convention.alpha_note and not (self.copies_values or self.premultiply_alpha):
            from tensortool.steps.color import alpha_axis

            if alpha_axis(spec) is not None:
                note(self.convention.alpha_note)

    def _steps(self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets) -> tuple[Step, ...]:
        """Resize, and then make labels of scores and give them colours, if that is asked."""
        if self.argmax is None and self.palette is None:
            if spec.dtype.kind == "c" and not (self.labels or self.premultiply_alpha):
                from tensortool.steps.composite import by_parts

                resizing = functools.partial(self._resizing, axes=axes, targets=targets)
                return by_parts(spec, resizing, blends=not self.copies_values)
            return self._resizing(spec, axes, targets)
        from tensortool.steps.labels import Paint, argmax_steps

        if self.argmax is None:
            steps = self._resizing(spec, axes, targets)
        else:
            # A type that is asked for is that of the labels, and not of the scores.
            scores = self._replace(dtype=None)._resizing(spec, axes, targets)
            # An axis may be only listed: as none, with a factor of 1, or by a convention.
            changed = [
                axis
                for axis, target in zip(axes, targets, strict=True)
                if not (target.is_kept or target.factor == 1 or self.convention_axes)
            ]
            steps = argmax_steps(spec, scores, changed, self.argmax, self.dtype)
        return steps if self.palette is None else (*steps, Paint(self.palette))

    def _resizing(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets
    ) -> tuple[Step, ...]:
        """Return the plan, with the steps that labels, no-data and alpha need around it."""
        plan = functools.partial(self._plan, spec.shape, axes, targets)
        if self.labels:
            from tensortool.steps.labels import label_steps, whole_labels

            rounding = whole_labels(spec, self.dtype)
            (whole,) = result_of(rounding, (spec,))
            return *rounding, *label_steps(whole, plan, self.dtype, self.whole_pixels)
        work, channels = arguments.holding_both(spec.dtype, self.dtype), None
        has_mask = spec.coordinates and not self.copies_values and _alpha_marks_holes(spec)
        if self.premultiply_alpha or has_mask:
            from tensortool.steps import color

            channels = color.alpha_axis(spec)
        nodata = nodata_of(spec)
        if (nodata is not None or has_mask or self.skips_nan) and not self.copies_values:
            names = [MODES[mode][0] for mode in entries(self.mode, len(axes))]
            modes = dict(zip(axes, names, strict=True))
            if nodata is None and has_mask and channels is not None and channels not in axes:
                from tensortool.steps.quotient import transparent_steps

                return transparent_steps(spec, channels, work, modes, plan)
            if nodata is None and self.skips_nan and spec.dtype.kind == "f":
                nodata = math.nan
            if nodata is not None:
                from tensortool.steps.quotient import quotient_steps

                return quotient_steps(spec, nodata, work, modes, channels, plan)
        if channels is None or nodata is not None:
            return *conversion(spec.dtype, work, nodata), plan(work)
        if self.whole_pixels:
            plain = plan(work)
            if not plain.passes:
                return *conversion(spec.dtype, work), plain
            is_packed = work == np.uint8 and spec.shape[channels:] in ((2,), (4,))
            if is_packed and plain.work_dtype == work and channels not in axes:
                return (color.AlphaWeighted(plain),)
        work = np.promote_types(work, np.float32)
        blend, result = plan(work), spec.dtype if self.dtype is None else work
        return (
            color.Premultiply(channels, spec.shape[channels], work),
            blend,
            color.Unpremultiply(channels, blend.out_shape[channels], result),
        )

    def _plan(
        self,
        shape: Shape,
        axes: tuple[int, ...],
        targets: Targets,
        dtype: DType,
        mode: str | None = None,
    ) -> Plan:
        """Plan in the operator's own modes, or else with `mode` in their place where it can be."""
        resized = []
        for axis, (length, factor, is_kept, placement, *_) in zip(axes, targets, strict=True):
            factor = None if self.recompute_scale_factor else factor
            if self.copies_unchanged and length == shape[axis] and factor in (None, 1):
                is_kept = placement in (None, Placement())
            resized.append(ResizedAxis(axis, shape[axis], length, factor, is_kept))
        resized.sort()
        filters, dtype = self.filters, arguments.numeric(dtype)
        if mode:
            filters = tuple([self.convention.simplified(how, mode) for how in filters])
        if len(filters) == 1:
            plan = self.convention.plan(filters[0], shape, dtype, resized)
        else:
            by_axis = dict(zip(axes, filters, strict=True))
            plan = self.convention.plan_each(by_axis, shape, dtype, resized)
        arguments.check_addressable(plan.out_shape)
        return plan


def _alpha_marks_holes(spec: ArraySpec) -> bool:
    """Tell whether it is a map with alpha, which GDAL takes for a mask."""
    if not (spec.names and spec.coordinates and spec.coordinates.tag("geo_keys") is not None):
        return False
    from tensortool.steps.color import alpha_axis

    return alpha_axis(spec) is not None


@functools.cache
def _filters(mode: PerAxis[str], align_corners: bool | None, antialias: bool) -> tuple[Filter, ...]:
    return filters_for([MODES[each][0] for each in entries(mode)], align_corners, antialias)
