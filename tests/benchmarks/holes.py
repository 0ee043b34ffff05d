"""Holes and labels beside their rivals: `python -m tests.benchmarks.holes [--short] [JOB]...`.

The organ map is read from the `science` folder beside the one that TENSORTOOL_CORPUS names.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensortool as tt
from tests.benchmarks.timing import best_times


def average(shrink):
    from rasterio import Affine, warp

    side, size = 4000 // shrink, (1100 // shrink, 900 // shrink)
    random = np.random.default_rng(0)
    x = random.random((side, side), np.float32)
    x[random.random(x.shape, np.float32) < 0.2] = np.nan

    def gdal():
        out = np.empty(size, np.float32)
        warp.reproject(
            x,
            out,
            src_transform=Affine(1, 0, 5e5, 0, -1, 4e6),
            dst_transform=Affine(side / size[1], 0, 5e5, 0, -side / size[0], 4e6),
            src_crs="EPSG:32633",
            dst_crs="EPSG:32633",
            src_nodata=math.nan,
            resampling=warp.Resampling.average,
        )
        return out

    def ours():
        return tt.interpolate(x, size, mode="average", nodata=math.nan)

    np.testing.assert_allclose(ours(), gdal(), atol=1e-4)
    return ours, "GDAL", gdal, 15


def organs(shrink):
    import nibabel
    import torch

    science = Path(os.environ["TENSORTOOL_CORPUS"]).with_name("science")
    image = nibabel.load(science / "totalsegmentator/example_seg_fast.nii.gz")
    x = np.asarray(image.dataobj)[::shrink]
    size = tuple(length * 3 // 2 for length in x.shape)

    def loop():
        labels = torch.from_numpy(np.ascontiguousarray(x))[None, None]
        best, winners = torch.zeros(1, 1, *size), torch.zeros(1, 1, *size, dtype=labels.dtype)
        for label in labels.unique():
            weight = torch.nn.functional.interpolate(
                (labels == label).float(), size, mode="trilinear"
            )
            winners.masked_fill_(weight > best, label)
            torch.maximum(best, weight, out=best)

    return lambda: tt.interpolate(x, size, mode="trilinear", labels=True), "torch", loop, 20


def instances(shrink):
    import tinybrain

    # A grid of 47 cubed cells, whose walls wander so that they cut the windows anywhere.
    side, cells = 512 // shrink, 47 // shrink
    at = np.arange(side)
    walls = ((at + 4 * np.sin(at[:, None] / 7) + 4) * (cells / (side + 8))).astype(np.uint32)
    x = walls[:, :, None] * np.uint32(cells**2) + walls[None] * np.uint32(cells)
    x += walls.T[:, None]
    x *= np.uint32(2654435761)

    def ours():
        return tt.interpolate(x, (side // 2,) * 3, mode="area", labels=True)

    # It works in Fortran order.
    return ours, "tinybrain", lambda: tinybrain.downsample_segmentation(x.T, (2, 2, 2)), 1


def argmax(shrink):
    import torch

    x, size = np.random.default_rng(0).random((150, 64, 64), np.float32), (2048 // shrink,) * 2
    print(f"argmax: the command's peak memory is {_peak_megabytes(x, size)} MB (target 400)")

    def rival():
        return torch.nn.functional.interpolate(
            torch.from_numpy(x)[None], size, mode="bilinear"
        ).argmax(1)

    return lambda: tt.interpolate(x, size, mode="bilinear", argmax=0), "torch", rival, 3


def _peak_megabytes(scores, size):
    # A child's peak counts that of its parent, so a small process starts the command.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/in.npy", scores)
        words = f"upsample {folder}/in.npy --size {size[0]} --mode bilinear --argmax 0 -q -o"
        command = [sys.executable, "-m", "tensortool", *words.split(), f"{folder}/out.png"]
        # The first run may compile.
        return min(
            int(subprocess.check_output([sys.executable, "-c", measure, *command])) for _ in "12"
        )


JOBS = {job.__name__: job for job in (average, organs, instances, argmax)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--short", action="store_true", help="small inputs, timed once")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for name in given.jobs or JOBS:
        try:
            ours, rival, theirs, target = JOBS[name](4 if given.short else 1)
        except (ImportError, KeyError) as missing:
            print(f"{name}: skipped, for want of {missing}")
            continue
        ours()
        best = best_times({"ours": ours, rival: theirs}, 1 if given.short else given.rounds, 0.2)
        print(
            f"{name}: {best['ours'] * 1e3:.0f} ms, {rival} {best[rival] * 1e3:.0f} ms: "
            f"{best[rival] / best['ours']:.1f}x (target {target}x)"
        )


if __name__ == "__main__":
    main()
