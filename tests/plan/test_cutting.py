"""A plan that is cut between its passes, or within its windows, gives the bits of the whole."""

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.plan.passes import Pass, plan_pool, reduce_in_memory, run_chain
from tensortool.plan.resize import plan_float
from tensortool.plan.taps import Means, Windows
from tests.support.cases import noise

SHAPE = (4, 7, 11, 13)
SIZES = [{1: 1}, {3: 5}, {2: 1, 3: 1}, {1: 3, 3: 2}, {1: 2, 2: 11}, {1: 2, 2: 3, 3: 20}]
# Part of a row, some rows, and more than a plane.
PIECE_SIZES = [5, 40, 2100]


def ties():
    """Planes whose maxima are repeated numbers, zeros of both signs, -inf and NaN."""
    random = np.random.default_rng(0)
    choices = [[1, 2, 3], [-1, 0.0, -0.0], [-np.inf], [np.inf] * 20 + [np.nan, -np.nan]]
    return np.float32([random.choice(values, SHAPE[1:]) for values in choices])


def plan_means(source, sizes):
    passes = [Pass(axis, Means(SHAPE[axis], size)) for axis, size in sizes.items()]
    return plan_float(SHAPE, source.dtype, passes)


def room_for(plan):
    return tuple(np.full(plan.out_shape, 99, dtype) for dtype in plan.out_dtypes)


def assert_is_whole(results, plan, source):
    for result, expected in zip(results, cpu.apply(plan, source, 1), strict=True):
        assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("most_passes", [1, 2])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_split_plans(sizes, most_passes):
    maxima, means = ties(), noise(SHAPE, "uint8")
    pool = plan_pool(SHAPE, maxima.dtype, sizes, with_indices=True)
    for plan, source in [(pool, maxima), (plan_means(means, sizes), means)]:
        parts, out = plan.split(lambda part: len(part.passes) <= most_passes), room_for(plan)
        assert len(parts) == -(-len(plan.passes) // most_passes)
        run_chain(parts, source, out, cpu, 1)
        assert_is_whole(out, plan, source)


@pytest.mark.parametrize("piece_size", PIECE_SIZES)
@pytest.mark.parametrize("with_indices", [False, True])
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_running_maxima(sizes, with_indices, piece_size):
    source = ties()
    plan = plan_pool(SHAPE, source.dtype, sizes, with_indices)
    out = room_for(plan)
    reduce_in_memory(plan.reduction(), source, out, cpu, piece_size)
    assert_is_whole(out, plan, source)


@pytest.mark.parametrize("piece_size", PIECE_SIZES)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("sizes", [{1: 2}, {3: 5}], ids=str)
def test_running_sums(sizes, dtype, piece_size):
    source = noise(SHAPE, dtype)
    plan = plan_means(source, sizes)
    out = room_for(plan)
    reduce_in_memory(plan.reduction(), source, out, cpu, piece_size)
    assert_is_whole(out, plan, source)


def test_samplers_of_two_classes_are_never_equal():
    assert Windows(4, 2) == Windows(4, 2) != Means(4, 2)
