"""Filter functions: the weight of a sample at a given distance."""

import numpy as np

from tensortool.plan.taps import Floats


def triangle(distance: Floats) -> Floats:
    weight: Floats = np.maximum(1 - np.abs(distance), 0)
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


def normalised(weight: Floats, count: np.ndarray) -> Floats:
    """Keep the first `count[i]` weights of each row, scaled to sum to one."""
    by_tap = np.where(np.arange(weight.shape[1])[:, None] < count, weight.T, 0)
    # A running sum adds from left to right, as the libraries that we match do.
    total = sum(by_tap[1:], by_tap[0]) if len(by_tap) < len(count) else by_tap.cumsum(axis=0)[-1]
    by_tap /= np.where(total == 0, 1, total)
    return by_tap.T
