import numpy as np
import pytest

from tensortool.ops.interpolate import Resize
from tensortool.plan.periods import period


def sampler_of(length, factor, mode, antialias=False):
    resize = Resize.of(scale_factor=factor, mode=mode, antialias=antialias)
    return resize.plan((length,), np.dtype(np.float32), (0,)).passes[0].sampler


@pytest.mark.parametrize("length", [1_000_000, 3_000_000_000])
@pytest.mark.parametrize("factor", [0.125, 0.4, 2, 4])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "cubic", "lanczos", "area"])
def test_the_far_end_of_a_table_repeats_its_start(length, factor, mode):
    sampler = sampler_of(length, factor, mode)
    outputs, inputs = period(sampler)
    repeats = (sampler.out_length - 200) // outputs
    near, far = (sampler.taps(50 + n * outputs, 100 + n * outputs) for n in (0, repeats))
    np.testing.assert_array_equal(far.first, near.first + repeats * inputs)
    np.testing.assert_array_equal(far.count, near.count)
    np.testing.assert_array_equal(far.weight, near.weight)


@pytest.mark.parametrize(("length", "factor"), [(10**9, 3), (10**6, 1.1), (8_000_000, 0.8)])
def test_rounded_coordinates_do_not_repeat(length, factor):
    assert period(sampler_of(length, factor, "linear")) is None
