"""Taking part of an array."""

from collections.abc import Iterable
from dataclasses import dataclass

from tensortool.core.axes import Axis, find_axis
from tensortool.core.boxes import Box, Shape
from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.errors import OptionError, ShapeError
from tensortool.ops.arguments import integer, optional_integer

# One index, or the start, stop and step of a slice, which itself cannot be hashed.
Index = int | tuple[int | None, int | None, int | None]


@dataclass(frozen=True)
class Slice(Step):
    """Takes a range of positions along each axis, or one position, which drops the axis."""

    positions: tuple[range | int, ...]

    @classmethod
    def of(cls, indices: Iterable[tuple[Axis, Index]], spec: ArraySpec) -> "Slice":
        """Make the step of `--slice`. As in NumPy, negative numbers count from the end."""
        chosen: dict[int, range | int] = {}
        for label, index in indices:
            axis = find_axis(label, len(spec.shape), spec.names)
            if axis in chosen:
                raise OptionError(f"axis {label} is sliced twice")
            chosen[axis] = _positions(label, index, spec.shape[axis])
        return cls(tuple(chosen.get(axis, range(n)) for axis, n in enumerate(spec.shape)))

    def result(self, specs: Specs) -> Specs:
        return tuple(map(self._part_of, specs))

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        index = tuple(map(_as_index, self.positions))
        return tuple(array[(*index, ...)] for array in arrays)

    def crop(self, box: Box) -> tuple[Box, Step]:
        sides, inputs = iter(box), []
        within: list[range | int] = []
        for each in self.positions:
            wanted = _as_range(each) if isinstance(each, int) else each[next(sides)]
            low, high = sorted((wanted[0], wanted[-1]))
            inputs.append(slice(low, high + 1))
            shifted = range(wanted.start - low, wanted.stop - low, wanted.step)
            within.append(0 if isinstance(each, int) else shifted)
        return tuple(inputs), Slice(tuple(within))

    def typical_input(self, block: Shape) -> Shape:
        extents = iter(block)
        return tuple(
            1 if isinstance(each, int) else (next(extents) - 1) * abs(each.step) + 1
            for each in self.positions
        )

    def _part_of(self, spec: ArraySpec) -> ArraySpec:
        kept = {axis: each for axis, each in enumerate(self.positions) if isinstance(each, range)}
        names = spec.names and tuple(spec.names[axis] for axis in kept)
        part = spec.moved(dict(enumerate(map(_placement, self.positions)))).with_rulers_of(kept)
        part = part._replace(
            shape=tuple(map(len, kept.values())), names=names if names and any(names) else None
        )
        if spec.durations and len(spec.durations) == spec.shape[0]:
            part = part._replace(
                durations=tuple(spec.durations[n] for n in kept.get(0, ())) or None
            )
        if (channel := spec.axis_named("C")) is not None:
            count = spec.shape[channel]
            if spec.channels and len(spec.channels) == count:
                taken = _as_range(self.positions[channel])
                part = part._replace(channels=tuple(spec.channels[n] for n in taken))
            drops_alpha = spec.color is None and count == 4 and kept.get(channel) == range(3)
            if kept.get(channel) != range(count) and not drops_alpha:
                # A colour model and a profile describe all of the channels, in their order.
                part = part._replace(color=None, icc_profile=None)
        return part


def index_of(index: int | slice) -> Index:
    if not isinstance(index, slice):
        return integer(index, "an index")
    start, stop, step = (
        optional_integer(bound, "a bound") for bound in (index.start, index.stop, index.step)
    )
    if step == 0:
        raise OptionError("the step of a slice cannot be 0")
    return start, stop, step


def _positions(label: Axis, index: Index, length: int) -> range | int:
    if isinstance(index, int):
        if not -length <= index < length:
            raise ShapeError(f"axis {label} has length {length}, so it has no index {index}")
        return index % length
    positions = range(length)[slice(*index)]
    if length and not positions:
        raise ShapeError(f"the slice leaves nothing of axis {label}, which has length {length}")
    return positions


def _as_range(positions: range | int) -> range:
    return range(positions, positions + 1) if isinstance(positions, int) else positions


def _placement(positions: range | int) -> Placement:
    taken = _as_range(positions)
    return Placement.centred(taken.step, taken.start)


def _as_index(positions: range | int) -> slice | int:
    if isinstance(positions, int):
        return positions
    return slice(positions.start, None if positions.stop < 0 else positions.stop, positions.step)
