"""Any box of a plan's output can be made on its own, with the same bits."""

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.core import boxes
from tensortool.ops.pool import Pool
from tensortool.ops.resize import Resize
from tensortool.plan.taps import Windows
from tests.support import cases


def plans(dtype):
    random = np.random.default_rng(3)
    for how in cases.FILTERS * 4:
        case = cases.random_resize(random, dtype, how)
        yield case, Resize.of(**case.options).plan(case.shape, np.dtype(dtype), case.axes)
    for _ in range(15):
        case = cases.random_pool(random, dtype)
        yield case, Pool.of(**case.options).plan(case.shape, np.dtype(dtype), case.axes)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_boxes_give_the_bits_of_the_whole(dtype):
    for case, plan in plans(dtype):
        (x,) = case.inputs()
        whole = cpu.apply(plan, x, 1)
        block = tuple(max(2, n // 2 + 1) for n in plan.out_shape)
        for outputs in boxes.cover(boxes.whole(plan.out_shape), block):
            inputs, part = plan.crop(outputs)
            for result, expected in zip(cpu.apply(part, x[inputs], 1), whole, strict=True):
                np.testing.assert_array_equal(result, expected[outputs], str(case))


def test_fixed_point_takes_its_scale_from_the_whole_axis():
    # Only the weights at the edges reach 1, so a band's own would allow another bit.
    x = cases.noise((64, 100), "uint8")
    plan = Resize.of((64, 150), mode="bilinear").plan(x.shape, x.dtype, (0, 1))
    inputs, part = plan.crop((slice(0, 64), slice(5, 145)))
    assert np.array_equal(cpu.apply(part, x[inputs], 1)[0], cpu.apply(plan, x, 1)[0][:, 5:145])


def test_indices_stay_right_in_a_band_of_a_plane_too_large_for_32_bits():
    width = 2**31
    plan = Pool.of((2, width // 2), True).plan((4, width), np.dtype("f4"), (0, 1))
    _, part = plan.crop((slice(0, 2), slice(5, 45)))
    (_, indices) = cpu.apply(part, np.arange(320, dtype="f4").reshape(4, 80), 1)
    assert np.array_equal(indices, np.add.outer([width, 3 * width], np.arange(11, 91, 2)))


@pytest.mark.parametrize("budget", [20_000, 200_000, 2_500_000])
def test_bands_sized_by_their_footprint_fit_their_budget(budget):
    plan = Resize.of((300, 500), mode="bicubic").plan((3, 200, 400), np.dtype("f4"), (1, 2))
    block = boxes.largest_block(plan.out_shape, lambda block: plan.footprint(block) <= budget)
    parts = [plan.crop(band)[1] for band in boxes.cover(boxes.whole(plan.out_shape), block)]
    assert budget / 20 < max(part.in_bytes + part.out_bytes for part in parts) <= budget


def test_windows_are_exact_where_products_overflow_64_bits():
    length, count = 2**40 + 1, 2**35 - 1
    taps = Windows(length, count).taps(count - 1, count)
    assert (taps.first[0], taps.last[0]) == ((count - 1) * length // count, length - 1)
