"""A raster larger than the memory limit, between TIFF, Zarr and .npy, and beside GDAL.

    python -m tests.benchmarks.rasters [--scale 0.25]

Times are of whole processes, the best of three, with the input in the page cache.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from tests.benchmarks.streaming import TENSORTOOL, measure

SHAPE = (16000, 18000)
MOST_MEGABYTES = 350
LEAST_LEAD_OVER_GDAL = 1.5
SHRINK = ["upsample", "--scale-factor", "0.25", "--mode", "area"]
JOBS = {"shrink": SHRINK, "resample": ["upsample", "--scale-factor", "0.9", "--mode", "bicubic"]}
GDAL = """
import rasterio, warnings
warnings.simplefilter("ignore")
with rasterio.open("in.tif") as source:
    height, width = source.height // 4, source.width // 4
    small = source.read(1, out_shape=(height, width), resampling=rasterio.enums.Resampling.average)
    profile = source.profile | {"height": height, "width": width}
with rasterio.open("gdal.tif", "w", **profile) as target:
    target.write(small, 1)
"""


def write_inputs(folder, shape):
    """Terrain with noise on it, so that the Zarr store compresses as real data does."""
    import numpy as np
    import tifffile
    import zarr

    import tensortool as tt

    rng = np.random.default_rng(0)
    raster = tt.interpolate(rng.integers(0, 60000, (90, 100), np.uint16), shape, mode="bilinear")
    raster += rng.integers(0, 64, shape, np.uint16)
    tifffile.imwrite(folder / "in.tif", raster, tile=(512, 512))
    zarr.create_array(folder / "in.zarr", data=raster, dimension_names=("H", "W"))


def check_bits(folder, job, output):
    import tensortool as tt

    options = {"scale_factor": float(JOBS[job][2]), "mode": JOBS[job][4]}
    expected = tt.interpolate(tt.load(folder / "in.tif"), **options)
    assert (tt.load(folder / output).array == expected.array).all()


def in_another_process(function, *arguments):
    """A child's peak memory starts at its parent's, so this process holds no array."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def best(command, folder):
    runs = [measure(command, folder, piped=False) for _ in range(3)]
    # The first run may have compiled kernels, which takes memory of its own.
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs[1:]) / 1e6


@click.command(help=__doc__)
@click.option("--scale", default=1.0, help="Multiply the height by this.")
def main(scale):
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        in_another_process(write_inputs, folder, (round(SHAPE[0] * scale), SHAPE[1]))
        print("| Job | From | To | s | Peak MB |\n|---|---|---|--:|--:|")
        for job, words in JOBS.items():
            for source in ("in.tif", "in.zarr"):
                for output in ("out.tif", "out.zarr", "out.npy"):
                    command = [*TENSORTOOL, *words, source, "-o", output, "--max-memory", "128M"]
                    seconds, megabytes = best(command, folder)
                    in_another_process(check_bits, folder, job, output)
                    mark = " (missed)" * (megabytes >= MOST_MEGABYTES)
                    cells = job, source[3:], output[4:], f"{seconds:.2f}", f"{megabytes:.0f}{mark}"
                    print(f"| {' | '.join(cells)} |", flush=True)
        ours, _ = best([*TENSORTOOL, *SHRINK, "in.tif", "-o", "out.tif"], folder)
        theirs, megabytes = best([sys.executable, "-c", GDAL], folder)
        mark = " (missed)" * (theirs / ours < LEAST_LEAD_OVER_GDAL)
        print(f"\nShrinking the TIFF: {ours:.2f} s; GDAL {theirs:.2f} s in {megabytes:.0f} MB.")
        print(f"That is {theirs / ours:.2f}x{mark}.")


if __name__ == "__main__":
    main()
