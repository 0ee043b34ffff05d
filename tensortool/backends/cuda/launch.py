"""Starting one kernel: its tables, in the layout that `kernels.grid` reads, stay on the GPU."""

import functools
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
from tensortool.plan.taps import Sampler, Taps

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
_UNUSED_AXIS = Axis(*[0] * grid.AXIS_SIZE)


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


Table = NDArray[np.signedinteger[Any]]


def build_table(geometry: Geometry) -> Table:
    """Write a launch's geometry for the kernel. The store fills in where each axis's taps lie."""
    dims = _dims(geometry)
    run_dim, runs, run_count = (
        _columns(geometry.form, dims) if geometry.form else _runs(geometry, dims)
    )
    dims = [dim for dim in dims if dim is not run_dim]
    items = runs.lines * run_count * geometry.team
    axes = [_UNUSED_AXIS] * MOST_AXES
    for level, (axis, sampler, index_stride) in enumerate(geometry.passes):
        last, stride = sampler.in_length - 1, geometry.source_strides[axis]
        axes[level] = _UNUSED_AXIS._replace(last=last, stride=stride, index_stride=index_stride)
    constants = geometry.constants + (0,) * (grid.MOST_CONSTANTS - len(geometry.constants))
    parts: list[Any] = [(items,), constants, runs, *axes, run_dim, *dims]
    table = np.concatenate(parts, dtype=np.int64)
    taps = sum(each.sampler.out_length * each.sampler.row_bytes for each in geometry.passes)
    largest = max(taps, _farthest(geometry, [run_dim, *dims]), np.abs(table).max())
    return table.astype(np.int32) if largest < NARROW_LIMIT else table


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


class _TapsKey(NamedTuple):
    """All that the stored taps of one axis depend on. Launches that agree in it share them."""

    sampler: Sampler
    index_dtype: DType
    weight_dtype: DType | None
    width: int


class _StoredTaps(NamedTuple):
    """The taps of one axis as bytes: the `first` and `count` columns, and then the weights."""

    data: Array
    weights_start: int
    weight_stride: int
    step: int
    shift: int


def _build_taps(key: _TapsKey) -> _StoredTaps:
    rows = key.sampler.out_length
    taps = key.sampler.taps(0, rows)
    weight = _weights(taps, key.width)
    # Both columns together end at a multiple of any weight's size.
    columns = np.concatenate([taps.first, taps.count], dtype=key.index_dtype).view(BYTE)
    data = np.concatenate([columns, weight.T.astype(key.weight_dtype, "C").ravel().view(BYTE)])
    stride = rows if weight.shape[1] > 1 else 0
    return _StoredTaps(data, columns.size, stride, taps.step, taps.shift)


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

# Room for the tables of many thousands of shapes, or for those of a few million columns.
TABLE_STORE_BYTES = 128 << 20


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

    An axis's taps are stored once, so all the bands of a raster share those of its columns.
    They go up on a stream of their own, and only that is waited for. So a new shape does not
    wait for the caller's work, and any stream may read its tables at once.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.ready: dict[Launch, _Ready] = {}
        # With each one's address, and without its data.
        self._taps: dict[_TapsKey, tuple[int, _StoredTaps]] = {}
        self._memory: View | None = None
        self._used = 0
        self._kept: dict[int, View] = {}

    def add(self, launch: Launch, queue: Queue) -> _Ready:
        geometry = launch.geometry
        table = build_table(geometry)
        items, width = int(table[grid.ITEMS]), geometry.form.width if geometry.form else 0
        assert 0 < items <= MOST_ITEMS
        keys = [
            _TapsKey(each.sampler, table.dtype, geometry.weight_dtype, width)
            for each in geometry.passes
        ]
        with runtime.beside_capture():
            function = runtime.load(launch.kernel, table.dtype, queue.device)
            address = self._upload(table, keys, queue.device)
        # The table gives the weights' places from its own address.
        weights = () if geometry.weight_dtype is None else (address,)
        self.ready[launch] = _Ready(function, items, (address,), weights)
        return self.ready[launch]

    def keep(self) -> None:
        """Never overwrite or free the present tables, since a CUDA graph may run at any time."""
        if self._memory:
            self._kept[self._memory.address] = self._memory

    @functools.cached_property
    def _stream(self) -> int:
        return runtime.new_stream()

    def _upload(self, table: Table, keys: list[_TapsKey], device: int) -> int:
        """Store a launch's table with the taps that are not here yet, and return its address."""
        new = {key: _build_taps(key) for key in dict.fromkeys(keys) if key not in self._taps}
        if self._memory is None or self._used + _size(table, new) > self._memory.size:
            new = {key: new.get(key) or _build_taps(key) for key in keys}
            self._memory = self._begin_again(_size(table, new), device)
        address, start = self._memory.address + self._used, aligned(table.nbytes)
        joined, known = np.zeros(_size(table, new), BYTE), {}
        for key, taps in new.items():
            joined[start : start + taps.data.size] = taps.data
            known[key] = address + start, taps._replace(data=np.zeros(0, BYTE))
            start += aligned(taps.data.size)
        for level, key in enumerate(keys):
            taps_address, taps = known.get(key) or self._taps[key]
            _point_to(table, level, key, taps, taps_address - address)
        joined[: table.nbytes] = table.view(BYTE)
        runtime.upload(joined, address, self._stream)
        runtime.wait(self._stream)
        self._taps |= known
        self._used += joined.size
        return address

    def _begin_again(self, size: int, device: int) -> View:
        """Forget all tables, and return memory for at least `size` bytes of new ones."""
        memory, size = self._memory, max(size, TABLE_STORE_BYTES)
        is_ours = memory is not None and memory.address not in self._kept
        if is_ours:
            runtime.wait_for_device()
        if memory is None or not is_ours or memory.size != size:
            memory = Queue(device).empty((size,), BYTE)
        self.ready.clear()
        self._taps.clear()
        self._used = 0
        return memory


def _size(table: Table, taps: dict[_TapsKey, _StoredTaps]) -> int:
    return aligned(table.nbytes) + sum(aligned(each.data.size) for each in taps.values())


def _point_to(table: Table, level: int, key: _TapsKey, taps: _StoredTaps, offset: int) -> None:
    """Complete a pass's entry, for taps that lie `offset` bytes after the table, or before it."""
    entry = table[grid.AXES + level * grid.AXIS_SIZE :][: grid.AXIS_SIZE]
    first_at = offset // table.itemsize
    entry[:] = Axis(*entry)._replace(
        step=taps.step,
        first_at=first_at,
        count_at=first_at + key.sampler.out_length,
        weight_at=(offset + taps.weights_start) // np.dtype(key.weight_dtype).itemsize,
        weight_stride=taps.weight_stride,
        shift=taps.shift,
    )


_stores: dict[int, _TableStore] = {}
