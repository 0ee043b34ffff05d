import itertools

import pytest

import tensortool as tt
from tests.support import oracle
from tests.support.cases import noise


@pytest.mark.parametrize("align_corners", [False, True])
def test_uint8_bicubic_between_nearly_equal_lengths(align_corners):
    """At an edge a running sum can pass 1 where no total does, which costs the weights a bit."""
    options = {"mode": "bicubic", "align_corners": align_corners}
    for length in range(150, 620):
        x = noise((5, length), "uint8")
        for size in (5, length - 1), (5, length + 1):
            expected = oracle.interpolate(x, (0, 1), size, **options)
            oracle.assert_identical(tt.interpolate(x, size, **options), expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_uint8_shrunk_by_whole_ratios(mode, align_corners):
    """At an odd ratio each output copies one sample, so the pass needs no arithmetic."""
    options = {"mode": mode, "align_corners": align_corners}
    for down, across in itertools.product(range(1, 6), repeat=2):
        x = noise((9 * down, 40 * across, 3), "uint8")
        expected = oracle.interpolate(x, (0, 1), (9, 40), **options)
        oracle.assert_identical(tt.interpolate(x, (9, 40), axes=(0, 1), **options), expected)
