"""Shrinking chunked and compressed files, beside tensorstore and GDAL.

    python -m tests.benchmarks.chunks [--scale 0.25]

Times are of whole processes, the best of several turns, with the input in the page cache.
Each rival writes the chunks and the codec that we do, and must give the same values.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import rasterio
import zarr

import tensortool as tt
from tests.benchmarks.streaming import TENSORTOOL

VOLUME, DEM = (256, 1024, 1024), (6016, 6016)
TENSORSTORE = """
import json, tensorstore as ts
def store(path):
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": path}}
context = ts.Context({"file_io_sync": False})  # we do not wait for the disk either
half = ts.downsample(ts.open(store("in.zarr"), context=context).result(), [2, 2, 2], "mean")
ours = json.load(open("ours.zarr/zarr.json"))
metadata = {key: ours[key] for key in ("shape", "data_type", "chunk_grid", "codecs")}
target = ts.open(store("theirs.zarr") | {"metadata": metadata}, create=True, context=context)
target.result().write(half).result()
"""
GDAL = """
import rasterio
from rasterio.enums import Resampling
with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
    with rasterio.open("in.tif") as source:
        height, width = source.height // 4, source.width // 4
        small = source.read(1, out_shape=(height, width), resampling=Resampling.average)
        profile = source.profile | {"height": height, "width": width, "predictor": 3}
        profile["transform"] *= rasterio.Affine.scale(4)
    with rasterio.open("theirs.tif", "w", **profile) as target:
        target.write(small, 1)
"""


class Case(NamedTuple):
    title: str
    suffix: str
    factor: str
    rival: str
    script: str
    least_lead: float


LARGE_CHUNKS = Case(
    "uint16 Zarr in LZ4 chunks of 64 x 128 x 128, halved",
    *(".zarr", "0.5,0.5,0.5", "tensorstore", TENSORSTORE, 1.3),
)
SMALL_CHUNKS = LARGE_CHUNKS._replace(
    title="The same in Zstandard chunks of 1 x 128 x 128", least_lead=1.1
)
QUARTER = Case("Deflated float32 GeoTIFF, to a quarter", ".tif", "0.25", "GDAL", GDAL, 1.1)


def write_volume(folder, scale, **layout):
    """Smooth structures with noise on them, which compress as a microscope's do."""
    rng, shape = np.random.default_rng(0), (2 * round(VOLUME[0] * scale / 2), *VOLUME[1:])
    coarse = rng.integers(0, 4000, (9, 33, 33), np.uint16)
    volume = tt.interpolate(coarse, shape, mode="trilinear")
    volume += rng.integers(0, 64, shape, np.uint16)
    zarr.create_array(folder / "in.zarr", data=volume, overwrite=True, **layout)


def write_dem(folder, scale):
    rng, shape = np.random.default_rng(0), (4 * round(DEM[0] * scale / 4), DEM[1])
    heights = tt.interpolate(3000 * rng.random((60, 60), np.float32), shape, mode="bicubic")
    heights += rng.random(shape, np.float32)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 5e6)}
    storage = {"tiled": True, "compress": "deflate", "predictor": 3, "num_threads": "all_cpus"}
    with rasterio.open(
        folder / "in.tif", "w", "GTiff", *shape[::-1], 1, dtype="float32", **place, **storage
    ) as file:
        file.write(heights, 1)


def timed(command, output):
    """Return the seconds that a process takes, by the clock and on the CPU."""
    if output.is_dir():
        shutil.rmtree(output)
    output.unlink(missing_ok=True)
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, cwd=output.parent, check=True, capture_output=True)
    seconds, after = time.perf_counter() - start, os.times()
    return seconds, sum(after[2:4]) - sum(before[2:4])


def compare(case, folder, turns):
    ours, theirs = folder / f"ours{case.suffix}", folder / f"theirs{case.suffix}"
    words = ["resize", f"in{case.suffix}", "--scale-factor", case.factor, "-o", ours.name]
    commands = {ours: [*TENSORTOOL, *words], theirs: [sys.executable, "-c", case.script]}
    times = [[timed(command, output) for output, command in commands.items()] for _ in range(turns)]
    (our_time, our_cpu), (their_time, their_cpu) = np.min(times, axis=0)
    # Whole numbers differ where a half is rounded the other way.
    found, expected = tt.load(ours).array, tt.load(theirs).array
    np.testing.assert_allclose(
        found, expected, rtol=1e-6, atol=1 if found.dtype.kind == "u" else 1e-3
    )
    lead = their_time / our_time
    cells = (
        case.title,
        f"{our_time:.2f} ({our_cpu:.2f})",
        f"{case.rival} {their_time:.2f} ({their_cpu:.2f})",
        f"{lead:.2f}x" + " (missed)" * int(lead < case.least_lead),
    )
    print(f"| {' | '.join(cells)} |", flush=True)


@click.command(help=__doc__)
@click.option("--scale", default=1.0, help="Multiply the first axis by this.")
@click.option("--turns", default=3, help="How often each contender runs.")
def main(scale, turns):
    compileall.compile_dir(tt.__path__[0], quiet=1)  # as installing does, and did for the rivals
    print("| Job | Ours, s (CPU) | Rival, s (CPU) | Lead |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as path:
        folder, lz4 = Path(path), zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
        write_volume(folder, scale, chunks=(64, 128, 128), compressors=lz4)
        compare(LARGE_CHUNKS, folder, turns)
        write_volume(folder, scale, chunks=(1, 128, 128), compressors=zarr.codecs.ZstdCodec())
        compare(SMALL_CHUNKS, folder, turns)
        write_dem(folder, scale)
        compare(QUARTER, folder, turns)


if __name__ == "__main__":
    main()
