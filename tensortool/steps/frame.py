"""Steps that change an array's frame: fitting it to a grid, and turning it upright."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tensortool.backends.devices import as_gpu_array, gpu_steps, is_on_gpu, paste
from tensortool.core.boxes import Box, Shape, with_entry
from tensortool.core.coordinates import INCH, Coordinates, Matrix, Placement, Ruler
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs
from tensortool.steps.shape import Rearrange, Slice, Transpose
from tensortool.steps.values import Pointwise


@dataclass(frozen=True)
class Wrap(Rearrange):
    """Takes positions along an axis that repeats after `period` samples, as longitude does."""

    axis: int
    positions: range
    period: int

    def describe(self, spec: ArraySpec) -> ArraySpec:
        shape = with_entry(spec.shape, self.axis, len(self.positions))
        return spec.moved({self.axis: Placement(1, self.positions.start)})._replace(shape=shape)

    def apply(self, array: Array) -> Array:
        return array.take([position % self.period for position in self.positions], self.axis)

    def crop(self, box: Box) -> tuple[Box, Step]:
        part = replace(self, positions=self.positions[box[self.axis]])
        return with_entry(box, self.axis, slice(0, self.period)), part

    def typical_input(self, block: Shape) -> Shape:
        return with_entry(block, self.axis, self.period)


@dataclass(frozen=True)
class Reorient(Rearrange):
    """Rewrites the coordinates and names of an array whose axes were swapped to match a grid."""

    # For each ruler of space: its name, its new name, and -1 if its readings are to be reversed.
    turns: tuple[tuple[str, str, int], ...]
    directions: Matrix | None
    # Pairs of an axis's name and its new one.
    names: tuple[tuple[str | None, str | None], ...]

    def describe(self, spec: ArraySpec) -> ArraySpec:
        turns, names = {old: (new, sign) for old, new, sign in self.turns}, dict(self.names)

        def turned(ruler: Ruler) -> Ruler:
            name, sign = turns.get(ruler.name, (ruler.name, 1))
            return Ruler(name, sign * ruler.spacing, sign * ruler.edge, ruler.unit)

        if (old := spec.coordinates) is not None:
            rulers = tuple(ruler and turned(ruler) for ruler in old.rulers)
            new = Coordinates(rulers, tuple(map(turned, old.dropped)), self.directions, *old[3:])
            spec = spec._replace(coordinates=new)
        return spec._replace(names=spec.names and tuple(names.get(n, n) for n in spec.names))

    def transposed(self, order: list[int]) -> Self:
        return self


@dataclass(frozen=True)
class FinishGrid(Step):
    """Gives a result the exact coordinates that were asked for, and fills it beyond the input."""

    rulers: tuple[Ruler, ...]
    # The start and stop, on each axis, of what the input covers. None if that is everything.
    covered: tuple[tuple[int, int], ...] | None = None
    fill: float = 0

    def result(self, specs: Specs) -> Specs:
        spec = specs[0].filled_with(self.fill)
        if spec.coordinates is None:
            return (spec,)
        exact = {ruler.name: ruler for ruler in self.rulers}
        rulers = tuple(ruler and exact.get(ruler.name, ruler) for ruler in spec.rulers)
        return (spec._replace(coordinates=spec.coordinates._replace(rulers=rulers)),)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if self.covered is None:
            return arrays
        (values,) = arrays
        if is_on_gpu(values):
            filled = gpu_steps().filled(values, tuple(values.shape), 0, (self.fill,))
            values = as_gpu_array(values)
        else:
            filled = np.empty_like(values) if out is None else out[0]
            filled[...] = self.fill
        covered = tuple(slice(*side) for side in self.covered)
        paste(values[covered], filled, covered)
        return (filled,)

    def crop(self, box: Box) -> tuple[Box, Step]:
        if self.covered is None:
            return box, self
        covered = tuple(
            (max(start - side.start, 0), max(stop - side.start, 0))
            for (start, stop), side in zip(self.covered, box, strict=True)
        )
        return box, replace(self, covered=covered)

    def transposed(self, order: list[int]) -> Self:
        return replace(self, covered=self.covered and tuple(self.covered[axis] for axis in order))


# For each orientation: which of the stored axes to reverse, and whether the two then change places.
_ORIENTATIONS = {
    2: (("W",), False),
    3: (("H", "W"), False),
    4: (("H",), False),
    5: ((), True),
    6: (("H",), True),
    7: (("H", "W"), True),
    8: (("W",), True),
}
_STRIP = 256  # columns, which stay in the cache


def upright(spec: ArraySpec, orientation: int) -> tuple[Step, ...]:
    """Return the steps that apply an EXIF orientation. As in viewers, an unknown one is ignored."""
    if orientation not in _ORIENTATIONS:
        return ()
    reversed_axes, swaps = _ORIENTATIONS[orientation]
    names = spec.names
    assert names is not None
    steps: list[Step] = [Slice.of([(name, (None, None, -1)) for name in reversed_axes], spec)]
    if swaps:
        layout = [{"H": "W", "W": "H"}.get(str(name), name) for name in names]
        steps.append(Transpose(tuple(map(names.index, layout))))
    return (*steps, _Pack(names.index("H"), has_channels="C" in names))


@dataclass(frozen=True)
class _Pack(Pointwise):
    """Copies a turned view into C order, and names its rows H and its columns W again."""

    row_axis: int
    has_channels: bool

    def describe(self, spec: ArraySpec) -> ArraySpec:
        assert spec.names is not None
        before, after = spec.names[: self.row_axis], spec.names[self.row_axis + 2 :]
        spec = spec._replace(names=(*before, "H", "W", *after))
        down, across = spec.rulers[self.row_axis : self.row_axis + 2]
        if not (down and across and down.unit == across.unit == INCH):
            return spec
        # Dots per inch have no direction or origin to be turned.
        dots = 1 / abs(across.spacing), 1 / abs(down.spacing)
        return spec._replace(coordinates=Coordinates.of_resolution(spec.names or (), *dots))

    def apply(self, values: Array, note: Note) -> Array:
        # A strip of one channel at a time is five times as fast as a plain copy.
        source = values if self.has_channels else values[..., np.newaxis]
        packed = np.empty(source.shape, source.dtype)
        for left in range(0, source.shape[-2], _STRIP):
            for channel in range(source.shape[-1]):
                strip = np.s_[..., left : left + _STRIP, channel]
                packed[strip] = source[strip]
        return packed.reshape(values.shape)
