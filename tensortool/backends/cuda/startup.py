"""Finding a GPU, and starting CUDA or saying what stands in the way."""

import ctypes
import functools
import importlib.util
import os

import numpy as np

from tensortool.backends.cuda.detection import is_simulated
from tensortool.errors import DeviceError
from tensortool.plan.resize import plan_picks
from tensortool.system import native

DRIVER = native.CUDA_DRIVER
INSTALL = (
    "run pip install '.[cuda13]' in tensortool's source folder (cuda12 for a driver before 580)"
)


def find_gpu() -> None:
    """Raise unless the driver sees a GPU. It is asked directly, as importing Numba is slow."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DeviceError(
            f"there is no NVIDIA driver ({DRIVER} was not found)",
            hint=f"use the CPU, or install the driver and {INSTALL}",
        ) from None
    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        raise DeviceError(
            f"the NVIDIA driver offers no GPU (status {status})",
            hint="check nvidia-smi and CUDA_VISIBLE_DEVICES; "
            "a process forked after CUDA has started cannot use it",
        )


def start() -> None:
    """Raise unless the back end can be imported."""
    if not is_simulated():
        _load_numba_cuda(os.getpid())


def try_out() -> str:
    """Start, run one kernel, and return the GPU's name.

    A GPU or a driver that is too old for the compiler shows only when a kernel is loaded.
    """
    start()
    from tensortool.backends.cuda import backend
    from tensortool.backends.cuda.runtime import runtime

    sample = np.zeros(1, np.uint8)
    backend.apply(plan_picks(sample.shape, sample.dtype, ()), sample, None)
    return runtime.name()


@functools.cache
def _load_numba_cuda(_process: int) -> None:
    """Once for each process, because CUDA does not survive a fork."""
    find_gpu()
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError("there is a GPU, but numba-cuda is not installed", hint=INSTALL)
    try:
        # The back end brings in the kernels, which import more of numba-cuda than the driver does.
        from tensortool.backends.cuda import backend, driver  # noqa: F401

        has_compiler = driver.is_available()
    # A release that does not suit Numba, NumPy or the driver fails in ways of its own.
    except Exception as error:
        raise DeviceError(f"numba-cuda cannot be loaded: {error}", hint=INSTALL) from error
    if not has_compiler:
        raise DeviceError("there is a GPU, but the CUDA compiler is not installed", hint=INSTALL)
