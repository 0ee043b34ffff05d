"""The names of axes, and the choice of those that an operator transforms."""

import functools

from tensortool.core.boxes import Shape
from tensortool.errors import OptionError, ShapeError

Axis = int | str
Names = tuple[str | None, ...]

SPATIAL_NAMES = ("D", "H", "W", "L")
MOST_AXES = 3
# The slices of a stack, which are transformed only when three axes are called for.
SLICES = "Z"
# What other programs call the axes of a raster.
RASTER_NAMES = {"x": "W", "y": "H", "z": SLICES, "c": "C", "channel": "C", "band": "C"}
RASTER_NAMES |= {"lon": "W", "longitude": "W", "lat": "H", "latitude": "H"}

# A shape looks like a picture's with at most this many channels, and sides at least this long.
MOST_CHANNELS = 4
LEAST_IMAGE_SIDE = 16


def check_names(names: Names) -> None:
    for position, name in enumerate(names):
        if name is None:
            continue
        if not (isinstance(name, str) and name.isidentifier()):
            raise OptionError(
                f"{name!r} cannot name an axis",
                hint="use letters, digits and _, and do not start with a digit",
            )
        if name in names[:position]:
            raise ShapeError(f"two axes are named {name!r} in {names}")


def parse_names(text: str) -> tuple[str, ...]:
    """Read `HWC`, a capital for each axis, or `batch,T,C`."""
    names = tuple(text) if text.isalpha() and text.isupper() else tuple(split_entries(text))
    check_names(names)
    return names


def split_entries(text: str) -> list[str]:
    """Split at commas, allowing the brackets and spaces of a shape pasted from Python."""
    return [entry.strip() for entry in text.strip(" ()[]").removesuffix(",").split(",")]


def spell_names(names: Names) -> str:
    return ",".join(name or "?" for name in names)


def find_axis(axis: Axis, rank: int, names: Names | None = None) -> int:
    """Return the position of an axis given by name or by a possibly negative number."""
    if isinstance(axis, str):
        if names is None:
            raise ShapeError(
                f"axis {axis!r} is given by name, but the array's axes have no names",
                hint="name them with --layout",
            )
        if axis not in names:
            if (position := _find_by_alias(axis, names)) is not None:
                return position
            is_run_together = len(axis) > 1 and set(axis) <= set(names)
            raise ShapeError(
                f"no axis is named {axis!r}; the names are {spell_names(names)}",
                hint=f"for several axes, write {','.join(axis)}" if is_run_together else None,
            )
        return names.index(axis)
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in an array of rank {rank}")
    return axis % rank


def _find_by_alias(alias: str, names: Names) -> int | None:
    """Find an axis by another name: x, y, z or band, or N (N1, N2 and on) for frames."""
    if RASTER_NAMES.get(alias, alias) in names:
        return names.index(RASTER_NAMES[alias])
    frames = names[: names.index("H")] if "H" in names else ()
    if not set(frames) <= {"T", SLICES, "C"}:
        return None
    aliases = ["N"] if len(frames) == 1 else [f"N{n + 1}" for n in range(len(frames))]
    return aliases.index(alias) if alias in aliases else None


def spatial_axes(names: Names | None) -> tuple[int, ...]:
    return tuple(axis for axis, name in enumerate(names or ()) if name in SPATIAL_NAMES)


@functools.lru_cache
def choose_axes(
    rank: int,
    axes: tuple[Axis, ...] | None,
    names: Names | None,
    count: int | None,
    count_at_rank_3: int,
) -> tuple[int, ...]:
    """Take the axes asked for, else those with spatial names, else the last ones.

    `count` is how many axes the operator's options call for, if they say.
    """
    if axes is not None:
        chosen = tuple(find_axis(axis, rank, names) for axis in axes)
    else:
        chosen = spatial_axes(names) or _last_axes(rank, count, count_at_rank_3)
        if names and SLICES in names and (count, len(chosen)) == (3, 2):
            chosen = tuple(sorted({*chosen, names.index(SLICES)}))
    if len(set(chosen)) < len(chosen):
        raise OptionError(f"the axes {axes} name one axis twice")
    if not 1 <= len(chosen) <= MOST_AXES:
        raise OptionError(f"one to three axes can be transformed, not {len(chosen)}")
    if count not in (None, len(chosen)):
        labels = ", ".join(str((names and names[axis]) or axis) for axis in chosen)
        raise ShapeError(
            f"the sizes or the mode call for {count} {'axis' if count == 1 else 'axes'}, "
            f"but the axes to transform are: {labels}",
            hint="give one size for each of them, or choose other axes",
        )
    return chosen


def _last_axes(rank: int, count: int | None, count_at_rank_3: int) -> tuple[int, ...]:
    count = count or {1: 1, 2: 2, 3: count_at_rank_3, 4: 2, 5: 3}.get(rank)
    if count is None:
        raise ShapeError(
            f"an array of rank {rank} has no default axes to transform",
            hint="choose the axes, or give one size for each" if rank else None,
        )
    if count > rank:
        raise ShapeError(f"the options call for {count} axes, but the array has only {rank}")
    return tuple(range(rank - count, rank))


def looks_channels_last(shape: Shape) -> bool:
    """Tell whether a shape is plainly that of a picture, or a batch of them, as H,W,C."""
    has_plane = len(shape) in (3, 4) and min(shape[-3:-1]) >= LEAST_IMAGE_SIDE
    return has_plane and shape[-1] <= MOST_CHANNELS
