"""Arrays that are already on the GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cuda import backend, resident
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import BareArray, View
from tensortool.core.boxes import whole
from tensortool.errors import DeviceError, DTypeError, OptionError
from tensortool.ops.pool import Pool
from tests.backends.cuda.arrays import GpuArray, assert_same_bits, default_queue, ties, to_host
from tests.support.cases import noise

OPERATIONS = {
    "nearest": lambda x: tt.interpolate(x, (9, 5), axes=(1, 2)),
    "cubic": lambda x: tt.interpolate(x, (9, 11), mode="cubic", axes=(1, 2)),
    "antialias": lambda x: tt.interpolate(x, (3, 2), mode="linear", antialias=True, axes=(1, 2)),
    "pool": lambda x: tt.adaptive_max_pool(x, (5, 1), True, axes=(1, 2)),
}
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, ::-1, 1::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (4, 8, 10)),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides_are_read_in_place(operation, view):
    x = view(noise((4, 8, 10), "f4"))
    assert_same_bits(operation(GpuArray(x)), operation(x))


def test_the_result_stays_on_the_gpu_and_channels_stay_last():
    x = noise((2, 4, 5, 3), "f4").transpose(0, 3, 1, 2)
    result = View.of(tt.interpolate(GpuArray(x), scale_factor=2))
    assert (result.shape, result.strides) == ((2, 3, 8, 10), (240, 1, 30, 3))


def test_only_an_array_in_c_order_is_flattened():
    x = noise((2, 3, 4), "f4")
    assert_same_bits(tt.flatten(GpuArray(x), 1), x.reshape(2, 12))
    with pytest.raises(DTypeError, match="not in C order"):
        tt.flatten(GpuArray(x[:, ::2]), 1)


def test_out_may_be_strided():
    x, canvas = noise((5, 6), "f4"), np.zeros((12, 40), np.float32)
    out = GpuArray(canvas[10:2:-1, 1::3])
    assert tt.interpolate(GpuArray(x), (8, 13), mode="linear", out=out) is out
    assert_same_bits(out, tt.interpolate(x, (8, 13), mode="linear"))


def test_out_may_overlap_the_input():
    x = noise((6, 6), "f4")
    expected, both = tt.interpolate(x, scale_factor=1.15, mode="cubic"), GpuArray(x)
    assert_same_bits(tt.interpolate(both, scale_factor=1.15, mode="cubic", out=both), expected)


def test_out_must_be_writable():
    out = GpuArray(noise((8,), "f4"))
    out.__cuda_array_interface__["data"] = View.of(out).address, True
    with pytest.raises(OptionError, match="read-only"):
        tt.interpolate(GpuArray(noise((4,), "f4")), 8, out=out)


@pytest.mark.parametrize("strides", [(0, 4), (4, 0), (4, 4)])
def test_out_must_not_overlap_itself(strides):
    out = GpuArray(noise((4, 6), "f4"))
    out.__cuda_array_interface__["strides"] = strides
    with pytest.raises(OptionError, match="overlap"):
        tt.interpolate(GpuArray(noise((2, 3), "f4")), (4, 6), out=out)


@pytest.mark.parametrize("options", [{}, {"mode": "average", "nodata": -1}])
def test_the_array_interface_is_all_that_an_array_needs(options):
    def bare(array):
        return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, base=array)

    x, out = noise((4, 6), "f4"), bare(GpuArray(noise((2, 3), "f4")))
    expected = tt.interpolate(x, (2, 3), **options)
    assert_same_bits(tt.interpolate(bare(GpuArray(x)), (2, 3), **options), expected)
    assert tt.interpolate(bare(GpuArray(x)), (2, 3), **options, out=out) is out
    assert_same_bits(out, expected)


def test_an_empty_result_launches_nothing(launches):
    assert tt.interpolate(GpuArray(noise((0, 3, 4), "f4")), (5, 5)).shape == (0, 5, 5)
    assert tt.adaptive_max_pool(noise((3, 4), "f4"), (0, 2), device="cuda").shape == (0, 2)
    assert not launches


@pytest.mark.parametrize(("limit", "value"), [("MOST_ITEMS", 7), ("MOST_TABLE_BYTES", 64)])
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_stage_past_a_limit_takes_several_launches(
    operation, limit, value, launches, monkeypatch
):
    monkeypatch.setattr(resident, limit, value)
    x = noise((2, 16, 12), "f4")
    assert_same_bits(operation(GpuArray(x)), operation(x))
    assert len(launches) > 2


def gigabytes_apart(rows):
    """Return a view of rows of 2^30 bytes that begin with these. The rest is never touched."""
    with default_queue() as queue:
        memory = queue.empty((len(rows), 1 << 30), rows.dtype)
        for number, row in enumerate(rows):
            runtime.upload(row, memory.address + (number << 30), queue.stream)
        queue.finish()
    return memory


def test_offsets_past_32_bits():
    x = noise((5, 40), "u1")
    corner = BareArray(gigabytes_apart(x))[whole(x.shape)]
    for mode in ("nearest", "cubic"):
        expected = tt.interpolate(x, (9, 40), mode=mode)
        assert_same_bits(tt.interpolate(corner, (9, 40), mode=mode), expected)
    tt.interpolate(GpuArray(np.uint8([[1], [2], [3], [4], [5]])), (5, 40), out=corner)
    assert (to_host(corner[4:5, 0:40]) == 5).all()


def test_an_axis_longer_than_32_bits():
    x = gigabytes_apart(np.uint8([[1], [2], [3], [4], [5]])).reshaped((5 << 30,))
    assert to_host(tt.interpolate(BareArray(x), 5)).tolist() == [1, 2, 3, 4, 5]


def test_indices_past_32_bits():
    x = ties((4, 9, 40))
    plan = Pool.of((2, 1), True).plan(x.shape, x.dtype, (1, 2))
    values, indices = backend.apply(plan, x, None)
    far = backend.apply(plan._replace(index_origin=1 << 33), x, None)
    assert_same_bits(far, (values, indices + (1 << 33)))


def test_the_cpu_is_refused():
    with pytest.raises(OptionError, match="copy the array to the host"):
        tt.interpolate(GpuArray(noise((4,), "f4")), 8, device="cpu")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"typestr": ">f4"}, "byte order"), ({"mask": 1}, "mask"), ({"strides": (6,)}, "aligned")],
)
def test_memory_that_kernels_would_misread_is_refused(change, cause):
    x = GpuArray(noise((4,), "f4"))
    x.__cuda_array_interface__ |= change
    with pytest.raises(DTypeError, match=cause):
        tt.interpolate(x, 8)


def test_a_failure_of_the_gpu_is_a_device_error(monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA_ERROR_LAUNCH_FAILED")

    monkeypatch.setattr(runtime, "upload", fail)
    with pytest.raises(DeviceError, match="LAUNCH_FAILED"):
        tt.interpolate(noise((4,), "f4"), 8, device="cuda")
