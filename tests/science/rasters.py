"""GeoTIFFs for tests, made by GDAL."""

import numpy as np
import rasterio
from affine import Affine

NORTH_UP = Affine(30, 0, 500000, 0, -30, 4000000)


def create(path, bands=None, transform=NORTH_UP, crs="EPSG:32633", driver="GTiff", **profile):
    bands = np.arange(192, dtype="f4").reshape(1, 12, 16) if bands is None else bands
    count, height, width = bands.shape
    file = rasterio.open(
        path, "w", driver, width, height, count, crs, transform, bands.dtype, **profile
    )
    file.write(bands)
    return file
