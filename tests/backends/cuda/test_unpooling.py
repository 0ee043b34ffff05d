import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cuda import backend, queues, resident
from tensortool.errors import DTypeError, IndexMapError
from tensortool.plan.unpool import UnpoolPlan
from tests.backends.cuda.arrays import GpuArray, assert_same_bits
from tests.support.cases import noise


@pytest.fixture(params=["host", "host in bands", "gpu", "gpu in parts"])
def place(request, monkeypatch):
    """Put an array where this way of running expects it."""
    if request.param == "host in bands":
        monkeypatch.setattr(queues.lanes_of(0), "room_bytes", 18 * backend.MOST_ELEMENT_BYTES)
    if request.param == "gpu in parts":
        monkeypatch.setattr(resident, "MOST_ITEMS", 9)
    return GpuArray if request.param.startswith("gpu") else np.asarray


@pytest.mark.parametrize("axes", [(1, 2), (0, 1), (0, 2)])
def test_the_last_of_equal_indices_wins(axes, place):
    values = noise((4, 3, 4), "f4").transpose(1, 0, 2)[:, :, 1:]
    indices = np.random.default_rng(0).integers(0, 5, values.shape) * 2
    options = {"output_size": (2, 6), "axes": axes}
    expected = tt.max_unpool(values, indices, **options)
    assert_same_bits(
        tt.max_unpool(place(values), place(indices), **options, device="cuda"), expected
    )


@pytest.mark.parametrize("dtype", ["?", "f2", "i8"])
def test_overlapping_windows_need_no_claims(dtype, launches):
    values, indices = tt.adaptive_max_pool(noise((3, 9), dtype), (7,), True)
    assert len(np.unique(indices[0])) < 7
    expected = tt.max_unpool(values, indices, output_size=(9,))
    assert_same_bits(tt.max_unpool(values, indices, output_size=(9,), device="cuda"), expected)
    assert len(launches) == 2


@pytest.mark.parametrize(("bad", "length"), [(-1, 12), (12, 12), (1 << 32, 12), (0, 0)])
def test_a_bad_index_is_an_error(bad, length, place):
    indices = np.array([[0, 1], [bad, 2]])
    with pytest.raises(IndexMapError, match=f"index {bad} is outside"):
        tt.max_unpool(
            place(noise((2, 2), "f4")), place(indices), output_size=(length,), device="cuda"
        )


def test_a_band_is_written_over_what_it_holds(place):
    first = 1 << 33
    plan = UnpoolPlan((4,), (4,), (0,), (2 * first,), first)
    values, indices = np.float32([1, 2, 3, 4]), np.array([first + 2, 5, first, first + 2])
    onto = place(np.full(4, 9, np.float32))
    assert backend.unpool(plan, place(values), place(indices), None, onto) is onto
    assert_same_bits(onto, np.float32([3, 9, 4, 9]))


def test_no_values_give_zeros(place):
    values, indices = place(np.zeros((2, 0), np.float32)), place(np.zeros((2, 0), np.int64))
    result = tt.max_unpool(values, indices, output_size=(3,), device="cuda")
    assert_same_bits(result, np.zeros((2, 3), np.float32))


def test_values_and_indices_must_be_on_one_device():
    with pytest.raises(DTypeError, match="same device"):
        tt.max_unpool(GpuArray(noise((2,), "f4")), np.array([0, 1]), 2)
