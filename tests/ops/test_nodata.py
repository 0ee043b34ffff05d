"""No-data and masked arrays, in resizes and pools."""

import math

import dask.array
import numpy as np
import pytest

import tensortool as tt
from tensortool.core.nodata import room_for_nodata
from tensortool.errors import DTypeError, OptionError, OptionTypeError
from tensortool.steps import composite
from tensortool.steps.quotient import LEAST_WEIGHT
from tests.support.holes import patches, with_holes

FILTERS = [
    {"mode": "area"},
    {"mode": "average"},
    {"mode": "bilinear"},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic"},
    {"mode": "lanczos"},
]


def warped(x, size, resampling, nodata):
    warp = pytest.importorskip("rasterio.warp")
    from affine import Affine

    grid, out = Affine(30, 0, 5e5, 0, -30, 4e6), np.empty(size, x.dtype)
    coarse = Affine(30 * x.shape[1] / size[1], 0, 5e5, 0, -30 * x.shape[0] / size[0], 4e6)
    systems = {"src_crs": "EPSG:32633", "dst_crs": "EPSG:32633", "src_nodata": nodata}
    method = warp.Resampling[resampling]
    warp.reproject(x, out, src_transform=grid, dst_transform=coarse, resampling=method, **systems)
    return out


@pytest.mark.parametrize("nodata", [math.nan, -32768])
@pytest.mark.parametrize("size", [(20, 25), (17, 13), (61, 83)])
@pytest.mark.parametrize(
    ("resampling", "options"),
    [
        ("nearest", {"mode": "nearest-exact"}),
        ("average", {"mode": "average"}),
        ("bilinear", {"mode": "bilinear", "antialias": True}),
    ],
)
def test_results_are_those_of_gdals_warper(resampling, options, size, nodata):
    x = with_holes((40, 50), "f4", nodata)
    actual = tt.interpolate(x, size, nodata=nodata, **options)
    np.testing.assert_allclose(actual, warped(x, size, resampling, nodata), rtol=2e-5)


@pytest.mark.parametrize("size", [(20, 25), (17, 13)])
@pytest.mark.parametrize("mode", ["cubic", "lanczos"])
def test_negative_lobes_shrink_as_gdals_do_where_enough_weight_is_left(mode, size):
    x, options = with_holes((40, 50), "f4", -1), {"mode": mode, "antialias": True}
    actual, expected = tt.interpolate(x, size, nodata=-1, **options), warped(x, size, mode, -1)
    np.testing.assert_array_equal(actual == -1, expected == -1)
    is_steady = tt.interpolate((x != -1).astype("f4"), size, **options) > LEAST_WEIGHT
    assert is_steady.mean() > 0.75
    np.testing.assert_allclose(actual[is_steady], expected[is_steady], atol=2e-4)


def test_a_majority_is_gdals_mode():
    # With two labels, only holes can make a tie in windows of 5 x 5.
    x = patches((40, 50), [3, 8], "u1")
    x[10:25, 15:35] = 0
    actual = tt.interpolate(x, (8, 10), mode="average", labels=True, nodata=0)
    np.testing.assert_array_equal(actual, warped(x, (8, 10), "mode", 0))


@pytest.mark.parametrize(("shape", "size"), [((10,), (4,)), ((3,), (7,)), ((4, 5, 6), (3, 7, 4))])
def test_average_weighs_by_coverage(shape, size):
    x = expected = np.random.default_rng(0).random(shape, "f4")
    for axis, length in enumerate(size):
        parts = np.split(expected.repeat(length, axis), length, axis)
        expected = np.stack([part.mean(axis) for part in parts], axis)
    np.testing.assert_allclose(tt.interpolate(x, size, mode="average"), expected, rtol=1e-5)


def test_average_spreads_nan_only_to_what_covers_it():
    for position in range(49):
        x = np.where(np.arange(49) == position, np.nan, 1).astype("f4")
        covers = np.isnan(x).repeat(21).reshape(21, 49).any(axis=1)
        np.testing.assert_array_equal(np.isnan(tt.interpolate(x, 21, mode="average")), covers)


def test_average_has_no_filter_options():
    with pytest.raises(OptionError, match="cannot antialias"):
        tt.interpolate(np.ones((4, 4)), 2, mode="average", antialias=True)


def test_a_cubic_falls_back_to_linear_where_little_weight_is_left():
    x = with_holes((20, 20), "f4", 0)
    valid = (x != 0).astype("f4")
    sums, weights = (tt.interpolate(each, 47, mode="bicubic") for each in (x, valid))
    linear = tt.interpolate(x, 47, mode="bilinear", nodata=0)
    is_linear = (weights < LEAST_WEIGHT) | (linear == 0)
    assert (is_linear & (linear != 0)).any()
    expected = np.divide(sums, weights, out=linear, where=~is_linear)
    np.testing.assert_array_equal(tt.interpolate(x, 47, mode="bicubic", nodata=0), expected)


@pytest.mark.parametrize("options", FILTERS)
def test_tiles_change_nothing(options, monkeypatch):
    x = with_holes((2, 30, 41), "f4", -1)
    expected = tt.interpolate(x, (19, 50), nodata=-1, **options)
    monkeypatch.setattr(composite, "TILE_ELEMENTS", 700)
    np.testing.assert_array_equal(tt.interpolate(x, (19, 50), nodata=-1, **options), expected)


@pytest.mark.parametrize(
    ("values", "nodata", "options", "expected"),
    [
        (np.array([-1, 1, 0], "f4"), 0, {}, 1e-45),
        (np.array([4, 6, 5], "u1"), 5, {}, 6),
        (np.array([4, 4, 6, 4, 6], "u1"), 5, {}, 4),
        (np.array([-3, -5, 0], "f4"), 0, {"dtype": "u1"}, 1),
        (np.array([300, 500, 255], "f4"), 255, {"dtype": "u1"}, 254),
        (np.array([0, 0, 0], "f4"), math.nan, {"dtype": "u1"}, 1),
    ],
)
def test_a_valid_result_is_never_written_as_a_hole(values, nodata, options, expected):
    result = tt.interpolate(values, 1, mode="area", nodata=nodata, **options)
    assert result[0] == result.dtype.type(expected)


def test_nan_is_a_hole_only_when_that_is_said():
    x = np.array([1, 1, np.nan, -9, 3, 3], "f4")
    np.testing.assert_array_equal(tt.interpolate(x, 2, mode="area"), [np.nan, -1])
    np.testing.assert_array_equal(tt.interpolate(x, 2, mode="area", nodata=-9), [np.nan, 3])
    np.testing.assert_array_equal(tt.interpolate(x, 2, mode="area", nodata=np.nan), [1, -1])


def test_holes_and_alpha_both_weigh():
    pixels = np.array([[10, 1], [40, 2], [70, 0], *[[-9, -9]] * 7], "f4")
    options = {"mode": "area", "nodata": -9, "premultiply_alpha": True}
    result = tt.interpolate(tt.Named(pixels, "LC"), 2, **options)
    np.testing.assert_allclose(result.array, [[30, 1], [-9, -9]], rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "values", "nodata"),
    [
        ("u1", [0, 1, 254], 255),
        ("u1", [0, 6, 8, 255], 7),
        (">i2", [-32768, -1, 5], 0),
        ("f4", [-np.inf, np.finfo("f4").min, -2.5, 0, 3], math.nan),
        ("f4", [-np.inf, -1, np.inf], 1e20),
    ],
)
def test_a_hole_never_wins_a_pool(dtype, values, nodata):
    x = patches((300,), [*values, nodata, nodata], dtype)
    pooled, indices = tt.adaptive_max_pool(x, 100, return_indices=True, nodata=nodata)
    for start, value, index in zip(range(0, 300, 3), pooled, indices, strict=True):
        valid = [n for n in range(start, start + 3) if x[n] in np.array(values, dtype)]
        assert index == max(valid, key=x.__getitem__, default=start)
        np.testing.assert_array_equal(value, x[index])


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    ("dtype", "function", "options"),
    [
        ("f4", tt.interpolate, {"mode": "linear", "antialias": True}),
        ("f4", tt.interpolate, {"mode": "nearest"}),
        ("u1", tt.interpolate, {"mode": "average"}),
        ("u4", tt.interpolate, {"mode": "area", "labels": True}),
        ("f4", tt.adaptive_max_pool, {}),
    ],
)
def test_a_mask_marks_holes(dtype, function, options, is_lazy):
    x = with_holes((60,), dtype, 200)
    x[20:32] = 200
    masked = np.ma.masked_equal(x, 200)
    result = function(dask.array.from_array(masked, 25) if is_lazy else masked, 11, **options)
    result = result.compute(scheduler="sync") if is_lazy else result
    expected = function(x, 11, nodata=200, **options)
    np.testing.assert_array_equal(result.mask, expected == 200)
    np.testing.assert_array_equal(result.filled(200), expected, strict=True)


def test_a_masked_array_may_use_every_value_and_have_names():
    x = np.ma.MaskedArray(np.arange(257).astype("u1"), np.arange(257) == 256)
    result = tt.interpolate(tt.Named(x.repeat(11), "L"), 257, mode="average").array
    assert result.tolist() == x.tolist()


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
def test_a_masked_array_may_hold_the_ends_of_its_type(dtype, is_lazy):
    limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    x = np.ma.masked_equal(np.array([limits.min, 1, limits.max], dtype), 1)
    result = tt.interpolate(dask.array.from_array(x) if is_lazy else x, 6)
    assert dask.compute(result, scheduler="sync")[0].tolist() == x.repeat(2).tolist()


def test_the_value_that_stands_for_a_mask_is_never_taken_for_a_hole():
    _, stand_in = room_for_nodata(np.dtype("i8"))
    x = np.ma.masked_equal([stand_in, 1, stand_in - 1], 1)
    assert tt.interpolate(x, 6).tolist() == x.repeat(2).tolist()
    with pytest.raises(DTypeError, match="has unmasked"):
        tt.interpolate(dask.array.from_array(x), 6).compute(scheduler="sync")


def test_nan_under_no_mask_stays_a_value():
    result = tt.interpolate(np.ma.masked_equal([1, np.nan, 3], 1), 3)
    assert result.mask.tolist() == [True, False, False]
    assert np.isnan(result[1])


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_masked_values_are_left_out_of_a_drawing(tmp_path, dtype):
    masked = np.ma.masked_equal(np.array([[10, 20, 30, 200]], dtype), 200)
    with pytest.warns(UserWarning, match="written as 0"):
        tt.save(tmp_path / "grey.png", masked, normalize="minmax")
    assert tt.load(tmp_path / "grey.png").array.tolist() == [[0, 128, 255, 0]]
    tt.save(tmp_path / "heat.png", masked, normalize="minmax", colormap="gray")
    assert tt.load(tmp_path / "heat.png").array[0, :, 3].tolist() == [255, 255, 255, 0]


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_masked_volume_is_saved_with_its_holes(tmp_path, dtype, suffix):
    masked = np.ma.masked_equal(np.arange(60, dtype=dtype).reshape(5, 3, 4), 7)
    tt.save(tmp_path / f"x.{suffix}", tt.Named(masked, "ZHW"))
    saved = tt.load(tmp_path / f"x.{suffix}")
    assert saved.array[~masked.mask].tolist() == masked.compressed().tolist()
    means = tt.interpolate(saved, (1, 1), mode="area").array
    np.testing.assert_allclose(means.ravel(), masked.mean(axis=(1, 2)), atol=0.5)
    assert saved.array[masked.mask] != 7


def test_masked_values_that_a_format_cannot_mark_are_not_written(tmp_path):
    masked = np.ma.masked_equal(np.arange(1, 7, dtype="u1").reshape(1, 2, 3), 5)
    for name in ("x.npy", "x.png"):
        with pytest.warns(UserWarning, match="its mask"):
            tt.save(tmp_path / name, tt.Named(masked, "HWC"))
        assert tt.load(tmp_path / name).array.ravel().tolist() == [1, 2, 3, 4, 0, 6]


def test_refusals():
    for dtype, nodata in [("u1", -1), ("i2", 0.5), ("i4", math.nan), ("f2", 1e9)]:
        with pytest.raises(DTypeError, match="cannot occur"):
            tt.interpolate(np.ones(4, dtype), 2, mode="area", nodata=nodata)
    with pytest.raises(OptionTypeError, match="a number or"):
        tt.adaptive_max_pool(np.ones(4), 2, nodata="low")
    with pytest.raises(DTypeError, match="no mask"):
        tt.interpolate(np.ma.masked_equal([1, 2], 2), 4, out=np.empty(4, int))
