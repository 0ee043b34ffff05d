"""The operator of `pyramid`: its first level, and the steps from each level to the next."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tensortool.core import coordinates
from tensortool.core.axes import MOST_CHANNELS, SLICES, SPATIAL_NAMES, find_axis, spell_names
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import ShapeError
from tensortool.ops.auto import AutoResize, Kind
from tensortool.ops.binding import bind
from tensortool.ops.operator import AxisOptions, Bound, Context, guess_image
from tensortool.ops.resize import Resize

# As OME-Zarr orders them.
_USUAL_NAMES = ("T", "C", SLICES, "H", "W")
# Spacings within this factor of each other count as equally coarse.
_AS_COARSE = 1.1


class Halving(NamedTuple):
    """How the levels of one input follow from each other."""

    resize: AutoResize
    # The names of the axes that may be halved, and whether the user chose them.
    axes: tuple[str, ...]
    is_chosen: bool

    def levels(
        self, spec: ArraySpec, axes: Collection[str], waits: bool
    ) -> Iterator[tuple[ArraySpec, tuple[Step, ...]]]:
        """Give each further level with the steps that make it, for ever: a single sample stays.

        With `waits`, an axis is not halved until the others are as coarse as it is.
        """
        halved = [axis for axis, name in enumerate(spec.names or ()) if name in axes]
        spacings = _spacings(spec, halved) if waits else dict.fromkeys(halved, 1.0)
        context = Context(AxisOptions(axes=tuple(halved)))
        reached = 0.0
        while True:
            longer = [axis for axis in halved if spec.shape[axis] > 1]
            reached = max(2 * reached, min((spacings[axis] for axis in longer), default=0))
            lengths = [
                -(-spec.shape[axis] // 2) if spacings[axis] <= _AS_COARSE * reached else None
                for axis in halved
            ]
            resize = self.resize._replace(resize=Resize.of(lengths, mode="average"))
            bound = bind(resize, spec, context)
            (spec,) = bound.results
            yield spec, bound.steps


def _spacings(spec: ArraySpec, axes: list[int]) -> dict[int, float]:
    """Return the spacings of these axes in one unit. All are 1, unless all can be compared."""
    rulers = [ruler for axis in axes if (ruler := spec.rulers[axis])]
    ratios = [coordinates.ratio(ruler.unit, rulers[0].unit) or 0 for ruler in rulers]
    if len(rulers) < len(axes) or not all(ratios):
        return dict.fromkeys(axes, 1.0)
    sizes = (abs(ruler.spacing) * ratio for ruler, ratio in zip(rulers, ratios, strict=True))
    return dict(zip(axes, sizes, strict=True))


@dataclass(eq=False, kw_only=True)
class BoundPyramid(Bound):
    """The steps that make the first level, with the way to the others."""

    halving: Halving


class Pyramid(AutoResize):
    """The `Operator` that tells labels from other values as `resize` does, and then halves them."""

    __slots__ = ()

    @classmethod
    def of(
        cls, labels: bool | None, keeps_palette: bool = False, keeps_nan: bool = False
    ) -> "Pyramid":
        return cls(Resize.of(1), labels, keeps_palette=keeps_palette, keeps_nan=keeps_nan)

    def bind(self, spec: ArraySpec, context: Context) -> BoundPyramid:
        notes: list[str] = []
        named = _with_named_plane(spec, notes.append)
        names, given = named.names or (), context.axis_options.axes
        axes = tuple(axis for axis, name in enumerate(names) if name in (*SPATIAL_NAMES, SLICES))
        if given is not None:
            chosen = tuple(sorted(find_axis(axis, len(names), names) for axis in given))
            # The pages of a plain TIFF may well be slices.
            if any(axis not in axes and names[axis] != "N" for axis in chosen):
                raise ShapeError(f"only spatial axes are halved; the axes are {spell_names(names)}")
            axes = chosen
        is_labels = self._kind(named, axes, notes.append) is Kind.LABELS
        average = Resize.of(1, mode="average", labels=is_labels)
        # Of a bare array's channels, only the fourth of four bytes is surely alpha.
        is_data = named is not spec and (spec.dtype.name, spec.shape[-1]) != ("uint8", 4)
        resize = AutoResize(
            average,
            is_labels,
            premultiply_alpha=False if is_data else None,
            keeps_palette=self.keeps_palette,
            keeps_nan=self.keeps_nan,
        )
        halving = Halving(resize, tuple(str(names[axis]) for axis in axes), given is not None)
        first = self._first_steps(named, average, notes.append)
        return BoundPyramid(named, first, axes, notes, halving=halving)


def _with_named_plane(spec: ArraySpec, note: Note) -> ArraySpec:
    """Name the axes of a bare array, and refuse an array that is no image."""
    rank = len(spec.shape)
    if not any(spec.names or ()) and 2 <= rank <= len(_USUAL_NAMES):
        if (names := guess_image(spec.shape, note)) is None:
            has_colors = rank == 3 and spec.shape[0] <= MOST_CHANNELS
            names = ("C", "H", "W") if has_colors else _USUAL_NAMES[-rank:]
            if rank > 2:
                note(f"the axes are read as {spell_names(names)}; --layout changes that")
        spec = spec._replace(names=names)
    if not {"H", "W"} <= set(spec.names or ()):
        names = spec.names or (None,) * rank
        raise ShapeError(
            f"a pyramid needs axes named H and W, and these are ({spell_names(names)})",
            hint="name them with --layout",
        )
    if not spec.size:
        raise ShapeError(f"an array of shape {spec.shape} is empty")
    return spec
