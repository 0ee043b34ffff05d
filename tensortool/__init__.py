"""Resize, reshape and pool arrays with PyTorch's results, without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from tensortool.errors import TensorToolError
from tensortool.system import native as _native

if TYPE_CHECKING:
    from tensortool import functional, nn
    from tensortool.api.arrays import Named
    from tensortool.api.files import load, save
    from tensortool.api.functions import (
        adaptive_max_pool,
        flatten,
        interpolate,
        max_unpool,
        unflatten,
    )
    from tensortool.api.placement import PicturePlacement
    from tensortool.api.prepare import prepare
    from tensortool.api.pyramid import pyramid
    from tensortool.api.resize import resize
    from tensortool.plan.conventions.onnx import Onnx, OnnxRuntime

__version__ = "2.0.0"
__all__ = [
    "Named",
    "Onnx",
    "OnnxRuntime",
    "PicturePlacement",
    "TensorToolError",
    "adaptive_max_pool",
    "flatten",
    "functional",
    "interpolate",
    "load",
    "max_unpool",
    "nn",
    "prepare",
    "pyramid",
    "resize",
    "save",
    "unflatten",
]

# Loaded on first use, so that `tensortool --help` does not import NumPy.
_HOMES = {
    "Named": "api.arrays",
    "Onnx": "plan.conventions.onnx",
    "OnnxRuntime": "plan.conventions.onnx",
    "PicturePlacement": "api.placement",
    "adaptive_max_pool": "api.functions",
    "flatten": "api.functions",
    "interpolate": "api.functions",
    "load": "api.files",
    "max_unpool": "api.functions",
    "prepare": "api.prepare",
    "pyramid": "api.pyramid",
    "resize": "api.resize",
    "save": "api.files",
    "unflatten": "api.functions",
}


def _import_on_first_use(name: str) -> Any:
    if name not in (*_HOMES, "functional", "nn"):
        raise AttributeError(f"module 'tensortool' has no attribute {name!r}")
    _native.wait_for_imports_before_forks()
    if name not in _HOMES:
        return importlib.import_module(f"tensortool.{name}")
    globals()[name] = getattr(importlib.import_module(f"tensortool.{_HOMES[name]}"), name)
    return globals()[name]


# A type checker that saw this would take any misspelt name for one of the package's.
if not TYPE_CHECKING:
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return __all__
