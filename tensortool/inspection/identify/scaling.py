"""Recovering the mean and the deviation with which a picture's levels were scaled."""

from collections.abc import Iterator

import numpy as np

from tensortool.core.spec import Array

_MOST_SAMPLES = 4096
_MOST_DIGITS = 9
_EPSILON = float(np.finfo(np.float32).eps)


def fit_lines(levels: Array, values: Array) -> tuple[Array, Array]:
    """Return each row's least-squares slope and intercept. A slope that is not positive is 1."""
    level, value = levels.mean(axis=-1, keepdims=True), values.mean(axis=-1, keepdims=True)
    centred = levels - level
    covariance = (centred * (values - value)).sum(axis=-1, keepdims=True)
    variance = (centred * centred).sum(axis=-1, keepdims=True)
    slope = np.divide(covariance, variance, out=np.ones_like(level), where=covariance > 0)
    return slope, value - slope * level


def mean_and_deviation(levels: Array, values: Array, white: int) -> tuple[float, float]:
    """Return the shortest numbers with which `prepare` turns a channel's levels into `values`."""
    chosen = np.random.default_rng(0).integers(levels.size, size=_MOST_SAMPLES)
    scaled = levels.flat[chosen].astype(np.float32) / np.float32(white)
    wanted = values.flat[chosen].astype(np.float64)
    inliers = np.ones(_MOST_SAMPLES, bool)
    # Pixels that are a level off, as OpenCV's are, would tilt the line.
    for _ in range(4):
        slope, intercept = fit_lines(scaled[inliers].astype(np.float64), wanted[inliers])
        misses = np.abs(slope * scaled + intercept - wanted)
        inliers = misses <= 4 * np.median(misses)
    scaled, wanted = scaled[inliers], wanted[inliers]
    errors = {
        (mean, std): np.abs((scaled - np.float32(mean)) / np.float32(std) - wanted).mean()
        for mean, std in _roundings(float(-intercept[0] / slope[0]), float(1 / slope[0]), white)
    }
    least = min(errors.values(), default=0)
    # Other arithmetic than ours leaves rounding errors, which more digits would only chase.
    enough = least and 1.1 * least + _EPSILON * np.abs(wanted).max()
    return next((pair for pair, error in errors.items() if error <= enough), (0.0, 1.0))


def _roundings(mean: float, std: float, white: int) -> Iterator[tuple[float, float]]:
    """Give a mean and a deviation with ever more digits, as shares of white and as levels."""
    for digits in range(_MOST_DIGITS + max(-int(np.log10(std)), 0)):
        for unit, places in ((1, digits), (white, digits - 2)):
            with np.errstate(over="ignore"):
                pair = np.array([round(x * unit, places) / unit for x in (mean, std)], np.float32)
            if pair[1] and np.isfinite(pair).all():
                # Adding zero drops the sign of -0.
                yield float(str(pair[0])) + 0.0, float(str(pair[1]))
