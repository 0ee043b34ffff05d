"""Where an array's samples lie in the world, and how steps move them.

Each axis has a ruler, and a step changes only the rulers. Everything else, such as a rotation or a
camera model, is expressed in the rulers' readings, and so stays true.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# The unit of a ruler that counts the original's pixels, for tags that place those in another way.
PIXEL = "pixel"
INCH = "inch"

Matrix = tuple[tuple[float, ...], ...]


class Placement(NamedTuple):
    """Where outputs lie among inputs: output `o` is centred on input `step * o + offset`."""

    step: float = 1.0
    # From the first input's outer edge to the first output's. Half-pixel resizes keep the edge.
    shift: float = 0.0

    @classmethod
    def centred(cls, step: float, offset: float) -> "Placement":
        return cls(step, offset - (step - 1) / 2)

    @property
    def offset(self) -> float:
        return self.shift + (self.step - 1) / 2


class Ruler(NamedTuple):
    """Measures one axis: sample `i` covers `edge + i * spacing` to `edge + (i + 1) * spacing`."""

    # What it measures: x, y, z or t.
    name: str
    # Negative where readings fall along the axis, as northings do down a map.
    spacing: float
    edge: float = 0.0
    unit: str | None = None

    @classmethod
    def centred(cls, name: str, spacing: float, origin: float, unit: str | None) -> "Ruler":
        return cls(name, spacing, origin - spacing / 2, unit)

    @property
    def origin(self) -> float:
        """The reading at the centre of the first sample."""
        return self.edge + self.spacing / 2

    def moved(self, placement: Placement) -> "Ruler":
        step, shift = placement
        return self._replace(spacing=self.spacing * step, edge=self.edge + self.spacing * shift)


class Coordinates(NamedTuple):
    """The rulers of an array, and what ties their readings to the world."""

    # One for each axis, or None for an axis that is not measured.
    rulers: tuple[Ruler | None, ...]
    # Those of axes that a slice has dropped: a plane still lies somewhere in its volume.
    dropped: tuple[Ruler, ...] = ()
    # Takes the readings (x, y, z) to the world's x, y and z. None if they are those already.
    directions: Matrix | None = None
    # Names the world, such as "EPSG:32633". Grids can be compared only within one.
    system: str | None = None
    # Pairs of a name and what a format needs to write its own tags again: numbers, text, tuples.
    tags: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, names: Iterable[str | None], rulers: Mapping[str, Ruler]) -> "Coordinates":
        """Give the axes of these names their rulers. Any other ruler counts as dropped."""
        names = tuple(names)
        dropped = tuple(ruler for name, ruler in rulers.items() if name not in names)
        return cls(tuple(rulers.get(name or "") for name in names), dropped)

    @classmethod
    def of_resolution(cls, names: Iterable[str | None], x: float, y: float) -> "Coordinates":
        """Describe a picture of `x` by `y` dots per inch, whose axes include H and W."""
        return cls.of(names, {"H": Ruler("y", 1 / y, 0.0, INCH), "W": Ruler("x", 1 / x, 0.0, INCH)})

    @property
    def is_resolution(self) -> bool:
        """Whether they say no more than a picture's dots per inch."""
        return all(ruler.unit == INCH for ruler in self.rulers if ruler)

    def ruler(self, name: str) -> Ruler | None:
        return next((r for r in (*self.rulers, *self.dropped) if r and r.name == name), None)

    def tag(self, name: str, default: Any = None) -> Any:
        return dict(self.tags).get(name, default)

    def moved(self, placements: Mapping[int, Placement]) -> "Coordinates":
        """Return them after a step that puts the outputs of some axes elsewhere."""
        rulers = (
            ruler.moved(placements[axis]) if ruler and axis in placements else ruler
            for axis, ruler in enumerate(self.rulers)
        )
        return self._replace(rulers=tuple(rulers))

    def of_axes(self, axes: Iterable[int | None]) -> "Coordinates":
        """Return them for an array of these axes, in this order. None is a new axis."""
        axes = tuple(axes)
        dropped = (ruler for axis, ruler in enumerate(self.rulers) if ruler and axis not in axes)
        rulers = tuple(None if axis is None else self.rulers[axis] for axis in axes)
        return self._replace(rulers=rulers, dropped=(*self.dropped, *dropped))
