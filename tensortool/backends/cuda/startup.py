"""Finding a GPU, and starting CUDA or saying what stands in the way."""

import ctypes
import functools
import importlib.util
import os
import platform
import zlib

import numpy as np

from tensortool.backends.cpu.compile import cache
from tensortool.backends.cuda.detection import is_simulated
from tensortool.errors import DeviceError
from tensortool.plan.resize import plan_picks
from tensortool.system import native

DRIVER = native.CUDA_DRIVER
INSTALL = (
    "run pip install '.[cuda13]' in tensortool's source folder (cuda12 for a driver before 580)"
)


def load_driver() -> ctypes.CDLL:
    """Raise unless there is a driver. This opens nothing on a GPU."""
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        raise DeviceError(
            f"there is no NVIDIA driver ({DRIVER} was not found)",
            hint=f"use the CPU, or install the driver and {INSTALL}",
        ) from None


def find_gpu() -> None:
    """Raise unless the driver sees a GPU. It is asked directly, as importing Numba is slow."""
    driver = load_driver()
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
    """Start, check the result of one kernel, and return the GPU's name.

    A GPU or a driver that is too old for the compiler shows only when a kernel is loaded.
    """
    start()
    return _try_out(os.getpid())


@functools.cache
def _try_out(_process: int) -> str:
    from tensortool.backends.cuda import backend
    from tensortool.backends.cuda.runtime import runtime

    sample = np.arange(1, 10, dtype=np.uint8)
    (copied,) = backend.apply(plan_picks(sample.shape, sample.dtype, ()), sample, None)
    if not np.array_equal(copied, sample):
        raise DeviceError(
            f"{runtime.name()} gave a wrong result for a plain copy", hint="use the CPU"
        )
    return runtime.name()


@functools.cache
def claim_gpu(_process: int) -> None:
    """Raise unless this is the user's only process that has taken the GPU of its own accord.

    Each would open a context of some hundreds of megabytes. The claim lasts as long as that does,
    which is until the process ends.
    """
    # The machines of a cluster may share the folder.
    gpu = zlib.crc32(os.fsencode(f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"))
    try:
        os.makedirs(cache.folder(), 0o700, exist_ok=True)
        path = os.path.join(cache.folder(), f"gpu-{gpu:08x}.lock")
        lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        if native.try_lock(lock):
            return
    except OSError as error:
        raise DeviceError(f"the GPU cannot be claimed: {error}") from error
    os.close(lock)
    raise DeviceError("another process has the GPU")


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
