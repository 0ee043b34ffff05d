"""MATLAB's `imresize`, against its definition written out as matrices."""

import math

import numpy as np
import pytest

import tensortool as tt
from tests.plan.conventions.libraries import noise


def keys(x):
    x = abs(x)
    return 1.5 * x**3 - 2.5 * x**2 + 1 if x < 1 else (2 - x) ** 2 * (1 - x) / 2 if x < 2 else 0


def matrix(length, size, factor):
    width, rows = min(factor, 1), np.zeros((size, length))
    margin = math.ceil(3 / width)
    mirrored = np.pad(np.arange(length), margin, "symmetric")
    for output, row in enumerate(rows):
        centre = (output + 0.5) / factor - 0.5
        for position, sample in enumerate(mirrored, -margin):
            row[sample] += keys((position - centre) * width)
    return rows / rows.sum(axis=1, keepdims=True)


def resize(x, **size):
    return tt.interpolate(x, convention="matlab", axes=(0, 1), **size)


@pytest.mark.parametrize("shape", [(37, 50), (5, 4)])
@pytest.mark.parametrize("factor", [1 / 4, 1 / 3, 0.7, 1.3, 2])
def test_a_factor_rounds_the_size_up_and_sets_the_step(shape, factor):
    x = np.random.default_rng(1).random(shape)
    down, across = (matrix(n, math.ceil(n * factor), factor) for n in shape)
    np.testing.assert_allclose(resize(x, scale_factor=factor), down @ x @ across.T, atol=1e-13)


@pytest.mark.parametrize(("size", "first"), [((16, 32), 0), ((32, 16), 1), ((32, 32), 0)])
def test_uint8_is_rounded_after_each_axis_and_the_smaller_factor_goes_first(size, first):
    expected = x = noise(np.random.default_rng(2), (64, 64), np.uint8)
    for axis in (first, 1 - first):
        weights = matrix(64, size[axis], size[axis] / 64)
        sums = expected @ weights.T if axis else weights @ expected
        expected = np.floor(sums + 0.5).clip(0, 255)
    assert np.array_equal(resize(x, size=size), expected)


def test_identify_finds_a_factor_that_does_not_divide_the_picture(cli):
    x = noise(np.random.default_rng(3), (61, 83, 3), np.uint8)
    np.save("in.npy", x)
    np.save("out.npy", resize(x, scale_factor=0.25))
    report = cli("identify in.npy out.npy").stdout.decode()
    assert "imresize(x, 0.25, 'Method', 'bicubic')" in report
    assert "exactly:\ntensortool upsample in.npy --scale-factor 0.25 --mode bicubic" in report
