"""The file of --size-from, which gives sizes and may say which axes they are for."""

import contextlib
import os
from typing import NamedTuple

from tensortool.batch.failures import blaming, input_name
from tensortool.core.axes import Names, choose_axes, spatial_axes
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.errors import ShapeError, TensorToolError
from tensortool.formats.options import ReadOptions
from tensortool.formats.reading import open_input
from tensortool.ops.axis_options import AxisOptions, carried_names, guess_image


class Reference(NamedTuple):
    shape: Shape
    names: Names | None

    @classmethod
    def read(cls, path: str, options: ReadOptions) -> "Reference":
        """--key and --frame are for the input, and for this file only if it has that part too."""
        with blaming(f"--size-from {input_name(path)}"):
            if (options.key, options.frame) != (None, None) and os.path.isfile(path):
                with contextlib.suppress(TensorToolError):
                    return cls._read_header(path, options)
                options = options._replace(key=None, frame=None)
            return cls._read_header(path, options)

    @classmethod
    def _read_header(cls, path: str, options: ReadOptions) -> "Reference":
        with open_input(path, options, lambda note: None) as sources:
            source = next(sources)
            return cls(source.shape, carried_names(source.metadata))

    def axis_count(self, shape: Shape) -> int | None:
        """How many of the axes of a bare input this asks to change, if it can tell."""
        if spatial := spatial_axes(self.names):
            return len(spatial)
        if len(self.shape) < 3:
            return len(self.shape) or None
        # Read as N,C,L, the result would not get the length before the last.
        return 2 if len(shape) == 3 and self.shape[-2] != shape[-2] else None

    def differing_axes(self, shape: Shape) -> tuple[int, ...]:
        pairs = enumerate(zip(shape, self.shape, strict=True))
        return tuple(axis for axis, (ours, theirs) in pairs if ours != theirs)

    def sizes(
        self,
        shape: Shape,
        names: Names | None,
        axes: tuple[int, ...],
        options: AxisOptions,
        note: Note,
    ) -> Shape:
        """Return a length for each of these `axes` of an input."""
        if names and self.names and all(names[a] and names[a] in self.names for a in axes):
            return tuple(self.shape[self.names.index(names[axis])] for axis in axes)
        is_alike = len(self.shape) == len(shape) and not spatial_axes(self.names)
        if is_alike and (any(options) or set(self.differing_axes(shape)) <= set(axes)):
            return tuple(self.shape[axis] for axis in axes)
        lengths = dict(zip(sorted(axes), self._own_sizes(len(axes), note), strict=True))
        return tuple(lengths[axis] for axis in axes)

    def _own_sizes(self, count: int, note: Note) -> list[int]:
        try:
            names = self.names or (guess_image(self.shape, note) if count == 2 else None)
            axes = choose_axes(len(self.shape), None, names, count, count)
        except ShapeError as error:
            raise ShapeError(
                f"the shape of --size-from, {self.shape}, does not clearly give "
                f"the size of each axis to transform (there are {count})",
                hint="give the sizes with --size",
            ) from error
        return [self.shape[axis] for axis in axes]
