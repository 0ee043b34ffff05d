import numpy as np
import pytest

import tensortool as tt
from tests.plan.conventions.libraries import (
    PILLOW_FILTERS,
    assert_within,
    noise,
    pillow_11_resize,
    pillow_resize,
    size_pairs,
)

every_mode = pytest.mark.parametrize("mode", PILLOW_FILTERS)


def resize(image, size, mode, convention="pillow"):
    return tt.interpolate(image, size, mode=mode, axes=(0, 1), convention=convention)


@every_mode
@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "rgb"])
@pytest.mark.parametrize(
    ("convention", "library"), [("pillow", pillow_resize), ("pillow-11", pillow_11_resize)]
)
def test_eight_bits_are_exact(mode, channels, convention, library):
    rng = np.random.default_rng(1)
    for shape, size in size_pairs(rng, 60):
        image = noise(rng, shape + channels, np.uint8)
        expected = library(image, size, mode)
        assert_within(resize(image, size, mode, convention), expected, 0, (shape, size))


@every_mode
def test_float32(mode):
    rng = np.random.default_rng(2)
    for shape, size in size_pairs(rng, 60):
        image = noise(rng, shape, np.float32)
        tolerance = 0 if mode == "nearest" else 1e-5
        expected = pillow_resize(image, size, mode)
        assert_within(resize(image, size, mode), expected, tolerance, (shape, size))


@pytest.mark.parametrize(("mode", "tolerance"), [("nearest", 0), ("bilinear", 1), ("area", 1)])
def test_sixteen_bits(mode, tolerance):
    rng = np.random.default_rng(3)
    for shape, size in size_pairs(rng, 40):
        image = noise(rng, shape, np.uint16)
        expected = pillow_resize(image, size, mode)
        assert_within(resize(image, size, mode), expected, tolerance, (shape, size))


@pytest.mark.parametrize(("width", "versions_agree"), [(21, True), (22, False), (50, False)])
def test_height_goes_first_once_it_loses_over_twice_as_much(width, versions_agree):
    image = noise(np.random.default_rng(4), (60, 40, 3), np.uint8)
    new, old = (resize(image, (22, width), "lanczos", name) for name in ("pillow", "pillow-11"))
    assert np.array_equal(new, pillow_resize(image, (22, width), "lanczos"))
    assert np.array_equal(new, old) == versions_agree


def test_channels_first_batch_matches_each_image():
    images = noise(np.random.default_rng(5), (2, 50, 30, 3), np.uint8)
    result = tt.interpolate(images.transpose(0, 3, 1, 2), 21, mode="bicubic", convention="pillow")
    expected = [pillow_resize(image, (21, 21), "bicubic") for image in images]
    assert np.array_equal(result.transpose(0, 2, 3, 1), expected)


def test_one_axis_is_an_image_of_one_row():
    row = noise(np.random.default_rng(6), (90,), np.uint8)
    result = tt.interpolate(row, 37, mode="cubic", convention="pillow")
    assert np.array_equal(result, pillow_resize(row[None], (1, 37), "bicubic")[0])


def test_scale_factor_only_sets_the_size():
    image = noise(np.random.default_rng(7), (41, 53), np.uint8)
    result = tt.interpolate(image, scale_factor=0.7, mode="bilinear", convention="pillow")
    assert np.array_equal(result, pillow_resize(image, (28, 37), "bilinear"))
