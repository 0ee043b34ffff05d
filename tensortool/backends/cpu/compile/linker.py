"""Putting an object file into executable memory."""

import contextlib
import ctypes
import functools
import threading
from typing import Any

from tensortool.backends.cpu.compile import elf, target
from tensortool.errors import TensorToolError
from tensortool.system import native

_llvm_lock = threading.RLock()


def _after_fork() -> None:
    # A fork that waited for this module's import never took the lock.
    with contextlib.suppress(RuntimeError):
        _llvm_lock.release()


# A child forked in the middle of a call would inherit LLVM's own lock held.
native.at_fork(before=_llvm_lock.acquire, after_in_parent=_after_fork, after_in_child=_after_fork)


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

    def fill(base: int) -> None:
        ctypes.memmove(base, code, len(code))
        for place, offset in layout.patches.items():
            ctypes.c_uint64.from_address(base + place).value = base + offset

    base = native.map_code(len(code), fill)
    return base and base + layout.entry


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

    try:
        llvm.check_jit_execution()  # The engine itself would crash at a kernel's first call.
    except OSError as error:
        raise TensorToolError(
            "cannot load a kernel, because this process may not make memory executable",
            hint="allow that, as with MemoryDenyWriteExecute=no in a systemd unit",
        ) from error
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
