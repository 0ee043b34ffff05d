"""Resizing."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensortool.core.axes import Axis, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.ops import arguments, arrays
from tensortool.ops.arguments import Axes, PerAxis, Sizes, entries, per_axis
from tensortool.ops.named import split_names, with_names
from tensortool.plan.conventions import convention_named
from tensortool.plan.passes import Plan
from tensortool.plan.resize import Convention, Filter, ResizedAxis

# Each mode's filter, and the number of axes that its name implies.
MODES: dict[str, tuple[str, int | None]] = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "cubic": ("cubic", None),
    "bicubic": ("cubic", 2),
    "area": ("area", None),
    "lanczos": ("lanczos", None),
}
TORCH = convention_named("torch")


def interpolate(
    x: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    axes: Axes | None = None,
    convention: str | Convention = "torch",
    device: str = "auto",
    threads: int | None = None,
    out: Any = None,
) -> Any:
    """Resize one to three axes of `x`, as `torch.nn.functional.interpolate` does.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        size: The new length of every axis, or of each; `None` as an entry keeps that axis.
        scale_factor: Instead of `size`, what to multiply the lengths by; they are rounded down.
        mode: nearest, nearest-exact, linear, bilinear, trilinear, cubic, bicubic, area or lanczos.
        align_corners: Line up the centres of the corner samples, not their outer edges.
        recompute_scale_factor: Space the samples by the rounded size, not by `scale_factor`.
        antialias: Widen the filter when shrinking, so that every sample counts.
        axes: The axes to resize, by number or name. By default those named D, H, W or L,
            or else the last ones.
        convention: Whose arithmetic to reproduce: "torch", "pillow", "pillow-11", "opencv",
            "onnx", or an `Onnx` object that holds the attributes of a Resize node. If it has
            a mode, that replaces "nearest".
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
        out: An array of the result's shape and type to write into.
    """
    array, names = split_names(x)
    resize = Resize.of(
        size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, convention
    )
    plan = _plan(resize, array.shape, arrays.dtype_of(array), arguments.axis_list(axes), names)
    return with_names(arrays.apply(plan, array, device, threads, out)[0], names)


class Resize(NamedTuple):
    """The options of a resize, apart from any input. `of` makes one and `check` vets it."""

    size: PerAxis[int | None]
    scale_factor: PerAxis[float] | None
    mode: str
    align_corners: bool | None
    recompute_scale_factor: bool
    antialias: bool
    convention: Convention = TORCH

    @classmethod
    def of(
        cls,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
        convention: str | Convention = TORCH,
    ) -> "Resize":
        if isinstance(convention, str):
            convention = convention_named(convention)
        elif not isinstance(convention, Convention):
            raise OptionTypeError(f"a convention is a name or an Onnx object, not {convention!r}")
        if not isinstance(mode, str) or mode not in MODES:
            raise OptionError(f"there is no mode {mode!r}", hint=f"use one of {', '.join(MODES)}")
        if scale_factor is not None:
            scale_factor = per_axis(scale_factor, arguments.real, "a scale factor")
        return cls(
            per_axis(size, arguments.optional_integer, "a size"),
            scale_factor,
            # PyTorch's default is a mode, so it has to give way to that of an ONNX node.
            (convention.mode or mode) if mode == "nearest" else mode,
            None if align_corners is None else bool(align_corners),
            bool(recompute_scale_factor),
            bool(antialias) or convention.antialias,
            convention,
        )

    @property
    def filter(self) -> Filter:
        antialias = self.antialias or self.mode == "lanczos"
        return Filter(MODES[self.mode][0], self.align_corners, antialias)

    @property
    def axes(self) -> tuple[int, ...] | None:
        return self.convention.own_axes(self.axis_count)

    @property
    def axis_count(self) -> int | None:
        """The number of axes that the sizes or the mode call for, if they say."""
        return arguments.entry_count(self.size, self.scale_factor) or MODES[self.mode][1]

    def check(self) -> None:
        """Refuse options that no input could make right."""
        if (self.size is None) == (self.scale_factor is None):
            raise OptionError("give either a size or a scale factor")
        if self.scale_factor is None:
            if self.recompute_scale_factor:
                raise OptionError("the scale factor cannot be recomputed when a size is given")
            arguments.check_at_least(self.size, self._least_size, "a size")
        elif not all(0 < factor < math.inf for factor in entries(self.scale_factor)):
            raise OptionError(f"a scale factor must be above 0 and finite: {self.scale_factor}")
        if MODES[self.mode][1] not in (None, self.axis_count):
            raise OptionError(
                f"mode {self.mode} resizes {MODES[self.mode][1]} axes, not {self.axis_count}",
                hint=f"mode {self.filter.mode} takes one, two or three",
            )
        self.convention.check(self.filter)

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        axes = self.axes if axes is None else axes
        if axes == self.axes == tuple(range(rank)) and rank == self.axis_count:
            # However many there are: the plan refuses to change more than three.
            return tuple(range(rank))
        return choose_axes(rank, axes, names, self.axis_count, 2 if self.mode == "lanczos" else 1)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        arguments.check_not_empty(shape, axes)
        targets = entries(self.size if self.scale_factor is None else self.scale_factor, len(axes))
        resized = sorted(
            self._resized(axis, shape[axis], target)
            for axis, target in zip(axes, targets, strict=True)
        )
        plan = self.convention.plan(self.filter, shape, arguments.numeric(dtype), resized)
        arguments.check_addressable(plan.out_shape)
        return plan

    @property
    def _least_size(self) -> int:
        # PyTorch's area mode is an adaptive pool, which may be empty.
        return 0 if self.mode == "area" and self.convention is TORCH else 1

    def _resized(self, axis: int, length: int, target: float | None) -> ResizedAxis:
        if target is None:
            return ResizedAxis(axis, length, length, None, kept=True)
        exact = target if self.scale_factor is None else length * target
        arguments.check_addressable([exact])
        if exact < self._least_size:
            raise ShapeError(
                f"scale factor {target} leaves nothing of axis {axis}, which has length {length}"
            )
        from_factor = self.scale_factor is not None and not self.recompute_scale_factor
        return ResizedAxis(axis, length, math.floor(exact), target if from_factor else None)


@functools.lru_cache(maxsize=4096)
def _plan(
    resize: Resize, shape: Shape, dtype: DType, axes: tuple[Axis, ...] | None, names: Names | None
) -> Plan:
    resize.check()
    return resize.plan(tuple(shape), dtype, resize.choose_axes(len(shape), axes, names))
