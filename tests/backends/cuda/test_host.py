"""Host arrays, on a GPU with little memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cuda import launch, queues
from tests.backends.cuda.arrays import assert_matches_cpu, assert_same_bits, ties
from tests.support.cases import noise

BAND_BYTES = 2560


@pytest.fixture(autouse=True)
def uploads(monkeypatch, gpu_bytes):
    sizes, upload = [], queues.Lane.upload

    def record(lane, array):
        sizes.append(array.nbytes)
        return upload(lane, array)

    gpu_bytes(BAND_BYTES * queues.FREE_PER_BAND_BYTE)
    monkeypatch.setattr(queues.Lane, "upload", record)
    return sizes


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [((3, 30, 50), (7, 9), "nearest"), ((7, 6, 8), (11, 34), "linear"), ((70, 50), (1, 2), "area")],
)
def test_bands_give_the_bits_of_the_whole(shape, size, mode, dtype, uploads, launches):
    assert_matches_cpu(tt.interpolate, noise(shape, dtype), size=size, mode=mode)
    assert len(launches) > 1
    assert max(uploads) <= BAND_BYTES


@pytest.mark.parametrize("size", [(5, 4), (1, 1)])
@pytest.mark.parametrize("return_indices", [False, True])
def test_pools_even_windows_that_do_not_fit(size, return_indices, uploads):
    x = ties((4, 41, 30))
    assert_matches_cpu(tt.adaptive_max_pool, x, output_size=size, return_indices=return_indices)
    assert max(uploads) <= BAND_BYTES


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_means_of_windows_that_do_not_fit(dtype, uploads):
    assert_matches_cpu(tt.interpolate, noise((5501,), dtype), size=2, mode="area")
    assert max(uploads) <= BAND_BYTES


def test_input_may_be_big_endian_strided_and_read_only():
    x = noise((6, 10), "f4").astype(">f4").T[::-2]
    x.flags.writeable = False
    assert_matches_cpu(tt.interpolate, x, size=(7, 9), mode="cubic")


def test_out_may_be_strided_or_the_input():
    x, options = noise((6, 30), "f4"), {"scale_factor": (1.15, 1), "mode": "linear"}
    expected, strided = tt.interpolate(x, **options), np.empty((30, 6), np.float32).T
    for out in (strided, x):
        assert tt.interpolate(x, **options, device="cuda", out=out) is out
        assert_same_bits(out, expected)


def test_threads_may_call_at_once():
    def check(length):
        assert_matches_cpu(tt.interpolate, noise((length,), "f4"), size=20, mode="linear")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(3, 11)))


@pytest.mark.parametrize("shape", [(6, 700), (700, 6), (3, 40, 50)])
def test_bands_build_each_table_once_and_copy_little_twice(shape, uploads, monkeypatch):
    built, build = [], launch._build_taps
    monkeypatch.setattr(launch, "_build_taps", lambda key: built.append(key) or build(key))
    x = noise(shape, "u1")
    assert_matches_cpu(tt.interpolate, x, scale_factor=(2, 2), mode="lanczos")
    assert len(uploads) > 4
    # With the results, which are four times the input, that is less than twice the job's bytes.
    assert sum(uploads) < 6 * x.nbytes
    assert sum(key.sampler.out_length for key in built) <= 2 * sum(shape[-2:])
