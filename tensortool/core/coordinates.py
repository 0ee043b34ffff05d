"""Where an array's samples lie in the world, in what units, and how steps move them.

Each axis has a ruler, whose reading at a sample is its position, such as 12.5 mm.
A step changes only the rulers. Everything else, such as a rotation or a camera model, takes the
readings as its input, and so stays true.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

# Each unit's kind, its size in metres or seconds, and its other names. The first is OME-Zarr's.
_UNITS: dict[str, tuple[str, float, tuple[str, ...]]] = {
    "km": ("length", 1e3, ("kilometer",)),
    "m": ("length", 1.0, ("meter", "metre")),
    "cm": ("length", 1e-2, ("centimeter",)),
    "mm": ("length", 1e-3, ("millimeter",)),
    "µm": ("length", 1e-6, ("micrometer", "micron", "um", "\u03bcm", "\\u00B5m")),
    "nm": ("length", 1e-9, ("nanometer",)),
    "Å": ("length", 1e-10, ("angstrom", "\\u00C5")),
    "pm": ("length", 1e-12, ("picometer",)),
    "inch": ("length", 0.0254, ("inch", "in", "inche")),
    "ft": ("length", 0.3048, ("foot",)),
    "d": ("time", 86400.0, ("day",)),
    "h": ("time", 3600.0, ("hour", "hr")),
    "min": ("time", 60.0, ("minute",)),
    "s": ("time", 1.0, ("second", "sec")),
    "ms": ("time", 1e-3, ("millisecond", "msec")),
    "µs": ("time", 1e-6, ("microsecond", "usec", "us")),
    "ns": ("time", 1e-9, ("nanosecond", "nsec")),
}

# The unit of a ruler that counts the original's pixels, where only tags tie those to the world.
PIXEL = "pixel"
INCH = "inch"
# The names of the rulers that measure space, in the world's order.
SPACE = ("x", "y", "z")

Matrix = tuple[tuple[float, ...], ...]


def unit_named(name: object) -> str | None:
    """Return our name for a file's unit. One that is not known keeps the file's."""
    if not isinstance(name, str) or not name.isprintable() or name in ("", "unknown"):
        return None
    spellings = {name, name.removesuffix("s")} if len(name) > 4 else {name}
    return next((unit for unit, (*_, names) in _UNITS.items() if spellings & set(names)), name)


def long_name(unit: str | None) -> str | None:
    """Spell a unit out, as in "micrometer", if it is known."""
    return _UNITS[unit][2][0] if unit in _UNITS else None


def ratio(unit: str | None, other: str | None) -> float | None:
    """Return how many of `other` make one `unit`, or None if they cannot be compared."""
    if unit == other:
        return 1.0
    if unit in _UNITS and other in _UNITS and _UNITS[unit][0] == _UNITS[other][0]:
        return _UNITS[unit][1] / _UNITS[other][1]
    return None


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

    # For each axis, or None if it is not measured. Last axes that have none may be left out.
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

    @classmethod
    def of_affine(cls, affine: np.ndarray, unit: str | None) -> "Coordinates":
        """Describe two or three axes by the matrix that takes an index to its sample's edge."""
        steps, corner = affine[:-1, :-1], affine[:-1, -1]
        lengths = np.linalg.norm(steps, axis=0)
        if not (np.isfinite(affine).all() and lengths.all() and np.linalg.det(steps / lengths)):
            raise ValueError("its coordinates give the samples no extent")
        spacings = np.where(np.diag(steps) < 0, -lengths, lengths)
        directions = steps / spacings
        edges = np.linalg.solve(directions, corner)
        rulers = map(Ruler, SPACE, spacings.tolist(), edges.tolist(), [unit] * len(edges))
        if np.array_equal(directions, np.eye(len(edges))):
            return cls(tuple(rulers))
        return cls(tuple(rulers), directions=tuple(map(tuple, directions.tolist())))

    def rotation(self) -> np.ndarray:
        """Return `directions` as a 3 x 3 matrix."""
        matrix = np.eye(len(SPACE))
        if self.directions is not None:
            matrix[: len(self.directions), : len(self.directions)] = self.directions
        return matrix

    def world_origin(self, ruler: Ruler) -> float:
        """Locate the first sample's centre on the world's axis that `ruler` runs most along."""
        if self.directions is None or ruler.name not in SPACE:
            return ruler.origin
        rotation, rulers = self.rotation(), map(self.ruler, SPACE)
        centre = rotation @ [each.origin if each else 0.0 for each in rulers]
        return float(centre[abs(rotation[:, SPACE.index(ruler.name)]).argmax()])

    @property
    def is_resolution(self) -> bool:
        """Whether the coordinates say no more than a picture's dots per inch."""
        return all(ruler.unit == INCH for ruler in (*self.rulers, *self.dropped) if ruler)

    def ruler(self, name: str) -> Ruler | None:
        return next((r for r in (*self.rulers, *self.dropped) if r and r.name == name), None)

    def tag(self, name: str, default: Any = None) -> Any:
        return dict(self.tags).get(name, default)

    def moved(self, placements: Mapping[int, Placement]) -> "Coordinates":
        """Return the coordinates after a step that resamples these axes."""
        rulers = (
            ruler.moved(placements[axis]) if ruler and axis in placements else ruler
            for axis, ruler in enumerate(self.rulers)
        )
        return self._replace(rulers=tuple(rulers))

    def of_axes(self, axes: Iterable[int | None]) -> "Coordinates":
        """Return the coordinates of an array of these axes, in this order. None is a new axis."""
        axes = tuple(axes)
        dropped = (ruler for axis, ruler in enumerate(self.rulers) if ruler and axis not in axes)
        rulers = tuple(map(dict(enumerate(self.rulers)).get, axes))  # type: ignore[arg-type]
        return self._replace(rulers=rulers, dropped=(*self.dropped, *dropped))


def is_located(coordinates: Coordinates | None) -> bool:
    """Tell whether a file says where its samples lie. A print resolution does not."""
    return coordinates is not None and not coordinates.is_resolution
