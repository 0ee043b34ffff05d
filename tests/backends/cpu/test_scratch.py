"""Scratch memory stays small, also where a later pass has a long window."""

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cpu import runtime


@pytest.mark.parametrize(
    ("shape", "dtype", "call"),
    [
        ((62500, 256), "f4", lambda x: tt.adaptive_max_pool(x, (1, None), True, threads=1)),
        ((62500, 256), "f4", lambda x: tt.adaptive_max_pool(x, (2, 128), threads=1)),
        ((250, 250, 256), "f4", lambda x: tt.adaptive_max_pool(x, (1, None, None), True)),
        ((16000, 3000), "u1", lambda x: tt.interpolate(x, (4, 2700), mode="lanczos", threads=1)),
        ((1500, 3000), "f4", lambda x: tt.interpolate(x, scale_factor=2, mode="bicubic")),
    ],
)
def test_scratch_is_far_smaller_than_the_image(shape, dtype, call, monkeypatch):
    asked, scratch = [], runtime.scratch
    monkeypatch.setattr(runtime, "scratch", lambda size, n: asked.append(size) or scratch(size, n))
    call(np.zeros(shape, dtype))
    assert max(asked) < 6 << 20
