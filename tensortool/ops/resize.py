"""The operator of `interpolate` and `upsample`."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tensortool.core import arguments
from tensortool.core.arguments import Sizes
from tensortool.core.axes import Axis, find_axis
from tensortool.core.boxes import Shape
from tensortool.core.nodata import nodata_of
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops.axes import transformed_axes
from tensortool.ops.modes import MODES
from tensortool.ops.operator import Bound, Context
from tensortool.ops.sizes import Size, Target, Targets, one_size
from tensortool.plan.conventions import convention_named
from tensortool.plan.passes import Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis
from tensortool.steps.values import conversion

TORCH = convention_named("torch")

# What JPEG's decoder can quickly divide a picture's sides by.
_DRAFT_DIVISORS = (8, 4, 2)
# A draft is still shrunk by at least this much, so that the filter decides the look.
_DRAFT_MARGIN = 2


class Resize(NamedTuple):
    """The `Operator` that resizes. `of` takes the options that `interpolate` describes."""

    size: Size
    mode: str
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

    @classmethod
    def of(
        cls,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str | None = None,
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
    ) -> "Resize":
        """With no mode, take that of the convention, or else a nearest one."""
        if mode is not None and not (isinstance(mode, str) and mode in MODES):
            raise OptionError(f"there is no mode {mode!r}", hint=f"use one of {', '.join(MODES)}")
        if isinstance(convention, str):
            convention = convention_named(convention)
        elif not isinstance(convention, Convention):
            raise OptionTypeError(f"a convention is a name or an Onnx object, not {convention!r}")
        mode = mode or convention.mode
        # PyTorch's nearest picks up to half a sample early, which moves labels off their picture.
        nearest = "nearest-exact" if labels and convention is TORCH else "nearest"
        return cls(
            one_size(size, scale_factor, short_side, long_side, other_size),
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
    def filter(self) -> Filter:
        return _filter(self.mode, self.align_corners, self.antialias)

    @property
    def axis_count(self) -> int | None:
        """The number of axes that the size or the mode calls for, if either says."""
        return self.size.axis_count or MODES[self.mode][1]

    @property
    def convention_axes(self) -> tuple[int, ...] | None:
        """The axes that the convention itself chooses, as the attributes of an ONNX node do."""
        return self.convention.own_axes(self.axis_count)

    @property
    def copies_values(self) -> bool:
        return self.labels or not self.convention.blends(self.filter)

    def check(self) -> None:
        self._check_size()
        if (named := MODES[self.mode][1]) and self.size.axis_count not in (None, named):
            raise OptionError(
                f"mode {self.mode} resizes {named} axes, not {self.axis_count}",
                hint=f"mode {self.filter.mode} takes one, two or three",
            )
        self.convention.check(self.filter)
        if self.labels and self.filter.mode in ("cubic", "lanczos"):
            raise OptionError(
                f"labels cannot be resized with mode {self.mode}, which has negative weights",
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
                f"--palette-from colours labels, which mode {self.mode} would blend",
                hint="add --labels, or --argmax for class scores",
            )

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        notes: list[str] = []
        spec, axes = self.choose_axes(spec, context, notes.append)
        targets = self.targets(spec, axes, context, notes.append)
        if spec.names or spec.palette:
            self._note_losses(spec, axes, targets, context, notes.append)
        if not context.may_draft:
            return Bound(spec, self.steps(spec, axes, targets, notes.append), axes, notes)
        divisor = self.draft_divisor(spec, axes, targets)
        first, start, targets = from_draft(divisor, spec, targets)
        steps = first + self.steps(start, axes, targets, notes.append)
        return Bound(spec, steps, axes, notes, divisor)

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
        targets = self.size.within(context).targets(spec, axes, note)
        for position, (length, factor, _, _, _) in enumerate(targets):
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
        if self.mode == "area" and not self.recompute_scale_factor:
            note("mode area keeps the extent, and only nears the spacing; mode average meets it")
        keeps_extent = self.mode == "area" or self.recompute_scale_factor
        return tuple([Target(target.length) for target in targets]) if keeps_extent else targets

    def draft_divisor(self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets) -> int | None:
        """Return what a picture's decoder may divide its sides by, or None if it must not."""
        if self.labels or self.argmax is not None or self.size.placed_by:
            return None
        new = {axis: target.length for axis, target in zip(axes, targets, strict=True)}
        sides = enumerate(spec.shape[:2])
        room = min(old // max(_DRAFT_MARGIN * new.get(axis, old), 1) for axis, old in sides)
        return next((divisor for divisor in _DRAFT_DIVISORS if divisor <= room), 1)

    def steps(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets, note: Note
    ) -> tuple[Step, ...]:
        """Return the steps that take these axes of an input to their targets."""
        if targets[0].placement is None:
            return self._steps(spec, axes, targets)
        from tensortool.ops import grids

        convention = grids.placing(axes, targets, self.size.has_factors)
        steps = self._replace(convention=convention)._steps(spec, axes, targets)
        result = result_of(steps, (spec,))[0]
        dropped = (
            None if self.argmax is None else find_axis(self.argmax, len(spec.shape), spec.names)
        )
        by_axis = dict(zip(axes, targets, strict=True))
        return *steps, grids.finishing_step(spec, result, by_axis, dropped, self.fill, note)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        """Plan the resize of plain values, with none of the steps around it."""
        targets = self.targets(ArraySpec(shape, dtype), axes, Context(), ignore)
        return self._plan(shape, self._resized_axes(shape, axes, targets), dtype)

    def _check_size(self) -> None:
        size = self.size
        size.check(self._least_length)
        if self.fill is not None and (size.has_factors or not size.placed_by):
            raise OptionError("--fill is for where the grid of --like lies beyond the input")
        if self.recompute_scale_factor:
            if not size.has_factors:
                raise OptionError("the scale factor cannot be recomputed when a size is given")
        elif size.placed_by and (self.align_corners or self.convention is not TORCH):
            other = "aligned corners" if self.align_corners else "another convention"
            raise OptionError(
                f"{size.placed_by} says where the samples lie, and so would {other}",
                hint="add --recompute-scale-factor to take only the size from the spacing"
                if size.has_factors
                else "--size-from takes only the size of a file",
            )

    @property
    def _least_length(self) -> int:
        # PyTorch's area mode is an adaptive pool, which may be empty.
        return 0 if self.mode == "area" and self.convention is TORCH else 1

    def _note_losses(
        self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets, context: Context, note: Note
    ) -> None:
        """Say where the options harm a picture: its palette, its detail or its edges."""
        # Python says this of every operator, with advice of its own.
        if context.is_command and spec.palette is not None and not self.copies_values:
            note("the palette's indices are blended as numbers; --labels keeps them apart")
        if (channels := spec.axis_named("C")) is None or self.size.placed_by:
            return
        if self.is_mode_default and self.mode == "nearest":
            is_photograph = spec.shape[channels] in (3, 4) and spec.dtype.kind == "u"
            before = math.prod([spec.shape[axis] for axis in axes])
            if is_photograph and math.prod([target.length for target in targets]) < before:
                note(
                    "the default mode, nearest, skips pixels when it shrinks a picture; "
                    "--mode bilinear --antialias uses them all"
                )
        if self.convention.alpha_note and not (self.copies_values or self.premultiply_alpha):
            from tensortool.steps.color import alpha_axis

            if alpha_axis(spec) is not None:
                note(self.convention.alpha_note)

    def _steps(self, spec: ArraySpec, axes: tuple[int, ...], targets: Targets) -> tuple[Step, ...]:
        """Resize, and then make labels of scores and give them colours, if that is asked."""
        resized = self._resized_axes(spec.shape, axes, targets)
        if self.argmax is None and self.palette is None:
            if spec.dtype.kind == "c" and not (self.labels or self.premultiply_alpha):
                from tensortool.steps.composite import by_parts

                resizing = functools.partial(self._resizing, resized=resized)
                return by_parts(spec, resizing, blends=not self.copies_values)
            return self._resizing(spec, resized)
        from tensortool.steps.labels import Paint, argmax_steps

        if self.argmax is None:
            steps = self._resizing(spec, resized)
        else:
            # A type that is asked for is that of the labels, and not of the scores.
            scores = self._replace(dtype=None)._resizing(spec, resized)
            # An axis may be only listed: as none, with a factor of 1, or by a convention.
            changed = [
                axis
                for axis, target in zip(axes, targets, strict=True)
                if not (target.is_kept or target.factor == 1 or self.convention_axes)
            ]
            steps = argmax_steps(spec, scores, changed, self.argmax, self.dtype)
        return steps if self.palette is None else (*steps, Paint(self.palette))

    def _resizing(self, spec: ArraySpec, resized: list[ResizedAxis]) -> tuple[Step, ...]:
        """Return the plan, with the steps that labels, no-data and alpha need around it."""
        plan = functools.partial(self._plan, spec.shape, resized)
        if self.labels:
            from tensortool.steps.labels import label_steps, whole_labels

            rounding = whole_labels(spec, self.dtype)
            return *rounding, *label_steps(result_of(rounding, (spec,))[0], plan, self.dtype)
        work, channels = arguments.holding_both(spec.dtype, self.dtype), None
        if self.premultiply_alpha:
            from tensortool.steps import color

            channels = color.alpha_axis(spec)
        if (nodata := nodata_of(spec)) is not None and not self.copies_values:
            from tensortool.steps.quotient import quotient_steps

            return quotient_steps(spec, nodata, work, self.filter.mode, channels, plan)
        if channels is None or nodata is not None:
            return *conversion(spec.dtype, work, nodata), plan(work)
        work = np.promote_types(work, np.float32)
        blend, result = plan(work), spec.dtype if self.dtype is None else work
        return (
            color.Premultiply(channels, spec.shape[channels], work),
            blend,
            color.Unpremultiply(channels, blend.out_shape[channels], result),
        )

    def _resized_axes(
        self, shape: Shape, axes: tuple[int, ...], targets: Targets
    ) -> list[ResizedAxis]:
        recomputes = self.recompute_scale_factor
        return sorted(
            [
                ResizedAxis(axis, shape[axis], length, None if recomputes else factor, is_kept)
                for axis, (length, factor, is_kept, _, _) in zip(axes, targets, strict=True)
            ]
        )

    def _plan(
        self, shape: Shape, resized: list[ResizedAxis], dtype: DType, mode: str | None = None
    ) -> Plan:
        """Plan in the operator's own mode, or else as linear or, where it exists, nearest-exact."""
        how = self.filter
        if mode == "linear":
            how = how._replace(mode=mode)
        elif mode and not self.align_corners:
            with contextlib.suppress(OptionError):
                self.convention.check(Filter(mode))
                how = Filter(mode)
        plan = self.convention.plan(how, shape, arguments.numeric(dtype), resized)
        arguments.check_addressable(plan.out_shape)
        return plan


def from_draft(
    divisor: int | None, spec: ArraySpec, targets: Targets
) -> tuple[tuple[Step, ...], ArraySpec, Targets]:
    """Return the first steps for a picture that its decoder shrinks, their result and its targets.

    The draft is resized to the lengths that the whole picture would get.
    """
    if divisor in (None, 1):
        return (), spec, targets
    from tensortool.steps.shape import Stretch

    stretch = Stretch.of_draft(spec.shape, divisor)
    (draft,) = stretch.result((spec,))
    return (stretch,), draft, tuple([Target(target.length) for target in targets])


@functools.cache
def _filter(mode: str, align_corners: bool | None, antialias: bool) -> Filter:
    return Filter(MODES[mode][0], align_corners, antialias)
