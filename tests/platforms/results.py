"""Prints a digest of each result in a table that reaches the main kernels."""

import hashlib

import numpy as np

import tensortool as tt


def noise(shape, dtype):
    """From integers alone, since NumPy's random floats depend on the C library."""
    values = np.random.default_rng(0).integers(0, 1 << 16, shape)
    return (values if np.dtype(dtype).kind in "iu" else (values - 30000) / 77).astype(dtype)


def results():
    picture = noise((61, 83, 3), "uint8")
    for name, options in {
        "bicubic": {"mode": "bicubic"},
        "lanczos, as Pillow": {"mode": "lanczos", "convention": "pillow"},
    }.items():
        yield f"uint8 {name}", tt.interpolate(picture, (40, 131), axes=(0, 1), **options)
    # Large enough for tuned kernels, and for two threads.
    large = noise((900, 1200, 3), "uint8")
    for mode in ("bilinear", "nearest"):
        yield f"large uint8 {mode}", tt.interpolate(large, (1300, 1700), mode=mode, axes=(0, 1))
    for dtype in ("float16", "float32", "float64", "int16"):
        planes = noise((1, 2, 45, 70), dtype)
        yield f"{dtype} bicubic", tt.interpolate(planes, (64, 51), mode="bicubic")
    planes = noise((1, 2, 45, 70), "float32")
    yield "float32 antialias", tt.interpolate(planes, (11, 17), mode="bilinear", antialias=True)
    yield "float32 area", tt.interpolate(planes, (11, 17), mode="area")
    values, indices = tt.adaptive_max_pool(planes, (7, 9), True)
    yield "pool", values
    yield "pool's indices", indices
    yield "unpool", tt.max_unpool(values, indices, output_size=(45, 70))


if __name__ == "__main__":
    for name, result in results():
        print(f"{name}\t{hashlib.sha256(result.tobytes()).hexdigest()}")
