"""Each form of each kernel, against the CPU."""

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import devices
from tensortool.backends.cuda import backend
from tensortool.plan.passes import Pass
from tensortool.plan.resize import plan_float
from tensortool.plan.windows import Means
from tests.backends.cuda.arrays import (
    assert_matches_cpu,
    assert_same_bits,
    ties,
)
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
    assert [launch.geometry.slides for launch in launches] == [True]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("size", "mode", "antialias", "stages"),
    [
        ((13, 33), "lanczos", True, 1),
        ((5, 7), "cubic", False, 1),
        ((5, 7), "linear", True, 2),
        ((3, 33), "cubic", True, 2),
        ((13, 4), "lanczos", True, 2),
    ],
)
def test_only_wide_shrinking_filters_are_separate(size, mode, antialias, stages, dtype, launches):
    x = noise((11, 20), dtype)
    assert_matches_cpu(tt.interpolate, x, size=size, mode=mode, antialias=antialias)
    assert len(launches) == stages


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


def test_small_windows_take_one_launch(launches):
    assert_matches_cpu(tt.adaptive_max_pool, ties((4, 9, 11)), output_size=4, return_indices=True)
    assert len(launches) == 1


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
def test_large_windows_are_shared(shape, size, axes, return_indices, launches):
    options = {"output_size": size, "axes": axes, "return_indices": return_indices}
    assert_matches_cpu(tt.adaptive_max_pool, ties(shape), **options)
    assert len(launches) == 2


def test_shares_of_a_very_large_window_are_shared_again(launches):
    assert_matches_cpu(tt.adaptive_max_pool, ties((4, 50, 51)), output_size=1, return_indices=True)
    assert len(launches) == 3


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u8", "f2", "f8"])
def test_shares_keep_every_type_exact(dtype):
    x = noise((2, 140), dtype)
    assert_matches_cpu(tt.adaptive_max_pool, x, output_size=(2,), return_indices=True)
