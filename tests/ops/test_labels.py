"""Votes among labels, against resizing one indicator at a time."""

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cpu import voting
from tensortool.errors import DTypeError, OptionError
from tests.support.holes import by_indicators, patches

CASES = [
    ((40,), (13,), {"mode": "area"}),
    ((2, 9), (31,), {"mode": "linear"}),
    ((12, 20), (6, 10), {"mode": "area"}),
    ((12, 20), (18, 30), {"mode": "bilinear"}),
    ((12, 20), (12, 7), {"mode": "bilinear"}),
    ((12, 20), (23, 39), {"mode": "bilinear", "align_corners": True}),
    ((30, 41), (7, 9), {"mode": "bilinear", "antialias": True}),
    ((30, 41), (7, 9), {"mode": "average"}),
    ((30, 41), (1, 1), {"mode": "average"}),
    ((6, 8, 18), (3, 4, 9), {"mode": "area"}),
    ((2, 4, 6, 8), (6, 9, 12), {"mode": "trilinear"}),
    ((9, 11, 3), (5, 17), {"mode": "bilinear", "axes": (0, 1)}),
    ((9, 2, 11), (14, 8), {"mode": "average", "axes": (0, 2)}),
]


@pytest.mark.parametrize("nodata", [None, 2])
@pytest.mark.parametrize(("shape", "size", "options"), CASES)
def test_the_heaviest_label_wins(shape, size, options, nodata):
    x = patches(shape, range(6), "uint8")
    actual = tt.interpolate(x, size, labels=True, nodata=nodata, **options)
    np.testing.assert_array_equal(actual, by_indicators(x, size, nodata, **options), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8"])
def test_ties_go_to_the_centre_and_then_to_the_smallest(dtype):
    ends = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = patches((495,), [*ends, ends[1] - 1, 1, 0], dtype)[::-1]
    actual = tt.interpolate(x, 55, mode="area", labels=True)
    np.testing.assert_array_equal(actual, by_indicators(x, (55,), mode="area"))


def test_every_sample_may_have_its_own_label():
    x = np.random.default_rng(0).permutation(300 * 300).reshape(300, 300) << 32
    x[0, :2] = 7
    expected = tt.interpolate(x, 3, mode="nearest-exact")
    expected[0, 0] = 7
    np.testing.assert_array_equal(tt.interpolate(x, 3, mode="area", labels=True), expected)


@pytest.mark.parametrize("limit", ["BLOCK_TAPS", "ROW_TAPS"])
def test_blocks_change_nothing(limit, monkeypatch):
    x, options = patches((5, 9, 30), range(5), "uint8"), {"mode": "trilinear", "labels": True}
    expected = tt.interpolate(x, (7, 4, 45), **options)
    monkeypatch.setattr(voting, limit, 40)
    np.testing.assert_array_equal(tt.interpolate(x, (7, 4, 45), **options), expected)


def test_the_result_may_overwrite_the_input():
    x = patches((8, 16), range(4), "uint8")
    expected = tt.interpolate(x, (4, 16), mode="area", labels=True)
    tt.interpolate(x, (4, 16), mode="area", labels=True, out=x[:4])
    np.testing.assert_array_equal(x[:4], expected)


def test_a_palette_keeps_its_indices(cli):
    from PIL import Image

    x = patches((12, 20), [0, 7], "uint8")
    picture = Image.fromarray(x, "P")
    picture.putpalette(bytes(range(24)))
    picture.save("in.png")
    result = cli("upsample in.png --size 18,30 --mode bilinear --labels -o out.png")
    assert "palette" not in result.stderr
    with Image.open("out.png") as out:
        assert out.getpalette() == list(range(24))
        np.testing.assert_array_equal(out, by_indicators(x, (18, 30), mode="bilinear"))
    for choice in ("", "--palette keep"):
        blended = cli(f"upsample in.png --size 12,20 --mode bilinear {choice} -o out.png")
        assert "--labels" in blended.stderr


def test_a_type_that_would_merge_labels_is_refused():
    x, options = np.array([3, 3, 300, 300], "u2"), {"mode": "area", "labels": True, "dtype": "u1"}
    assert tt.interpolate(x, 2, nodata=300, **options).tolist() == [3, 255]
    with pytest.raises(DTypeError, match="label 300 cannot be kept in uint8"):
        tt.interpolate(x, 2, **options)
    masked = np.ma.masked_equal(np.array([0, 255, 9], "u1"), 9)
    assert tt.interpolate(masked, 3, labels=True, dtype="u2").tolist() == [0, 255, None]


def test_a_label_that_would_become_a_hole_is_refused(cli):
    np.save("a.npy", np.array([-1, 0, 1], "i2"))
    result = cli("upsample a.npy --size 3 --labels --nodata -1 --dtype uint8 -o b.npy")
    assert (result.status, "label 0 cannot be kept in uint8" in result.stderr) == (1, True)


def test_an_empty_result():
    assert tt.interpolate(np.ones(4, "u1"), 0, mode="area", labels=True).shape == (0,)


def test_refusals():
    with pytest.raises(DTypeError, match="labels are integers"):
        tt.interpolate(np.ones((4, 4)), 2, mode="area", labels=True)
    for mode in ("bicubic", "lanczos"):
        with pytest.raises(OptionError, match="negative weights"):
            tt.interpolate(np.ones((4, 4), int), 2, mode=mode, labels=True)
