"""The array of --size-from, which gives sizes and may say which axes they are for."""

from tensortool.core.axes import choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops.axis_options import AxisOptions, guess_image


def axis_count(other: ArraySpec, shape: Shape) -> int | None:
    """Return how many axes of a bare input the other array asks to change, if it can tell."""
    if spatial := spatial_axes(other.names):
        return len(spatial)
    if len(other.shape) < 3:
        return len(other.shape) or None
    # Read as N,C,L, the result would not get the length before the last.
    return 2 if len(shape) == 3 and other.shape[-2] != shape[-2] else None


def differing_axes(other: ArraySpec, shape: Shape) -> tuple[int, ...]:
    pairs = enumerate(zip(shape, other.shape, strict=True))
    return tuple(axis for axis, (ours, theirs) in pairs if ours != theirs)


def sizes_from(
    other: ArraySpec, spec: ArraySpec, axes: tuple[int, ...], options: AxisOptions, note: Note
) -> Shape:
    """Return the other array's length for each of these `axes` of an input."""
    names = spec.names
    if names and other.names and all(names[a] and names[a] in other.names for a in axes):
        return tuple(other.shape[other.names.index(names[axis])] for axis in axes)
    is_alike = len(other.shape) == len(spec.shape) and not spatial_axes(other.names)
    is_stated = options.layout or options.axes
    if is_alike and (is_stated or set(differing_axes(other, spec.shape)) <= set(axes)):
        return tuple(other.shape[axis] for axis in axes)
    lengths = dict(zip(sorted(axes), _own_sizes(other, len(axes), note), strict=True))
    return tuple(lengths[axis] for axis in axes)


def _own_sizes(other: ArraySpec, count: int, note: Note) -> list[int]:
    try:
        names = other.names or (guess_image(other.shape, note) if count == 2 else None)
        axes = choose_axes(len(other.shape), None, names, count, count)
    except ShapeError as error:
        raise ShapeError(
            f"the shape of --size-from, {other.shape}, does not clearly give "
            f"the size of each axis to transform (there are {count})",
            hint="give the sizes with --size",
        ) from error
    return [other.shape[axis] for axis in axes]
