import zlib

import numpy as np
import pytest

from tensortool.formats.deflate import deflate


@pytest.mark.parametrize("size", [0, 1, 16, 17, 300, 100_000])
def test_zlib_reads_a_whole_and_joined_parts(size):
    data = np.random.default_rng(size).integers(0, 9, size, np.uint8).data
    assert zlib.decompress(deflate(data)) == data
    parts = 2 * deflate(data, is_part=True)
    assert zlib.decompressobj(-15).decompress(parts) == 2 * data.tobytes()
