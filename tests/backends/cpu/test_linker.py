"""Plain object files are mapped without LLVM, and every other kind is refused."""

import ctypes
import platform
import struct
import sys

import pytest

from tensortool.backends.cpu.compile import linker, target

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="not ELF for x86-64"
)
PRODUCT = "fmul double %x, 2.5"
LOAD = "load volatile double, ptr @value"


def assemble(name, body, others=""):
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(f"""
        {others}
        define double @{name}(double %x, i32 %n) {{
            %y = {body}
            ret double %y
        }}""")
    return target.machine().emit_object(module)


@pytest.mark.parametrize(
    ("name", "body", "others"),
    [
        ("plain", PRODUCT, ""),
        ("library", "call double @ldexp(double 1.25, i32 %n)", "declare double @ldexp(double,i32)"),
        ("writable", LOAD, "@value = internal global double 10.0"),
    ],
)
def test_constants_are_linked_without_llvm_and_the_rest_with_it(name, body, others):
    code = assemble(name, body, others)
    assert bool(linker._link_plain_elf(code, name)) == (name == "plain")
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)
    assert prototype(linker.link(code, name))(4, 3) == 10


@pytest.mark.parametrize(
    ("body", "others"),
    [
        (LOAD, "@value = internal global double 0.0"),
        (LOAD, "@value = internal thread_local global double 1.0"),
        (LOAD, "@value = internal constant double 1.0, align 8192"),
        (LOAD, "@value = external global double"),
        (PRODUCT, '@start = constant ptr @kernel, section ".init_array"'),
        ("call double @picked()", "@picked = internal ifunc double (), ptr @kernel"),
    ],
    ids=["zeroed", "thread-local", "beyond a page", "external", "constructor", "indirect"],
)
def test_what_needs_a_real_linker_is_refused(body, others):
    assert linker.plain_layout(assemble("kernel", body, others), "kernel") is None


def test_a_file_that_is_cut_short_or_of_another_kind_is_refused():
    code = assemble("kernel", PRODUCT)
    assert linker.plain_layout(code, "kernel").patches
    assert linker.plain_layout(code, "another") is None
    assert not any(linker.plain_layout(code[:size], "kernel") for size in range(len(code)))
    for offset, value in (4, 1), (5, 2), (16, 3), (18, 183), (58, 40):
        assert linker.plain_layout(changed(code, offset, value), "kernel") is None


def test_no_damage_leads_to_a_write_or_an_entry_outside_the_file():
    code = assemble("kernel", PRODUCT)
    for offset in range(len(code)):
        if layout := linker.plain_layout(changed(code, offset, 0x7F), "kernel"):
            assert all(place + struct.calcsize("Q") <= len(code) for place in layout.patches)
            assert layout.entry < len(code)


def changed(code, offset, value):
    return code[:offset] + bytes([value]) + code[offset + 1 :]
