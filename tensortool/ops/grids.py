"""Sizes that go by coordinates, and how one array's grid of samples lies on another's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tensortool.core import arguments
from tensortool.core.arguments import PerAxis, entries
from tensortool.core.axes import MOST_AXES, SLICES, spatial_axes
from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Placement, Ruler, ratio
from tensortool.core.pipeline import Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, holds
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.operator import Context
from tensortool.ops.sizes import Size, Target, Targets
from tensortool.plan.placed import TorchOnGrid
from tensortool.plan.resize import Convention
from tensortool.steps.frame import FinishGrid, Reorient, Wrap
from tensortool.steps.nodata import MakeRoomForMask
from tensortool.steps.shape import Slice, Transpose

# NIfTI holds directions in float32, and a quaternion of those loses a little more.
_DIRECTION_TOLERANCE = 1e-4
# Grids that are nowhere further apart than this share of a sample count as one.
SAMPLE_TOLERANCE = 1e-3
# No filter reaches further than this many samples of the coarser grid.
_WIDEST_FILTER = 4
_CIRCLE = 360
_REORIENT = "tensortool only flips and swaps axes; resample one of them with another tool first"
_USUAL_AXES = {"x": "W", "y": "H", "z": "D"}
_SIZE_HINT = "GeoTIFF, NIfTI, OME and ImageJ files have them; for others, give a size"


def measured_axes(spec: ArraySpec) -> dict[int, Ruler]:
    """Return the axes whose samples have a size in space, with their rulers."""
    rulers = enumerate(spec.rulers)
    return {axis: r for axis, r in rulers if r and r.name in SPACE and r.unit != PIXEL}


def rulers_in_terms_of(ours: Coordinates, theirs: Coordinates) -> dict[str, Ruler]:
    """Convert the rulers of `theirs` to the units and directions of `ours`, or raise."""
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
        if other.spacing * ruler.spacing < 0 and ruler not in ours.dropped:
            hint = f"reverse that axis, as in --slice {_USUAL_AXES.get(ruler.name, 'T')}=::-1"
            raise ShapeError(f"the axes' directions differ: {ruler.name} is flipped", hint)
        edge = float(edges[SPACE.index(ruler.name)]) if ruler.name in SPACE else other.edge
        rulers[ruler.name] = ruler._replace(spacing=other.spacing * scale, edge=edge * scale)
    return rulers


def placement_on(ruler: Ruler, other: Ruler, length: int) -> Placement:
    """Locate `length` samples of another ruler among ours. Rounding in files is forgiven."""
    step, shift = other.spacing / ruler.spacing, (other.edge - ruler.edge) / ruler.spacing
    if abs(step - 1) * length < SAMPLE_TOLERANCE:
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
            if not math.isclose(shift, 0, abs_tol=SAMPLE_TOLERANCE):
                return f"the origins are {abs(shift):.6g} samples apart along {ruler.name}"
    return None


@dataclass(frozen=True)
class Spacing(Size):
    """The new distance between samples along every axis, or along each, in the input's own unit."""

    # None keeps an axis.
    distances: PerAxis[float | None]
    has_factors = True
    placed_by = "--spacing"

    @classmethod
    def of(cls, distances: Any) -> "Spacing":
        def distance(value: Any, what: str) -> float | None:
            return None if value is None else arguments.real(value, what)

        return cls(arguments.per_axis(distances, distance, "a spacing"))

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.distances)

    def check(self, least: int) -> None:
        if not all(each is None or 0 < each < math.inf for each in entries(self.distances)):
            raise OptionError(f"a spacing must be above 0 and finite: {self.distances}")

    def default_axes(
        self, spec: ArraySpec, count: int | None
    ) -> tuple[tuple[int, ...] | None, int | None]:
        _coordinates(spec, self)
        return _default_axes(spec, count, has_slices=True)

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        _coordinates(spec, self)
        if self.axis_count is None:
            units = {unit for axis in axes if (unit := _ruler(spec, axis).unit)}
            if len(units) > 1:
                raise ShapeError(
                    f"its axes have different units: {', '.join(sorted(units))}",
                    hint="give a spacing for each, in its own unit",
                )
        pairs = zip(axes, entries(self.distances, len(axes)), strict=True)
        return tuple(_spaced(spec, axis, distance) for axis, distance in pairs)


def _spaced(spec: ArraySpec, axis: int, distance: float | None) -> Target:
    if distance is None:
        return Target(spec.shape[axis], is_kept=True, placement=Placement())
    ruler = _ruler(spec, axis)
    exact = spec.shape[axis] * (abs(ruler.spacing) / distance)
    arguments.check_addressable([exact])
    if round(exact) < 1:
        extent = f"{exact * distance:.6g} {ruler.unit or ''}".strip()
        raise ShapeError(f"spacing {distance:g} leaves nothing of axis {axis}, of {extent}")
    wanted = ruler._replace(spacing=math.copysign(distance, ruler.spacing))
    return Target(round(exact), placement=Placement(distance / abs(ruler.spacing)), ruler=wanted)


@dataclass(frozen=True)
class GridOf(Size):
    """The very samples of another array: as many, and at the same coordinates."""

    # None until a task has read the file that goes with its input.
    spec: ArraySpec | None = None
    placed_by = "--like"

    def within(self, context: Context) -> Self:
        return replace(self, spec=context.reference or self.spec)

    def default_axes(
        self, spec: ArraySpec, count: int | None
    ) -> tuple[tuple[int, ...] | None, int | None]:
        return _default_axes(spec, count, has_slices=self._theirs(spec).ruler("z") is not None)

    def first_steps(self, spec: ArraySpec, axes: tuple[int, ...]) -> tuple[Step, ...]:
        """Swap and flip the input's axes until they run as the other array's do."""
        theirs = self._theirs(spec)
        steps = _swapping(spec, theirs)
        (spec,) = result_of(steps, (spec,))
        flipped = [
            (axis, (None, None, -1))
            for axis, ruler in enumerate(spec.rulers)
            if ruler and (other := theirs.ruler(ruler.name)) and other.spacing * ruler.spacing < 0
        ]
        flips = (Slice.of(flipped, spec),) if flipped else ()
        (spec,) = result_of(flips, (spec,))
        return (*steps, *flips, *self._round_the_globe(spec, axes))

    def _round_the_globe(self, spec: ArraySpec, axes: tuple[int, ...]) -> Iterator[Step]:
        """Let longitudes that close the circle go on past their ends, as far as the grid does."""
        for axis in axes:
            if (ruler := spec.rulers[axis]) and _is_longitude(ruler):
                period = _CIRCLE / abs(ruler.spacing)
                if abs(period - round(period)) < 0.01 and 0 < round(period) <= spec.shape[axis]:
                    other, length = self._along(spec, ruler)
                    step, shift = placement_on(ruler, other, length)
                    margin = _WIDEST_FILTER * max(step, 1)
                    start, stop = math.floor(shift - margin), shift + step * length + margin
                    yield Wrap(axis, range(start, math.ceil(stop)), round(period))

    def targets(self, spec: ArraySpec, axes: tuple[int, ...], note: Note) -> Targets:
        targets = []
        for axis in axes:
            other, length = self._along(spec, ruler := _ruler(spec, axis))
            near = _turned(other, length, ruler, spec.shape[axis])
            targets.append(Target(length, placement=placement_on(ruler, near, length), ruler=other))
        return tuple(targets)

    def _along(self, spec: ArraySpec, ruler: Ruler) -> tuple[Ruler, int]:
        """Return the other array's ruler and length that go with one of the input's rulers."""
        others = rulers_in_terms_of(_coordinates(spec, self), self._theirs(spec))
        if ruler.name not in others:
            raise ShapeError(
                f"the file of --like has no coordinates along {ruler.name}",
                hint="choose the other axes with --axes",
            )
        assert self.spec is not None
        lengths = {r.name: n for r, n in zip(self.spec.rulers, self.spec.shape, strict=True) if r}
        return others[ruler.name], lengths.get(ruler.name, 1)  # a plane is one sample thick

    def _theirs(self, spec: ArraySpec) -> Coordinates:
        """Return the other array's coordinates, if both it and this input have any."""
        _coordinates(spec, self)
        if self.spec is None or self.spec.coordinates is None or not measured_axes(self.spec):
            raise ShapeError("the file of --like has no coordinates", hint=_SIZE_HINT)
        return self.spec.coordinates


def _is_longitude(ruler: Ruler) -> bool:
    return (ruler.name, ruler.unit) == ("x", "degree")


def _turned(other: Ruler, count: int, ruler: Ruler, length: int) -> Ruler:
    """Move `count` longitudes by whole turns onto a region of `length` samples."""
    width = abs(ruler.spacing) * length
    if not _is_longitude(ruler) or width > _CIRCLE:
        return other
    middle = ruler.edge + ruler.spacing * length / 2
    offsets = other.origin + other.spacing * np.arange(count) - middle
    turns = np.round(offsets / _CIRCLE)
    turn, *more = np.unique(turns[abs(offsets - turns * _CIRCLE) < width / 2]).tolist() or [0]
    if more:
        raise ShapeError(
            "the grid of --like begins and ends within the input's longitudes",
            hint="tensortool.xarray can resample across that seam",
        )
    return other._replace(edge=other.edge - _CIRCLE * turn)


def _swapping(spec: ArraySpec, theirs: Coordinates) -> tuple[Step, ...]:
    """Return the steps that swap an array's axes to run as `theirs` do, or none if none can."""
    ours = spec.coordinates
    assert ours is not None
    exact = np.linalg.solve(ours.rotation(), theirs.rotation())
    turn = exact.round()
    is_swap = abs(exact - turn).max() <= _DIRECTION_TOLERANCE and abs(turn).sum() == len(SPACE)
    if not is_swap or np.array_equal(turn, np.eye(len(SPACE))):
        return ()
    turns = tuple((SPACE[j], SPACE[k], int(turn[j, k])) for j, k in np.argwhere(turn))
    axis_of = {ruler.name: axis for axis, ruler in enumerate(spec.rulers) if ruler}
    moves = [(old, new) for old, new, _ in turns if old != new]
    if not all(old in axis_of for old, _ in moves):
        return ()
    sources = {axis_of[new]: axis_of[old] for old, new in moves}
    order = tuple(sources.get(axis, axis) for axis in range(len(spec.shape)))
    names = spec.names or (None,) * len(order)
    rank = max(len(ours.directions or ()), len(theirs.directions or ()))
    directions = (ours.rotation() @ turn)[:rank, :rank]
    matrix = (
        None if np.array_equal(directions, np.eye(rank)) else tuple(map(tuple, directions.tolist()))
    )
    renamed = tuple((names[source], names[axis]) for axis, source in sources.items())
    return Transpose(order), Reorient(turns, matrix, renamed)


def _coordinates(spec: ArraySpec, size: Size) -> Coordinates:
    if spec.coordinates is None or not measured_axes(spec):
        raise ShapeError(f"{size.placed_by} needs coordinates, and it has none", hint=_SIZE_HINT)
    return spec.coordinates


def _ruler(spec: ArraySpec, axis: int) -> Ruler:
    label = (spec.names and spec.names[axis]) or axis
    if (ruler := spec.rulers[axis]) is None:
        raise ShapeError(f"axis {label} has no coordinates", hint="choose with --axes")
    if ruler.unit == PIXEL:
        raise ShapeError(f"axis {label} has no evenly spaced coordinates", hint="give a size")
    return ruler


def _default_axes(
    spec: ArraySpec, count: int | None, has_slices: bool
) -> tuple[tuple[int, ...] | None, int | None]:
    """Take the spatial axes, with a stack's slices if they are measured, or else the measured."""
    measured, spatial = measured_axes(spec), spatial_axes(spec.names)
    if not spatial:
        return tuple(measured), count
    if has_slices and spec.axis_named(SLICES) in measured:
        return None, count or min(len(spatial) + 1, MOST_AXES)
    return None, count


def area_targets(
    spec: ArraySpec, axes: tuple[int, ...], targets: Targets, mode: PerAxis[str], note: Note
) -> Targets:
    """Return a spacing's targets for mode area, whose windows always span the whole input."""
    note("mode area keeps the extent, and only nears the spacing; mode average meets it")
    if mode == "area":
        return tuple([Target(target.length) for target in targets])
    return tuple(
        Target(to.length, placement=Placement(spec.shape[axis] / to.length))
        if each == "area"
        else to
        for axis, to, each in zip(axes, targets, entries(mode, len(axes)), strict=True)
    )


def placing(axes: tuple[int, ...], targets: Targets, is_scaled: bool) -> Convention:
    """Return the convention that puts each output where its target says."""
    placements = tuple(target.placement or Placement() for target in targets)
    return TorchOnGrid(axes, placements, is_scaled and not any(p.shift for p in placements))


def cutting_steps(spec: ArraySpec, targets: dict[int, Target]) -> tuple[Step, ...]:
    """Return the step that keeps only the targets' windows of an input, if they have any."""
    windows = {axis: target.window for axis, target in targets.items() if target.window}
    sides = tuple(windows.get(axis, range(n)) for axis, n in enumerate(spec.shape))
    return (Slice(sides),) if windows else ()


def finishing_steps(
    spec: ArraySpec,
    result: ArraySpec,
    targets: dict[int, Target],
    dropped_axis: int | None,
    fill: float | None,
    note: Note,
) -> tuple[Step, ...]:
    """Return the steps that give placed samples their rulers, and fill those beyond the input."""
    rulers = tuple(target.ruler for target in targets.values() if target.ruler)
    inside = {axis: outputs_inside(target, spec.shape[axis]) for axis, target in targets.items()}
    if all(len(inside[axis]) == target.length for axis, target in targets.items()):
        return (FinishGrid(rulers),)
    masking: tuple[Step, ...] = ()
    if not all(inside.values()):
        note("the grid of --like does not overlap the input, so the result holds none of it")
    is_nan = fill is not None and math.isnan(fill)
    if spec.nodata is not None:
        if fill is not None and not is_nan:
            note("beyond the input the result is no-data; --fill needs --nodata none")
    elif all(target.covered is None for target in targets.values()):
        if fill is None:
            note("the grid of --like reaches beyond the input, and is 0 there; --fill changes that")
    elif fill is None:
        fill = math.nan if result.dtype.kind == "f" else 0
        note("what was cropped away is NaN in floats and 0 in integers; --fill changes that")
    elif is_nan and result.dtype.kind in "biu":
        masking = (MakeRoomForMask(),)
        (result,) = result_of(masking, (result,))
    if result.nodata is None and fill is not None and not holds(result.dtype, fill):
        raise DTypeError(
            f"{result.dtype} cannot hold the fill value {fill:g}",
            hint="choose another, or a --dtype that can",
        )
    sides = (
        inside.get(axis, range(n)) for axis, n in enumerate(spec.shape) if axis != dropped_axis
    )
    covered = tuple((side.start, side.start + len(side)) for side in sides)
    beyond = (fill or 0) if result.nodata is None else result.nodata
    return *masking, FinishGrid(rulers, covered, beyond)


def outputs_inside(target: Target, in_length: int) -> range:
    """Return the outputs whose centres lie on the input, or on its very edge.

    All count if the grids share one edge, and the other is missed by no more than the half sample
    that rounding a length can lose. So a spacing can be undone without losing a slice.
    """
    if target.covered is not None:
        return target.covered
    step, shift = target.placement or Placement()
    near, far = sorted((abs(shift), abs(shift + step * target.length - in_length)))
    if near < SAMPLE_TOLERANCE and far < 0.5 + SAMPLE_TOLERANCE:
        return range(target.length)
    first = math.ceil(-shift / step - 0.5 - 1e-6)
    last = math.floor((in_length - shift) / step - 0.5 + 1e-6)
    return range(max(first, 0), min(last + 1, target.length))
