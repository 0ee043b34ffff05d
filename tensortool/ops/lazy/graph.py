"""Building a Dask array from one task per chunk."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from tensortool.backends.devices import Backend, backend_for
from tensortool.core.spec import DType
from tensortool.errors import ShapeError

Chunks = tuple[tuple[int, ...], ...]
Key = tuple[Any, ...]


class Runner(NamedTuple):
    device: str
    # Dask already runs a task on each core.
    threads: int

    @property
    def backend(self) -> Backend:
        return backend_for(None, self.device)


def checked(array: Any) -> Any:
    if any(math.isnan(length) for length in array.shape):
        raise ShapeError(
            f"the Dask array's shape, {array.shape}, is not known",
            hint="call its compute_chunk_sizes() first",
        )
    return array


def chunk_bytes() -> int:
    """Return the size that Dask is configured to aim for."""
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def even_chunks(length: int, extent: int) -> tuple[int, ...]:
    """Cut an axis as Zarr needs it: equal chunks, and a shorter one at the end."""
    count, rest = divmod(length, extent)
    return (extent,) * count + (rest,) * bool(rest)


def sides(extents: tuple[int, ...]) -> list[slice]:
    edges = itertools.accumulate(extents, initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def positions(chunks: Chunks) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(len(extents)) for extents in chunks))


class Layer:
    """The tasks of one step, from which one array is made for each of its results."""

    def __init__(self, label: str, identity: object, *inputs: Any) -> None:
        self.name = f"{label}-{dask.tokenize.tokenize(identity, [each.name for each in inputs])}"
        self._inputs = inputs
        self._tasks: dict[Any, Task] = {}

    def add(self, key: Key, function: Callable[..., Any], *needs: Key) -> Key:
        self._tasks[key] = Task(key, function, *map(TaskRef, needs))
        return key

    def arrays(self, chunks: Chunks, dtypes: tuple[DType, ...]) -> tuple[Any, ...]:
        """The task `(name, *position)` gives a chunk, or a tuple of one for each of two types."""
        graph = HighLevelGraph.from_collections(self.name, self._tasks, self._inputs)
        array = functools.partial(dask.array.Array, graph, self.name, chunks)
        if len(dtypes) == 1:
            return (array(meta=np.empty((0,) * len(chunks), dtypes[0])),)
        pairs = array(dtype=object)
        return tuple(
            pairs.map_blocks(operator.getitem, number, meta=np.empty((0,) * len(chunks), dtype))
            for number, dtype in enumerate(dtypes)
        )
