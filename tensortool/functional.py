"""`torch.nn.functional`, with resizes, adaptive max pools and unpools done here.

A tensor gives a tensor, and an array an array. A call that PyTorch traces, compiles or
differentiates goes to its own function. PyTorch is never imported: where the caller has done so,
its other functions are found here too.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from tensortool.api import functions
from tensortool.api.arrays import call_on_tensors, needs_pytorch
from tensortool.core.arguments import Sizes, is_sequence
from tensortool.errors import OptionError, ShapeError
from tensortool.ops.modes import Mode
from tensortool.ops.unpool import Window

__all__ = [
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "interpolate",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

P = ParamSpec("P")

_MORE_GENERAL = "the functions of `tensortool` itself take any rank, and `axes`"
# The ranks that each of PyTorch's modes takes.
_RANKS = {
    "nearest": (3, 4, 5),
    "nearest-exact": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "lanczos": (4,),
    "trilinear": (5,),
}


def _or_pytorch(ours: Callable[P, Any]) -> Callable[P, Any]:
    """Hand a call to PyTorch's function of the same name, if an argument needs that."""
    name = ours.__name__

    @functools.wraps(ours)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if any(map(needs_pytorch, (*args, *kwargs.values()))):
            return getattr(sys.modules["torch.nn.functional"], name)(*args, **kwargs)
        return ours(*args, **kwargs)

    return call


@_or_pytorch
def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resize every axis after the batch and the channels. See `tensortool.interpolate`."""
    if mode not in _RANKS:
        raise OptionError(f"there is no mode {mode!r}", hint=f"use one of {', '.join(_RANKS)}")
    rank = _check_rank(input, _RANKS[mode], f"mode {mode}")
    if antialias and rank != 4:
        raise ShapeError(f"antialiasing takes an input of rank 4, not {rank}", hint=_MORE_GENERAL)
    if mode == "lanczos" and not antialias:
        raise OptionError("mode lanczos always antialiases", hint="pass antialias=True")
    resize = functools.partial(
        functions.interpolate,
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
    )
    return call_on_tensors(resize, rank - 2, input)


@_or_pytorch
def adaptive_max_pool1d(input: Any, output_size: Sizes, return_indices: bool = False) -> Any:
    """Pool the last axis of `C,L` or `N,C,L`. See `tensortool.adaptive_max_pool`."""
    return _pool(1, input, output_size, return_indices)


@_or_pytorch
def adaptive_max_pool2d(input: Any, output_size: Sizes, return_indices: bool = False) -> Any:
    """Pool the last two axes of `C,H,W` or `N,C,H,W`."""
    return _pool(2, input, output_size, return_indices)


@_or_pytorch
def adaptive_max_pool3d(input: Any, output_size: Sizes, return_indices: bool = False) -> Any:
    """Pool the last three axes of `C,D,H,W` or `N,C,D,H,W`."""
    return _pool(3, input, output_size, return_indices)


@_or_pytorch
def max_unpool1d(
    input: Any,
    indices: Any,
    kernel_size: Window,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
) -> Any:
    """Unpool the last axis of `C,L` or `N,C,L`. See `tensortool.max_unpool`."""
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


@_or_pytorch
def max_unpool2d(
    input: Any,
    indices: Any,
    kernel_size: Window,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
) -> Any:
    """Unpool the last two axes of `C,H,W` or `N,C,H,W`."""
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


@_or_pytorch
def max_unpool3d(
    input: Any,
    indices: Any,
    kernel_size: Window,
    stride: Window | None = None,
    padding: Window = 0,
    output_size: Sizes | None = None,
) -> Any:
    """Unpool the last three axes of `C,D,H,W` or `N,C,D,H,W`."""
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _pool(count: int, input: Any, output_size: Sizes, return_indices: bool) -> Any:
    _check_rank(input, (count + 1, count + 2), f"adaptive_max_pool{count}d")
    pool = functools.partial(
        functions.adaptive_max_pool, output_size=output_size, return_indices=return_indices
    )
    return call_on_tensors(pool, count, input)


def _unpool(
    count: int,
    input: Any,
    indices: Any,
    kernel_size: Window,
    stride: Window | None,
    padding: Window,
    output_size: Any,
) -> Any:
    _check_rank(input, (count + 1, count + 2), f"max_unpool{count}d")
    if is_sequence(output_size) and len(output_size) in (count + 1, count + 2):
        output_size = output_size[-count:]
    unpool = functools.partial(
        functions.max_unpool,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        output_size=output_size,
    )
    return call_on_tensors(unpool, count, input, indices)


def _check_rank(input: Any, ranks: tuple[int, ...], what: str) -> int:
    shape = tuple(input.shape if hasattr(input, "shape") else np.shape(input))
    if len(shape) not in ranks:
        raise ShapeError(
            f"{what} takes an input of rank {' or '.join(map(str, ranks))}, not of shape {shape}",
            hint=_MORE_GENERAL,
        )
    return len(shape)


# TorchScript compiles a function's source instead of calling it, so it must find PyTorch's own.
# Python asks `__getattr__` only for names that the module lacks.
_OURS = {name: globals().pop(name) for name in __all__}


def __getattr__(name: str) -> Any:
    if name in _OURS and not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.jit"):
        return _OURS[name]
    theirs = sys.modules.get("torch.nn.functional")
    if name.startswith("_") or not hasattr(theirs, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(theirs, name)


def __dir__() -> list[str]:
    return __all__
