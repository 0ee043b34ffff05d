"""What a type checker makes of the public interface. `.ci/run` has mypy read this file.

Strict mode reports an ignore that is not needed, so each one asserts an error.
"""

from typing import Any, assert_type

import dask.array
import numpy as np

import tensortool as tt

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]


def kinds(x: np.ndarray[tuple[int], np.dtype[np.uint8]], lazy: dask.array.Array) -> None:
    assert_type(tt.interpolate(x, 4, mode="linear", device="cpu"), Array)
    assert_type(tt.interpolate(lazy, 4), dask.array.Array)
    assert_type(tt.interpolate(tt.load("a.png"), short_side=4), tt.Named)
    assert_type(tt.adaptive_max_pool(x, 4), Array)
    assert_type(tt.adaptive_max_pool(x, 4, return_indices=True), tuple[Array, Array])
    assert_type(tt.max_unpool(x, x, 2), Array)
    assert_type(tt.unflatten(x, 0, (2, 2)), Array)
    assert_type(tt.unflatten(x, 0, (("H", 2), ("W", 2))), tt.Named)
    assert_type(tt.flatten(x), Array)
    assert_type(tt.nn.Upsample(4)(x), Array)


def mistakes(x: Array) -> None:
    tt.interpolate(x, 4, mode="bilnear")  # type: ignore[arg-type]
    tt.interpolate(x, 4, device="gpu")  # type: ignore[call-overload]
    tt.interpolat(x, 4)  # type: ignore[attr-defined]
    tt.nn.Upsample(4, mode="bilnear")  # type: ignore[arg-type]
