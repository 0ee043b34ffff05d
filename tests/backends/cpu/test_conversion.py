"""The kernels convert types with integer arithmetic of their own; NumPy is the reference."""

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.plan.passes import Arithmetic, Plan


def converted(values, dtype):
    work = np.promote_types(values.dtype, np.float32)
    plan = Plan(Arithmetic.FLOAT, (1, values.size), (), values.dtype, work, np.dtype(dtype))
    return cpu.apply(plan, values[None], 1)[0][0]


def test_every_float16_widens_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(converted(halves, np.float32), halves.astype(np.float32))


def test_narrowing_to_float16_rounds_half_to_even():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    near = [np.nextafter(ties, np.float32(toward)) for toward in (0, np.inf)]
    values = np.concatenate([halves, ties, *near, np.float32([1e9, 1e-30, np.inf, np.nan])])
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(converted(values, np.float16), values.astype(np.float16))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_narrowing_to_integers_rounds_half_to_even_and_saturates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [0.5, 1.5, 2.5, -0.5, -1.5, -2.6, 254.5, 2.0**51 + 0.5, 2.0**52 + 1, 1e30, -1e30] * 3
    result = converted(np.array(values, "f4" if np.dtype(dtype).itemsize < 4 else "f8"), dtype)
    assert result.tolist() == [min(max(round(value), low), high) for value in values]
