"""Starting one kernel: its tables, in the layout that `kernels.grid` reads, stay on the GPU."""

import functools
import itertools
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortool.backends.cuda.kernels import grid
from tensortool.backends.cuda.kernels.columns import Form
from tensortool.backends.cuda.kernels.grid import KEPT, MOST_ITEMS, Axis, Dim, Kernel, Runs
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BYTE, Strides, View, aligned, extent
from tensortool.core.axes import MOST_AXES
from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, DType
from tensortool.plan.passes import Pass
from tensortool.plan.taps import Integers, Taps

# Tables are int32 below this, which leaves room for the sum of two offsets.
NARROW_LIMIT = 1 << 30
# A thread takes outputs until it has this many taps, to repay finding the first of them.
RUN_TAPS = 64
LONGEST_RUN = 16
# A thread first fills its registers for its columns, which long ones repay. They are shorter
# only to give the GPU enough threads.
COLUMN_LENGTHS = range(8, 65)
# As many as the largest GPUs run at once.
ENOUGH_THREADS = 1 << 18

_POINT = Dim(1, 0, 0, KEPT)


class Geometry(NamedTuple):
    """All that a launch's tables depend on."""

    in_shape: Shape
    source_strides: Strides
    target_strides: Strides
    passes: tuple[Pass, ...] = ()
    constants: tuple[int, ...] = ()
    weight_dtype: DType | None = None
    # Only for a kernel that fills columns.
    form: Form | None = None
    # How many threads work on each output.
    team: int = 1


class Tables(NamedTuple):
    items: int
    table: NDArray[np.signedinteger[Any]]
    # One array for kernels that weigh, and none for the others.
    weights: tuple[NDArray[Any], ...]


def build_tables(geometry: Geometry) -> Tables:
    """Write a launch's geometry and its plan's taps as arrays for the kernel."""
    dims = _dims(geometry)
    run_dim, runs, run_count = (
        _columns(geometry.form, dims) if geometry.form else _runs(geometry, dims)
    )
    dims = [dim for dim in dims if dim is not run_dim]
    items = runs.lines * run_count * geometry.team
    axes, taps, weights = _axes(geometry, taps_at=grid.DIMS + len(dims) * grid.DIM_SIZE)
    constants = geometry.constants + (0,) * (grid.MOST_CONSTANTS - len(geometry.constants))
    parts: list[Any] = [(items,), constants, runs, *axes, run_dim, *dims, *taps]
    table = np.concatenate(parts, dtype=np.int64)
    largest = max(len(table), sum(map(len, weights)), _farthest(geometry, [run_dim, *dims]))
    narrow = max(largest, np.abs(table).max()) < NARROW_LIMIT
    return Tables(items, table.astype(np.int32) if narrow else table, weights)


def aligned_lanes(geometry: Geometry, form: Form) -> int:
    """Return how many outputs lie side by side in any row of the columns, at a multiple of that."""
    dims, lanes = _dims(geometry), 1
    run_dim = _column_dim(form, dims)
    while dims and dims[0] is not run_dim and dims[0].target_stride == lanes:
        lanes *= dims.pop(0).length
    return math.gcd(lanes, *(dim.target_stride for dim in dims if dim.length > 1))


def _dims(geometry: Geometry) -> list[Dim]:
    """List the output's dimensions, innermost in memory first, joining those that can be."""
    strides = zip(geometry.in_shape, geometry.source_strides, geometry.target_strides, strict=True)
    dims = [Dim(*axis, KEPT) for axis in strides]
    for level, each in enumerate(geometry.passes):
        dims[each.axis] = Dim(each.sampler.out_length, 0, dims[each.axis].target_stride, level)
    dims.sort(key=lambda dim: abs(dim.target_stride or dim.source_stride))
    joined: list[Dim] = []
    for dim in dims:
        if joined and _continues(joined[-1], dim):
            joined[-1] = joined[-1]._replace(length=joined[-1].length * dim.length)
        elif dim.length > 1 or dim.level != KEPT:
            joined.append(dim)
    return joined or [_POINT]


def _continues(inner: Dim, outer: Dim) -> bool:
    ends = inner.source_stride * inner.length, inner.target_stride * inner.length
    return inner.level == outer.level == KEPT and ends == (outer.source_stride, outer.target_stride)


def _runs(geometry: Geometry, dims: list[Dim]) -> tuple[Dim, Runs, int]:
    """Return the dimension that threads run along, its runs, and how many there are."""
    outputs = math.prod(dim.length for dim in dims)
    taps = math.prod(each.sampler.reach for each in geometry.passes)
    length = min(
        max(RUN_TAPS * geometry.team // taps, 1),
        LONGEST_RUN,
        -(-outputs * geometry.team // ENOUGH_THREADS),
    )
    dim = max(reversed(dims), key=lambda dim: min(dim.length, length))
    # The runs interleave, so neighbouring threads stay neighbours whatever the dimension.
    count = -(-dim.length // length)
    return dim, Runs(outputs // dim.length, spacing=1, gap=count, span=dim.length), count


def _columns(form: Form, dims: list[Dim]) -> tuple[Dim, Runs, int]:
    """Return the same for a kernel that fills columns."""
    dim, stores = _column_dim(form, dims), math.prod(dim.length for dim in dims) // form.lanes
    span = min(max(stores // ENOUGH_THREADS, COLUMN_LENGTHS[0]), COLUMN_LENGTHS[-1])
    return dim, Runs(stores // dim.length, span, 1, span), -(-dim.length // span)


def _column_dim(form: Form, dims: list[Dim]) -> Dim:
    if form.slides:
        return max(dims, key=lambda dim: dim.level)
    kept = (dim for dim in dims[1:] if dim.level == KEPT)
    return max(kept, key=lambda dim: dim.length, default=_POINT)


def _axes(
    geometry: Geometry, taps_at: int
) -> tuple[list[Axis], list[Integers], tuple[NDArray[Any], ...]]:
    """Return each pass's entry, the taps' `first` and `count` columns, and their weights."""
    axes, columns, weights = [], [], [np.zeros(0, geometry.weight_dtype)]
    for axis, sampler, index_stride in geometry.passes:
        rows, taps = sampler.out_length, sampler.taps(0, sampler.out_length)
        weight = _weights(taps, geometry.form.width if geometry.form else 0)
        axes.append(
            Axis(
                last=sampler.in_length - 1,
                stride=geometry.source_strides[axis],
                step=taps.step,
                first_at=taps_at,
                count_at=taps_at + rows,
                weight_at=sum(map(len, weights)),
                weight_stride=rows if weight.shape[1] > 1 else 0,
                shift=taps.shift,
                index_stride=index_stride,
            )
        )
        columns += [taps.first, taps.count]
        weights.append(weight.T.astype(geometry.weight_dtype).ravel())
        taps_at += 2 * rows
    axes += [Axis(*[0] * grid.AXIS_SIZE)] * (MOST_AXES - len(axes))
    return axes, columns, () if geometry.weight_dtype is None else (np.concatenate(weights),)


def _weights(taps: Taps, width: int) -> NDArray[Any]:
    """Return a row for each output. Unrolled loops read `width` weights, zero past the count."""
    if taps.weight is None:
        return np.zeros((0, 0))
    if not width:
        return taps.weight
    tap = np.arange(width)
    return np.where(tap < taps.count[:, None], taps.weight.take(tap, axis=1, mode="clip"), 0)


def _farthest(geometry: Geometry, dims: list[Dim]) -> int:
    """Bound every offset and flat index that a thread computes."""
    target = extent(tuple(dim.length for dim in dims), tuple(dim.target_stride for dim in dims))
    indices = sum(each.sampler.in_length * each.index_stride for each in geometry.passes)
    return max(len(extent(geometry.in_shape, geometry.source_strides)), len(target), indices)


Addresses = tuple[int, ...]
Views = tuple[View, ...]

# Room for the tables of several thousand shapes.
TABLE_STORE_BYTES = 32 << 20


class Launch:
    """A kernel with its geometry. Starting the same object again builds and uploads nothing."""

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        self.kernel, self.geometry = kernel, geometry

    def start(self, queue: Queue, inputs: Addresses, outputs: Addresses) -> None:
        """Queue the kernel. The weights, if it has any, follow `inputs`."""
        store = _stores.get(queue.device) or _stores.setdefault(queue.device, _TableStore())
        with store.lock:
            # Both before and after, as adding tables may move the store.
            if is_captured := runtime.is_capturing(queue.stream):
                store.keep()
            function, items, table, weights = store.ready.get(self) or store.add(self, queue)
            if is_captured:
                store.keep()
            function.launch(items, queue.stream, table + inputs + weights + outputs)


def launch(queue: Queue, kernel: Kernel, geometry: Geometry, inputs: Views, outputs: Views) -> None:
    """Queue a kernel on these arrays."""
    addresses = (tuple(view.address for view in views) for views in (inputs, outputs))
    _launch(kernel, geometry).start(queue, *addresses)


_launch = functools.lru_cache(maxsize=1024)(Launch)


class _Ready(NamedTuple):
    function: Any
    items: int
    table: Addresses
    weights: Addresses


class _TableStore:
    """The tables on one device: a single allocation, which is filled and then begun again.

    They go up on a stream of their own, and only that is waited for. So a new shape does not
    wait for the caller's work, and any stream may read its tables at once.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.ready: dict[Launch, _Ready] = {}
        self._memory: View | None = None
        self._used = 0
        self._kept: dict[int, View] = {}

    def add(self, launch: Launch, queue: Queue) -> _Ready:
        items, table, weights = build_tables(launch.geometry)
        assert 0 < items <= MOST_ITEMS
        with runtime.beside_capture():
            function = runtime.load(launch.kernel, table.dtype, queue.device)
            addresses = self._upload((table, *weights), queue.device)
        self.ready[launch] = _Ready(function, items, addresses[:1], addresses[1:])
        return self.ready[launch]

    def keep(self) -> None:
        """Never overwrite or free the present tables, since a CUDA graph may run at any time."""
        if self._memory:
            self._kept[self._memory.address] = self._memory

    @functools.cached_property
    def _stream(self) -> int:
        return runtime.new_stream()

    def _upload(self, arrays: tuple[Array, ...], device: int) -> Addresses:
        starts = [0, *itertools.accumulate(aligned(array.nbytes) for array in arrays[:-1])]
        joined = np.zeros(starts[-1] + arrays[-1].nbytes, BYTE)
        for start, array in zip(starts, arrays, strict=True):
            joined[start : start + array.nbytes] = array.view(BYTE)
        address = self._reserve(joined.size, device)
        runtime.upload(joined, address, self._stream)
        runtime.wait(self._stream)
        return tuple(address + start for start in starts)

    def _reserve(self, size: int, device: int) -> int:
        memory = self._memory
        if memory is None or self._used + size > memory.size:
            is_ours = memory is not None and memory.address not in self._kept
            if is_ours:
                runtime.wait_for_device()
            if memory is None or not is_ours or memory.size != max(size, TABLE_STORE_BYTES):
                memory = self._memory = Queue(device).empty((max(size, TABLE_STORE_BYTES),), BYTE)
            self.ready.clear()
            self._used = 0
        self._used += aligned(size)
        return memory.address + self._used - aligned(size)


_stores: dict[int, _TableStore] = {}
