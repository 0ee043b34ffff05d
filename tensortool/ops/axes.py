"""Naming and slicing an input's axes, and choosing those to transform."""

from typing import TYPE_CHECKING, NamedTuple

from tensortool.core.axes import (
    MOST_AXES,
    MOST_CHANNELS,
    SPATIAL_NAMES,
    Axis,
    Names,
    choose_axes,
    looks_channels_last,
    spatial_axes,
    spell_names,
)
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, ShapeError

if TYPE_CHECKING:
    from tensortool.steps.shape import Index

_RANK_3_READINGS = {
    1: "three unnamed axes are read as N,C,L, so only the last is transformed; "
    "--layout CHW or --layout DHW changes that",
    2: "three unnamed axes are read as C,H,W, so the last two are transformed; "
    "--layout NCL or --layout DHW changes that",
}


class AxisOptions(NamedTuple):
    """What the user said of an input's axes: their names, the part to read, which to transform."""

    layout: tuple[str, ...] | None = None
    axes: tuple[Axis, ...] | None = None
    slice: tuple[tuple[Axis, "Index"], ...] | None = None

    def reading_steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        """Return the steps of --layout, which names the stored axes, and then of --slice."""
        if self.layout is None and not self.slice:
            return ()
        from tensortool.steps.shape import Rename, Slice

        steps: tuple[Step, ...] = ()
        if self.layout is not None:
            if len(self.layout) != len(spec.shape):
                raise ShapeError(
                    f"--layout {spell_names(self.layout)} names {len(self.layout)} of the axes, "
                    f"but shape {spec.shape} has {len(spec.shape)}",
                    hint="give a capital letter for each axis, or names with commas between them",
                )
            steps, spec = (Rename(self.layout),), spec._replace(names=self.layout)
        return (*steps, Slice.of(self.slice, spec)) if self.slice else steps

    def layout_notes(self, own: Names | None) -> tuple[str, ...]:
        """Say if --layout calls an input's channels spatial, as CHW does for a picture's."""
        if own and self.axes is None and "C" in (own[axis] for axis in spatial_axes(self.layout)):
            return (f"the input's own axes are {spell_names(own)}, so --layout has C transformed",)
        return ()


def transformed_axes(
    spec: ArraySpec,
    given: tuple[Axis, ...] | None,
    count: int | None,
    count_at_rank_3: int,
    guesses: bool,
    note: Note,
) -> tuple[ArraySpec, tuple[int, ...]]:
    """Return the spec, with any names that were guessed, and the axes to transform.

    The counts are those of `choose_axes`. A caller that `guesses` takes what looks like a picture
    for one, and is told how unnamed axes were read. Any other is only warned of such a picture.
    """
    shape, names = spec.shape, spec.names
    if given is None and count in (None, 2) and not any(names or ()):
        if not guesses and looks_channels_last(shape):
            note(
                f"shape {shape} looks channels-last, but its last axis is transformed, as in "
                "PyTorch; pass axes=(-3, -2) for its height and width, or other `axes` to "
                "silence this"
            )
        elif guesses and names is None and (names := guess_image(shape, note)):
            spec = spec._replace(names=names)
    axes = choose_axes(len(shape), given, names, count, count_at_rank_3)
    if guesses and given is None and not spatial_axes(names):
        if names is not None:
            _explain_unknown_names(names, axes, note)
        elif len(shape) == 3 and count is None:
            note(_RANK_3_READINGS[len(axes)])
    return spec, axes


def check_axes(axes: tuple[Axis, ...] | None, count: int | None) -> None:
    """Refuse an --axes that no input could make right, for options that call for `count`."""
    if axes is None:
        return
    if len(axes) > MOST_AXES or len(set(axes)) < len(axes):
        raise OptionError("--axes takes one, two or three different axes")
    if count not in (None, len(axes)):
        wanted = "1 axis" if count == 1 else f"{count} axes"
        raise OptionError(f"the sizes or the mode call for {wanted}, but --axes has {len(axes)}")


def guess_image(shape: Shape, note: Note) -> Names | None:
    """Name the axes of a bare array that looks like an image with its channels last."""
    if len(shape) not in (3, 4) or shape[-1] > MOST_CHANNELS or min(shape[-3:-1]) <= MOST_CHANNELS:
        return None
    last, first = "NHWC"[-len(shape) :], "NCHW"[-len(shape) :]
    if not looks_channels_last(shape):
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
