"""Writing pyramids, beside tensorstore, ngff-zarr and GDAL, and in bounded memory.

    python -m tests.benchmarks.pyramids [levels] [cog] [memory] [--scale 0.25]

Times are of whole processes, the best of several turns, with the input in the page cache.
Each rival writes the chunks and the codec that we do, and must give the same values.
"""

import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import rasterio
import zarr

import tensortool as tt
from tests.benchmarks.chunks import timed, write_volume
from tests.benchmarks.rasters import in_another_process
from tests.benchmarks.streaming import TENSORTOOL, measure

CHUNKS, RASTER = (64, 128, 128), (8192, 8192)
LEVELS = TENSORTOOL + shlex.split("pyramid in.zarr --levels 4 --chunks 64,128,128 -o ours.zarr -q")
COG = TENSORTOOL + shlex.split("pyramid in.tif --compression 1 -o ours.tif -q")
TIMES_LARGER, MOST_MEGABYTES = 10, 450
TENSORSTORE = """
import json, tensorstore as ts
def store(path):
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": path}}
context = ts.Context({"file_io_sync": False})  # we do not wait for the disk either
values = ts.open(store("in.zarr"), context=context).result()
for level in range(4):
    ours = json.load(open(f"ours.zarr/{level}/zarr.json"))
    metadata = {key: ours[key] for key in ("shape", "data_type", "chunk_grid", "codecs")}
    spec = store(f"theirs.zarr/{level}") | {"metadata": metadata}
    target = ts.open(spec, create=True, context=context).result()
    target.write(values).result()
    values = ts.downsample(target, [2, 2, 2], "mean")
"""
# Its default method is a Gaussian, which takes longer than this mean.
NGFF_ZARR = """
import dask.array, ngff_zarr, zarr
image = ngff_zarr.to_ngff_image(dask.array.from_zarr("in.zarr"), dims=["z", "y", "x"])
method, chunks = ngff_zarr.Methods.ITKWASM_BIN_SHRINK, (64, 128, 128)
factors = [dict.fromkeys("zyx", n) for n in (2, 4, 8)]
levels = ngff_zarr.to_multiscales(image, factors, method=method, chunks=chunks)
codecs = zarr.open_array("ours.zarr/0").compressors
ngff_zarr.to_ngff_zarr("theirs.zarr", levels, version="0.5", compressors=codecs)
"""
GDAL = """
import rasterio.shutil
rasterio.shutil.copy(
    "in.tif", "theirs.tif", driver="COG", compress="deflate", level=1, predictor="yes",
    resampling="average", num_threads="all_cpus",
)
"""


def write_zarr(folder, scale):
    lz4 = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    write_volume(folder, scale, chunks=CHUNKS, compressors=lz4, dimension_names=("z", "y", "x"))


def write_raster(folder, scale):
    """Terrain with noise on it, in plain tiles."""
    rng, shape = np.random.default_rng(0), (16 * round(RASTER[0] * scale / 16), RASTER[1])
    values = tt.interpolate(rng.integers(0, 4000, (60, 60), np.uint16), shape, mode="bilinear")
    values += rng.integers(0, 64, shape, np.uint16)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)}
    with rasterio.open(
        folder / "in.tif", "w", "GTiff", *shape[::-1], 1, dtype="uint16", tiled=True, **place
    ) as file:
        file.write(values, 1)


def repeat_slices(store, times):
    """Lengthen a store's first axis, with links to the chunks that it has."""
    metadata = json.loads((store / "zarr.json").read_text())
    count, rest = divmod(metadata["shape"][0], CHUNKS[0])
    if rest:
        raise click.UsageError("this needs a --scale that is a multiple of 0.25")
    for layer in range(count, count * times):
        shutil.copytree(store / f"c/{layer % count}", store / f"c/{layer}", copy_function=os.link)
    metadata["shape"][0] *= times
    (store / "zarr.json").write_text(json.dumps(metadata))


def check_values(ours, theirs, key):
    """Each level may round a half the other way, and a rival may round down."""
    found = tt.load(ours, key=key).array
    if theirs.suffix == ".zarr":
        paths = sorted(each.parent for each in theirs.rglob("c"))
        expected = zarr.open_array(paths[int(key)], mode="r")[...]
    else:
        expected = tt.load(theirs, key=key).array
    np.testing.assert_allclose(found, expected, atol=int(key))


def race(title, command, folder, suffix, rivals, turns):
    """Print a row for each rival, which is a name, a script and the least lead over it."""
    ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"
    for name, script, least_lead in rivals:
        commands = {ours: command, theirs: [sys.executable, "-c", script]}
        times = [[timed(each, output) for output, each in commands.items()] for _ in range(turns)]
        (our_time, our_cpu), (their_time, their_cpu) = np.min(times, axis=0)
        in_another_process(check_values, ours, theirs, "3")
        lead = their_time / our_time
        result = f"{lead:.2f}x" + " (missed)" * int(lead < least_lead)
        if ours.is_file():
            ratio = ours.stat().st_size / theirs.stat().st_size
            result += f", {ratio:.2f} of its size" + " (missed)" * (ratio > 1.1)
        theirs_took = f"{name} {their_time:.2f} ({their_cpu:.2f})"
        print(
            f"| {title} | {our_time:.2f} ({our_cpu:.2f}) | {theirs_took} | {result} |", flush=True
        )


def levels(folder, scale, turns):
    in_another_process(write_zarr, folder, scale)
    rivals = [("tensorstore", TENSORSTORE, 1.3), ("ngff-zarr", NGFF_ZARR, 5)]
    race("Four levels of a uint16 Zarr", LEVELS, folder, ".zarr", rivals, turns)


def cog(folder, scale, turns):
    in_another_process(write_raster, folder, scale)
    race("A deflated uint16 COG", COG, folder, ".tif", [("GDAL", GDAL, 1.5)], turns)


def memory(folder, scale, turns):
    def best(count):
        runs = []
        for _ in range(count):
            shutil.rmtree(folder / "ours.zarr", ignore_errors=True)
            runs.append(measure([*LEVELS, "--max-memory", "256M"], folder, piped=False))
        return min(runs)

    in_another_process(write_zarr, folder, scale)
    once, _ = best(turns)
    repeat_slices(folder / "in.zarr", TIMES_LARGER)
    seconds, peak = best(1)
    result = f"{peak / 1e6:.0f} MB" + " (missed)" * (peak > MOST_MEGABYTES * 1e6)
    result += f", {seconds / once:.1f} times as long" + " (missed)" * (
        seconds > TIMES_LARGER * once
    )
    print(f"| Ten times that Zarr, in 256M | {seconds:.2f} | Once {once:.2f} | {result} |")


JOBS = {job.__name__: job for job in (levels, cog, memory)}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(JOBS))
@click.option("--scale", default=1.0, help="Multiply the first axis by this.")
@click.option("--turns", default=3, help="How often each contender runs.")
def main(names, scale, turns):
    print("| Job | Ours, s (CPU) | Rival, s (CPU) | Result |\n|---|--:|--:|--:|")
    for name in names or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            JOBS[name](Path(folder), scale, turns)


if __name__ == "__main__":
    main()
