"""What every operator is given and gives back, and how it chooses the axes to transform."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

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
from tensortool.core.coordinates import INCH, Coordinates, Ruler
from tensortool.core.pipeline import Draft, Step, result_of
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType, Specs
from tensortool.errors import OptionError, ShapeError
from tensortool.plan.resize import Convention

if TYPE_CHECKING:
    from tensortool.ops.model_frame import ModelFrame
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


class Context(NamedTuple):
    """What binding needs to know besides the operator and the input's spec."""

    axis_options: AxisOptions = AxisOptions()
    # The type to convert the values to at the end. A command leaves that to its output.
    dtype: DType | None = None
    # A command guesses what unnamed axes are, and says how it read them. Python follows PyTorch.
    is_command: bool = False
    # Describes the file that the operator's size refers to, such as that of --size-from.
    reference: ArraySpec | None = None
    # Whether a smaller copy of the input may be read instead: one of its stored levels or, if
    # those are None, what a JPEG decoder gives.
    may_draft: bool = False
    levels: tuple[Draft, ...] | None = None
    # For --undo: where the picture lay in the model's input.
    frame: "ModelFrame | None" = None


@dataclass(eq=False)
class Bound:
    """What an operator does to every input of one spec. It is shared, so only `bind` changes it."""

    # The input, as `reading` leaves it.
    spec: ArraySpec
    steps: tuple[Step, ...]
    # The axes that are transformed.
    axes: tuple[int, ...]
    notes: Sequence[str] = ()
    # The copy of the input that the steps expect instead of it.
    draft: Draft | None = None
    # Whether a draft could serve this operator, given one of the right size.
    takes_drafts: bool = False
    # The steps that name and slice the input, and any index map beside it, before `steps`.
    reading: tuple[Step, ...] = ()
    # Adds the steps that depend on the resized lengths, such as a crop. `bind` calls it last.
    framing: Callable[["Bound"], "Bound"] | None = None
    # Set only if the steps suit other long lengths too, at the same whole steps: whose plan they
    # hold, with one filter.
    convention: Convention | None = None
    _results: Specs | None = None

    @property
    def results(self) -> Specs:
        """Describe what the steps make. Not every caller asks."""
        if self._results is None:
            self._results = result_of(self.steps, (self.spec,))
        return self._results

    def placement(self) -> dict[str, Any]:
        """Say where a picture lies in its result, as the fields of a `ModelFrame`.

        Rulers that count pixels are laid along the input, and read on the result. Like a print
        resolution, they tell where the frame lies, and not that a nearest mode leans to one side.
        """
        from tensortool.steps.model import Pad

        names = self.spec.names or ()
        padding = {"H": (0, 0), "W": (0, 0)}
        rulers = tuple(
            [Ruler(name, 1.0, 0.0, INCH) if name in ("H", "W") else None for name in names]
        )
        result, coordinates = self.spec, Coordinates(rulers)
        for step in self.steps:
            (result,) = step.result((result._replace(coordinates=coordinates),))
            coordinates = result.coordinates or coordinates  # scaling values drops a resolution
            if isinstance(step, Pad):
                for name, (before, after) in padding.items():
                    axis = (result.names or ()).index(name)
                    side = step.place[axis]
                    padding[name] = before + side.start, after + step.shape[axis] - side.stop
        plane = sorted(filter(None, coordinates.rulers))
        height, width = map((result.names or ()).index, "HW")
        return {
            "scale": tuple([round(1 / ruler.spacing, 14) for ruler in plane]),
            "offset": tuple([round(-ruler.edge / ruler.spacing, 9) + 0.0 for ruler in plane]),
            "source_size": tuple([self.spec.shape[names.index(name)] for name in "HW"]),
            "model_size": (result.shape[height], result.shape[width]),
            "is_transposed": width < height,
            "padding": tuple(padding.values()),
        }


class Operator(Hashable, Protocol):
    """The options of a resize, a pool or the like, apart from any input. It can be pickled.

    One that has `size_and_kind`, as `Resize` does, is bound once for inputs of many shapes.
    """

    @property
    def copies_values(self) -> bool:
        """Whether it only copies values, so that a palette's indices stay meaningful."""

    def check(self) -> None:
        """Refuse options that no input could make right."""

    def bind(self, spec: ArraySpec, context: Context) -> Bound:
        """Work out the steps for an input, or refuse options that do not fit it."""
