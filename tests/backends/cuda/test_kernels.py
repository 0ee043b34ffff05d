"""Each form of each kernel, against the CPU."""

import math

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import devices
from tensortool.backends.cuda import backend, resident, schedule
from tensortool.backends.cuda.kernels import gpu
from tensortool.backends.cuda.views import dense_strides
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError
from tensortool.plan.passes import Pass, plan_pool
from tensortool.plan.resize import plan_float
from tensortool.plan.taps import Means, Windows
from tensortool.steps.values import convert
from tests.backends.cuda.arrays import GpuArray, assert_matches_cpu, assert_same_bits, ties
from tests.support.cases import noise

ENLARGEMENTS = [
    ((7, 33), (40,), (0,)),
    ((2, 5, 9), (37, 32), (1, 2)),
    ((5, 6, 3), (9, 11), (0, 1)),
    ((2, 2, 4), (5, 4, 8), (0, 1, 2)),
]


@pytest.mark.parametrize(("shape", "size", "axes"), ENLARGEMENTS)
@pytest.mark.parametrize("mode", ["linear", "cubic", "area"])
def test_an_enlargement_is_one_sliding_launch(shape, size, axes, mode, launches):
    assert_matches_cpu(tt.interpolate, noise(shape, "f4"), size=size, axes=axes, mode=mode)
    assert [launch.geometry.form.slides for launch in launches] == [True]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("size", "mode", "antialias", "count"),
    [
        ((13, 33), "lanczos", True, 1),
        ((5, 7), "cubic", False, 1),
        ((5, 7), "linear", True, 2),
        ((3, 33), "cubic", True, 2),
        ((13, 4), "lanczos", True, 2),
    ],
)
def test_only_wide_shrinking_filters_are_separate(size, mode, antialias, count, dtype, launches):
    x = noise((11, 20), dtype)
    assert_matches_cpu(tt.interpolate, x, size=size, mode=mode, antialias=antialias)
    assert len(launches) == count


@pytest.mark.parametrize("mode", ["cubic", "lanczos"])
def test_taps_past_the_count_do_not_spread_nan(mode):
    x = noise((12, 12), "f4")
    x[5, 6], x[11, 0] = np.nan, np.inf
    options = {"size": (15, 32), "mode": mode, "antialias": True}
    expected = tt.interpolate(x, **options)
    assert np.isfinite(expected).any()
    np.testing.assert_array_equal(tt.interpolate(x, **options, device="cuda"), expected)


@pytest.mark.parametrize(("work", "target"), [("f4", "u1"), ("f4", "i2"), ("f8", "i8")])
def test_floats_become_integers_as_on_the_cpu(work, target):
    x = np.array([-np.inf, -1e19, -0.5, 0.5, 1.5, 2.5, 255.5, 2.0**63, np.inf], work)
    doubling = Pass(0, Means(len(x), 2 * len(x)))
    plan = plan_float(x.shape, x.dtype, [doubling])._replace(out_dtype=np.dtype(target))
    assert_same_bits(backend.apply(plan, x, None), devices.backend("cpu").apply(plan, x, None))


def test_a_plan_without_passes_only_converts():
    x = np.float32([-300, 0.5, 1.5, 300, np.nan])
    plan = plan_float(x.shape, x.dtype, [])._replace(out_dtype=np.dtype(np.int8))
    assert_same_bits(backend.apply(plan, x, None), (np.int8([-128, 0, 2, 127, 0]),))


@pytest.mark.parametrize(("source", "target"), [("u1", "f4"), ("i4", "i2"), ("f8", "f2")])
def test_an_array_on_the_gpu_changes_its_type(source, target):
    x = noise((40,), source)
    assert_same_bits(tt.interpolate(GpuArray(x), 40, dtype=target), convert(x, np.dtype(target)))


def test_integers_that_a_float_would_round_are_not_converted():
    with pytest.raises(DTypeError, match="only on the host"):
        tt.interpolate(GpuArray(noise((4,), "i8")), 4, dtype="i4")


@pytest.mark.parametrize("size", [(5, 6), (13, 34)])
@pytest.mark.parametrize(
    ("convention", "dtype", "mode"),
    [
        ("pillow", "u1", "bicubic"),
        ("pillow", "u1", "area"),
        ("pillow-11", "u1", "lanczos"),
        ("pillow", "f4", "bilinear"),
        ("opencv", "u1", "bicubic"),
        ("opencv", "f4", "area"),
        ("opencv", "f4", "nearest-exact"),
        ("onnx", "f4", "cubic"),
    ],
)
def test_conventions(convention, dtype, mode, size):
    x = noise((11, 17), dtype)
    assert_matches_cpu(tt.interpolate, x, size=size, mode=mode, convention=convention)


@pytest.fixture
def _lanes(monkeypatch):
    """Give small jobs the wide stores of large ones."""
    monkeypatch.setattr(schedule, "ENOUGH_THREADS", 1)


@pytest.mark.usefixtures("_lanes")
@pytest.mark.parametrize(
    ("shape", "size", "axes", "dtype", "mode", "lanes"),
    [
        ((2, 5, 9), (11, 32), (1, 2), "f4", "linear", 4),
        ((2, 5, 9), (11, 34), (1, 2), "f4", "linear", 2),
        ((2, 5, 9), (11, 33), (1, 2), "f4", "linear", 1),
        # Lanes cross from one pixel to the next.
        ((5, 6, 3), (9, 12), (0, 1), "f4", "cubic", 4),
        ((5, 6, 3), (9, 16), (0, 1), "u1", "linear", 16),
        ((5, 6, 3), (9, 16), (0, 1), "u1", "nearest", 16),
        ((5, 9), (7, 32), (0, 1), "f2", "linear", 8),
        ((5, 9), (7, 32), (0, 1), "f8", "linear", 2),
        ((2, 2, 4), (5, 4, 8), (0, 1, 2), "f4", "linear", 4),
        # Columns run across the signals, or are a single output.
        ((9, 7), (20,), (1,), "f4", "linear", 4),
        ((7,), (20,), (0,), "f4", "linear", 4),
    ],
)
def test_threads_write_up_to_16_bytes(shape, size, axes, dtype, mode, lanes, launches):
    assert_matches_cpu(tt.interpolate, noise(shape, dtype), size=size, axes=axes, mode=mode)
    assert [launch.geometry.form.lanes for launch in launches] == [lanes]


@pytest.mark.usefixtures("_lanes")
@pytest.mark.parametrize(
    ("columns", "pitch", "lanes"),
    [(slice(4, 36), 64, 4), (slice(1, 33), 64, 1), (slice(32), 34, 2), (slice(0, 64, 2), 64, 1)],
)
def test_stores_keep_to_the_alignment_of_out(columns, pitch, lanes, launches):
    x, out = noise((5, 9), "f4"), GpuArray(np.zeros((11, pitch), "f4")[:, columns])
    tt.interpolate(GpuArray(x), (11, 32), mode="linear", out=out)
    assert_same_bits(out, tt.interpolate(x, (11, 32), mode="linear"))
    assert [launch.geometry.form.lanes for launch in launches] == [lanes]


def test_small_windows_take_one_launch(launches):
    assert_matches_cpu(tt.adaptive_max_pool, ties((4, 9, 11)), output_size=4, return_indices=True)
    assert len(launches) == 1


@pytest.mark.parametrize("return_indices", [False, True])
@pytest.mark.parametrize(("width", "team"), [(3, 1), (7, 4), (13, 8), (50, 32)])
def test_a_team_reads_the_rows_of_a_window(width, team, return_indices, launches):
    # The windows are unequal, so some members have fewer samples than others.
    x = ties((4, 3, 3 * width - 2))
    assert_matches_cpu(tt.adaptive_max_pool, x, output_size=(2, 3), return_indices=return_indices)
    assert launches[0].geometry.team == min(team, gpu.LARGEST_TEAM)


@pytest.mark.parametrize("return_indices", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "axes"),
    [
        ((4, 300), (2,), (1,)),
        ((4, 23, 29), (2, 1), (1, 2)),
        ((4, 100, 2, 3), (3, 1), (1, 2)),
        ((4, 7, 6, 9), (1, 1, 2), (1, 2, 3)),
    ],
)
def test_large_windows_are_shared(shape, size, axes, return_indices, launches, monkeypatch):
    monkeypatch.setattr(schedule, "LEAST_SHARE", 2)
    options = {"output_size": size, "axes": axes, "return_indices": return_indices}
    assert_matches_cpu(tt.adaptive_max_pool, ties(shape), **options)
    assert len(launches) == 2


def test_shares_of_strided_windows_may_take_several_launches(launches, monkeypatch):
    monkeypatch.setattr(schedule, "LEAST_SHARE", 2)
    monkeypatch.setattr(resident, "MOST_TABLE_BYTES", 100)
    x, options = ties((4, 23, 58))[:, ::-1, ::2], {"output_size": (2, 1), "return_indices": True}
    assert_same_bits(
        tt.adaptive_max_pool(GpuArray(x), **options), tt.adaptive_max_pool(x, **options)
    )
    assert len(launches) > 2


@pytest.mark.parametrize("shape", [(1, 4096, 4096), (64, 1 << 15, 1 << 15), (2, 1 << 33, 1)])
def test_no_pool_has_more_than_two_stages(shape):
    plan = plan_pool(shape, np.dtype("f4"), {1: 1, 2: 1}, with_indices=True)
    cutting, merging = schedule.share_windows(plan, dense_strides(shape))
    assert math.prod(cutting.out_shape) >= schedule.MOST_SHARES
    assert math.prod(each.sampler.reach for each in merging.passes) <= schedule.MOST_SHARES


def test_the_first_zero_wins_in_a_pool_that_joins_pieces():
    x = np.full(200, -1, "f4")
    x[[7, 32, 150]] = 0.0, -0.0, -0.0
    plan = plan_pool(x.shape, x.dtype, {0: 1}, with_indices=False)
    joining = plan.along(0, Windows(200, 1), ArraySpec(x.shape, x.dtype), x.dtype)
    assert_same_bits(backend.apply(joining, x, None), (np.float32([0.0]),))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "u8", "f2", "f8"])
def test_teams_and_shares_keep_every_type_exact(dtype):
    x = noise((2, 2100), dtype)
    assert_matches_cpu(tt.adaptive_max_pool, x, output_size=(1,), return_indices=True)
