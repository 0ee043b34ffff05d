import itertools
import math

import dask.array
import numpy as np
import pytest

import tensortool as tt
from tensortool.core.spec import ArraySpec
from tensortool.errors import DTypeError, ShapeError
from tensortool.steps.color import alpha_axis
from tensortool.steps.values import convert
from tests.formats.files import assert_same, noise

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def exactly_rounded(value, limits):
    if isinstance(value, float) and math.isnan(value):
        return 0
    return round(min(max(value, limits.min), limits.max))


@pytest.mark.filterwarnings("error")
def test_integers_round_half_to_even_and_saturate():
    floats = [
        -np.inf,
        -1e30,
        -128.5,
        -0.5,
        0.5,
        1.5,
        2.5,
        255.5,
        2**31,
        2**63,
        2**64,
        np.inf,
        np.nan,
    ]
    with np.errstate(over="ignore"):
        sources = [np.array(floats, dtype) for dtype in ("float16", "float32", "float64")]
    sources += [np.array([np.iinfo(t).min, 0, 100, np.iinfo(t).max], t) for t in INTEGERS]
    for source, target in itertools.product(sources, INTEGERS):
        expected = [exactly_rounded(value, np.iinfo(target)) for value in source.tolist()]
        assert_same(convert(source, np.dtype(target)), np.array(expected, target))


def test_other_conversions():
    assert convert(np.array([-3, 0.4, 0.6, 9]), np.dtype(bool)).tolist() == [0, 0, 1, 1]
    assert convert(np.array(2.5), np.dtype("uint8")) == 2
    assert convert(np.array([1e9]), np.dtype("float16")) == np.inf
    with pytest.raises(DTypeError):
        convert(np.array([1j]), np.dtype("float32"))


def test_premultiplying_keeps_a_hidden_colour_from_bleeding():
    red_and_hidden_green = np.array([[255, 0, 0, 200], [0, 255, 0, 0]], np.uint8)
    pixels = tt.Named(red_and_hidden_green, "WC")
    blended = tt.interpolate(pixels, 1, mode="area", premultiply_alpha=True)
    assert blended.array.tolist() == [[255, 0, 0, 100]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_premultiplying_loses_nothing_visible(dtype):
    pixels = np.maximum(noise((4, 5000), dtype), 1)
    assert_same(tt.interpolate(tt.Named(pixels, "CW"), 5000, premultiply_alpha=True).array, pixels)


def test_which_images_have_alpha():
    def axis(shape, names, color=None):
        return alpha_axis(ArraySpec(shape, np.dtype("uint8"), names and tuple(names), color))

    assert axis((4, 9, 9), "CHW") == 0
    assert axis((9, 9, 2), "HWC") == 2
    assert axis((9, 9, 3), "HWC") is None
    assert axis((9, 9, 4), "HWC", "CMYK") is None
    assert axis((9, 9, 4), "HWC", "premultiplied") is None
    with pytest.raises(ShapeError, match="--layout"):
        axis((9, 9, 4), None)


def test_python_takes_the_short_side_and_the_type_of_the_command(cli):
    x = noise((3, 30, 50))
    np.save("x.npy", x)
    assert cli("upsample x.npy --short-side 20 --mode bicubic --dtype float32 -o y.npy").status == 0
    result = tt.interpolate(x, short_side=20, mode="bicubic", dtype="float32")
    assert_same(result, tt.interpolate(np.float32(x), (20, 33), mode="bicubic"))
    assert_same(result, np.load("y.npy"))


def test_a_converted_result_goes_into_out_and_stays_lazy():
    x = noise((40, 30), "float32") * 100
    expected = convert(tt.interpolate(x, 17, mode="area"), np.dtype("int8"))
    out = np.empty_like(expected)
    assert tt.interpolate(x, 17, mode="area", dtype="int8", out=out) is out
    assert_same(out, expected)
    lazy = tt.interpolate(dask.array.from_array(x, 11), 17, mode="area", dtype="int8")
    assert_same(lazy.compute(), expected)
