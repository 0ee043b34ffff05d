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
