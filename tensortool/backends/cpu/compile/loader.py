"""From a kernel's name to the address of its machine code, compiling only on a cache miss."""

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

from tensortool.backends.cpu.compile import notices, target

_addresses: dict[tuple[object, ...], int] = {}
_lock = threading.RLock()
# A child forked in the middle of a compile would inherit Numba's and LLVM's locks held.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def address(factory: str, *options: str | int | None) -> int:
    """Load the kernel that `factory`, a "module.function" in `kernels`, makes from `options`."""
    key = (factory, *options)
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                _addresses[key] = _load(factory, options)
    return _addresses[key]


@functools.cache
def function(arity: int, factory: str, *options: str | int | None) -> Callable[..., int]:
    """Load a kernel for Python to call with integers. ctypes releases the GIL meanwhile."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)
    return prototype(address(factory, *options))


def _load(factory: str, options: tuple[str | int | None, ...]) -> int:
    # Imported late: this is most of the start-up of a command, and some need no kernel.
    import llvmlite.binding as llvm

    from tensortool.backends.cpu.compile import cache

    name = "_".join([*factory.split("."), *map(str, options)])
    code = cache.read(name)
    if code is None:
        code = _compile(name, factory, options)
        cache.write(name, code)
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(name))


def _compile(name: str, factory: str, options: tuple[str | int | None, ...]) -> bytes:
    if notices.on_compile:
        notices.on_compile()
    from tensortool.backends.cpu.compile import compiler

    module, function = factory.split(".")
    family = importlib.import_module(f"tensortool.backends.cpu.kernels.{module}")
    return compiler.build(name, getattr(family, function)(*options))


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
