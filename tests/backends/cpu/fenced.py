"""Arrays that lie against protected pages, so that a kernel cannot stray from them unseen."""

import ctypes
import math
import mmap
import os

import numpy as np

from tensortool.backends import cpu
from tensortool.backends.cpu import runtime

ROOM = 1024 * mmap.PAGESIZE


class Fenced:
    """Memory between two protected pages. A stray access kills the test process."""

    def __init__(self):
        self.pages = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
        for offset in (0, mmap.PAGESIZE + ROOM):
            fence = ctypes.c_void_p(self.pages.ctypes.data + offset)
            if os.name == "nt":
                no_access, before = 1, ctypes.byref(ctypes.c_ulong())
                assert ctypes.windll.kernel32.VirtualProtect(
                    fence, mmap.PAGESIZE, no_access, before
                )
            else:
                assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0

    def array(self, shape, dtype, at_end):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        assert size <= ROOM
        start = mmap.PAGESIZE + (ROOM - size if at_end else 0)
        return self.pages[start : start + size].view(dtype).reshape(shape)

    def holding(self, values, at_end):
        array = self.array(values.shape, values.dtype, at_end)
        array[...] = values
        return array


def check_fenced(plan, source, fences, monkeypatch):
    expected = cpu.apply(plan, source, 1)
    for at_end in (False, True):

        def fenced_scratch(size, _workers, at_end=at_end):
            return fences[3].array((size,), np.uint8, at_end).ctypes.data, None

        out = tuple(
            fence.array(plan.out_shape, dtype, at_end)
            for fence, dtype in zip(fences[1:], plan.out_dtypes, strict=False)
        )
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "scratch", fenced_scratch)
            cpu.apply(plan, fences[0].holding(source, at_end), 1, out)
        assert [result.tobytes() for result in out] == [result.tobytes() for result in expected]
