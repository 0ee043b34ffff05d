"""How long `tensortool identify` takes on one-megapixel pairs, start-up included.

    python -m tests.benchmarks.identify [--runs 3]

A first run of each case, which may compile kernels, is not counted.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import tensortool as tt
from tests.plan.conventions.libraries import noise, opencv_resize, pillow_resize

MOST_SECONDS = 3
SHAPE, SIZE = (1000, 1000, 3), (900, 1111)


def bicubic_by_factor(factors):
    return lambda x: tt.interpolate(x, scale_factor=factors, mode="bicubic", axes=(0, 1))


def normalised(picture):
    scaled = (picture / np.float32(255) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return scaled.astype(np.float32).transpose(2, 0, 1)[None]


def evaluation_crop(picture):
    return normalised(pillow_resize(picture, (256, 256), "bicubic")[16:240, 16:240])


CASES = {
    "Pillow Lanczos": (np.uint8, lambda x: pillow_resize(x, SIZE, "lanczos")),
    "Pillow bicubic to 224": (np.uint8, lambda x: pillow_resize(x, (224, 224), "bicubic")),
    "OpenCV bilinear": (np.uint8, lambda x: opencv_resize(x, SIZE, "bilinear")),
    "OpenCV bicubic": (np.float32, lambda x: opencv_resize(x, SIZE, "bicubic")),
    "Uneven scale factors": (np.float32, bicubic_by_factor((0.91234, 1.10573))),
    "Cropped, so nothing fits": (np.float32, lambda x: opencv_resize(x[9:], SIZE, "bilinear")),
    "Model input, cropped to 224": (np.uint8, evaluation_crop),
    "Model input, large": (np.uint8, lambda x: normalised(opencv_resize(x, SIZE, "bilinear"))),
    "Model input, flipped, so nothing fits": (np.uint8, lambda x: evaluation_crop(x[::-1])),
    "Flat, so everything fits": (np.float32, None),
}


def run_identify(*paths):
    started = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-m", "tensortool", "identify", "--json", *paths]
    )
    return time.perf_counter() - started, json.loads(printed)


@click.command(help=__doc__)
@click.option("--runs", default=3)
def main(runs):
    print("| Pair, RGB noise | Type | Seconds | Best match |\n|---|---|--:|---|")
    slowest = 0
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "in.npy"), Path(folder, "out.npy")
        for name, (dtype, resize) in CASES.items():
            source = noise(np.random.default_rng(0), SHAPE, dtype)
            np.save(paths[0], source if resize else np.ones_like(source))
            np.save(paths[1], resize(source) if resize else np.ones((*SIZE, 3), dtype))
            _, found = run_identify(*paths)
            seconds = min(run_identify(*paths)[0] for _ in range(runs))
            best = f"`{found['matches'][0]['options']}`" if found["indistinguishable"] else "none"
            print(f"| {name} | {np.dtype(dtype)} | {seconds:.2f} | {best} |", flush=True)
            slowest = max(slowest, seconds)
    if slowest > MOST_SECONDS:
        raise click.ClickException(f"the slowest took over {MOST_SECONDS} s")


if __name__ == "__main__":
    main()
