"""The operator of `interpolate` and `upsample`."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np

from tensortool.core import arguments
from tensortool.core.arguments import Axes, PerAxis, Sizes, entries, per_axis
from tensortool.core.axes import Axis, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.nodata import nodata_of
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops import pitfalls
from tensortool.ops.axes import AxisOptions
from tensortool.ops.modes import MODES
from tensortool.ops.sizes import axis_count, check_sides, fit_sides, sizes_from
from tensortool.plan.conventions import convention_named
from tensortool.plan.passes import Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis
from tensortool.steps.color import Premultiply, Unpremultiply, alpha_axis
from tensortool.steps.values import conversion

TORCH = convention_named("torch")


class Resize(NamedTuple):
    """An `Operator`. `interpolate` explains the options, and `of` takes them as it does."""

    size: PerAxis[int | None]
    scale_factor: PerAxis[float] | None
    mode: str
    align_corners: bool | None
    recompute_scale_factor: bool
    antialias: bool
    convention: Convention = TORCH
    axes: tuple[Axis, ...] | None = None
    short_side: int | None = None
    premultiply_alpha: bool = False
    # The type that the result will be given, whose precision the work must have.
    dtype: DType | None = None
    labels: bool = False
    long_side: int | None = None
    is_mode_default: bool = False
    argmax: Axis | None = None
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
        axes: Axes | None = None,
        short_side: SupportsIndex | None = None,
        premultiply_alpha: bool = False,
        dtype: Any = None,
        labels: bool = False,
        long_side: SupportsIndex | None = None,
        argmax: SupportsIndex | str | None = None,
    ) -> "Resize":
        """With no mode, take that of the convention, or else a nearest one."""
        if isinstance(convention, str):
            convention = convention_named(convention)
        elif not isinstance(convention, Convention):
            raise OptionTypeError(f"a convention is a name or an Onnx object, not {convention!r}")
        if scale_factor is not None:
            scale_factor = per_axis(scale_factor, arguments.real, "a scale factor")
        # PyTorch's nearest picks up to half a sample early, which moves labels off their picture.
        nearest = "nearest-exact" if labels and convention is TORCH else "nearest"
        return cls(
            per_axis(size, arguments.optional_integer, "a size"),
            scale_factor,
            mode or convention.mode or nearest,
            None if align_corners is None else bool(align_corners),
            bool(recompute_scale_factor),
            bool(antialias) or convention.antialias,
            convention,
            arguments.axis_list(axes),
            None if short_side is None else arguments.integer(short_side, "the short side"),
            bool(premultiply_alpha),
            None if dtype is None else arguments.optional_dtype(dtype),
            bool(labels),
            None if long_side is None else arguments.integer(long_side, "the long side"),
            not (mode or convention.mode),
            None if argmax is None else arguments.axis(argmax),
        )

    @property
    def filter(self) -> Filter:
        return _filter(self.mode, self.align_corners, self.antialias)

    @property
    def own_axes(self) -> tuple[int, ...] | None:
        return self.convention.own_axes(self.axis_count)

    @property
    def axis_count(self) -> int | None:
        """The number of axes that the sizes or the mode call for, if they say."""
        given = self.size if self.scale_factor is None else self.scale_factor
        return len(given) if isinstance(given, tuple) else MODES[self.mode][1]

    @property
    def side(self) -> int | None:
        """The side that gives the size, if one does."""
        return self.long_side if self.short_side is None else self.short_side

    @property
    def copies_values(self) -> bool:
        return self.labels or not self.convention.blends(self.filter)

    def check(self) -> None:
        side = self.side
        if (self.size, self.scale_factor, side).count(None) != 2:
            raise OptionError("give either a size or a scale factor, or a short or long side")
        if side is not None:
            check_sides(self.short_side, self.long_side)
        if self.scale_factor is None:
            if self.recompute_scale_factor:
                raise OptionError("the scale factor cannot be recomputed when a size is given")
            arguments.check_at_least(self.size, self._least_size, "a size")
        elif not all(0 < factor < math.inf for factor in entries(self.scale_factor)):
            raise OptionError(f"a scale factor must be above 0 and finite: {self.scale_factor}")
        if (named := MODES[self.mode][1]) and named != self.axis_count:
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

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        count = self.axis_count
        own = self.convention.own_axes(count)
        axes = own if axes is None else axes
        if own and axes == own == tuple(range(rank)) and rank == count:
            # However many there are: the plan refuses to change more than three.
            return tuple(range(rank))
        is_planar = self.mode == "lanczos" or self.side is not None
        return choose_axes(rank, axes, names, count, 2 if is_planar else 1)

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        axes = self.choose_axes(len(spec.shape), self.axes, spec.names)
        if self.argmax is None and self.palette is None:
            if spec.dtype.kind == "c" and not (self.labels or self.premultiply_alpha):
                from tensortool.steps.complex import by_parts

                resizing = functools.partial(self._resizing, axes=axes)
                return by_parts(spec, resizing, blends=not self.copies_values)
            return self._resizing(spec, axes)
        from tensortool.steps.argmax import Paint, argmax_steps

        if self.argmax is None:
            steps = self._resizing(spec, axes)
        else:
            # A type that is asked for is that of the labels, and not of the scores.
            scores = self._replace(dtype=None)._resizing(spec, axes)
            steps = argmax_steps(spec, scores, self._asked_to_change(axes), self.argmax, self.dtype)
        return steps if self.palette is None else (*steps, Paint(self.palette))

    def _resizing(self, spec: ArraySpec, axes: tuple[int, ...]) -> tuple[Step, ...]:
        planner = functools.partial(self._plan_in_mode, spec.shape, axes)
        if self.labels:
            from tensortool.steps.labels import label_steps, whole_labels

            rounding = whole_labels(spec, self.dtype)
            return *rounding, *label_steps(result_of(rounding, (spec,))[0], planner, self.dtype)
        work = arguments.holding_both(spec.dtype, self.dtype)
        channels = alpha_axis(spec) if self.premultiply_alpha else None
        if (nodata := nodata_of(spec)) is not None and not self.copies_values:
            from tensortool.steps.quotient import quotient_steps

            return quotient_steps(spec, nodata, work, self.filter.mode, channels, planner)
        if channels is None or nodata is not None:
            return *conversion(spec.dtype, work, nodata), self.plan(spec.shape, work, axes)
        work = np.promote_types(work, np.float32)
        plan = self.plan(spec.shape, work, axes)
        result = spec.dtype if self.dtype is None else work
        return (
            Premultiply(channels, spec.shape[channels], work),
            plan,
            Unpremultiply(channels, plan.out_shape[channels], result),
        )

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        options, count = options._replace(axes=options.axes or self.own_axes), None
        # Where nothing else says how many axes to resize, the way of giving the size may.
        if not (self.axis_count or options.axes or spec.names):
            if size_from is not None:
                count = axis_count(size_from, spec.shape)
            elif self.side is not None and len(spec.shape) == 3:
                count = 2
        counted = self._replace(size=(1,) * count) if count else self
        axes, names = options.choose(counted, spec.shape, spec.names, note)
        resize, spec = self._replace(axes=axes), spec._replace(names=names)
        if size_from is not None:
            resize = resize._replace(size=sizes_from(size_from, spec, axes, options, note))
            resize.check()
        if spec.palette is not None and not self.copies_values:
            note("the palette's indices are blended as numbers; --labels keeps them apart")
        resize._note_pitfalls(spec, axes, size_from is not None, note)
        is_unweighted = names and not (self.copies_values or self.premultiply_alpha)
        if self.convention.alpha_note and is_unweighted and alpha_axis(spec) is not None:
            note(self.convention.alpha_note)
        return resize, names

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        resized = self._resized_axes(shape, axes)
        plan = self.convention.plan(self.filter, shape, arguments.numeric(dtype), resized)
        arguments.check_addressable(plan.out_shape)
        return plan

    def _plan_in_mode(
        self, shape: Shape, axes: tuple[int, ...], dtype: DType, mode: str | None
    ) -> Plan:
        """Plan the same geometry as linear or, where that exists, as nearest-exact."""
        other = self
        if mode == "linear":
            other = self._replace(mode=mode, antialias=self.filter.antialias)
        elif mode and not self.align_corners:
            with contextlib.suppress(OptionError):
                self.convention.check(Filter(mode, None, False))
                other = self._replace(mode=mode, align_corners=None, antialias=False)
        return other.plan(shape, dtype, axes)

    def _asked_to_change(self, axes: tuple[int, ...]) -> list[int]:
        """Leave out axes that are only listed: as none, with a factor of 1, or by a convention."""
        sizes, factors = entries(self.size, len(axes)), entries(self.scale_factor, len(axes))
        is_listed = isinstance(self.size, tuple)
        return [
            axis
            for axis, size, factor in zip(axes, sizes, factors, strict=True)
            if self.own_axes is None and factor != 1 and not (is_listed and size is None)
        ]

    @property
    def _least_size(self) -> int:
        # PyTorch's area mode is an adaptive pool, which may be empty.
        return 0 if self.mode == "area" and self.convention is TORCH else 1

    def _note_pitfalls(
        self, spec: ArraySpec, axes: tuple[int, ...], has_size_from: bool, note: Note
    ) -> None:
        _, before, after, *_ = zip(*self._resized_axes(spec.shape, axes), strict=True)
        if self.is_mode_default and self.mode == "nearest":
            pitfalls.note_aliasing(spec, before, after, note)
        if has_size_from:
            pitfalls.note_swapped_sides(before, after, note)
        if self.scale_factor is not None:
            lengths = tuple([spec.shape[axis] for axis in axes])
            pitfalls.note_near_misses(lengths, entries(self.scale_factor, len(axes)), note)

    def _resized_axes(self, shape: Shape, axes: tuple[int, ...]) -> list[ResizedAxis]:
        arguments.check_not_empty(shape, axes)
        lengths = tuple(map(shape.__getitem__, axes))
        targets = entries(self.size if self.scale_factor is None else self.scale_factor, len(axes))
        if self.side is not None:
            targets = fit_sides(lengths, self.short_side, self.long_side)
        return sorted(map(self._resized, axes, lengths, targets))

    def _resized(self, axis: int, length: int, target: float | None) -> ResizedAxis:
        if target is None:
            return ResizedAxis(axis, length, length, None, kept=True)
        exact = target if self.scale_factor is None else length * target
        if not 1 <= exact <= arguments.MOST_ELEMENTS:
            arguments.check_addressable([exact])
            if exact < self._least_size:
                raise ShapeError(
                    f"scale factor {target} leaves nothing of axis {axis}, "
                    f"which has length {length}"
                )
        from_factor = self.scale_factor is not None and not self.recompute_scale_factor
        return ResizedAxis(axis, length, math.floor(exact), target if from_factor else None)


@functools.cache
def _filter(mode: str, align_corners: bool | None, antialias: bool) -> Filter:
    return Filter(MODES[mode][0], align_corners, antialias)
