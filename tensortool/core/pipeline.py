"""The parts of every job: values come from a source, pass through steps, and end in a sink.

Specs flow forwards before any data moves. Then a box of the output asks backwards for its input.
"""

import bisect
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.coordinates import Placement
from tensortool.core.resources import Resources, describe_size
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs
from tensortool.errors import TooLargeError


class Access(Enum):
    """What reading a box of a source costs."""

    # Any box, for about its own size.
    RANDOM = "random"
    # Any box, but each chunk that it touches is decoded whole. A PNG file is one chunk.
    CHUNKED = "chunked"
    # Only contiguous boxes, one at a time, each after the one before.
    FORWARD = "forward"


class Source(ABC):
    """An array that has been found in an input, and not yet read. Its type is in native order."""

    spec: ArraySpec
    access: Access
    # The smallest block that is worth a read of its own.
    chunks: Shape
    # For the error that says why a forward source does not fit in memory.
    description = "a pipe"

    @abstractmethod
    def read(self, box: Box, out: Array | None = None) -> Array:
        """Return a box of the array. Unless the access is forward, threads may call it at once.

        `out` is a contiguous buffer for the box. The source may fill and return that, or return
        an array of its own, which may be strided and which the caller must not change.
        """


class Sink(ABC):
    """Where results are written. It gets each part of an array once."""

    # Each box must be made of whole chunks of this shape; None allows any box. A format that is
    # encoded at once has one chunk. An empty array is written as one empty box.
    chunks: Shape | None = None
    # Whether boxes must be contiguous and come in C order, as for a pipe.
    in_order = False
    # Boxes whose contiguous runs are shorter than this are slow to write, and best joined first.
    short_run_bytes = 0
    # Whether several threads may write boxes at once, in any order.
    is_concurrent = False
    # It holds least if boxes come in Z order along these axes: squares, then squares of those.
    nested_axes: tuple[int, ...] = ()

    @abstractmethod
    def write(self, box: Box, values: Array) -> None:
        """Store a box. `values` may be strided, and is valid only during the call."""

    def finish(self) -> None:  # noqa: B027
        """Complete the content after the last box. The output's owner then commits it."""

    def share(self) -> Callable[[], AbstractContextManager["Sink"]] | None:
        """Return a picklable way for other processes to write their own boxes, if they can."""
        return None


class Backend(Protocol):
    """The kernels of one device. Host inputs may have any strides and byte order."""

    def apply(
        self, plan: Any, source: Any, threads: int | None, out: tuple[Any, ...] | None = None
    ) -> tuple[Any, ...]:
        """Return one array for each of a `Plan`'s `out_dtypes`, written into `out` if given."""

    def unpool(
        self, plan: Any, values: Any, indices: Any, threads: int | None, onto: Any = None
    ) -> Any:
        """Scatter `values` over new zeros, or over what the C-ordered array `onto` holds."""

    def vote(self, plan: Any, source: Any, labels: Any, threads: int | None) -> None:
        """Turn `labels`, which `apply` picked at a `Vote`'s centres, into its winners."""


class Step(Protocol):
    """One change to an array, made for one input spec. Hashable and picklable.

    The defaults are those of a step that treats each sample by itself.
    """

    def result(self, specs: Specs) -> Specs:
        """Describe what the step makes of these arrays, which all have one shape."""

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        """Return the results, leaving `arrays` unchanged. They may be written to `out`."""

    def covering(self, box: Box) -> Box:
        """Return the smallest box of outputs that holds `box` and can be made by itself."""
        return box

    def crop(self, box: Box) -> tuple[Box, "Step"]:
        """Return the inputs that such a box needs, and the step that makes it from just those."""
        return box, self

    def typical_input(self, block: Shape) -> Shape:
        """Estimate, cheaply, the shape of the inputs that a block of outputs needs."""
        return block

    def working_bytes(self, block: Shape) -> int:
        """Estimate the bytes of the tables and scratch arrays that a block of outputs needs."""
        return 0

    def split(self, fits: Callable[["Step"], bool]) -> tuple["Step", ...]:
        """Cut the step into smaller ones that each satisfy `fits`, if it can. Results are equal."""
        return (self,)

    def reduction(self) -> "Reduction | None":
        """Return a way to do the step piece by piece, for inputs that cannot be held at once."""
        return None


class Reduction(ABC):
    """Builds up a box of a step's outputs from pieces of its input, one after another."""

    # The axes along which pieces must come in C order.
    axes: tuple[int, ...]

    @abstractmethod
    def inputs(self, box: Box) -> list[Box]:
        """Return the parts of the input that a contiguous box of outputs needs, in order."""

    @abstractmethod
    def start(self, box: Box, out: Arrays) -> Arrays:
        """Return the running results for no input yet. They may be `out`, the box's buffers."""

    def prepare(
        self, box: Box, piece: Box, arrays: Arrays, backend: Backend, threads: int | None
    ) -> Arrays:
        """Do the part of the work on a piece that needs no order, on any thread or machine."""
        return arrays

    @abstractmethod
    def add(
        self, box: Box, piece: Box, prepared: Arrays, running: Arrays, backend: Backend
    ) -> None:
        """Update the running results with the next piece."""

    def finish(self, running: Arrays, out: Arrays, backend: Backend) -> None:  # noqa: B027
        """Put the results in `out`, unless they are there already."""

    def reach(self, piece: Box, arrays: Arrays) -> Box | None:
        """Return the outputs that a piece affects, where that depends on its values."""
        return None


def result_of(steps: Iterable[Step], specs: Specs) -> Specs:
    for step in steps:
        specs = step.result(specs)
    return specs


class Draft(NamedTuple):
    """A smaller copy of an input that is quicker to read: a stored level, or a JPEG's draft."""

    # What the JPEG's sides are divided by, or the level's `--key`.
    key: int | str
    shape: Shape
    # Where its samples lie among the input's, along each axis.
    placements: tuple[Placement, ...]

    @classmethod
    def of_level(cls, key: str, level: ArraySpec, whole: ArraySpec) -> "Draft | None":
        """Locate a stored level. None if it holds other values, or does not cover the input."""
        kinds = [
            (len(each.shape), each.names, each.dtype, repr(each.nodata), each.palette, each.color)
            for each in (level, whole)
        ]
        if kinds[0] != kinds[1] or not 0 < level.size < whole.size:
            return None
        placements = []
        for ours, theirs, old, new in zip(
            whole.rulers, level.rulers, whole.shape, level.shape, strict=True
        ):
            step, shift = old / new, 0.0
            if ours and theirs and ours.spacing:
                step = theirs.spacing / ours.spacing
                shift = (theirs.edge - ours.edge) / ours.spacing
            if not max(abs(shift), abs(shift + step * new - old)) < step:
                return None
            placements.append(Placement(step, shift))
        return cls(key, level.shape, tuple(placements))


class Input(NamedTuple):
    """A source, with the steps that turn what is stored into the array that is meant.

    A Fortran-ordered file, for example, is a C-ordered source and a transposition.
    """

    source: Source
    steps: tuple[Step, ...] = ()
    # The name of the file's format, and the array's name within the file.
    format: str | None = None
    key: str | None = None
    # A picklable way for another process to open the same input, and read a part of it.
    reopen: Callable[[], AbstractContextManager["Input"]] | None = None
    # Opens the `Draft` of a key. Its spec is the input's, but for the shape.
    draft: Callable[[Any], "Input"] | None = None
    # Lists the coarser levels that the file stores, if it is of a kind that can.
    levels: Callable[[], Iterable[Draft | None]] | None = None
    # The name and the key of each label image that belongs to it, in the same store.
    label_images: tuple[tuple[str, str], ...] = ()

    @property
    def spec(self) -> ArraySpec:
        return result_of(self.steps, (self.source.spec,))[0] if self.steps else self.source.spec

    def then(self, *steps: Step) -> "Input":
        return self._replace(steps=self.steps + steps)


class Pipeline:
    """Inputs of one shape, and the steps that turn them into results. It is never changed.

    `specs` are those of the results, if the caller knows them already.
    """

    def __init__(
        self, inputs: tuple[Input, ...], steps: tuple[Step, ...] = (), specs: Specs | None = None
    ) -> None:
        self.inputs, self.steps, self._specs = inputs, steps, specs
        self._nbytes: int | None = None

    @property
    def specs(self) -> Specs:
        """The specs of the results. Every phase of a task asks, so they are kept."""
        if self._specs is None:
            self._specs = result_of(self.steps, tuple([input.spec for input in self.inputs]))
        return self._specs

    @property
    def nbytes(self) -> int:
        """The bytes that are read and written in all."""
        if self._nbytes is None:
            read = sum([input.source.spec.nbytes for input in self.inputs])
            self._nbytes = read + sum([spec.nbytes for spec in self.specs])
        return self._nbytes

    def then(self, *steps: Step) -> "Pipeline":
        return Pipeline(self.inputs, self.steps + steps) if steps else self


def view(array: Array, box: Box) -> Array:
    """Index by a box. NumPy would make a scalar of an array with no axes."""
    return array[box] if box else array


class ArraySource(Source):
    """A source for an array in memory."""

    access = Access.RANDOM

    def __init__(self, array: Array, spec: ArraySpec) -> None:
        self.spec, self.chunks, self._array = spec, (1,) * array.ndim, array

    def read(self, box: Box, out: Array | None = None) -> Array:
        return view(self._array, box)


class ArraySink(Sink):
    """Collects the results in a new array."""

    def __init__(self, spec: ArraySpec) -> None:
        self.array = np.empty(spec.shape, spec.dtype)

    def write(self, box: Box, values: Array) -> None:
        self.array[box] = values


class DecodedSource(Source):
    """An array that can only be decoded whole, and so is one chunk. Every read decodes it."""

    access = Access.CHUNKED

    def __init__(self, spec: ArraySpec, decode: Callable[[], Array]) -> None:
        self.spec, self.chunks, self._decode = spec, spec.shape, decode

    def read(self, box: Box, out: Array | None = None) -> Array:
        try:
            # Indexing a 0-d array would give a scalar.
            return self._decode()[box] if box else self._decode()
        except MemoryError as error:
            raise TooLargeError(
                f"there is no room in memory for an input of {describe_size(self.spec.nbytes)}"
            ) from error


class EncodedSink(Sink):
    """Takes an array that can only be encoded whole, as one chunk."""

    def __init__(self, spec: ArraySpec, encode: Callable[[Array], None]) -> None:
        self.chunks, self._encode = spec.shape, encode

    def write(self, box: Box, values: Array) -> None:
        self._encode(values)


def covering_block(step: Step, block: Shape) -> Shape:
    """Return the smallest block that holds `block`, and that the step can make by itself."""
    return boxes.box_shape(step.covering(boxes.whole(block)))


def image_of(step: Step, chunk: Shape, shape: Shape) -> Shape:
    """Return the largest block of outputs that one input chunk suffices for, axis by axis."""
    least = covering_block(step, (1,) * len(shape))
    available = tuple(map(max, chunk, step.typical_input(least)))

    def needs_more(axis: int, extent: int) -> bool:
        block = boxes.with_entry(least, axis, extent)
        return any(map(operator.gt, step.typical_input(block), available))

    extents = (
        bisect.bisect(range(1, length + 1), False, key=functools.partial(needs_more, axis))
        for axis, length in enumerate(shape)
    )
    return tuple(map(max, extents, least))
