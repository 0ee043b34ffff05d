"""Complex arrays are resized as their real and imaginary parts."""

import dask.array
import numpy as np
import pytest

import tensortool as tt


def signal(*shape, dtype="c8"):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary).astype(dtype)


@pytest.mark.parametrize("dtype", ["c8", ">c8", "c16"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "average"])
def test_each_part_is_resized_by_itself_whole_and_in_chunks(mode, dtype):
    x = signal(31, 20, dtype=dtype).T
    result = tt.interpolate(x, (9, 40), mode=mode)
    assert result.dtype == x.dtype.newbyteorder("=")
    for part in np.real, np.imag:
        np.testing.assert_allclose(
            part(result), tt.interpolate(part(x), (9, 40), mode=mode), atol=1e-6
        )
    lazy = tt.interpolate(dask.array.from_array(x, chunks=7), (9, 40), mode=mode)
    np.testing.assert_array_equal(lazy.compute(), result)


def test_a_hole_is_a_whole_value_and_no_mean_becomes_one():
    x = np.array([3, 0, 2j, 4j, 0, 0, 1, -1], "c8")
    result = tt.interpolate(x, 4, mode="average", nodata=0)
    assert result[:3].tolist() == [3, 3j, 0]
    assert 0 < abs(result[3]) < 1e-30


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tt.adaptive_max_pool(x, 2),
        lambda x: tt.interpolate(x, 2, labels=True),
        lambda x: tt.interpolate(x, (2, 2), argmax=0),
        lambda x: tt.interpolate(x, 2, dtype="f4"),
    ],
)
def test_what_needs_an_order_or_would_drop_a_part_is_refused(call):
    with pytest.raises(tt.TensorToolError, match="complex64"):
        call(signal(3, 4, 4))


@pytest.mark.parametrize("options", ["--mode bicubic", "--mode area", "--mode bilinear --nodata 0"])
def test_bands_give_the_bits_of_the_whole(cli, band_bytes, options):
    np.save("in.npy", np.where(signal(90, 70).real > 1, 0, signal(90, 70)))
    cli(f"upsample in.npy --size 11,100 {options} -o whole.npy")
    band_bytes(4096)
    cli(f"upsample in.npy --size 11,100 {options} -o bands.tif")
    np.testing.assert_array_equal(tt.load("bands.tif").array, np.load("whole.npy"), strict=True)
