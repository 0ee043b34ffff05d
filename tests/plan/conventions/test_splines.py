"""SciPy's zoom, and scikit-image's resize, which is built on it."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import transform

import tensortool as tt
from tensortool.plan.conventions.scipy import ORDERS
from tests.plan.conventions.libraries import assert_within, noise, size_pairs

SHAPES = [*size_pairs(np.random.default_rng(1), 40), ((50,), (7,)), ((9, 30, 11), (14, 8, 11))]


@pytest.mark.parametrize("mode", ORDERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.uint8, 1)])
def test_scipy(mode, dtype, tolerance):
    for shape, size in SHAPES:
        array = noise(np.random.default_rng(2), shape, dtype)
        expected = ndimage.zoom(array, np.divide(size, shape), order=ORDERS[mode], mode="mirror")
        result = tt.interpolate(array, size, mode=mode, convention="scipy")
        assert_within(result, expected, tolerance * (mode != "nearest"), (shape, size))


@pytest.mark.parametrize("mode", ORDERS)
@pytest.mark.parametrize("antialias", [False, True])
def test_skimage(mode, antialias):
    for shape, size in SHAPES:
        array = noise(np.random.default_rng(2), shape, np.float32)
        expected = transform.resize(
            array, size, ORDERS[mode], clip=False, preserve_range=True, anti_aliasing=antialias
        )
        result = tt.interpolate(array, size, mode=mode, antialias=antialias, convention="skimage")
        assert_within(result, expected, 1e-5 * (mode != "nearest" or antialias), (shape, size))


@pytest.mark.parametrize("factors", [(0.5, 1.5), (0.37, 2.26)])
def test_scaled_lengths_are_rounded(factors):
    array = noise(np.random.default_rng(3), (15, 13), np.float32)
    for name, expected in [
        ("scipy", ndimage.zoom(array, factors, order=1, mode="mirror")),
        ("skimage", transform.rescale(array, factors, anti_aliasing=False)),
    ]:
        result = tt.interpolate(array, scale_factor=factors, mode="linear", convention=name)
        assert_within(result, expected, 1e-5, name)
