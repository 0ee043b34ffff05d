"""Store TensorFlow's results, so that the tests do not need it installed.

pip install tensorflow-cpu==2.22.0
python tests/plan/conventions/tensorflow_results.py
"""

from pathlib import Path

import numpy as np

PATH = Path(__file__).with_suffix(".npz")
# Shapes and sizes: ordinary, whole ratios, tiny, and long enough for float32 to lose bits.
SIZES = [
    ((23, 9), (10, 14)),
    ((12, 4), (4, 12)),
    ((14, 2), (14, 41)),
    ((1, 5), (3, 1)),
    ((2, 3), (5, 2)),
    ((3001, 1), (337, 1)),
    ((1, 190), (1, 413)),
]
METHODS = {
    "nearest": "nearest",
    "bilinear": "bilinear",
    "bicubic": "bicubic",
    "area": "area",
    "lanczos": "lanczos3",
}
# The convention, the mode, and whether to antialias or, in version 1, to align corners.
CASES = [
    (convention, mode, flag)
    for convention in ("tensorflow", "tensorflow-1")
    for mode in METHODS
    for flag in (False, True)
    if (convention, mode) != ("tensorflow-1", "lanczos")
]


def picture(shape):
    """Noise from 0 to 1 that does not depend on NumPy's version."""
    count = np.arange(np.prod(shape), dtype=np.int64)
    return ((count**3 * 7919 + 4001) % 65521 / 65520).astype(np.float32).reshape(shape)


def key(*case):
    return " ".join(map(str, case))


def resize(array, size, convention, mode, flag):
    import tensorflow as tf

    batch = array[None, ..., None]
    if convention == "tensorflow":
        result = tf.image.resize(batch, size, METHODS[mode], antialias=flag)
    else:
        function = "resize_nearest_neighbor" if mode == "nearest" else f"resize_{mode}"
        result = getattr(tf.compat.v1.image, function)(batch, size, align_corners=flag)
    return result.numpy()[0, ..., 0]


if __name__ == "__main__":
    results = {
        key(*case): np.concatenate([resize(picture(a), b, *case).ravel() for a, b in SIZES])
        for case in CASES
    }
    np.savez_compressed(PATH, **results)
