"""From a kernel's name to the address of its machine code, compiling only on a cache miss."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable

from tensortool.backends.cpu.compile import cache, linker, notices, target
from tensortool.backends.cpu.compile.specialisation import Option, Specialisation
from tensortool.system import native

_addresses: dict[tuple[str, tuple[Option, ...]], int] = {}
_lock = threading.Lock()
# What has been asked for, in a process that only rehearses jobs.
_rehearsed: set[Specialisation] | None = None


def address(factory: str, *options: Option) -> int:
    """Load the kernel that `factory`, a "module.function" in `kernels`, makes from `options`."""
    if _rehearsed is None:
        return _addresses.get((factory, options)) or _load(Specialisation(factory, options))
    _rehearsed.add(Specialisation(factory, options))
    # Any C function will do that ignores its arguments and needs no GIL.
    return ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value or 0


@functools.cache
def function(arity: int, factory: str, *options: Option) -> Callable[..., int]:
    """Load a kernel for Python to call with integers. ctypes releases the GIL meanwhile."""
    kernel = Specialisation(factory, options)
    if _rehearsed is not None:
        _rehearsed.add(kernel)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(_load(kernel))


def rehearse(level: target.Target) -> set[Specialisation]:
    """Return a set that gathers the kernels which this process would use at any `level`.

    From now on results are garbage: only the kernels that Python itself calls are real.
    """
    global _rehearsed
    target.assume(level)
    _rehearsed = set()
    return _rehearsed


def _load(kernel: Specialisation) -> int:
    with _lock:
        if kernel not in _addresses:
            level = target.runnable()
            code = cache.read(level.name, kernel.name) or _compile(level, kernel)
            _addresses[kernel] = linker.link(code, kernel.name)
    return _addresses[kernel]


def _compile(level: target.Target, kernel: Specialisation) -> bytes:
    from tensortool.backends.cpu.compile import service

    if notices.on_compile:
        notices.on_compile()
    with cache.turn_to_compile(level.name, kernel.name):
        if code := cache.read(level.name, kernel.name):
            return code
        code = service.shared(level).build(kernel)
        with contextlib.suppress(OSError):
            cache.write(cache.folder(), level.name, kernel.name, code)
    return code


def _renew_lock() -> None:
    """Give a forked child a lock of its own: the thread that held this one was not copied."""
    global _lock
    _lock = threading.Lock()


native.at_fork(after_in_child=_renew_lock)
