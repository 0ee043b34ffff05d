"""The ways to give a size."""

from tensortool.core.arguments import check_at_least
from tensortool.core.axes import choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, ShapeError
from tensortool.ops.axes import AxisOptions, guess_image


def check_sides(short_side: int | None, long_side: int | None) -> None:
    check_at_least(short_side, 1, "the short side")
    check_at_least(long_side, 1, "the long side")
    if short_side and long_side and long_side < short_side:
        raise OptionError(f"the long side, {long_side}, is less than the short side, {short_side}")


def fit_sides(lengths: Shape, short_side: int | None, long_side: int | None) -> Shape:
    """Scale the lengths to either side. With both, the long one is torchvision's `max_size`."""
    if short_side is None:
        assert long_side is not None
        return tuple([max(round(length * long_side / max(lengths)), 1) for length in lengths])
    fitted = tuple([short_side * length // min(lengths) for length in lengths])
    if long_side is None or max(fitted) <= long_side:
        return fitted
    return tuple([max(long_side * length // max(fitted), 1) for length in fitted])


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
