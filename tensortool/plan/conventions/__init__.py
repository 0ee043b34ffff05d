"""Each library's way to resize, one file a library, imported when it is asked for."""

import functools
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensortool.errors import OptionError

if TYPE_CHECKING:
    from tensortool.plan.resize import Convention

# Each name's module and class. A name keeps its version: `pillow` will always mean Pillow 13.
_CLASSES = {
    "torch": ("torch", "Torch"),
    "pillow": ("pillow", "Pillow"),
    "pillow-11": ("pillow", "Pillow11"),
    "opencv": ("opencv", "OpenCV"),
    "onnx": ("onnx", "Onnx"),
    "onnxruntime": ("onnx", "OnnxRuntime"),
    "tensorflow": ("tensorflow", "TensorFlow"),
    "tensorflow-1": ("tensorflow", "TensorFlow1"),
    "scipy": ("scipy", "SciPy"),
    "skimage": ("scipy", "ScikitImage"),
    "matlab": ("matlab", "Matlab"),
    "torch-float": ("torch", "TorchInFloat"),
}
_FULL_NAMES = {
    "torch-2.13": "torch",
    "pillow-13": "pillow",
    "pillow-11.3": "pillow-11",
    "opencv-5.1": "opencv",
    "onnxruntime-1.32": "onnxruntime",
    "tensorflow-2.22": "tensorflow",
    "scipy-1.17": "scipy",
    "skimage-0.26": "skimage",
}

CONVENTION_NAMES = tuple(_CLASSES)


def convention_named(name: str, attributes: Sequence[str] = ()) -> "Convention":
    """Return the convention of this name, with attributes written as `NAME=VALUE`."""
    convention = _without_attributes(name)
    return convention.with_attributes(attributes) if attributes else convention


@functools.cache
def _without_attributes(name: str) -> "Convention":
    if (usual := _FULL_NAMES.get(name.lower(), name.lower())) != name:
        return _without_attributes(usual)
    found = _CLASSES.get(name)
    if found is None:
        raise OptionError(
            f"there is no convention {name!r}", hint=f"use one of {', '.join(CONVENTION_NAMES)}"
        )
    module, kind = found
    convention: Convention = getattr(importlib.import_module(f"{__name__}.{module}"), kind)()
    return convention
