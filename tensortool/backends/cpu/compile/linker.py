"""Putting an object file into executable memory.

Plain x86-64 ELF, whose code and constants need nothing else, is linked here. Any other file is left
to LLVM.
"""

import contextlib
import ctypes
import functools
import struct
import threading
from typing import Any, NamedTuple

from tensortool.backends.cpu.compile import target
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
    layout = plain_layout(code, name)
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


# From the ELF specification and its x86-64 supplement.
_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_RELOCATABLE, _X86_64 = 1, 62
# Identity, type and machine; then the offset, size and count of the section headers.
_HEADER = struct.Struct("<7s9xHH20xQ10xHH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol, addend
_NULL, _BYTES, _SYMBOLS, _STRINGS, _RELOCATIONS, _UNWINDING = 0, 1, 2, 3, 4, 0x70000001
_KINDS = {_NULL, _BYTES, _SYMBOLS, _STRINGS, _RELOCATIONS, _UNWINDING}
_LOADED, _EXECUTABLE, _MERGEABLE, _TEXTS, _LINKED, _LARGE = 0x2, 0x4, 0x10, 0x20, 0x40, 0x10000000
_FLAGS = _LOADED | _EXECUTABLE | _MERGEABLE | _TEXTS | _LINKED | _LARGE
# A symbol's type. Later ones do not stand for their own address.
_FUNCTION, _SECTION_START = 2, 3
_ABSOLUTE_64, _ADDRESS_SIZE = 1, 8
_PAGE_SIZE = 4096


class LoadMap(NamedTuple):
    """How to run a file that is mapped whole, at the start of a page. All are offsets in it."""

    entry: int
    # Where an address is to be written, and what it points at.
    patches: dict[int, int]


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    patched: int
    alignment: int


class _Symbol(NamedTuple):
    name: int
    info: int
    section: int
    value: int


def plain_layout(code: bytes, name: str) -> LoadMap | None:
    """Lay out the function `name`, or give None if the file needs more than its own addresses."""
    try:
        return _layout(code, name)
    except (ValueError, IndexError, OverflowError, struct.error):
        return None


def _layout(code: bytes, name: str) -> LoadMap:
    sections = _sections(code)

    def content(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    def place(symbol: _Symbol, needs: int) -> int:
        home = sections[symbol.section]
        _require(home.kind == _BYTES and home.flags & needs == needs)
        _require(symbol.info & 0xF <= _SECTION_START and symbol.value < home.size)
        return home.offset + symbol.value

    (table,) = (section for section in sections if section.kind == _SYMBOLS)
    symbols = list(map(_Symbol._make, _SYMBOL.iter_unpack(content(table))))
    patches = {}
    for section in sections:
        # Nothing unwinds through a kernel, so those tables are never read.
        if section.kind != _RELOCATIONS or sections[section.patched].kind == _UNWINDING:
            continue
        patched = sections[section.patched]
        _require(patched.kind == _BYTES and sections[section.link] is table)
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content(section)):
            _require(kind == _ABSOLUTE_64 and offset + _ADDRESS_SIZE <= patched.size)
            patches[patched.offset + offset] = place(symbols[symbol], _LOADED) + addend
    names, wanted = content(sections[table.link]), f"{name}\0".encode()
    (entry,) = (symbol for symbol in symbols if names.startswith(wanted, symbol.name))
    _require(entry.info & 0xF == _FUNCTION)
    return LoadMap(place(entry, _LOADED | _EXECUTABLE), patches)


def _sections(code: bytes) -> list[_Section]:
    *form, start, size, count = _HEADER.unpack_from(code)
    _require(form == [_IDENTITY, _RELOCATABLE, _X86_64] and size == _SECTION.size)
    sections = [_Section._make(_SECTION.unpack_from(code, start + n * size)) for n in range(count)]
    for section in sections:
        _require(section.kind in _KINDS and not section.flags & ~_FLAGS)
        _require(section.offset + section.size <= len(code))
        alignment = section.alignment or 1
        _require(_PAGE_SIZE % alignment == 0 and section.offset % alignment == 0)
    return sections


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("this is not a plain object file")
