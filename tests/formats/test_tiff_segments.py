"""The quick ways to undo the float predictor and to deflate agree with other programs."""

import numpy as np
import pytest
import rasterio
import tifffile

import tensortool as tt

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("layout", [{"tile": (16, 32)}, {"rowsperstrip": 8}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "samples", "planes"),
    [("<f4", 1, None), (">f4", 3, "contig"), ("<f8", 2, "contig"), ("<f2", 3, "separate")],
)
def test_the_float_predictor_is_undone(tmp_path, dtype, samples, planes, layout):
    values = np.random.default_rng(0).normal(size=(21, 45, samples)).astype(dtype).squeeze()
    stored = np.moveaxis(values, -1, 0) if planes == "separate" else values
    settings = {"photometric": "minisblack", "planarconfig": planes, "metadata": None, **layout}
    tifffile.imwrite(tmp_path / "a.tif", stored, compression="zlib", predictor=3, **settings)
    np.testing.assert_array_equal(tt.load(tmp_path / "a.tif").array, values)


def test_gdal_reads_tiles_of_level_1(cli):
    values = np.random.default_rng(0).integers(0, 9, (600, 700), np.uint16).cumsum(1, np.uint16)
    tifffile.imwrite("in.tif", values, compression="zlib", predictor=2, tile=(64, 64))
    line = "upsample in.tif --scale-factor 1 --compression 1 --max-memory 2M -o out.tif"
    assert cli(line).status == 0
    with rasterio.open("out.tif") as file:
        assert file.profile["tiled"]
        np.testing.assert_array_equal(file.read(1), values)
