import numpy as np
import pytest

import tensortool as tt
from tests.plan.conventions.libraries import (
    OPENCV_FILTERS,
    assert_within,
    noise,
    opencv_resize,
    size_pairs,
)

every_mode = pytest.mark.parametrize("mode", OPENCV_FILTERS)
both_types = pytest.mark.parametrize("dtype", [np.uint8, np.float32])


def resize(image, mode, **options):
    return tt.interpolate(image, mode=mode, axes=(0, 1), convention="opencv", **options)


def tolerance(mode, dtype):
    return 0 if mode.startswith("nearest") else 1 if dtype == np.uint8 else 1e-5


@every_mode
@both_types
def test_sizes(mode, dtype):
    rng = np.random.default_rng(1)
    for shape, size in size_pairs(rng, 100):
        image = noise(rng, (*shape, rng.integers(1, 5)), dtype)
        expected = opencv_resize(image, size, mode)
        case = image.shape, size
        assert_within(resize(image, mode, size=size), expected, tolerance(mode, dtype), case)


@every_mode
@both_types
def test_scale_factors(mode, dtype):
    rng = np.random.default_rng(2)
    for shape, _ in size_pairs(rng, 60):
        choices = [0.25, 0.5, 1, 2, *rng.uniform(0.1, 2, 6).round(2)]
        factors = tuple(max(float(rng.choice(choices)), 1.01 / length) for length in shape)
        image = noise(rng, (*shape, rng.integers(1, 5)), dtype)
        expected = opencv_resize(image, None, mode, factors)
        actual = resize(image, mode, scale_factor=factors)
        assert_within(actual, expected, tolerance(mode, dtype), (image.shape, factors))


@pytest.mark.parametrize("size", [(40, 60), (7, 60), (40, 9), (10, 15)])
def test_area_changes_method_when_any_axis_grows(size):
    image = noise(np.random.default_rng(3), (20, 30), np.float32)
    assert_within(resize(image, "area", size=size), opencv_resize(image, size, "area"), 1e-5, size)


def test_a_factor_that_changes_no_length_copies():
    image = noise(np.random.default_rng(4), (10, 10), np.float32)
    assert np.array_equal(opencv_resize(image, None, "bicubic", (1.04, 1.04)), image)
    assert np.array_equal(resize(image, "bicubic", scale_factor=1.04), image)
