"""The intrinsics of `compiled`, for Numba's simulator, which runs kernels as Python."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

# The simulator has no warps, so every thread works alone.
LARGEST_TEAM = 1
ROUND_TO_EVEN = {np.float32: np.rint, np.float64: np.rint}

_updating = threading.Lock()


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _fused_multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return c(a, b, c), lambda _target, builder, _signature, arguments: builder.fma(*arguments)


_fma = intrinsic(_fused_multiply_add)
_compiled_fma = numba.njit(lambda a, b, c: _fma(a, b, c))


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Round once, as a GPU does and NumPy does not."""
    return type(c)(_compiled_fma(a, b, c))


def atomic_max(pointer: Any, offset: int, value: Any) -> None:
    with _updating:
        pointer[offset] = max(pointer[offset], value)


def member(_team: int) -> int:
    return 0


def each(function: Callable[..., Any], items: Any, shared: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([function(item, *shared) for item in items])


def store(pointer: Any, offset: int, values: tuple[Any, ...]) -> None:
    for lane, value in enumerate(values):
        pointer[offset + lane] = value
