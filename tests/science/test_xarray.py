import dask.array
import numpy as np
import pytest
import xarray

import tensortool as tt
import tensortool.xarray as tx
from tensortool.errors import ShapeError


@pytest.fixture
def field():
    lat, lon = np.arange(12.0)[::-1] + 0.5, 2 * np.arange(16)
    days = np.datetime64("2020-01-01") + np.arange(2)
    values = (lat[:, None, None] + lon[:, None] + [0, 0]).astype("f4")
    coordinates = {"lat": lat, "lon": ("lon", lon, {"units": "degrees"}), "time": days}
    return xarray.DataArray(values, coordinates, ("lat", "lon", "time"), "t", {"units": "K"})


@pytest.mark.parametrize(
    "size",
    [{"size": (5, 7)}, {"scale_factor": 0.3}, {"size": 5, "align_corners": True}, {"spacing": 4}],
)
def test_coordinates_follow_the_values(field, size):
    result = tx.interpolate(field, mode="bilinear", **size)
    np.testing.assert_allclose(result[..., 0], result.lat + result.lon, atol=1e-5)
    assert (result.name, result.attrs, result.lon.units) == ("t", {"units": "K"}, "degrees")
    assert result.time.equals(field.time)


def test_a_lazy_array_stays_lazy_and_times_are_resampled(field):
    result = tx.interpolate(field.chunk(lat=6), 3, mode="linear", align_corners=True, axes="time")
    assert isinstance(result.data, dask.array.Array)
    assert result.time[1] == np.datetime64("2020-01-01T12")


def test_like_takes_the_other_grid(field):
    other = field[2:8:2, 1:9, 0].T
    result = tx.interpolate(field, like=other, mode="bilinear")
    xarray.testing.assert_allclose(result[..., 0], other.T)


def test_a_pool_is_at_the_centres_of_its_windows(field):
    values, indices = tx.adaptive_max_pool(field, (4, 3), True, axes=["lon", "lat"])
    assert (values.shape, values.lat.values.tolist()) == ((3, 4, 2), [10, 6, 2])
    assert indices.lon.equals(values.lon)
    with pytest.raises(ShapeError, match="no dimension 'depth'"):
        tx.adaptive_max_pool(field, 2, axes="depth")


def test_halvings_do_not_leave_tiny_chunks():
    x = dask.array.zeros((128, 1024, 1024), chunks=(32, 128, 128), dtype="u1")
    for _ in range(2):
        x = tt.interpolate(x, scale_factor=0.5, mode="area", axes=(0, 1, 2))
    assert x.chunksize == (32, 128, 128)


def globe(lat, lon):
    values = lat[:, None] + 50 * np.cos(np.deg2rad(lon))
    return xarray.DataArray(values, {"lat": lat, "lon": lon})


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize("lazy", [False, True])
def test_like_goes_round_the_globe_in_either_direction(west, lazy):
    given = globe(np.arange(90.0, -91, -2), np.arange(west, west + 360.0))
    target = globe(np.arange(-60, 60, 7.1).round(1), np.arange(0.3, 360, 0.7) - 180 - west)
    result = tx.interpolate(given.chunk(lon=90) if lazy else given, like=target, mode="bilinear")
    assert isinstance(result.data, dask.array.Array) == lazy
    assert result.coords.equals(target.coords)
    np.testing.assert_allclose(result, target, atol=0.003)


def test_a_region_lies_at_both_ends_of_another_globe():
    lat = np.arange(4.0)
    target = globe(lat, np.arange(360.0)).rename(lat="latitude", lon="longitude")
    result = tx.interpolate(globe(lat, np.arange(-20.0, 21)), like=target, mode="bilinear")
    np.testing.assert_allclose(result, target.where(abs(target.longitude - 180) >= 160))


@pytest.mark.parametrize("size", [{"spacing": 5}, {"like": globe(np.arange(3.0), np.arange(3.0))}])
def test_an_uneven_axis_is_not_counted_in_samples(size):
    with pytest.raises(ShapeError, match="evenly"):
        tx.interpolate(globe(np.array([0.0, 10, 15, 17]), np.arange(20.0)), **size)


def test_longitudes_are_not_blended_through_the_date_line():
    lon = np.tile([178.0, -178], (2, 1))
    given = xarray.DataArray(np.ones((2, 2)), {"lon": (("y", "x"), lon)}, ("y", "x"))
    result = tx.interpolate(given, scale_factor=2, mode="bilinear")
    assert result.lon[0].values.tolist() == [177, 179, -179, -177]


@pytest.mark.parametrize("decodes", [False, True])
def test_holes_do_not_spread_and_packing_stays(decodes):
    attributes = {"_FillValue": -1, "scale_factor": 0.5, "valid_max": 50}
    given = xarray.DataArray(
        np.array([[50, -1], [51, 30]], "i2"), dims=("y", "x"), attrs=attributes
    )
    if decodes:
        given = xarray.decode_cf(given.to_dataset(name="v")).v
    result = tx.interpolate(given, 1, mode="average")
    assert result.item() == (20 if decodes else 40)
    assert attributes.items() <= (result.attrs | result.encoding).items()


def test_resize_averages_measurements_and_votes_on_flags(field):
    xarray.testing.assert_allclose(tx.resize(field, (6, 8)), field.coarsen(lat=2, lon=2).mean())
    flags = xarray.DataArray([[1, 9], [9, 9]], dims=("y", "x"), attrs={"flag_values": [1, 9]})
    assert tx.resize(flags, 1).item() == 9
    assert tx.resize(field, like=field[2:8:2, 1:9]).shape == (3, 8, 2)


def test_attributes_of_the_old_grid_and_values_are_dropped():
    coordinates = {name: (name, np.arange(4.0), {"resolution": 1}) for name in "yx"}
    attributes = {"res": (1, 1), "transform": (1, 0, 0), "STATISTICS_MEAN": 1, "units": "m"}
    x = xarray.DataArray(np.ones((4, 4)), coordinates, ("y", "x"), attrs=attributes)
    result = tx.resize(x, (4, 2))
    assert (result.attrs, result.y.attrs, result.x.attrs) == ({"units": "m"}, {"resolution": 1}, {})
