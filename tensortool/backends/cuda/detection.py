"""What is known of a GPU without the cost of importing Numba: its arrays, and the simulator."""

import os
from typing import Any

import numpy as np

from tensortool.core.spec import DType
from tensortool.errors import DTypeError

_known_dtypes: dict[Any, DType] = {}


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def is_on_gpu(array: Any) -> bool:
    if type(array) is np.ndarray:
        return False
    # PyTorch's array interface raises for a tensor that requires gradients, and Numba's is slow.
    if getattr(array, "is_cuda", False) is True or hasattr(array, "__cuda_ndarray__"):
        return True
    return hasattr(array, "__cuda_array_interface__")


def as_gpu_array(array: Any) -> Any:
    """Give an object that has only the array interface a shape, a type and slices."""
    if hasattr(array, "shape") and hasattr(array, "dtype") and hasattr(array, "__getitem__"):
        return array
    from tensortool.backends.cuda.views import BareArray, View

    return BareArray(View.of(array), array.__cuda_array_interface__.get("stream"))


def gpu_dtype(array: Any) -> DType:
    """Return the element type of a GPU array whose library has types of its own."""
    # Building the interface takes as long as a launch.
    if array.dtype in _known_dtypes and not getattr(array, "requires_grad", False):
        return _known_dtypes[array.dtype]
    try:
        dtype: DType = np.dtype(array.__cuda_array_interface__["typestr"])
    except (AttributeError, KeyError, RuntimeError) as error:
        raise DTypeError(f"the GPU array cannot be read: {error}") from error
    if dtype.kind == "V":
        raise DTypeError(f"{array.dtype} is not supported", hint="convert the array to float32")
    return _known_dtypes.setdefault(array.dtype, dtype)
