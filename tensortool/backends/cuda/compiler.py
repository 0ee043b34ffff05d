"""Compiling a kernel with numba-cuda, and keeping its cubin on disk beside the CPU's kernels."""

import contextlib
import functools
import hashlib
import importlib.metadata
import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings.driver import CUDA_VERSION
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from tensortool.backends.cpu.compile import cache
from tensortool.backends.cuda.kernels.grid import Kernel, spread
from tensortool.core.spec import DType

Capability = tuple[int, int]

# numba-cuda compiles nothing without this alias, which NumPy 2.5 dropped.
vars(np).setdefault("row_stack", np.vstack)


class Cubin(NamedTuple):
    """A kernel's machine code, and the name of its entry point."""

    entry: bytes
    code: bytes


def cubin(kernel: Kernel, index: DType, capability: Capability) -> Cubin:
    """Return the code for tables of type `index`, compiled unless the cache has it."""
    level = "sm_{}{}".format(*capability)
    identity = f"{_fingerprint()} {index} {describe(kernel)}"
    name = hashlib.sha256(identity.encode()).hexdigest()[:32]
    if (stored := cache.read(level, name)) is None:
        with cache.turn_to_compile(level, name):
            if (stored := cache.read(level, name)) is None:
                stored = b"\n".join(_compile(kernel, index, capability, level))
                with contextlib.suppress(OSError):
                    cache.write(cache.folder(), level, name, stored)
    return Cubin(*stored.split(b"\n", 1))


def signature(kernel: Kernel, index: DType) -> Any:
    """Kernels take bare pointers, so a launch's arguments are just a row of addresses."""

    def pointers(dtypes: tuple[DType, ...]) -> Any:
        return types.Tuple([types.CPointer(from_dtype(dtype)) for dtype in dtypes])

    table = types.CPointer(from_dtype(index))
    return types.void(table, pointers(kernel.inputs), pointers(kernel.outputs))


def describe(value: Any) -> str:
    """Spell out a function and all that it closes over, in the same way in every process."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(describe, value))})"
    function = getattr(value, "py_func", value)
    if not inspect.isfunction(function):
        return repr(value)
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    place = f"{function.__module__}.{function.__qualname__}:{function.__code__.co_firstlineno}"
    return place + describe([closure, function.__defaults__])


def _compile(kernel: Kernel, index: DType, capability: Capability, level: str) -> Cubin:
    if cache.on_compile:
        cache.on_compile()
    ptx = cuda.compile_ptx(spread(kernel.work), signature(kernel, index), cc=capability)[0].encode()
    # Line information changes no instruction. It keeps the PTX in the cubin, for profilers and
    # for the tests' stand-in driver.
    linker = Linker(ObjectCode.from_ptx(ptx), options=LinkerOptions(arch=level, lineinfo=True))
    return Cubin(re.findall(rb"\.entry (\w+)", ptx)[0], bytes(linker.link("cubin").code))


@functools.cache
def _fingerprint() -> str:
    """Digest what kernels can import, their compiler's release, and the driver that they need."""
    package = Path(__file__).parents[2]
    layers = "backends/cuda", "plan", "core"
    paths = sorted(path for layer in layers for path in (package / layer).rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    return f"{importlib.metadata.version('numba-cuda')} {CUDA_VERSION // 1000} {digest}"
