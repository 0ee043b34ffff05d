"""Which launches get 64-bit tables. The simulator's arrays are too small to overflow 32 bits."""

import numpy as np
import pytest

from tensortool.backends.cuda.launch import Geometry, build_table
from tensortool.plan.passes import Pass
from tensortool.plan.taps import Windows

FAR = 1 << 24


@pytest.mark.parametrize(
    ("source_stride", "target_stride", "index_stride", "dtype"),
    [
        (1, 1, 1, np.int32),
        (FAR, 1, 1, np.int64),
        (-FAR, 1, 1, np.int64),
        (1, FAR, 1, np.int64),
        # A band of a large plane, whose flat indices go far past its own offsets.
        (1, 1, FAR, np.int64),
    ],
)
def test_tables_widen_when_only_a_product_overflows(
    source_stride, target_stride, index_stride, dtype
):
    pool = Pass(0, Windows(400, 200), index_stride)
    geometry = Geometry((400,), (source_stride,), (target_stride,), (pool,))
    assert build_table(geometry).dtype == dtype
