"""Labels, holes and argmax give the CPU's bits."""

import numpy as np
import pytest

import tensortool as tt
from tests.backends.cuda.arrays import GpuArray, assert_matches_cpu, assert_same_bits
from tests.support.holes import patches, with_holes

HOLES = with_holes((3, 6, 7), "f4", -1)
RESIZES = [
    (patches((9, 12), [-128, -1, 0, 127], "i1"), {"size": (3, 4), "mode": "area", "labels": True}),
    (patches((20,), [0, 1], "bool"), {"size": 7, "mode": "average", "labels": True}),
    (
        patches((2, 3, 4), [0, 1, 2, 2**64 - 1], "u8"),
        {"size": (3, 2, 6), "mode": "trilinear", "labels": True, "nodata": 2**64 - 1},
    ),
    (HOLES, {"size": (4, 3), "mode": "average", "nodata": -1}),
    (with_holes((5, 4), "f4", np.nan), {"size": (7, 6), "mode": "bicubic", "nodata": np.nan}),
    (patches((5, 6), [4, 5, 6], "u1"), {"size": (4, 3), "mode": "bilinear", "nodata": 5}),
    (HOLES, {"size": (7, 5), "mode": "bilinear", "argmax": 0}),
]


@pytest.mark.parametrize(("x", "options"), RESIZES)
def test_resizes(x, options):
    assert_matches_cpu(tt.interpolate, x, **options)
    if options.get("labels"):
        assert_same_bits(tt.interpolate(GpuArray(x), **options), tt.interpolate(x, **options))


def test_a_pool():
    assert_matches_cpu(tt.adaptive_max_pool, HOLES, output_size=3, return_indices=True, nodata=-1)
