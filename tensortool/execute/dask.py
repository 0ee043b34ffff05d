"""Running steps on Dask arrays. Each Dask task makes one chunk, with the step cropped to it."""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.utils import parse_bytes

from tensortool.backends.devices import backend_for
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.pipeline import Reduction, Step, covering_block
from tensortool.core.resources import Resources, ignore
from tensortool.core.spec import Arrays, ArraySpec, DType, Specs

Chunks = tuple[tuple[int, ...], ...]

# A smaller chunk takes less time to compute than its task takes to schedule.
_LEAST_CHUNK_BYTES = 512 << 10
# Chunks under this size were not cut for speed, so their grid is kept.
_TINY_CHUNK_BYTES = 4 << 10

Key = tuple[Any, ...]
LazyArrays = tuple[Any, ...]

# A chunk that is this much larger than the piece needed is cut by its own worker, and then sent.
_WORTH_A_TASK_BYTES = 1 << 20


class Piece(NamedTuple):
    """The part of one input chunk that an output chunk needs."""

    # The chunk's index in the input's grid of chunks.
    position: Shape
    in_chunk: Box
    in_array: Box


# The position and the box of an output chunk, with the pieces that it reads.
OutputChunk = tuple[Shape, Box, list[Piece]]


def chunk_bytes() -> int:
    """Return the size that Dask is configured to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def output_chunks(chunks: Chunks, spec: ArraySpec, result: ArraySpec, least: Shape) -> Chunks:
    """Scale the chunks with their axes, and then enlarge tiny ones and halve huge ones.

    `least` is the smallest block that the step can make. It and `result` have the input's axes, as
    with NumPy's `keepdims`, and so have the chunks.
    """
    largest = [max(extents) for extents in chunks]
    in_bytes = math.prod(largest) * spec.dtype.itemsize
    limit = max(in_bytes, chunk_bytes())
    floor = 0 if in_bytes < _TINY_CHUNK_BYTES else min(in_bytes, _LEAST_CHUNK_BYTES)
    changed = [a for a, n in enumerate(result.shape) if n != spec.shape[a] or least[a] > 1]
    for axis in changed:
        largest[axis] = max(-(-largest[axis] * result.shape[axis] // spec.shape[axis]), least[axis])
    # A task of a steep shrink gathers far more than it makes, and that must stay small too.
    most_made = chunk_bytes() // 4 * result.nbytes // spec.nbytes
    while 2 * math.prod(largest) * result.dtype.itemsize <= min(floor, most_made):
        if not (growable := [axis for axis in changed if largest[axis] < result.shape[axis]]):
            break
        shortest = min(growable, key=lambda axis: largest[axis] / max(chunks[axis]))
        largest[shortest] = min(2 * largest[shortest], result.shape[shortest])
    while math.prod(largest) * result.dtype.itemsize > limit:
        if not (shrinkable := [axis for axis in changed if largest[axis] > least[axis]]):
            break
        longest = max(shrinkable, key=largest.__getitem__)
        largest[longest] = -(-largest[longest] // 2)
    return tuple(
        _even_chunks(result.shape[axis], largest[axis]) if axis in changed else extents
        for axis, extents in enumerate(chunks)
    )


def pieces_read(
    step: Step, chunks: Chunks, out_chunks: Chunks, axes: Shape
) -> Iterator[OutputChunk]:
    """Find what each output chunk reads. `out_chunks` is as `output_chunks` gives it."""
    per_axis = [
        [
            (number, side, list(_read(step, axes, axis, side, have)))
            for number, side in enumerate(_sides(out_chunks[axis]))
        ]
        for axis, have in enumerate(map(_sides, chunks))
    ]
    for chunk in itertools.product(*per_axis):
        position, box, read = zip(*chunk, strict=True)
        pieces = [Piece(*zip(*each, strict=True)) for each in itertools.product(*read)]
        yield tuple(position[a] for a in axes), tuple(box[a] for a in axes), pieces


def _read(
    step: Step, axes: Shape, axis: int, outputs: slice, chunks: list[slice]
) -> Iterator[tuple[int, slice, slice]]:
    """Give, along one axis, the chunks that some outputs read, as the fields of a `Piece`."""

    @functools.cache
    def needs(start: int, stop: int) -> slice:
        box = tuple(slice(start, stop) if each == axis else slice(0, 1) for each in axes)
        return step.crop(box)[0][axis]

    def lies_between_outputs(chunk: slice) -> bool:
        each = range(outputs.start, outputs.stop)
        output = each[bisect.bisect(each, chunk.start, key=lambda o: needs(o, o + 1).stop)]
        return bool(needs(output, output + 1).start >= chunk.stop)

    needed = needs(outputs.start, outputs.stop)
    (length,), (count,) = box_shape([needed]), box_shape([outputs])
    low = bisect.bisect_right(chunks, needed.start, key=lambda chunk: chunk.stop)
    high = bisect.bisect_left(chunks, needed.stop, key=lambda chunk: chunk.start)
    for number, chunk in enumerate(chunks[low:high], low):
        is_short = (chunk.stop - chunk.start) * (count - 1) <= 2 * length
        if number in (low, high - 1) or not (is_short and lies_between_outputs(chunk)):
            shared = boxes.overlap((chunk,), (needed,))
            yield number, boxes.relative(shared, (chunk,))[0], shared[0]


def _even_chunks(length: int, extent: int) -> tuple[int, ...]:
    """Cut an axis as Zarr needs it: equal chunks, and a shorter one at the end."""
    count, rest = divmod(length, extent)
    return (extent,) * count + (rest,) * bool(rest)


def _sides(extents: tuple[int, ...]) -> list[slice]:
    edges = itertools.accumulate(extents, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def run(steps: Iterable[Step], arrays: LazyArrays, resources: Resources) -> LazyArrays:
    """Return lazy results. Dask already runs a task on each core, so each gets one thread."""
    resources = resources._replace(threads=resources.threads or 1)
    arrays = tuple(map(dask.array.asarray, arrays))
    for step in steps:
        arrays = _add_step(step, arrays, resources)
    return arrays


def _add_step(step: Step, arrays: LazyArrays, resources: Resources) -> LazyArrays:
    # Named by number, the results' axes tell which of the input's they come from.
    names = tuple(map(str, range(arrays[0].ndim)))
    specs = tuple(ArraySpec(a.shape, a.dtype.newbyteorder("="), names) for a in arrays)
    result, *_ = results = step.result(specs)
    if not (specs[0].size and result.size):
        return tuple(dask.array.zeros(spec.shape, dtype=spec.dtype) for spec in results)
    axes = tuple(map(names.index, result.names or ()))
    chunks = tuple(tuple(filter(None, extents)) for extents in arrays[0].chunks)

    def with_input_axes(shape: Shape) -> Shape:
        return tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(names)))

    least = with_input_axes(covering_block(step, (1,) * len(axes)))

    def fits(part: Step) -> bool:
        one = (1,) * len(part.result(specs)[0].shape)
        window = zip(part.typical_input(one), chunks, strict=True)
        is_local = all(extent <= max(2 * max(extents), 4) for extent, extents in window)
        return is_local and math.prod(least) * result.dtype.itemsize <= chunk_bytes()

    if len(parts := step.split(fits)) > 1:
        # A task then gathers a row of chunks, and not a whole window of them.
        return run(parts, arrays, resources)
    if reduction := None if fits(step) else step.reduction():
        # Pieces come in C order along the reduction's axes only if they are made of whole rows.
        outer, *inner = reduction.axes
        if any(len(chunks[axis]) > 1 for axis in inner):
            chunks = arrays[0].rechunk({outer: "auto"} | dict.fromkeys(inner, -1)).chunks
        least = boxes.with_entry(least, outer, 1)
    layer = _Layer(step, tuple(array.rechunk(chunks) for array in arrays), results, resources)
    made = ArraySpec(with_input_axes(result.shape), result.dtype)
    out_chunks = output_chunks(chunks, specs[0], made, least)
    reads = pieces_read(step, chunks, out_chunks, axes)
    return layer.build(tuple(out_chunks[axis] for axis in axes), reads, reduction)


class _Layer:
    """The tasks of one step."""

    def __init__(
        self, step: Step, inputs: LazyArrays, results: Specs, resources: Resources
    ) -> None:
        self._step, self._inputs, self._results, self._resources = step, inputs, results, resources
        self._input_names = list(map(_key_name, inputs))
        identity = step, resources.device, chunk_bytes(), self._input_names
        self._name = f"{type(step).__name__.lower()}-{dask.tokenize.tokenize(identity)}"
        self._tasks: dict[Any, Task | Alias] = {}

    def build(
        self, chunks: Chunks, reads: Iterable[OutputChunk], reduction: Reduction | None
    ) -> LazyArrays:
        for position, box, pieces in reads:
            if reduction is None:
                self._add_gathering(position, box, pieces)
            else:
                self._add_reducing(position, box, pieces, reduction)
        metas = [np.empty((0,) * len(chunks), spec.dtype) for spec in self._results]
        if len(metas) == 1:
            return (self._as_array(chunks, metas[0].dtype),)
        pairs = self._as_array(chunks, np.dtype(object))
        return tuple(pairs.map_blocks(operator.getitem, n, meta=m) for n, m in enumerate(metas))

    def _as_array(self, chunks: Chunks, dtype: DType) -> Any:
        """Rebuild a blank array around the tasks, as `persist` does.

        That works with and without Dask's query planning, whose arrays have no such constructor.
        """
        shape = tuple(map(sum, chunks))
        # Its function is never called, and only makes its keys differ from any other array's.
        unique, meta = functools.partial(ignore, self._name), np.empty((0,) * len(shape), dtype)
        blank = dask.array.empty(shape, chunks=chunks).map_blocks(unique, meta=meta)
        for key in flatten(blank.__dask_keys__()):
            self._tasks[key] = Alias(key, (self._name, *key[1:]))
        graph = HighLevelGraph.from_collections(_key_name(blank), self._tasks, self._inputs)
        rebuild, arguments = blank.__dask_postpersist__()
        return rebuild(graph, *arguments)

    def _add_gathering(self, position: Key, box: Box, pieces: list[Piece]) -> None:
        """Add a task that joins the pieces of an output chunk, and runs the step on them."""
        needs, fetched = zip(*map(self._fetch, pieces), strict=True)
        task = functools.partial(_gather, self._step, self._resources, box, list(fetched))
        self._add((self._name, *position), task, [key for keys in needs for key in keys])

    def _add_reducing(
        self, position: Key, box: Box, pieces: list[Piece], reduction: Reduction
    ) -> None:
        """Add tasks that reduce each chunk on its own worker, so that little has to be sent."""
        prepared = [
            self._add(
                (f"partial-{self._name}", *position, *piece.position),
                functools.partial(_prepare, reduction, self._resources, box, piece),
                [(name, *piece.position) for name in self._input_names],
            )
            for piece in pieces
        ]
        task = functools.partial(_reduce, reduction, self._resources, self._results, box, pieces)
        self._add((self._name, *position), task, prepared)

    def _fetch(self, piece: Piece) -> tuple[list[Key], Piece]:
        """Return the keys that hold a piece, and its place in them. A large chunk is cut first."""
        first, keys = self._inputs[0], [(name, *piece.position) for name in self._input_names]
        size = math.prod(map(operator.getitem, first.chunks, piece.position))
        if (size - 2 * boxes.size(piece.in_chunk)) * first.dtype.itemsize < _WORTH_A_TASK_BYTES:
            return keys, piece
        ends = [end for side in piece.in_array for end in (side.start, side.stop)]
        cut = functools.partial(_cut, piece.in_chunk)
        keys = [self._add((f"edge-{self._name}", n, *ends), cut, [k]) for n, k in enumerate(keys)]
        return keys, piece._replace(in_chunk=boxes.whole(box_shape(piece.in_chunk)))

    def _add(self, key: Key, function: Callable[..., Any], needs: list[Key]) -> Key:
        self._tasks[key] = Task(key, function, *map(TaskRef, needs))
        return key


def _key_name(array: Any) -> str:
    """Return the name in an array's keys. With Dask's query planning, that is not `array.name`."""
    return str(next(flatten(array.__dask_keys__()))[0])


def _cut(box: Box, chunk: Any) -> Any:
    return np.array(chunk[box])


def _gather(step: Step, resources: Resources, box: Box, pieces: list[Piece], *chunks: Any) -> Any:
    inputs, part = step.crop(box)
    count = len(chunks) // len(pieces)
    if len(pieces) == 1:
        arrays = tuple(np.asarray(chunk[pieces[0].in_chunk]) for chunk in chunks)
    else:
        arrays = tuple(np.zeros(box_shape(inputs), chunk.dtype) for chunk in chunks[:count])
        for number, array in enumerate(arrays):
            for piece, chunk in zip(pieces, chunks[number::count], strict=True):
                array[boxes.relative(piece.in_array, inputs)] = chunk[piece.in_chunk]
    return _as_chunk(part.run(arrays, backend_for(None, resources.device), resources))


def _prepare(
    reduction: Reduction, resources: Resources, box: Box, piece: Piece, *chunks: Any
) -> Arrays:
    arrays = tuple(np.asarray(chunk[piece.in_chunk]) for chunk in chunks)
    backend = backend_for(None, resources.device)
    return reduction.prepare(box, piece.in_array, arrays, backend, resources.threads)


def _reduce(
    reduction: Reduction,
    resources: Resources,
    results: Specs,
    box: Box,
    pieces: list[Piece],
    *prepared: Arrays,
) -> Any:
    out = tuple(np.empty(box_shape(box), spec.dtype) for spec in results)
    running, backend = reduction.start(box, out), backend_for(None, resources.device)
    for piece, arrays in zip(pieces, prepared, strict=True):
        reduction.add(box, piece.in_array, arrays, running, backend)
    reduction.finish(running, out, backend)
    return _as_chunk(out)


def _as_chunk(results: Arrays) -> Any:
    return results if len(results) > 1 else results[0]
