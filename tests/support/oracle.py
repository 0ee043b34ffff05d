"""What PyTorch gives, on any axes of an array of any type that tensortool takes."""

import numpy as np
import torch
import torch.nn.functional as F

# With more threads, torch's unpool picks among duplicate indices at random.
torch.set_num_threads(1)

# The largest error allowed, as a fraction of the largest input.
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-11}
FILTERS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def interpolate(x, axes, size=None, scale_factor=None, mode="nearest", **options):
    """`axes` are ascending. Blended integers come back unrounded, except in fixed point."""
    mode = FILTERS.get(mode, mode)
    key, lengths = ("size", size) if scale_factor is None else ("scale_factor", scale_factor)
    lengths = tuple(lengths) if np.ndim(lengths) else (lengths,) * len(axes)
    if mode == "lanczos":
        options["antialias"] = True
    if mode.startswith("nearest"):
        return _nearest(x, axes, mode=mode, **{key: lengths}, **options)
    if mode == "area":
        return _torch(F.interpolate, x.astype("f8"), axes, mode=mode, **{key: lengths}, **options)
    if not (x.dtype == np.uint8 and len(axes) == 2):
        x = x.astype("f8" if x.itemsize > (4 if x.dtype.kind == "f" else 2) else "f4")
    if mode == "linear" and not options.get("antialias"):
        mode = ("linear", "bilinear", "trilinear")[len(axes) - 1]
        return _torch(_resize, x, axes, mode=mode, **{key: lengths}, **options)
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    if len(axes) == 2:
        return _torch(_resize, x, axes, mode=mode, **{key: lengths}, **options)
    for axis, length in zip(axes, lengths, strict=True):
        x = _torch(_resize, x[None], (0, axis + 1), mode=mode, **{key: (1, length)}, **options)[0]
    return x


def adaptive_max_pool(x, axes, output_size):
    pool = (F.adaptive_max_pool1d, F.adaptive_max_pool2d, F.adaptive_max_pool3d)[len(axes) - 1]
    if x.dtype.kind == "f":
        return tuple(
            _torch(lambda t, n=n: pool(t, output_size, return_indices=True)[n], x, axes)
            for n in (0, 1)
        )
    levels, ranks = np.unique(x, return_inverse=True)
    pooled, indices = adaptive_max_pool(ranks.reshape(x.shape).astype("f8"), axes, output_size)
    return levels[pooled.astype(int)], indices


def max_unpool(x, indices, axes, output_size):
    """Unpool element numbers in one dimension, since kernel and stride only set the size."""
    size = int(np.prod(output_size))

    def scatter(numbers):
        where = torch.from_numpy(_as_batch(indices, axes)).flatten(2)
        kernel = size - where.shape[2] + 1
        padding = max(0, 1 - kernel)
        flat = F.max_unpool1d(numbers.flatten(2), where, kernel + 2 * padding, 1, padding)
        return flat.unflatten(2, output_size)

    numbers = _torch(scatter, np.arange(1.0, x.size + 1).reshape(x.shape), axes)
    return np.concatenate([np.zeros(1, x.dtype), x.ravel()])[numbers.astype(int)]


def assert_identical(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def assert_resized(actual, expected, x, mode):
    """Compare with the result of `interpolate` above, as closely as the mode and type allow."""
    if mode.startswith("nearest") or expected.dtype == np.uint8:
        return assert_identical(actual, expected)
    assert (actual.shape, actual.dtype) == (expected.shape, x.dtype.newbyteorder("="))
    scale = np.abs(x[np.isfinite(x)].astype("f8")).max(initial=0)
    if x.dtype.kind == "f":
        allowed = TOLERANCES[x.dtype.name] * scale
    else:
        allowed = 0.5 + TOLERANCES["float64" if x.itemsize > 2 else "float32"] * scale
        expected = expected.astype("f8").clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), finite)
    np.testing.assert_allclose(actual[finite].astype("f8"), expected[finite], rtol=0, atol=allowed)
    return None


def _nearest(x, axes, **options):
    """Resize element numbers, in the float type that makes torch pick as it would for `x`."""
    assert x.size < 2**24
    numbers = np.arange(x.size, dtype="f8" if x.dtype.name == "float64" else "f4")
    picked = _torch(F.interpolate, numbers.reshape(x.shape), axes, **options)
    return x.ravel()[picked.astype(int)].astype(x.dtype.newbyteorder("="))


def _resize(batch, **options):
    result = F.interpolate(batch, **options)
    if result.ndim == 4 and result.shape[3] == 1:
        # torch miscomputes an output of width 1, except with 5 or more channels last.
        batch = batch.repeat(1, 5, 1, 1).contiguous(memory_format=torch.channels_last)
        return F.interpolate(batch, **options)[:, :1]
    return result


def _as_batch(x, axes):
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    batch = moved.reshape(-1, 1, *moved.shape[-len(axes) :])
    return np.array(batch, x.dtype.newbyteorder("="), order="C")


def _torch(operator, x, axes, **options):
    result = operator(torch.from_numpy(_as_batch(x, axes)), **options).numpy()
    others = [length for axis, length in enumerate(x.shape) if axis not in axes]
    return np.moveaxis(result.reshape(*others, *result.shape[2:]), range(-len(axes), 0), axes)


def torch_resize(array, **options):
    batch = torch.from_numpy(array).permute(2, 0, 1)[None].contiguous()
    return torch.nn.functional.interpolate(batch, **options)[0].permute(1, 2, 0).numpy()
