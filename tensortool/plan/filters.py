"""Filter functions: the weight of a sample at a given distance."""

import functools
from collections.abc import Callable

import numpy as np

from tensortool.plan.taps import Floats


def triangle(distance: Floats) -> Floats:
    weight: Floats = np.maximum(1.0 - np.abs(distance), 0.0)
    return weight


def cubic(distance: Floats, a: float) -> Floats:
    """Keys' cubic convolution; `a` is its slope at distance 1."""
    x = np.abs(distance)
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def lanczos(distance: Floats) -> Floats:
    """Three lobes on either side."""
    return np.where(np.abs(distance) < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


# The radius and the function of each filter with which PyTorch and Pillow antialias.
BY_MODE: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "linear": (1, triangle),
    "cubic": (2, functools.partial(cubic, a=-0.5)),
    "lanczos": (3, lanczos),
}


def covered(sample: np.ndarray, left: Floats, right: Floats) -> Floats:
    """Return how much of each sample in row `i` lies between `left[i]` and `right[i]`."""
    share: Floats = np.minimum(sample + 1, right[:, None]) - np.maximum(sample, left[:, None])
    return share.clip(0)


def normalised(weight: Floats, count: np.ndarray) -> Floats:
    """Keep the first `count[i]` weights of each row, scaled to sum to one."""
    by_tap = weight.T.copy()
    np.putmask(by_tap, np.arange(len(by_tap))[:, None] >= count, 0)
    # The libraries that we match add from left to right. So does NumPy, except down a lone column.
    total = np.add.reduce(by_tap) if len(count) > 1 else by_tap.cumsum(axis=0)[-1]
    if np.count_nonzero(total) < len(total):
        total[total == 0] = 1
    by_tap /= total
    return by_tap.T
