"""Putting an object file into executable memory."""

import contextlib
import ctypes
import functools
import mmap
import os
import threading
from typing import Any

from tensortool.backends.cpu.compile import elf, target

_llvm_lock = threading.RLock()


def _after_fork() -> None:
    # A fork that waited for this module's import never took the lock.
    with contextlib.suppress(RuntimeError):
        _llvm_lock.release()


# A child forked in the middle of a call would inherit LLVM's own lock held.
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_after_fork, after_in_child=_after_fork
)


def link(code: bytes, name: str) -> int:
    """Return the address of the function `name`, which stays valid until the process ends."""
    return _link_plain_elf(code, name) or _link_with_llvm(code, name)


def _link_plain_elf(code: bytes, name: str) -> int | None:
    """Fill in the addresses of a kernel's constants, or give None if it needs more than that.

    Loading LLVM for so little would take a fifth of a small command's time.
    """
    layout = elf.plain_layout(code, name)
    if layout is None:
        return None
    base = _map(code, layout.patches)
    return base and base + layout.entry


def _map(code: bytes, patches: dict[int, int]) -> int | None:
    """Copy a file to memory that can be run but not written, and return its address.

    A `mmap.mmap` would be unmapped as Python exits, while other threads may still run a kernel.
    """
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(len(code))
    libc.mmap.restype = ctypes.c_ssize_t
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    base: int = libc.mmap(None, size, access, kind, -1, ctypes.c_long(0))
    if base == -1:
        return None
    ctypes.memmove(base, code, len(code))
    for place, offset in patches.items():
        ctypes.c_uint64.from_address(base + place).value = base + offset
    failed = libc.mprotect(ctypes.c_void_p(base), size, mmap.PROT_READ | mmap.PROT_EXEC)
    return None if failed else base


def _link_with_llvm(code: bytes, name: str) -> int:
    import llvmlite.binding as llvm

    with _llvm_lock:
        engine = _engine()
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(name))


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
