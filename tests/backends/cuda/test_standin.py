"""The stand-in driver itself: it has to catch what the other tests rely on it for."""

import ctypes

import numpy as np
import pytest

from tensortool.backends.cuda.runtime import runtime
from tests import standin
from tests.backends.cuda.arrays import default_queue
from tests.standin.ptx import translate

needs_standin = pytest.mark.skipif(not standin.IS_ACTIVE, reason="needs `.ci/on cuda`")

KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry test(.param .u64 place)
{{
.reg .b32 %r<4>;
.reg .b64 %rd<2>;
.reg .pred %p<2>;
ld.param.u64 %rd1, [place];
mov.u32 %r1, %tid.x;
{}
ret;
}}
"""
STORE_EIGHT_BYTES = "st.global.v2.u32 [%rd1], {%r1, %r1};"
LONELY_SHUFFLE = """setp.eq.u32 %p1, %r1, 0;
@%p1 shfl.sync.bfly.b32 %r2, %r1, 1, 31, 3;
st.global.u32 [%rd1], %r2;"""


def run(statements, address):
    from cuda.bindings import driver
    from cuda.core import Linker, LinkerOptions, ObjectCode

    ptx = ObjectCode.from_ptx(KERNEL.format(statements).encode())
    cubin = Linker(ptx, options=LinkerOptions(arch="sm_90", lineinfo=True)).link("cubin").code
    with default_queue() as queue:
        _, function = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin)[1], b"test")
        driver.cuLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, 0, ((address,), (ctypes.c_void_p,)), 0)
        queue.finish()


def sixteen_bytes(device=0):
    with default_queue(device) as queue:
        return queue.empty((4,), np.dtype(np.uint32))


@needs_standin
@pytest.mark.parametrize(
    ("device", "offset", "fault"),
    [(0, -8, "outside"), (0, 16, "outside"), (0, 4, "misaligned"), (1, 0, "outside")],
)
def test_a_bad_access_is_a_fault(device, offset, fault, capfd):
    good, memory = sixteen_bytes(), sixteen_bytes(device)
    run(STORE_EIGHT_BYTES, good.address + 8)
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        run(STORE_EIGHT_BYTES, memory.address + offset)
    assert fault in capfd.readouterr().err


@needs_standin
def test_a_shuffle_needs_its_whole_team(capfd):
    memory = sixteen_bytes()
    with pytest.raises(RuntimeError):
        run(LONELY_SHUFFLE, memory.address)
    assert "will not come" in capfd.readouterr().err


@needs_standin
def test_a_copy_has_not_happened_until_it_is_waited_for():
    with default_queue() as queue:
        host, stream = runtime.pinned(16), runtime.new_stream()
        memory = queue.upload(np.ones(16, np.uint8))
        host.fill(0)
        runtime.download(memory.address, host, stream)
        queue.finish()
        assert not host.any()
        runtime.wait(stream)
        assert host.all()


@pytest.mark.parametrize("statement", ["bar.sync 0;", "add.sat.s32 %r1, %r1, %r1;"])
def test_what_the_translator_does_not_know_is_refused(statement):
    with pytest.raises(NotImplementedError, match="does not know"):
        translate(KERNEL.format(statement))
