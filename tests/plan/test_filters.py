import numpy as np
import pytest

from tensortool.plan import formulas


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("outputs", [1, 2, 50])
def test_weights_are_added_from_left_to_right(outputs, order):
    """NumPy adds pairwise along some axes, which would give other bits than Pillow's."""
    random = np.random.default_rng(0)
    weight = np.asarray(random.random((outputs, 999), np.float32), order=order)
    count = random.integers(900, 1000, outputs)
    for given, taps, found in zip(weight, count, formulas.normalised(weight, count), strict=True):
        assert np.array_equal(found[:taps], given[:taps] / sum(given[:taps]))
        assert not found[taps:].any()


def test_weights_that_cancel_are_left_as_they_are():
    weight = np.array([[1.0, -1.0], [1.0, 3.0]])
    assert formulas.normalised(weight, np.array([2, 2])).tolist() == [[1, -1], [0.25, 0.75]]
