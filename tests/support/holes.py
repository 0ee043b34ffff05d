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


def by_indicators(x, size, nodata=None, **options):
    """Resize an indicator of each label, and apply the rule for ties."""
    labels = np.unique(x)
    weights = np.array([tt.interpolate((x == n).astype(float), size, **options) for n in labels])
    if nodata is not None:
        weights[labels == nodata] = 1e-6
    tied = weights >= weights.max(axis=0) - 1e-9
    if options.get("align_corners"):
        picked = (np.linspace(0, n - 1, m) + 0.5 + 1e-9 for n, m in zip(x.shape, size, strict=True))
        centres = x[np.ix_(*(each.astype(int) for each in picked))]
    else:
        centres = tt.interpolate(x, size, mode="nearest-exact", axes=options.get("axes"))
    centre_is_tied = np.take_along_axis(tied, labels.searchsorted(centres)[None], 0)[0]
    return np.where(centre_is_tied, centres, labels[tied.argmax(axis=0)])
