"""The vote touches no byte outside its arrays and its scratch memory."""

import itertools

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cpu import voting
from tests.backends.cpu.fenced import Fenced


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u8"])
def test_votes_stay_inside(dtype, at_end, monkeypatch):
    source, target, *scratch = (Fenced() for _ in range(5))
    random, fences = np.random.default_rng(0), itertools.cycle(scratch)
    for width, mode in itertools.product(range(1, 36), ("area", "bilinear")):
        size = (3, width) if mode == "area" else (7, int(random.integers(1, 40)))
        # Nearly all labels differ, which fills the tally.
        x = random.integers(0, 250, (6, 2 * width)).astype(dtype)
        options = {"mode": mode, "labels": True, "threads": 1}
        expected = tt.interpolate(x, size, **options)
        with monkeypatch.context() as patch:
            patch.setattr(voting, "_zeros", lambda n: next(fences).holding(np.zeros(n), at_end))
            out = target.array(size, dtype, at_end)
            tt.interpolate(source.holding(x, at_end), size, out=out, **options)
        np.testing.assert_array_equal(out, expected)
