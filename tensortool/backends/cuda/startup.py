"""Finding a GPU, and starting CUDA or saying what stands in the way."""

import ctypes
import functools
import importlib.util
import os
import sys

import numpy as np

from tensortool.errors import DeviceError

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
INSTALL = "pip install 'tensortool[cuda13]', or 'tensortool[cuda12]' for a driver older than 580"


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def find_gpu() -> None:
    """Raise unless the driver sees a GPU. It is asked directly, as importing Numba is slow."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DeviceError(
            f"there is no NVIDIA driver ({DRIVER} was not found)",
            hint=f"use the CPU, or install the driver and run {INSTALL}",
        ) from None
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        raise DeviceError(
            f"the NVIDIA driver offers no GPU (status {status})",
            hint="check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU",
        )


@functools.cache
def start() -> str:
    """Make CUDA ready to run kernels, and return the GPU's name."""
    if is_simulated():
        return "the CUDA simulator"
    find_gpu()
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError("there is a GPU, but numba-cuda is not installed", hint=f"run {INSTALL}")
    try:
        return _open_gpu()
    # Each of the driver, the compiler and the linker has exceptions of its own.
    except Exception as error:
        raise DeviceError(f"CUDA cannot start: {error}", hint=f"run {INSTALL}") from error


def restore_row_stack() -> None:
    """numba-cuda compiles nothing without this alias, which NumPy 2.5 dropped."""
    vars(np).setdefault("row_stack", np.vstack)


def _open_gpu() -> str:
    restore_row_stack()
    from numba import cuda

    return os.fsdecode(cuda.get_current_device().name)
