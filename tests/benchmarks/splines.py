"""How much faster than `scipy.ndimage.zoom` a cubic spline enlarges a volume 1.5 times.

    python -m tests.benchmarks.splines [--short]

SciPy uses one thread, so tensortool is timed on one as well as on all.
"""

import timeit

import click
import numpy as np
from scipy import ndimage

import tensortool as tt
from tests.plan.conventions.libraries import noise

LEAST_GAIN = 40
SHAPE, FACTOR = (120, 160, 160), 1.5


@click.command(help=__doc__)
@click.option("--short", is_flag=True, help="Use a quarter of the volume, and check no target.")
def main(short):
    volume = noise(np.random.default_rng(0), SHAPE, np.float32)[: 30 if short else None]
    started = timeit.default_timer()
    expected = ndimage.zoom(volume, FACTOR, order=3, mode="mirror")
    theirs = timeit.default_timer() - started
    print("| Resize | Seconds | Times as fast | Largest difference |\n|---|--:|--:|--:|")
    print(f"| SciPy | {theirs:.3f} | 1 | |")
    for name, threads in [("one thread", 1), ("all threads", None)]:

        def resize(threads=threads):
            options = {"mode": "cubic", "convention": "scipy", "threads": threads}
            return tt.interpolate(volume, scale_factor=(FACTOR,) * 3, **options)

        error = np.abs(resize() - expected).max()
        ours = min(timeit.repeat(resize, number=1, repeat=7))
        print(f"| tensortool, {name} | {ours:.3f} | {theirs / ours:.0f} | {error:.1e} |")
    if theirs / ours < LEAST_GAIN and not short:
        raise click.ClickException(f"the gain is under {LEAST_GAIN}")


if __name__ == "__main__":
    main()
