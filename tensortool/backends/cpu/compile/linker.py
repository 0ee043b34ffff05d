"""Putting an object file into executable memory."""

import ctypes
import functools
import mmap
import os
import struct
import threading
from typing import Any

from tensortool.backends.cpu.compile import target

# From the ELF specification and its x86-64 supplement.
_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_HEADER = struct.Struct("<6s12xH20xQ12xH")  # magic, machine, sections' offset, their count
_SECTION = struct.Struct("<4xIQ8xQQII16x")  # type, flags, offset, size, link, info
_SYMBOL = struct.Struct("<I2xHQ8x")  # name, section, value
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol, addend
_SYMBOL_TABLE, _RELOCATIONS, _UNWINDING = 2, 4, 0x70000001
_WRITABLE = 1
_ABSOLUTE_64 = 1

_llvm_lock = threading.Lock()
# A child forked in the middle of a call would inherit LLVM's own lock held.
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)


def link(code: bytes, name: str) -> int:
    """Return the address of the function `name`, which stays valid until the process ends."""
    return _link_plain_elf(code, name) or _link_with_llvm(code, name)


def _link_plain_elf(code: bytes, name: str) -> int | None:
    """Fill in the addresses of a kernel's constants, or give None if it needs more than that.

    Loading LLVM for so little would take a fifth of a small command's time.
    """
    magic, machine, start, count = _HEADER.unpack_from(code)
    if (magic, machine) != (_MAGIC, _X86_64):
        return None
    sections = [_SECTION.unpack_from(code, start + n * _SECTION.size) for n in range(count)]
    kinds, flags, offsets, sizes, links, patched = zip(*sections, strict=True)

    def entries(layout: struct.Struct, section: int) -> list[tuple[int, ...]]:
        return list(layout.iter_unpack(code[offsets[section] : offsets[section] + sizes[section]]))

    table = kinds.index(_SYMBOL_TABLE)
    symbols, patches = entries(_SYMBOL, table), {}
    for section in range(count):
        if kinds[section] == _RELOCATIONS and kinds[patched[section]] != _UNWINDING:
            for offset, kind, symbol, addend in entries(_RELOCATION, section):
                _, home, value = symbols[symbol]
                if kind != _ABSOLUTE_64 or not 0 < home < count or flags[home] & _WRITABLE:
                    return None
                patches[offsets[patched[section]] + offset] = offsets[home] + value + addend
    (entry,) = (
        offsets[home] + value
        for text, home, value in symbols
        if code.startswith(f"{name}\0".encode(), offsets[links[table]] + text)
    )
    base = _map(code, patches)
    return base and base + entry


def _map(code: bytes, patches: dict[int, int]) -> int | None:
    """Map the whole file, whose sections lie aligned. Each patch is a place and what it points at.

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
