"""`prepare` with its resize on the GPU."""

import tensortool as tt
from tests.backends.cuda.arrays import assert_same_bits
from tests.support.cases import noise


def test_both_devices_give_the_same_bits():
    x, options = noise((9, 13, 4), "uint8"), {"short_side": 6, "crop": 5, "pad": 7, "std": 0.3}
    assert_same_bits(tt.prepare(x, device="cuda", **options), tt.prepare(x, **options))
