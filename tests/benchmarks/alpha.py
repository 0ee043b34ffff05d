"""What weighting by alpha adds to `resize`: `python -m tests.benchmarks.alpha [--short]`.

The times are those of the processor, on one thread.
"""

import argparse
import functools
import time

import numpy as np

import tensortool as tt

TARGET = 1.5
SIZES = [
    ((3000, 4000), (300, 400)),
    ((3000, 4000), (1500, 2000)),
    ((1080, 1920), (360, 640)),
    ((512, 512), (128, 128)),
    ((512, 512), (1536, 1536)),
]


def picture(shape, alpha):
    """Noise, cut out along a soft ellipse or, as the worst case, with noise for its alpha too."""
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 4), np.uint8)
    if alpha == "cut-out":
        down, across = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
        pixels[..., 3] = 255 * np.clip(50 * (0.9 - np.hypot(down, across)), 0, 1)
    return pixels


def seconds(run):
    start = time.thread_time()
    run()
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="small inputs, timed once")
    is_short = parser.parse_args().short
    for shape, size in SIZES[-2:] if is_short else SIZES:
        for alpha in ("cut-out", "noise"):
            resize = functools.partial(
                tt.resize, picture(shape, alpha), size, labels=False, threads=1
            )
            runs = functools.partial(resize, premultiply_alpha=False), resize
            rounds = [[seconds(run) for run in runs] for _ in range(2 if is_short else 30)]
            plain, weighted = np.min(rounds, axis=0) * 1e3
            print(
                f"{shape} to {size}, {alpha}: {weighted:.2f} ms, plain {plain:.2f} ms: "
                f"{weighted / plain:.2f}x (at most {TARGET}x)"
            )


if __name__ == "__main__":
    main()
