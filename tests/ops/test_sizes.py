"""Boxes, limits and fractions as sizes, and a mode for each axis."""

import itertools
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest

import tensortool as tt
from tensortool.errors import OptionError
from tests.support.holes import patches


@pytest.mark.parametrize(
    ("shape", "options", "wanted"),
    [
        ((300, 451), {"fit": (100, 100)}, (67, 100)),
        ((300, 451), {"fit": (100, None)}, (100, 150)),
        ((300, 451), {"fit": (600, 1000)}, (600, 902)),
        ((300, 451), {"fit": 1000, "shrink_only": True}, (300, 451)),
        ((300, 451), {"size": 400, "shrink_only": True}, (300, 400)),
        ((1, 451), {"fit": 10}, (1, 10)),
        ((300, 451), {"multiple_of": 32}, (288, 448)),
        ((300, 451), {"short_side": 200, "multiple_of": 64}, (192, 320)),
        ((300, 451), {"fit": 250, "multiple_of": 32}, (160, 224)),
        ((50, 60), {"multiple_of": 32, "shrink_only": True}, (32, 32)),
        ((300, 451), {"max_pixels": 10_000}, (81, 122)),
        ((300, 451), {"max_pixels": 200_000}, (300, 451)),
        ((1080, 1920), {"multiple_of": 28, "max_pixels": 1_003_520}, (728, 1316)),
        ((20, 30), {"multiple_of": 28, "min_pixels": 3136}, (56, 84)),
        ((49, 100), {"scale_factor": Fraction(1, 49)}, (1, 2)),
    ],
)
def test_sizes(shape, options, wanted):
    assert tt.interpolate(np.zeros(shape, "u1"), **options).shape == wanted


@pytest.mark.parametrize(("factor", "length"), [("1/49", 100), ("29%", 1421)])
def test_fractions_are_exact(cli, factor, length):
    np.save("a.npy", np.zeros(4900, "u1"))
    assert cli("upsample", "a.npy", "--scale-factor", factor, "-o", "b.npy").stderr == ""
    assert np.load("b.npy").shape == (length,)


@pytest.mark.parametrize(
    "options",
    [
        {"fit": 0},
        {"fit": 5, "size": 5},
        {"shrink_only": True},
        {"multiple_of": 0},
        {"min_pixels": 9, "max_pixels": 8},
        {"spacing": 2, "multiple_of": 2},
        {"size": (4, 4), "mode": ("linear",) * 3},
        {"size": 4, "mode": ("linear", "sinc")},
        {"size": 4, "mode": ("nearest", "average"), "antialias": True},
    ],
)
def test_refusals(options):
    with pytest.raises(OptionError):
        tt.interpolate(np.zeros((8, 8)), **options)


PAIRS = list(itertools.permutations(["nearest", "linear", "cubic", "area", "average"], 2))


@pytest.mark.parametrize("modes", PAIRS)
def test_a_mode_for_each_axis_equals_one_axis_after_the_other(modes):
    x = np.random.default_rng(0).random((23, 3, 10))
    wanted = tt.interpolate(tt.interpolate(x, 17, mode=modes[0], axes=2), 9, mode=modes[1], axes=0)
    options = {"size": (17, 9), "mode": modes, "axes": (2, 0)}
    np.testing.assert_allclose(tt.interpolate(x, **options), wanted, atol=1e-12)
    lazy = tt.interpolate(da.from_array(x, 6), **options)
    np.testing.assert_array_equal(lazy.compute(), tt.interpolate(x, **options))


@pytest.mark.parametrize("modes", PAIRS)
def test_a_mode_for_each_axis_keeps_holes_and_labels_apart(modes):
    holes = patches((23, 10), [-9, 5], "i2")
    result = tt.interpolate(holes, (9, 17), mode=modes, nodata=-9)
    assert np.unique(result).tolist() == [-9, 5]
    lazy = tt.interpolate(da.from_array(holes, 6), (9, 17), mode=modes, nodata=-9)
    np.testing.assert_array_equal(lazy.compute(), result)
    if "cubic" not in modes:
        assert np.unique(tt.interpolate(holes, (9, 17), mode=modes, labels=True)).tolist() == [
            -9,
            5,
        ]


def test_a_mean_needs_one_valid_sample_and_a_filter_that_under_its_centre():
    x = np.array([[1, np.nan], [np.nan, np.nan], [np.nan, np.nan]])
    result = tt.interpolate(x, (1, 4), mode=("average", "linear"), nodata=np.nan)
    np.testing.assert_array_equal(result, [[1, 1, np.nan, np.nan]])
