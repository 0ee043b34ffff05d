"""Arrays as the bytes of a pipe, and back."""

import io

import numpy as np

# No fewer values than `info` and `compare` take at a time.
BLOCK_LENGTH = 1 << 16


def noise(*shape, dtype=np.float32, seed=0):
    values = np.random.default_rng(seed).uniform(0, 255, shape)
    return values.astype(dtype)


def to_bytes(*arrays):
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def from_bytes(data):
    stream, arrays = io.BytesIO(data), []
    while stream.tell() < len(data):
        arrays.append(np.load(stream))
    return arrays
