import itertools
import math

import numpy as np
import pytest

from tensortool.errors import DTypeError, ShapeError
from tensortool.formats.metadata import Metadata
from tensortool.ops.pointwise import alpha_axis, convert, premultiply, unpremultiply
from tests.formats.files import assert_same, named, noise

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
    blended = premultiply(red_and_hidden_green, 1).mean(axis=0, keepdims=True)
    assert unpremultiply(blended, 1, np.dtype("uint8")).tolist() == [[255, 0, 0, 100]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_premultiplying_loses_nothing_visible(dtype):
    pixels = np.maximum(noise((4, 5000), dtype), 1)
    assert_same(unpremultiply(premultiply(pixels, 0), 0, pixels.dtype), pixels)


def test_which_images_have_alpha():
    assert alpha_axis((4, 9, 9), named("CHW")) == 0
    assert alpha_axis((9, 9, 2), named("HWC")) == 2
    assert alpha_axis((9, 9, 3), named("HWC")) is None
    assert alpha_axis((9, 9, 4), named("HWC", color="CMYK")) is None
    assert alpha_axis((9, 9, 4), named("HWC", color="premultiplied")) is None
    with pytest.raises(ShapeError, match="--layout"):
        alpha_axis((9, 9, 4), Metadata())
