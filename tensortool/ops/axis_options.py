"""The command line's rules for axes: the operators' own, and a guess at channels-last images."""

from typing import NamedTuple, Protocol

from tensortool.core.axes import MOST_AXES, SPATIAL_NAMES, Axis, Names, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.errors import OptionError, ShapeError
from tensortool.formats.metadata import Metadata

MOST_CHANNELS = 4
LEAST_IMAGE_SIDE = 16


class Operator(Protocol):
    @property
    def axis_count(self) -> int | None: ...

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]: ...


class AxisOptions(NamedTuple):
    layout: tuple[str, ...] | None = None
    axes: tuple[Axis, ...] | None = None

    def names(self, shape: Shape, metadata: Metadata) -> Names | None:
        """Return the names from --layout, or else those that came with the array."""
        if self.layout is None:
            return carried_names(metadata)
        if len(self.layout) != len(shape):
            raise ShapeError(
                f"--layout {','.join(self.layout)} names {len(self.layout)} of the axes, "
                f"but shape {shape} has {len(shape)}",
                hint="give a capital letter for each axis, or names with commas between them",
            )
        return self.layout

    def choose(
        self, operator: Operator, shape: Shape, names: Names | None, note: Note
    ) -> tuple[tuple[int, ...], Names | None]:
        """Return the axes to transform, and the names, which a guess may have supplied."""
        if self.axes is None and names is None and operator.axis_count in (None, 2):
            names = guess_image(shape, note)
        axes = operator.choose_axes(len(shape), self.axes, names)
        if self.axes is None and not spatial_axes(names):
            if names is not None:
                _explain_unknown_names(names, axes, note)
            elif len(shape) == 3 and operator.axis_count is None:
                note(_RANK_3_READINGS[len(axes)])
        return axes, names

    def note_blended_channels(self, metadata: Metadata, axes: tuple[int, ...], note: Note) -> None:
        """A --layout that is meant for a directory's arrays applies to its pictures too."""
        own = metadata.axes
        if self.layout and self.axes is None and own and "C" in (own[axis] for axis in axes):
            note(f"the input's own axes are {','.join(own)}, so --layout has C transformed")


_RANK_3_READINGS = {
    1: "three unnamed axes are read as N,C,L, so only the last is transformed; "
    "--layout CHW or --layout DHW changes that",
    2: "three unnamed axes are read as C,H,W, so the last two are transformed; "
    "--layout NCL or --layout DHW changes that",
}


def check_axes(axes: tuple[Axis, ...] | None, operator: Operator) -> None:
    """Refuse an --axes that no input could make right."""
    if axes is None:
        return
    if len(axes) > MOST_AXES or len(set(axes)) < len(axes):
        raise OptionError("--axes takes one, two or three different axes")
    if operator.axis_count not in (None, len(axes)):
        wanted = "1 axis" if operator.axis_count == 1 else f"{operator.axis_count} axes"
        raise OptionError(f"the sizes or the mode call for {wanted}, but --axes has {len(axes)}")


def carried_names(metadata: Metadata) -> Names | None:
    names = metadata.axes or ()
    return tuple(name or None for name in names) if any(names) else None


def guess_image(shape: Shape, note: Note) -> Names | None:
    """Name the axes of a bare array that looks like an image with its channels last."""
    if len(shape) not in (3, 4) or shape[-1] > MOST_CHANNELS or min(shape[-3:-1]) <= MOST_CHANNELS:
        return None
    last, first = "NHWC"[-len(shape) :], "NCHW"[-len(shape) :]
    if min(shape[-3:-1]) < LEAST_IMAGE_SIDE:
        raise ShapeError(
            f"shape {shape} is ambiguous: its channels could come last or before the height",
            hint=f"say which, with --layout {last} or --layout {first}",
        )
    note(f"the last axis is short, so the array is read as {','.join(last)}; --layout changes that")
    return tuple(last)


def _explain_unknown_names(names: Names, axes: tuple[int, ...], note: Note) -> None:
    if {"h", "w"} <= set(names):
        raise ShapeError(
            "the axes h and w are not spatial, because those names are capitals",
            hint="write H and W in --layout, or choose with --axes h,w",
        )
    chosen = ",".join(str(names[axis] or axis) for axis in axes)
    note(
        f"no axis is named any of {','.join(SPATIAL_NAMES)}, so the last are transformed "
        f"({chosen}); --axes chooses others"
    )
