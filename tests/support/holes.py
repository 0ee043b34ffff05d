"""Arrays with holes or labels, and slow, plain ways to resize them."""

import numpy as np

import tensortool as tt


def patches(shape, values, dtype):
    """Random values that come in short runs, as labels and holes do."""
    random, size = np.random.default_rng(0), int(np.prod(shape))
    chosen = np.array(values, dtype)[random.integers(len(values), size=size)]
    return chosen.repeat(random.integers(1, 4, size))[:size].reshape(shape)


def with_holes(shape, dtype, nodata):
    values = np.random.default_rng(1).uniform(10, 100, shape).astype(dtype)
    values[patches(shape, [0, 0, 1], bool)] = nodata
    return values


def filter_matrix(length, size, mode, antialias=False, align_corners=False):
    """The weight of each sample, in a row for each output."""
    step, sample, output = length / size, np.arange(length), np.arange(size)[:, None]
    if mode in ("area", "average"):
        starts = np.maximum(sample * size, output * length)
        covered = (np.minimum((sample + 1) * size, (output + 1) * length) - starts).clip(0)
        weights = covered if mode == "average" else covered > 0
    else:
        centre = (
            output * (length - 1) / (size - 1) if align_corners else (output + 0.5) * step - 0.5
        )
        weights = (1 - abs(sample - centre) / (max(step, 1) if antialias else 1)).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)


def by_indicators(x, size, nodata=None, axes=None, **options):
    """Resize an indicator of each label, and apply the rule for ties."""
    labels = np.unique(x)
    weights = np.array([x == n for n in labels], float)
    for axis, length in zip(axes or range(x.ndim - len(size), x.ndim), size, strict=True):
        matrix = filter_matrix(x.shape[axis], length, **options)
        weights = np.moveaxis(np.tensordot(weights, matrix, (axis + 1, 1)), -1, axis + 1)
    if nodata is not None:
        weights[labels == nodata] = 1e-6
    tied = weights >= weights.max(axis=0) - 1e-9
    if options.get("align_corners"):
        picked = (np.linspace(0, n - 1, m) + 0.5 + 1e-9 for n, m in zip(x.shape, size, strict=True))
        centres = x[np.ix_(*(each.astype(int) for each in picked))]
    else:
        centres = tt.interpolate(x, size, mode="nearest-exact", axes=axes)
    centre_is_tied = np.take_along_axis(tied, labels.searchsorted(centres)[None], 0)[0]
    return np.where(centre_is_tied, centres, labels[tied.argmax(axis=0)])
