"""No-data, labels and argmax, with `--spacing` and `--like`."""

import dask.array
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import Resampling, reproject

import tensortool as tt
from tensortool.api.arrays import unwrap, wrap
from tests.science.rasters import NORTH_UP, create
from tests.support.holes import patches, with_holes

# Its first three columns lie west of the input, and none of its centres between two samples.
SHIFTED = Affine(20, 0, NORTH_UP.c - 67, 0, -20, NORTH_UP.f - 47)
SCORES, LABELS = with_holes((3, 30, 41), "f4", -1), patches((1, 30, 41), range(3), "u1")


@pytest.fixture(autouse=True)
def grid(cli):
    create("grid.tif", np.zeros((1, 40, 50), "u1"), SHIFTED).close()


def written(cli, options):
    result = cli(f"upsample in.tif {options} -o out.tif")
    assert result.status == 0, result.stderr
    with rasterio.open("out.tif") as file:
        return file.read(masked=True), file.transform


@pytest.mark.parametrize("mode", ["average", "bilinear"])
def test_holes_lie_on_another_grid_as_gdal_puts_them(cli, mode):
    create("in.tif", SCORES, nodata=-1).close()
    actual, _ = written(cli, f"--like grid.tif --mode {mode}")
    expected = np.empty(actual.shape, "f4")
    systems = {"src_crs": "EPSG:32633", "dst_crs": "EPSG:32633", "src_nodata": -1}
    grids = {"src_transform": NORTH_UP, "dst_transform": SHIFTED}
    for band, out in zip(SCORES, expected, strict=True):
        reproject(band, out, resampling=Resampling[mode], **grids, **systems)
    np.testing.assert_allclose(actual.data, expected, rtol=2e-5)


@pytest.mark.parametrize("size", ["--spacing 20", "--like grid.tif"])
def test_argmax_is_that_of_the_regridded_scores(cli, size, band_bytes):
    create("in.tif", SCORES, nodata=-1).close()
    scores, transform = written(cli, f"{size} --mode bilinear")
    band_bytes(SCORES.nbytes // 3)
    (labels,), own = written(cli, f"{size} --mode bilinear --argmax C")
    expected = np.ma.masked_where(scores.mask.all(axis=0), scores.argmax(axis=0))
    assert (labels.tolist(), own) == (expected.tolist(), transform)


@pytest.mark.parametrize("size", ["--spacing 20", "--like grid.tif"])
def test_the_heaviest_label_wins_on_another_grid(cli, size):
    create("in.tif", (np.arange(3)[:, None, None] == LABELS).astype("f4")).close()
    weights, transform = written(cli, f"{size} --mode bilinear")
    create("in.tif", LABELS).close()
    labels, own = written(cli, f"{size} --mode bilinear --labels")
    assert own == transform
    np.testing.assert_allclose(np.take_along_axis(weights, labels, 0)[0], weights.max(0), atol=1e-5)


@pytest.mark.parametrize(("bands", "option"), [(SCORES, "--argmax C"), (LABELS, "--labels")])
def test_the_fill_is_a_label(cli, bands, option):
    create("in.tif", bands).close()
    (labels,), _ = written(cli, f"--like grid.tif --mode bilinear {option} --fill -7 --dtype int16")
    assert (labels[:, :3] == -7).all()
    assert np.unique(labels[:, 3:]).tolist() == [0, 1, 2]


def test_lazy_scores_give_the_same_labels():
    create("in.tif", SCORES).close()
    x, options = tt.load("in.tif"), {"like": tt.load("grid.tif"), "mode": "bilinear", "fill": 9}
    array, spec = unwrap(x)
    lazy = tt.interpolate(wrap(dask.array.from_array(array, 17), spec), argmax="C", **options)
    expected = tt.interpolate(x, argmax="C", **options).array
    np.testing.assert_array_equal(lazy.array.compute(scheduler="sync"), expected, strict=True)


def test_a_regridded_axis_cannot_hold_the_classes_even_if_its_length_stays(cli):
    create("in.tif", SCORES).close()
    assert "is resized" in cli("upsample in.tif --spacing 30.1 --argmax H -o out.tif").stderr
