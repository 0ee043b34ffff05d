import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensortool as tt
from tests.support import oracle
from tests.support.cases import noise


@pytest.mark.parametrize(
    ("values", "size", "expected"),
    [
        ([1, 5, 5, 2, 5], 3, [1, 1, 4]),
        ([1, 5, 5, 2, 5], 7, [0, 1, 1, 2, 2, 4, 4]),
        ([1, np.nan, 9, np.nan, 2], 1, [3]),
        ([-0.0, 0.0, 0.0, -0.0], 2, [0, 2]),
        ([-np.inf] * 100, 1, [0]),
        ([[1, 9], [9, 1]], 1, [[1]]),
        ([[1, np.nan], [np.nan, 1]], 1, [[2]]),
        ([[1, 2], [4, 3]], (None, 1), [[1], [2]]),
        ([7], (None,), [0]),
    ],
)
def test_the_first_maximum_or_the_last_nan_wins(values, size, expected):
    pooled, indices = tt.adaptive_max_pool(values, size, return_indices=True)
    assert indices.tolist() == expected
    assert pooled.tobytes() == np.ravel(values)[indices].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint64"])
def test_long_windows(dtype):
    for x in (noise((3, 999), dtype), noise((3, 999), dtype, awkward=True)):
        for arranged in (x, np.sort(x)):
            expected = F.adaptive_max_pool1d(torch.from_numpy(arranged.astype("f8")), 2, True)[1]
            assert np.array_equal(tt.adaptive_max_pool(arranged, (2,), True)[1], expected)


def test_flat_indices_follow_the_array_whatever_the_order_of_the_axes():
    x = noise((6, 2, 9), "float32")
    forwards = tt.adaptive_max_pool(x, (3, 4), True, axes=(0, 2))
    assert np.array_equal(tt.adaptive_max_pool(x, (4, 3), True, axes=(2, 0)), forwards)
    restored = tt.max_unpool(*forwards, output_size=(9, 6), axes=(2, 0))
    assert np.array_equal(restored, tt.max_unpool(*forwards, output_size=(6, 9), axes=(0, 2)))


@pytest.mark.parametrize(
    ("shape", "size", "expected"), [((3, 5, 6), 0, (3, 0, 0)), ((0, 5, 6), 2, (0, 2, 2))]
)
def test_empty_results(shape, size, expected):
    pooled, indices = tt.adaptive_max_pool(np.zeros(shape), size, True)
    assert pooled.shape == indices.shape == expected
    assert not tt.max_unpool(pooled, indices, output_size=(5, 6)).any()


@pytest.mark.parametrize(
    ("shape", "size"), [((4, 5), -1), ((4, 5), None), ((4, 0), 1), ((4, 5), 1.5)]
)
def test_bad_pools(shape, size):
    with pytest.raises(tt.TensorToolError):
        tt.adaptive_max_pool(np.zeros(shape), size)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_unpooling_by_kernel_stride_and_padding(count):
    random = np.random.default_rng(count)
    pool, unpool = (getattr(F, f"max_{name}{count}d") for name in ("pool", "unpool"))
    for _ in range(40):
        x = torch.from_numpy(noise((2, 3, *random.integers(4, 12, count)), "float32"))
        kernel, stride = (random.integers(1, 5, count).tolist() for _ in "ks")
        window = kernel, stride, [int(random.integers(0, k // 2 + 1)) for k in kernel]
        values, indices = pool(x, *window, return_indices=True)
        for size in (x.shape, x.shape[2:]):
            expected = unpool(values, indices, *window, size)
            assert np.array_equal(tt.max_unpool(values, indices, *window, size), expected)
        zeros = indices * 0
        assert np.array_equal(tt.max_unpool(values, zeros, *window), unpool(values, zeros, *window))


def test_a_batch_of_signals_takes_its_whole_shape_with_a_single_kernel_size():
    x = torch.from_numpy(noise((2, 3, 9), "float32"))
    pooled = F.max_pool1d(x, 2, return_indices=True)
    expected = F.max_unpool1d(*pooled, 2, output_size=x.shape)
    assert np.array_equal(tt.max_unpool(*pooled, 2, output_size=x.shape), expected)


@pytest.mark.parametrize(("shape", "size"), [((3, 8, 8), (4, 4)), ((2, 3, 8, 8), (4,))])
def test_a_whole_shape_that_hides_how_many_axes_were_pooled_is_refused(shape, size):
    x = noise(shape, "float32")
    with pytest.raises(ValueError, match="first slice"):
        tt.max_unpool(*tt.adaptive_max_pool(x, size, True), output_size=shape)
    pooled = tt.adaptive_max_pool(x, (None, *size), True)
    assert np.count_nonzero(tt.max_unpool(*pooled, output_size=shape)) == pooled[0].size


def test_an_output_size_alone_inverts_an_adaptive_pool_of_a_named_image():
    image = tt.Named(noise((11, 13, 3), "float32"), ("H", "W", "C"))
    pooled, indices = tt.adaptive_max_pool(image, (4, 5), return_indices=True)
    restored = tt.max_unpool(pooled, indices, output_size=image.shape)
    assert restored.names == image.names
    kept = restored.array != 0
    assert np.array_equal(restored.array[kept], image.array[kept])
    assert set(restored.array[kept]) == set(pooled.array.ravel())


@pytest.mark.parametrize(
    ("indices", "options", "words"),
    [
        ([0, 4], {"kernel_size": 2}, "index 4 is outside"),
        ([-1, 0], {"kernel_size": 2}, "index -1 is outside"),
        ([0, 1], {"output_size": 0}, "index 0 is outside"),
        ([0], {"kernel_size": 2}, "shape"),
        (np.int32([0, 1]), {"kernel_size": 2}, "int64"),
        ([0, 1], {}, "output size or a kernel size"),
        ([0, 1], {"kernel_size": 0}, "at least 1"),
        ([0, 1], {"kernel_size": 2, "stride": 0}, "at least 1"),
        ([0, 1], {"kernel_size": 2, "padding": -1}, "at least 0"),
        ([0, 1], {"kernel_size": 2, "padding": 3}, "negative"),
        ([0, 1], {"kernel_size": 2, "output_size": 6}, "between 3 and 5"),
        ([0, 1], {"kernel_size": 2, "output_size": 2}, "between 3 and 5"),
        ([0, 1], {"output_size": 4, "stride": 2}, "need a kernel"),
        ([0, 1], {"kernel_size": (2,), "stride": (2, 2)}, "different numbers"),
    ],
)
def test_bad_unpools(indices, options, words):
    with pytest.raises(tt.TensorToolError, match=words):
        tt.max_unpool([1.0, 2.0], indices, **options)


@pytest.mark.parametrize("size", [(1, 100), (3, 29), (8, 64)])
def test_far_more_windows_than_columns(size):
    x = np.random.default_rng(0).choice(
        np.float32([0, -0.0, 1, np.nan]), (2, 9, 7), p=[0.4, 0.4, 0.15, 0.05]
    )
    values, indices = tt.adaptive_max_pool(x, size, True)
    expected_values, expected_indices = oracle.adaptive_max_pool(x, (1, 2), size)
    assert values.tobytes() == expected_values.tobytes()
    np.testing.assert_array_equal(indices, expected_indices)
