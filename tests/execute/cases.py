"""Random arrays with random operations on them."""

import math

import numpy as np

SHARP_MODES = ("nearest", "nearest-exact", "area")
FILTER_MODES = ("linear", "cubic", "lanczos")


def random_shape(rng):
    rank = int(rng.integers(1, 5))
    longest = (400, 60, 18, 9)[rank - 1]
    return tuple(rng.integers(1, longest, rank).tolist())


def random_axes(rng, rank):
    count = rng.integers(1, min(rank, 3) + 1)
    return tuple(sorted(rng.choice(rank, count, replace=False).tolist()))


def random_sizes(rng, shape, axes):
    """Keep, shrink to a few, or scale anywhere up to twice."""
    lengths = (shape[axis] for axis in axes)
    return tuple(
        int(rng.choice([n, rng.integers(1, 4), *rng.integers(1, 2 * n + 1, 2)])) for n in lengths
    )


def random_values(rng, shape, ties=False):
    if rng.random() < 0.3:
        return rng.integers(0, 4 if ties else 256, shape, np.uint8)
    if not ties:
        return rng.standard_normal(shape, np.float32)
    values = np.float32([-np.inf, -1, -0.0, 0.0, 1, np.nan, -np.nan])
    weights = rng.dirichlet([1, 1, 1, 1, 0.2, 0.05, 0.05])
    return rng.choice(values, shape, p=weights)


def random_resize(rng):
    """Return an array and the arguments of `interpolate`."""
    x = random_values(rng, random_shape(rng))
    axes, mode = random_axes(rng, x.ndim), str(rng.choice(SHARP_MODES + FILTER_MODES))
    options = {"size": random_sizes(rng, x.shape, axes), "mode": mode}
    if mode in ("linear", "cubic"):
        options |= {"antialias": rng.random() < 0.5, "align_corners": rng.random() < 0.3}
    if rng.random() < 0.3:
        sizes = zip(options.pop("size"), axes, strict=True)
        options["scale_factor"] = [(size + 0.4) / x.shape[axis] for size, axis in sizes]
    return x, options | {"axes": axes}


def random_pool(rng):
    x = random_values(rng, random_shape(rng), ties=True)
    axes = random_axes(rng, x.ndim)
    options = {
        "output_size": random_sizes(rng, x.shape, axes),
        "return_indices": rng.random() < 0.7,
    }
    return x, options | {"axes": axes}


def random_unpool(rng):
    """Return values, indices that repeat, and the arguments of `max_unpool`."""
    values = random_values(rng, random_shape(rng))
    axes = random_axes(rng, values.ndim)
    sizes = random_sizes(rng, values.shape, axes)
    indices = rng.integers(0, math.prod(sizes), values.shape)
    if rng.random() < 0.5:
        indices = np.sort(indices, axis=axes[0])
    return values, indices, {"output_size": sizes, "axes": axes}


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.tobytes()
