"""Writing a launch's geometry and its plan's taps in the layout that `kernels.walk` reads."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensortool.backends.cuda.kernels import walk
from tensortool.backends.cuda.kernels.columns import Form
from tensortool.backends.cuda.kernels.walk import KEPT, Axis, Dim, Runs
from tensortool.backends.cuda.views import Strides, extent
from tensortool.core.axes import MOST_AXES
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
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
    dims = _dims(geometry)
    run_dim, runs, run_count = (
        _columns(geometry.form, dims) if geometry.form else _runs(geometry, dims)
    )
    dims = [dim for dim in dims if dim is not run_dim]
    items = runs.lines * run_count * geometry.team
    axes, taps, weights = _axes(geometry, taps_at=walk.DIMS + len(dims) * walk.DIM_SIZE)
    constants = geometry.constants + (0,) * (walk.MOST_CONSTANTS - len(geometry.constants))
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
    axes += [Axis(*[0] * walk.AXIS_SIZE)] * (MOST_AXES - len(axes))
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
