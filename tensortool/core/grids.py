"""How one array's grid of samples lies on another's."""

import math

import numpy as np

from tensortool.core.coordinates import PIXEL, SPACE, Coordinates, Placement, Ruler
from tensortool.core.spec import ArraySpec
from tensortool.core.units import ratio
from tensortool.errors import ShapeError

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
