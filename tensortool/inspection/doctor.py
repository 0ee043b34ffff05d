"""What this installation has, and whether each device gives known answers."""

import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensortool
from tensortool.api.functions import adaptive_max_pool, interpolate, max_unpool
from tensortool.backends import devices
from tensortool.backends.cpu.compile import cache, target
from tensortool.core.resources import Device
from tensortool.errors import DeviceError, TensorToolError
from tensortool.system import threads

PACKAGES = ("numpy", "numba", "llvmlite", "pillow", "imagecodecs", "tifffile", "dask", "numba-cuda")
# Those that decide how fast the kernels are.
FEATURES = ("sse4.1", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "neon", "sve")


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False


def examine() -> Iterator[Finding]:
    """A GPU that is absent is no fault, but a device that fails its check is."""
    yield Finding("tensortool", tensortool.__version__)
    yield Finding("python", f"{platform.python_version()} on {platform.platform()}")
    yield from (Finding(package, _version(package)) for package in PACKAGES)
    processor = target.current()
    features = " ".join(filter(processor.has, FEATURES)) or "no vector extensions"
    yield Finding("cpu", f"{processor.name} ({features})")
    yield Finding("threads", str(threads.usable_cores()))
    yield _self_check("cpu")
    # After the check, which has tried to fill it.
    yield Finding("cache", _cache())
    try:
        devices.backend("cuda")
    except DeviceError as error:
        yield Finding("gpu", f"not available: {error}")
        return
    try:
        name = devices.try_gpu()
    except DeviceError as error:
        yield Finding("gpu", error.message, is_fault=True)
        return
    use = (
        "only on request" if devices.is_simulated() else "for long jobs that it proves to speed up"
    )
    yield Finding("gpu", f"{name}, used {use}")
    yield _self_check("cuda")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cache() -> str:
    folder, level = cache.folder(), cache.generation(target.current().name)
    own, installed = (
        len(list(Path(root, level).glob("*.o"))) for root in (folder, cache.INSTALLED)
    )
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} cannot be written, so every run compiles all but {installed} kernels"
    return f"{folder} ({own} kernels, and {installed} in the installation)"


def _self_check(device: Device) -> Finding:
    subject = f"{device} check"
    try:
        answers = list(_answers(device))
    except TensorToolError as error:
        return Finding(subject, f"FAILED: {error.message}", is_fault=True)
    if wrong := [name for name, result, known in answers if result.tolist() != known]:
        return Finding(subject, f"FAILED: wrong results from {', '.join(wrong)}", is_fault=True)
    return Finding(subject, f"passed ({', '.join(name for name, _, _ in answers)})")


def _answers(device: Device) -> Iterator[tuple[str, Any, list[Any]]]:
    """Run each family of kernels on values whose results are exact."""
    signal = np.array([4, 20, 20, 8], np.float32)
    yield "nearest", interpolate(signal, 6, device=device), [4, 4, 20, 20, 20, 8]
    blended = interpolate(signal, 8, mode="linear", device=device)
    yield "linear", blended, [4, 8, 16, 20, 20, 17, 11, 8]
    picture = np.array([[0, 101], [200, 255]], np.uint8)
    rounded = interpolate(picture, (1, 4), mode="bilinear", device=device)
    yield "uint8", rounded, [[100, 120, 159, 178]]
    values, indices = adaptive_max_pool(signal, 3, True, device=device)
    yield "pool", np.stack([values, indices]), [[20, 20, 20], [1, 1, 2]]
    unpooled = max_unpool(signal, np.array([3, 0, 1, 0]), output_size=5, device=device)
    yield "unpool", unpooled, [8, 20, 0, 4, 0]
