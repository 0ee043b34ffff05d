import numpy as np
import pytest

import tensortool as tt
from tests.support.cases import noise

RAMP = np.float32([0, 10, 20, 30, 40])
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (RAMP, {"size": 3}, [0, 10, 30]),
        (RAMP, {"scale_factor": 0.7}, [0, 10, 20]),
        (RAMP, {"scale_factor": 0.7, "recompute_scale_factor": True}, [0, 10, 30]),
        (RAMP, {"scale_factor": 1.15, "mode": "linear"}, RAMP),
        (RAMP, {"size": 3, "mode": "area"}, [5, 20, 35]),
        (RAMP, {"size": 3, "mode": "lanczos"}, [3.216, 20, 36.784]),
        ([1, INF, 3], {"size": 3, "mode": "linear"}, [1, NAN, 3]),
        (
            [1, INF, 3],
            {"size": 5, "mode": "linear", "align_corners": True},
            [NAN, INF, INF, INF, 3],
        ),
        ([[1, 2, INF, 4, 5, 6]], {"size": (1, 6), "mode": "bicubic"}, [[NAN] * 4 + [5, 6]]),
        ([1, INF, 3, 4, 5], {"size": 2, "mode": "area"}, [INF, 4]),
        (np.int16([0, 2, 4]), {"size": 6, "mode": "linear"}, [0, 0, 2, 2, 4, 4]),
        (np.int8([-128, 127]), {"size": 4, "mode": "cubic"}, [-128, -70, 69, 127]),
    ],
)
def test_known_values(values, options, expected):
    np.testing.assert_allclose(tt.interpolate(values, **options), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((5,), {"size": 9}, (9,)),
        ((5, 6), {"size": 9}, (9, 9)),
        ((4, 5, 6), {"size": 9}, (4, 5, 9)),
        ((4, 5, 6), {"size": 9, "mode": "bilinear"}, (4, 9, 9)),
        ((4, 5, 6), {"size": 9, "mode": "lanczos"}, (4, 9, 9)),
        ((4, 5, 6), {"size": 9, "mode": "trilinear"}, (9, 9, 9)),
        ((40, 50, 3), {"size": (8, 9)}, (40, 8, 9)),
        ((3, 4, 5, 6), {"size": 9}, (3, 4, 9, 9)),
        ((3, 4, 5, 6), {"size": [9]}, (3, 4, 5, 9)),
        ((2, 3, 4, 5, 6), {"scale_factor": 2}, (2, 3, 8, 10, 12)),
        ((4, 5, 6), {"size": (8, 9), "axes": (-1, 0)}, (9, 5, 8)),
        ((4, 5, 6), {"size": np.array([8, 9]), "axes": range(2)}, (8, 9, 6)),
        ((100,), {"scale_factor": 0.29}, (28,)),
        ((0, 3, 5, 6), {"size": 9, "mode": "bicubic"}, (0, 3, 9, 9)),
        ((5, 6), {"size": (0, 2), "mode": "area"}, (0, 2)),
    ],
)
def test_which_axes_are_resized(shape, options, expected):
    assert tt.interpolate(np.zeros(shape, np.float32), **options).shape == expected


def test_none_keeps_an_axis_without_spreading_nan_along_it():
    x = np.float32([[1, 1], [NAN, NAN], [3, 3]])
    result = tt.interpolate(x, (None, 4), mode="bicubic")
    np.testing.assert_allclose(result, x[:, [0] * 4], rtol=1e-6)


def test_names_choose_the_axes_and_are_kept():
    image = tt.Named(noise((6, 7, 3), "uint8"), ("H", "W", "C"))
    result = tt.interpolate(image, scale_factor=2)
    assert result.names == image.names
    np.testing.assert_array_equal(result.array, image.array.repeat(2, 0).repeat(2, 1))
    assert tt.interpolate(image, (5, 4), axes=("C", "H")).array.shape == (4, 7, 5)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


ARRANGEMENTS = {
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "reversed": lambda x: x[:, ::-1].copy()[:, ::-1],
    "every other column": lambda x: x.repeat(2, -1)[..., ::2],
    "cropped": lambda x: np.pad(x, 3)[3:-3, 3:-3, 3:-3],
    "read-only and unaligned": unaligned,
    "last axis stored first": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
    "first axis stored last": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 30, 41), (1, 2)), ((30, 41, 3), (0, 1)), ((3, 700, 900), (1, 2))]
)
def test_memory_layout_changes_no_bit(arrange, shape, axes):
    x = noise(shape, "float32")
    result = tt.interpolate(arrange(x), (45, 50), mode="bicubic", axes=axes)
    assert result.flags.c_contiguous
    assert result.dtype.isnative
    assert np.array_equal(result, tt.interpolate(x, (45, 50), mode="bicubic", axes=axes))
    pooled = tt.adaptive_max_pool(arrange(x), 7, return_indices=True, axes=axes)
    assert np.array_equal(pooled, tt.adaptive_max_pool(x, 7, return_indices=True, axes=axes))


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_memory_layout_changes_neither_ties_nor_fixed_point(arrange):
    x, levels = noise((3, 90, 70), "float32", awkward=True), noise((3, 90, 70), "uint8")
    for size in (1, (9, 5)):
        expected = tt.adaptive_max_pool(x, size, True)[1]
        assert np.array_equal(tt.adaptive_max_pool(arrange(x), size, True)[1], expected)
    expected = tt.interpolate(levels, (9, 20), mode="bicubic")
    assert np.array_equal(tt.interpolate(arrange(levels), (9, 20), mode="bicubic"), expected)


def test_a_result_never_shares_memory_with_its_input():
    assert not np.shares_memory(tt.interpolate(RAMP, 5), RAMP)


@pytest.mark.parametrize("arrange", [*list(ARRANGEMENTS.values())[2:5], np.asfortranarray])
def test_out_is_filled_and_returned(arrange):
    x, out = noise((2, 30, 41), "float32"), arrange(np.zeros((2, 45, 50), np.float32))
    assert tt.interpolate(x, (45, 50), mode="bicubic", out=out) is out
    assert np.array_equal(out, tt.interpolate(x, (45, 50), mode="bicubic"))


def test_out_may_overlap_the_input():
    memory = noise((200, 50), "float32")
    expected = tt.interpolate(memory[:100], (200, 50), mode="bilinear")
    tt.interpolate(memory[:100], (200, 50), mode="bilinear", out=memory)
    assert np.array_equal(memory, expected)


@pytest.mark.parametrize("shape", [(2000, 2000), (199, 1), (3_000_000,)])
def test_large_means_do_not_drift(shape):
    result = tt.interpolate(np.full(shape, 0.7, np.float32), 1, mode="area")
    np.testing.assert_allclose(result, 0.7, rtol=1e-5)


def test_a_long_axis_picks_the_right_samples():
    x = (np.arange(2**23 + 1) % 251).astype(np.uint8)
    assert np.array_equal(tt.interpolate(x, scale_factor=3, mode="nearest-exact"), x.repeat(3))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ValueError, "either a size or a scale factor"),
        ({"size": 2, "scale_factor": 2}, ValueError, "either a size or a scale factor"),
        ({"size": 0}, ValueError, "at least 1"),
        ({"size": 2.0}, TypeError, "whole number"),
        ({"size": True}, TypeError, "whole number"),
        ({"size": ()}, ValueError, "empty"),
        ({"size": (2, 2, 2)}, ValueError, "has only 2"),
        ({"size": 10**7}, MemoryError, "cannot be allocated"),
        ({"size": 10**30}, ValueError, "too large"),
        ({"scale_factor": 1e308}, ValueError, "too large"),
        ({"scale_factor": 10**400}, ValueError, "finite"),
        ({"scale_factor": np.complex64(2)}, TypeError, "must be a number"),
        ({"scale_factor": "2"}, TypeError, "must be a number"),
        ({"scale_factor": NAN}, ValueError, "finite"),
        ({"scale_factor": -1}, ValueError, "above 0"),
        ({"scale_factor": 0.01}, ValueError, "leaves nothing"),
        ({"size": 2, "recompute_scale_factor": True}, ValueError, "recomputed"),
        ({"size": 2, "mode": "spline"}, ValueError, "no mode"),
        ({"size": (2,), "mode": "bilinear"}, ValueError, "resizes 2 axes"),
        ({"size": 2, "align_corners": False}, ValueError, "align corners"),
        ({"size": 2, "mode": "lanczos", "align_corners": True}, ValueError, "align corners"),
        ({"size": 2, "mode": "area", "antialias": True}, ValueError, "antialias"),
        ({"size": 2, "axes": (0, -2)}, ValueError, "twice"),
        ({"size": 2, "axes": 2}, ValueError, "does not exist"),
        ({"size": 2, "axes": "H"}, ValueError, "no names"),
        ({"size": (2, 2), "axes": 0}, ValueError, "call for 2 axes"),
        ({"size": 2, "device": "tpu"}, ValueError, "no device"),
        ({"size": 2, "threads": 0}, ValueError, "at least 1"),
        ({"size": 2, "out": np.zeros((3, 3), np.float32)}, ValueError, "shape"),
        ({"size": 2, "out": np.zeros((2, 2))}, TypeError, "type"),
        ({"size": 2, "out": np.broadcast_to(np.float32(0), (2, 2))}, ValueError, "read-only"),
    ],
)
def test_bad_options(options, error, words):
    x = np.zeros((4, 5), np.float32)
    # A plan cached for size 2 must not let 2.0 through.
    tt.interpolate(x, 2)
    with pytest.raises(error, match=words) as caught:
        tt.interpolate(x, **options)
    assert isinstance(caught.value, tt.TensorToolError)


@pytest.mark.parametrize(
    "x",
    [["a"], [True], [None], [[1], [1, 2]], np.zeros((2, 0)), 1.0, np.zeros((1,) * 6)],
    ids=repr,
)
def test_bad_inputs(x):
    with pytest.raises(tt.TensorToolError):
        tt.interpolate(x, 2, mode="linear")
