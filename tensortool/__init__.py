"""Resize, reshape and pool arrays with PyTorch's results, without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from tensortool.errors import TensorToolError

if TYPE_CHECKING:
    from tensortool import nn
    from tensortool.ops.adaptive_max_pool import adaptive_max_pool
    from tensortool.ops.interpolate import interpolate
    from tensortool.ops.max_unpool import max_unpool
    from tensortool.ops.named import Named
    from tensortool.ops.unflatten import unflatten
    from tensortool.plan.conventions.onnx import Onnx

__version__ = "1.0.0"
__all__ = [
    "Named",
    "Onnx",
    "TensorToolError",
    "adaptive_max_pool",
    "interpolate",
    "max_unpool",
    "nn",
    "unflatten",
]

# Loaded on first use, so that `tensortool --help` does not import NumPy.
_HOMES = {
    "Named": "ops.named",
    "Onnx": "plan.conventions.onnx",
    "adaptive_max_pool": "ops.adaptive_max_pool",
    "interpolate": "ops.interpolate",
    "max_unpool": "ops.max_unpool",
    "unflatten": "ops.unflatten",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("tensortool.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'tensortool' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tensortool.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
