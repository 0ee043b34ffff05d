"""How one array's grid of samples lies on another's."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from tensortool.core import arguments, boxes
from tensortool.core.arguments import PerAxis, entries
from tensortool.core.axes import MOST_AXES, SLICES, Names, spatial_axes
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Placement, Ruler, ratio
from tensortool.core.nodata import holds
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.axes import AxisOptions
from tensortool.ops.resize import TORCH, Resize
from tensortool.plan.placed import TorchOnGrid
from tensortool.steps.frame import FinishGrid

# NIfTI holds directions in float32, and a quaternion of those loses a little more.
_DIRECTION_TOLERANCE = 1e-4
# Grids that are nowhere further apart than this share of a sample count as one.
_SAMPLE_TOLERANCE = 1e-3
_REORIENT = "tensortool does not rotate; reorient one of them first"
_USUAL_AXES = {"x": "W", "y": "H", "z": "D"}


def measured_axes(spec: ArraySpec) -> dict[int, Ruler]:
    """Return the axes whose samples have a size in space, with their rulers."""
    rulers = enumerate(spec.rulers)
    return {axis: r for axis, r in rulers if r and r.name in SPACE and r.unit != PIXEL}


def rulers_in_terms_of(ours: Coordinates, theirs: Coordinates) -> dict[str, Ruler]:
    """Return the other grid's rulers in our readings, or refuse grids that cannot be compared."""
    if ours.system != theirs.system:
        raise ShapeError(
            f"the reference systems differ: {ours.system or 'none'} and {theirs.system or 'none'}",
            hint="reproject one of them first, as gdalwarp does",
        )
    if abs(ours.rotation() - theirs.rotation()).max() > _DIRECTION_TOLERANCE:
        raise ShapeError("the axes' directions differ: one grid is rotated", hint=_REORIENT)
    edges = np.array([ruler.edge if ruler else 0.0 for ruler in map(theirs.ruler, SPACE)])
    if ours.directions != theirs.directions:
        edges = np.linalg.solve(ours.rotation(), theirs.rotation() @ edges)
    rulers = {}
    for other in filter(None, theirs.rulers):
        if (ruler := ours.ruler(other.name)) is None:
            continue
        # Many programs leave a NIfTI file's unit out.
        scale = ratio(other.unit, ruler.unit) if other.unit and ruler.unit else 1.0
        if scale is None:
            raise ShapeError(f"the units differ: {ruler.unit} and {other.unit}")
        if other.spacing * ruler.spacing < 0:
            hint = f"reverse that axis, as in --slice {_USUAL_AXES.get(ruler.name, 'T')}=::-1"
            raise ShapeError(f"the axes' directions differ: {ruler.name} is flipped", hint)
        edge = float(edges[SPACE.index(ruler.name)]) if ruler.name in SPACE else other.edge
        rulers[ruler.name] = ruler._replace(spacing=other.spacing * scale, edge=edge * scale)
    return rulers


def placement_on(ruler: Ruler, other: Ruler, length: int) -> Placement:
    """Locate `length` samples of another ruler among ours. Rounding in files is forgiven."""
    step, shift = other.spacing / ruler.spacing, (other.edge - ruler.edge) / ruler.spacing
    if abs(step - 1) * length < _SAMPLE_TOLERANCE:
        step = 1.0
    return Placement(step, round(shift) if abs(shift - round(shift)) < 1e-4 else shift)


def difference(first: ArraySpec, second: ArraySpec) -> str | None:
    """Say how the grids of two arrays differ, if both have one and they do."""
    ours, theirs = first.coordinates, second.coordinates
    if ours is None or theirs is None or (ours.is_resolution and theirs.is_resolution):
        return None
    try:
        others = rulers_in_terms_of(ours, theirs)
    except ShapeError as error:
        return error.message
    for ruler, length in zip(first.rulers, first.shape, strict=True):
        if ruler and (other := others.get(ruler.name)):
            step, shift = placement_on(ruler, other, length)
            if step != 1:
                sizes = f"{abs(ruler.spacing):.9g} and {abs(other.spacing):.9g}"
                return f"the spacings along {ruler.name} are {sizes} {ruler.unit or ''}".strip()
            if not math.isclose(shift, 0, abs_tol=_SAMPLE_TOLERANCE):
                return f"the origins are {abs(shift):.6g} samples apart along {ruler.name}"
    return None


_SIZE_HINT = "GeoTIFF, NIfTI, OME and ImageJ files have them; for others, give a size"


class Target(NamedTuple):
    """The samples that are wanted along one axis."""

    length: int
    ruler: Ruler
    placement: Placement

    def inside(self, in_length: int) -> range:
        """Return the outputs whose centres lie on the input, or on its very edge."""
        step, shift = self.placement
        first = math.ceil(-shift / step - 0.5 - 1e-6)
        last = math.floor((in_length - shift) / step - 0.5 + 1e-6)
        return range(max(first, 0), min(last + 1, self.length))


class Regrid(NamedTuple):
    """The `Operator` for a spacing or a grid. `resize` has the filter and the axes, but no size."""

    resize: Resize
    # With no spacing, the grid is that of `like`, which a command finds for each file.
    spacing: PerAxis[float] | None = None
    like: ArraySpec | None = None
    fill: float | None = None

    @classmethod
    def of(cls, resize: Resize, spacing: Any, has_like: bool, fill: Any) -> "Regrid":
        if fill is not None and not has_like:
            raise OptionError("--fill is for where the grid of --like lies beyond the input")
        ways = resize.size, resize.scale_factor, resize.side, spacing, has_like or None
        if ways.count(None) != len(ways) - 1:
            raise OptionError("give only one of a size, a scale factor, a spacing and `like`")
        return cls(
            resize,
            None if spacing is None else arguments.per_axis(spacing, arguments.real, "a spacing"),
            fill=None if fill is None else arguments.real(fill, "the fill value"),
        )

    @property
    def copies_values(self) -> bool:
        return self.resize.copies_values

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.spacing) or self.resize.axis_count

    def check(self) -> None:
        resize, flag = self.resize, self._flag
        if self.spacing is not None and not all(0 < s < math.inf for s in entries(self.spacing)):
            raise OptionError(f"a spacing must be above 0 and finite: {self.spacing}")
        self._resize_of_axes(self.axis_count).check()
        if self.spacing is None and resize.recompute_scale_factor:
            raise OptionError("--like has no scale factor to recompute")
        if not resize.recompute_scale_factor and (
            resize.align_corners or resize.convention is not TORCH
        ):
            other = "aligned corners" if resize.align_corners else "another convention"
            raise OptionError(
                f"{flag} says where the samples lie, and so would {other}",
                hint="add --recompute-scale-factor to take only the size from the spacing"
                if self.spacing
                else "--size-from takes only the size of a file",
            )

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        targets = self._targets(spec)
        axes, size = tuple(targets), tuple(target.length for target in targets.values())
        resize = self._resize_of_axes(None)._replace(size=size, axes=axes)
        if self._keeps_extent:
            return resize.steps(spec)
        placements = tuple(target.placement for target in targets.values())
        steps = resize._replace(convention=TorchOnGrid(axes, placements, not self.like)).steps(spec)
        result = result_of(steps, (spec,))[0]
        # Found by name, because the steps may have dropped an axis.
        places = {ruler.name: axis for axis, ruler in enumerate(result.rulers) if ruler}
        covered = list(boxes.whole(result.shape))
        for axis, target in targets.items():
            inside = target.inside(spec.shape[axis])
            covered[places[target.ruler.name]] = slice(inside.start, max(inside.start, inside.stop))
        rulers = tuple(target.ruler for target in targets.values())
        if tuple(covered) == boxes.whole(result.shape):
            return *steps, FinishGrid(rulers)
        return *steps, FinishGrid(
            rulers, tuple((s.start, s.stop) for s in covered), self._fill(result)
        )

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        regrid = self._replace(resize=self.resize._replace(axes=options.axes), like=size_from)
        targets = regrid._targets(spec)
        shares = [len(t.inside(spec.shape[axis])) / t.length for axis, t in targets.items()]
        if min(shares) == 0:
            note("the grid of --like does not overlap the input, so the result holds none of it")
        if min(shares) < 1 and (self.fill is None) == (spec.nodata is None):
            note(
                "the grid of --like reaches beyond the input, and is 0 there; --fill changes that"
                if self.fill is None
                else "beyond the input the result is no-data; --fill needs --nodata none"
            )
        if self.resize.mode == "area" and self.spacing and not self.resize.recompute_scale_factor:
            note("mode area keeps the extent, and only nears the spacing; mode average meets it")
        return regrid, spec.names

    @property
    def _flag(self) -> str:
        return "--like" if self.spacing is None else "--spacing"

    @property
    def _keeps_extent(self) -> bool:
        is_area = self.resize.mode == "area"
        return self.spacing is not None and (self.resize.recompute_scale_factor or is_area)

    def _resize_of_axes(self, count: int | None) -> Resize:
        """Return the resize with a dummy size for `count` axes, to check it and to choose those."""
        size = (1,) * count if count else 1
        return self.resize._replace(size=size, recompute_scale_factor=False)

    def _targets(self, spec: ArraySpec) -> dict[int, Target]:
        if not measured_axes(spec):
            raise ShapeError(f"{self._flag} needs coordinates, and it has none", hint=_SIZE_HINT)
        assert spec.coordinates is not None
        if self.spacing is not None:
            return self._spaced(self.spacing, spec)
        if self.like is None or self.like.coordinates is None or not measured_axes(self.like):
            raise ShapeError("the file of --like has no coordinates", hint=_SIZE_HINT)
        others = rulers_in_terms_of(spec.coordinates, self.like.coordinates)
        lengths = {r.name: n for r, n in zip(self.like.rulers, self.like.shape, strict=True) if r}
        targets = {}
        for axis, ruler in self._rulers(spec, has_slices="z" in others).items():
            if ruler.name not in others:
                raise ShapeError(
                    f"the file of --like has no coordinates along {ruler.name}",
                    hint="choose the other axes with --axes",
                )
            other, length = others[ruler.name], lengths[ruler.name]
            targets[axis] = Target(length, other, placement_on(ruler, other, length))
        return targets

    def _spaced(self, spacing: PerAxis[float], spec: ArraySpec) -> dict[int, Target]:
        rulers, targets = self._rulers(spec, has_slices=True), {}
        units = {ruler.unit for ruler in rulers.values() if ruler.unit}
        if len(units) > 1 and not isinstance(spacing, tuple):
            raise ShapeError(
                f"its axes have different units: {', '.join(sorted(units))}",
                hint="give a spacing for each, in its own unit",
            )
        for (axis, ruler), new in zip(rulers.items(), entries(spacing, len(rulers)), strict=True):
            exact = spec.shape[axis] * (abs(ruler.spacing) / new)
            arguments.check_addressable([exact])
            if round(exact) < 1:
                extent = f"{exact * new:.6g} {ruler.unit or ''}".strip()
                raise ShapeError(f"spacing {new:g} leaves nothing of axis {axis}, of {extent}")
            wanted = ruler._replace(spacing=math.copysign(new, ruler.spacing))
            targets[axis] = Target(round(exact), wanted, Placement(new / abs(ruler.spacing)))
        return targets

    def _rulers(self, spec: ArraySpec, has_slices: bool) -> dict[int, Ruler]:
        """Choose the axes as a resize does, but with a stack's slices if they are measured."""
        axes, count, measured = self.resize.axes, self.axis_count, measured_axes(spec)
        if axes is None and not spatial_axes(spec.names):
            axes = tuple(measured)
        elif axes is None and has_slices and spec.axis_named(SLICES) in measured:
            count = count or min(len(spatial_axes(spec.names)) + 1, MOST_AXES)
        rulers = {}
        for axis in self._resize_of_axes(count).choose_axes(len(spec.shape), axes, spec.names):
            if (ruler := spec.rulers[axis]) is None:
                label = (spec.names and spec.names[axis]) or axis
                raise ShapeError(f"axis {label} has no coordinates", hint="choose with --axes")
            rulers[axis] = ruler
        return rulers

    def _fill(self, result: ArraySpec) -> float:
        if result.nodata is not None:
            return result.nodata
        if self.fill is not None and not holds(result.dtype, self.fill):
            raise DTypeError(
                f"{result.dtype} cannot hold the fill value {self.fill:g}",
                hint="choose another, or a --dtype that can",
            )
        return self.fill or 0
