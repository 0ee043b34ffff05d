import zlib

import numpy as np
import pytest

from tensortool.formats.raw import deflate


@pytest.mark.parametrize("level", [None, 0, 6])
@pytest.mark.parametrize("size", [0, 1, 16, 17, 300, 100_000])
def test_zlib_reads_joined_parts(size, level):
    data = np.random.default_rng(size).integers(0, 9, size, np.uint8).data
    assert zlib.decompressobj(-15).decompress(2 * deflate(data, level)) == 2 * data.tobytes()
