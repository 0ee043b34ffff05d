"""Resize, reshape and pool arrays with PyTorch's results, without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from tensortool.core import forks as _forks
from tensortool.errors import TensorToolError

if TYPE_CHECKING:
    from tensortool import functional, nn
    from tensortool.formats.files import load, save
    from tensortool.formats.prepare import prepare
    from tensortool.ops.adaptive_max_pool import adaptive_max_pool
    from tensortool.ops.flatten import flatten
    from tensortool.ops.interpolate import interpolate
    from tensortool.ops.max_unpool import max_unpool
    from tensortool.ops.named import Named
    from tensortool.ops.unflatten import unflatten
    from tensortool.plan.conventions.onnx import Onnx
    from tensortool.plan.conventions.onnxruntime import OnnxRuntime

__version__ = "1.1.0"
__all__ = [
    "Named",
    "Onnx",
    "OnnxRuntime",
    "TensorToolError",
    "adaptive_max_pool",
    "flatten",
    "functional",
    "interpolate",
    "load",
    "max_unpool",
    "nn",
    "prepare",
    "save",
    "unflatten",
]

# Loaded on first use, so that `tensortool --help` does not import NumPy.
_HOMES = {
    "Named": "ops.named",
    "Onnx": "plan.conventions.onnx",
    "OnnxRuntime": "plan.conventions.onnxruntime",
    "adaptive_max_pool": "ops.adaptive_max_pool",
    "flatten": "ops.flatten",
    "interpolate": "ops.interpolate",
    "load": "formats.files",
    "max_unpool": "ops.max_unpool",
    "prepare": "formats.prepare",
    "save": "formats.files",
    "unflatten": "ops.unflatten",
}


def _import_on_first_use(name: str) -> Any:
    if name not in (*_HOMES, "functional", "nn"):
        raise AttributeError(f"module 'tensortool' has no attribute {name!r}")
    _forks.wait_for_imports_before_forks()
    if name not in _HOMES:
        return importlib.import_module(f"tensortool.{name}")
    globals()[name] = getattr(importlib.import_module(f"tensortool.{_HOMES[name]}"), name)
    return globals()[name]


# A type checker that saw this would take any misspelt name for one of the package's.
if not TYPE_CHECKING:
    __getattr__ = _import_on_first_use


def __dir__() -> list[str]:
    return __all__
