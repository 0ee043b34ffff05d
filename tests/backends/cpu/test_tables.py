"""Compiled code and NumPy make the same table of a formula."""

import itertools

import numpy as np
import pytest

from tensortool.backends.cpu import lowering, runtime
from tensortool.backends.cpu.runtime import BoundedCache
from tensortool.ops.resize import Resize
from tensortool.plan.taps import Means
from tests.backends.cpu.fenced import Fenced


def samplers(dtype, **options):
    """Yield whole axes and bands of them, resized by sizes and by factors."""
    random = np.random.default_rng(0)
    for case in range(60):
        length, size = int(np.exp(random.uniform(0, 6))), int(random.integers(8, 200))
        target = {"size": (5, size)} if case % 2 else {"scale_factor": (1, (size + 0.4) / length)}
        plan = Resize.of(**target, **options).plan((5, length), np.dtype(dtype), (0, 1))
        if sampler := plan.samplers.get(1):
            start = int(random.integers(size - 7))
            yield sampler
            yield sampler.crop(start, int(random.integers(start + 8, size + 1)))[1]


def as_matrix(taps, in_length):
    """Give each output's weight for every sample, from 3 before the axis to 40 after it."""
    matrix = np.zeros((len(taps.first), in_length + 43), taps.weight.dtype)
    for row, first, count, weight in zip(matrix, taps.first + 3, *taps[1:3], strict=True):
        row[first : first + count] = weight[:count]
    return matrix


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        *itertools.product(["uint8", "float32"], [{}, {"antialias": True}]),
        ("uint8", {"align_corners": True}),
        ("uint8", {"convention": "pillow"}),
    ],
)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_compiled_table_is_that_of_numpy(mode, dtype, options, monkeypatch):
    fences, empty = itertools.cycle([Fenced() for _ in range(4)]), np.empty
    monkeypatch.setattr(lowering, "_tables", BoundedCache(0))
    monkeypatch.setattr(runtime, "scratch", lambda size, _: (np.empty(size, "u1").ctypes.data, 0))
    for number, sampler in enumerate(samplers(dtype, mode=mode, **options)):

        def fenced(shape, dtype, at_end=number % 4 < 2):
            return next(fences).array(np.atleast_1d(shape), dtype, at_end)

        monkeypatch.setattr(np, "empty", fenced)
        table = lowering.table_of(sampler, np.dtype(dtype))
        monkeypatch.setattr(np, "empty", empty)
        expected, length = sampler.taps(0, sampler.out_length), sampler.in_length
        assert table.taps.shift == expected.shift
        assert np.array_equal(as_matrix(table.taps, length), as_matrix(expected, length))
        assert (np.diff(table.taps.first) >= 0).all()
        inside = table.taps.first[0] >= 0 and table.taps.last[-1] < length
        assert table.is_inside == (inside and expected.step == 1)


@pytest.mark.parametrize("convention", ["torch", "pillow"])
def test_lanczos_in_fixed_point_is_that_of_numpy(convention):
    compiled = 0
    for sampler in samplers("uint8", mode="lanczos", convention=convention):
        if table := lowering._compiled(sampler, np.dtype("uint8")):
            expected, length = sampler.taps(0, sampler.out_length), sampler.in_length
            assert table.taps.shift == expected.shift
            assert np.array_equal(as_matrix(table.taps, length), as_matrix(expected, length))
            compiled += 1
    assert compiled > 80


@pytest.mark.parametrize(
    ("off_a_tie", "is_trusted"), [(1e-15, False), (-1e-15, False), (1e-9, True)]
)
def test_an_approximate_weight_near_a_tie_is_left_to_numpy(off_a_tie, is_trusted):
    first, weight = np.zeros(1, np.int64), np.array([100.5 / 2**14 + off_a_tie])
    exact = first.ctypes.data, weight.ctypes.data, 1, 1
    table = lowering._in_pairs(Means(2, 1), exact, 14, np.dtype(np.int16), is_approximate=True)
    assert (table is not None) == is_trusted


def test_the_least_recent_entries_and_then_too_many_bytes_are_forgotten():
    recent = BoundedCache(capacity=100, entries=2)
    for key in "abac":
        recent.keep(recent.slot(key), key.upper(), 10)
    assert [recent.slot(key) for key in "acb"] == [["A"], ["C"], []]
    recent.keep(recent.slot("b"), "B", 70)
    assert recent.slot("c") == []
