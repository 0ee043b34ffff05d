"""A new shape that takes an earlier one's kernels gets the bits of those chosen for itself."""

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.backends.cpu import program
from tensortool.backends.cpu.compile import target
from tensortool.backends.cpu.runtime import BoundedCache
from tensortool.ops.resize import Resize
from tests.backends.cpu.fenced import check_fenced
from tests.support.cases import noise


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"mode": "bilinear"}),
        ("uint8", {"mode": "bicubic", "antialias": True}),
        ("uint8", {"mode": "bilinear", "convention": "pillow"}),
        ("uint8", {"mode": "nearest"}),
        ("float32", {"mode": "bilinear"}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("before", "after"), [((), (3,)), ((2,), ())])
def test_shapes_of_one_kind(dtype, options, before, after, fences, monkeypatch):
    random, followed, follow = np.random.default_rng(0), [], program._follow
    monkeypatch.setattr(program, "_programs", BoundedCache(0))
    monkeypatch.setattr(program, "_templates", BoundedCache(1 << 30))
    monkeypatch.setattr(program, "_follow", lambda *a: followed.append(a) or follow(*a))
    axes = len(before), len(before) + 1
    # The first has rows enough for every kernel, and the next the shortest lengths of the kind.
    lengths = [(130, 130, 140, 140), (64, 64, 65, 66), *random.integers(64, 200, (30, 4)).tolist()]
    for case, (height, width, *size) in enumerate(lengths):
        shape = (*before, height, width, *after)
        plan = Resize.of(size, **options).plan(shape, np.dtype(dtype), axes)
        source = noise((*before, height, width + 5 * (case % 3 == 2), *after), dtype)
        source = source[tuple(map(slice, shape))]
        with monkeypatch.context() as patch:
            patch.setattr(program, "_templates", BoundedCache(0))
            (expected,) = cpu.apply(plan, source, 1)
        assert np.array_equal(cpu.apply(plan, source, 1)[0], expected)
        check_fenced(plan, source, fences, monkeypatch)
    # A transposed pass leaves no template, and only the widest registers shuffle a cubic's taps.
    level = target.current()
    shuffles = level.register_bytes == 64 if options["mode"] == "bicubic" else level.shuffles_bytes
    assert followed or not shuffles
