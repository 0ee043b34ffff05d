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
