"""One small job for each family of kernels. The simulator is too slow for more."""

import numpy as np
import pytest

import tensortool as tt
from tests.backends.cuda.arrays import GpuArray, assert_matches_cpu, assert_same_bits, ties
from tests.support.cases import noise
from tests.support.holes import patches, with_holes

FLOATS = noise((5, 9), "f4")
RESIZES = {
    "pick": (FLOATS, {"size": (7, 4)}),
    "sliding": (FLOATS, {"size": (7, 32), "mode": "linear"}),
    "stepping": (FLOATS, {"size": (4, 7), "mode": "linear"}),
    "wide": (FLOATS, {"size": (2, 1), "mode": "linear", "antialias": True}),
    "fixed": (noise((5, 9), "u1"), {"size": (7, 11), "mode": "linear"}),
    "holes": (with_holes((6, 7), "f4", -1), {"size": (4, 3), "mode": "linear", "nodata": -1}),
    "vote": (patches((9, 12), [0, 1, 7], "u1"), {"size": (3, 4), "mode": "area", "labels": True}),
    "argmax": (noise((3, 4, 5), "f4"), {"size": (5, 6), "mode": "linear", "argmax": 0}),
}


@pytest.mark.parametrize(("x", "options"), RESIZES.values(), ids=RESIZES)
def test_a_resize(x, options, launches):
    assert_matches_cpu(tt.interpolate, x, **options)
    assert launches


@pytest.mark.parametrize("options", [{}, {"nodata": 3}])
def test_a_pool(options):
    x = ties((4, 5, 7))
    assert_matches_cpu(tt.adaptive_max_pool, x, output_size=2, return_indices=True, **options)


def test_an_unpool_with_equal_indices():
    assert_matches_cpu(tt.max_unpool, np.float32([1, 2, 3]), np.array([4, 0, 4]), output_size=6)


def test_a_picture_on_the_gpu_is_prepared():
    x, options = noise((5, 6, 3), "u1"), {"pad": 7, "fill": 9, "mean": 0.5, "std": 0.25}
    assert_same_bits(tt.prepare(GpuArray(x), **options), tt.prepare(x, **options))
